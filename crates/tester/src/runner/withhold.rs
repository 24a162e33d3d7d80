//! A secret that a capture missed cannot be masked, so the reply that may hold it is not shown.

use insitu_model::step::Step;

use super::attempt::{Attempt, CheckedReply};
use crate::reply::Reply;

const NOTE: &str = "(withheld, as it may hold a secret that was not captured)";
/// Mismatches of these quote nothing of the reply's content.
const HARMLESS: [&str; 3] = ["status", "exit code", "time"];

pub fn withhold_uncaptured_secrets(step: &Step, miss: &mut Attempt<'_>) {
    let captures = std::iter::once(step).chain(&step.alt).flat_map(|step| step.capture.iter());
    let mut secrets = captures.filter(|(_, capture)| capture.secret);
    let captured = miss.as_ref().map_or(&[][..], |judged| &judged.findings.captured);
    if secrets.all(|(name, _)| captured.iter().any(|(found, _)| found == name)) {
        return;
    }
    match miss {
        Err(error) if error.transcript.is_empty() => {}
        Err(error) => error.transcript = NOTE.into(),
        Ok(CheckedReply { reply, findings, .. }) => {
            let Reply { status, elapsed, cases, .. } = std::mem::take(reply);
            *reply = Reply { status, elapsed, cases, body: NOTE.into(), ..Reply::default() };
            for mismatch in &mut findings.mismatches {
                if !HARMLESS.contains(&mismatch.subject.as_str()) && mismatch.actual != "nothing" {
                    mismatch.actual = NOTE.into();
                }
            }
        }
    }
}
