//! The rules of monitors. Times are in seconds.

use insitu_model::{
    Monitor,
    Verdict::{self, Fail, Pass},
};
use serde_json::{Value, json};

use crate::{
    Event,
    EventKind::{self, Broken, Doubt, Other, When},
    MonitorLog,
};

const SECOND: u64 = 1_000_000;

fn monitor(mut rule: Value) -> Monitor {
    rule["when"] = json!({ "at": "orders", "path": "/orders" });
    serde_json::from_value(rule).unwrap()
}

fn event(kind: EventKind, began: u64) -> Event {
    Event { kind, began_micros: began * SECOND, ended_micros: (began + 1) * SECOND }
}

/// The rule applies for 20 s.
fn log<'a>(monitor: &'a Monitor, events: &[(EventKind, u64)]) -> MonitorLog<'a> {
    let mut log = MonitorLog::new(monitor, 20 * SECOND, 0);
    events.iter().for_each(|(kind, began)| log.add(event(kind.clone(), *began), 0));
    log
}

fn verdict(monitor: &Monitor, events: &[(EventKind, u64)]) -> Verdict {
    log(monitor, events).judge(60 * SECOND, true, |at| at.to_string()).verdict
}

#[test]
fn what_must_follow_counts_from_the_first_request_to_its_deadline() {
    let rule = monitor(json!({ "then": { "path": "/ship" }, "within": "5s" }));
    for (events, expected) in [
        (vec![(When(1), 3), (Other(1), 8)], Pass),
        (vec![(Other(1), 3), (When(1), 3)], Pass),
        (vec![(When(1), 19), (Other(1), 22), (When(2), 21)], Pass),
        (vec![(When(1), 3), (Other(1), 9)], Fail),
        (vec![(When(1), 3), (Other(2), 4)], Fail),
        (vec![(Other(1), 0), (When(1), 3)], Fail),
        (vec![(When(1), 3), (Other(1), 4), (Broken("it has no key".into()), 5)], Fail),
        (vec![(When(1), 3), (Doubt, 12)], Fail),
        (vec![(When(1), 3), (Doubt, 6)], Verdict::None),
        (vec![(Other(1), 3)], Verdict::None),
    ] {
        assert_eq!(verdict(&rule, &events), expected, "{events:?}");
    }
    let mut waiting = log(&rule, &[(When(1), 19)]);
    assert_eq!([21, 26].map(|until| waiting.is_settled(until * SECOND)), [false, true]);
    assert_eq!(waiting.judge(26 * SECOND, false, |_| String::new()).verdict, Verdict::None);
    let mut met = log(&rule, &[(When(1), 3), (Other(1), 4)]);
    assert_eq!([19, 20].map(|until| met.is_settled(until * SECOND)), [false, true]);
    met.stop_waiting();
    met.add(event(When(2), 19), 0);
    let outcome = met.judge(20 * SECOND, true, |_| String::new());
    assert_eq!((outcome.verdict, outcome.checks), (Pass, 1));
}

#[test]
fn a_key_may_not_come_twice_or_be_followed_by_what_is_forbidden() {
    let unique = monitor(json!({ "unique": true }));
    assert_eq!(verdict(&unique, &[(When(1), 1), (When(2), 1)]), Pass);
    assert_eq!(verdict(&unique, &[(When(1), 9), (When(2), 2), (When(1), 1)]), Fail);
    let never = monitor(json!({ "never": { "path": "/ship" }, "within": "5s" }));
    let after = |began| verdict(&never, &[(When(1), 3), (Other(1), began)]);
    assert_eq!([1, 3, 5, 10].map(after), [Pass, Pass, Fail, Pass]);
}

#[test]
fn a_full_log_judges_what_it_has_and_says_so() {
    let rule = monitor(json!({ "then": { "path": "/ship" }, "within": "5s" }));
    let mut log = log(&rule, &[]);
    for key in 0..400_000 {
        [When(key), Other(key)].into_iter().for_each(|kind| log.add(event(kind, key / 25_000), 0));
    }
    let outcome = log.judge(60 * SECOND, true, |_| String::new());
    assert_eq!((outcome.verdict, outcome.checks), (Pass, 50_000));
    assert!(outcome.reason.unwrap().contains("no room"));
}
