#![allow(clippy::unwrap_used)]

mod monitors;
mod noise;
mod privacy;
mod verdicts;

use insitu_model::{Outcome, RunId};
use serde_json::Value;

use crate::{Baseline, Body, Collector, CollectorTerms, Judgement, Seen, Status, Traffic, judge};

#[derive(Clone)]
struct Request {
    path: String,
    status: Status,
    millis: f64,
    json: Option<Value>,
}

fn ok(path: impl Into<String>, json: Value) -> Request {
    Request { path: path.into(), status: Status::http(200), millis: 10.0, json: Some(json) }
}

fn collect(terms: CollectorTerms, requests: impl IntoIterator<Item = Request>) -> Traffic {
    let mut collector = Collector::new(terms);
    for (number, Request { path, status, millis, json }) in requests.into_iter().enumerate() {
        collector.add(&Seen {
            method: "GET",
            path: &path,
            is_grpc: false,
            began_micros: number as u64,
            waited_micros: (millis * 1000.0) as u64,
            status,
            body: json.map_or(Body::NotJson, Body::Json),
        });
    }
    collector.finish()
}

fn run(requests: impl IntoIterator<Item = Request>, baseline: Option<&Baseline>) -> Judgement {
    judge(&[collect(CollectorTerms::default(), requests)], baseline, RunId(1))
}

/// 500 requests on each side. The baseline goes through its stored form.
fn compare(before: impl Fn(usize) -> Request, now: impl Fn(usize) -> Request) -> Outcome {
    let stored = serde_json::to_string(&run((0..500).map(before), None).next.unwrap()).unwrap();
    run((500..1000).map(now), Some(&serde_json::from_str(&stored).unwrap())).outcome
}
