//! Reads the results that an agent of version 0.1 left on disk: its answers, in protobuf.

use std::{collections::HashMap, time::Duration};

use insitu_model::TrafficCounts;
use insitu_trial::{Answer, HoldReport, Refusal, Report};
use prost::Message;

#[derive(Message)]
struct Kept {
    #[prost(string, tag = "1")]
    token: String,
    /// By the order's kind and number, such as `run_tester 0`.
    #[prost(map = "string, message", tag = "2")]
    answers: HashMap<String, Reply>,
}

#[derive(PartialEq, Message)]
struct Reply {
    #[prost(bytes, optional, tag = "7")]
    outcome_json: Option<Vec<u8>>,
    #[prost(message, optional, tag = "8")]
    evidence: Option<Evidence>,
}

#[derive(PartialEq, Message)]
struct Evidence {
    #[prost(message, repeated, tag = "1")]
    traffic: Vec<Traffic>,
    #[prost(message, repeated, tag = "2")]
    holds: Vec<Hold>,
    #[prost(map = "string, string", tag = "3")]
    dirty: HashMap<String, String>,
    #[prost(string, repeated, tag = "4")]
    broken: Vec<String>,
}

#[derive(PartialEq, Message)]
struct Traffic {
    #[prost(string, tag = "1")]
    component: String,
    #[prost(uint64, tag = "2")]
    tagged: u64,
    #[prost(uint64, tag = "3")]
    untagged: u64,
    #[prost(uint64, tag = "4")]
    refused: u64,
}

#[derive(PartialEq, Message)]
struct Hold {
    #[prost(string, tag = "1")]
    component: String,
    #[prost(uint64, tag = "2")]
    held_us: u64,
    #[prost(bool, tag = "3")]
    expired: bool,
}

pub(super) fn decode(content: &[u8]) -> Option<Report> {
    let Kept { token, mut answers } = Kept::decode(content).ok()?;
    let Evidence { traffic, holds, dirty, broken } = answers.remove("undo 0")?.evidence?;
    let traffic = traffic.into_iter().map(|Traffic { component, tagged, untagged, refused }| {
        (component, TrafficCounts { tagged, untagged, refused, ..Default::default() })
    });
    let holds = holds.into_iter().map(|Hold { component, held_us, expired }| HoldReport {
        component,
        held: Duration::from_micros(held_us),
        expired,
    });
    let testers = answers.into_iter().filter_map(|(order, reply)| {
        let outcome = reply.outcome_json.and_then(|json| serde_json::from_slice(&json).ok());
        let unknown = || Answer::Refused(Refusal::inconc("its tester gave no result"));
        Some((
            order.strip_prefix("run_tester ")?.parse().ok()?,
            outcome.map_or_else(unknown, Answer::Tested),
        ))
    });
    let evidence = insitu_trial::Evidence {
        traffic: traffic.collect(),
        holds: holds.collect(),
        dirty: dirty.into_iter().collect(),
        broken,
        ..Default::default()
    };
    Some(Report { token: token.into(), testers: testers.collect(), evidence })
}
