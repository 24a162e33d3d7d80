use std::time::Duration;

use insitu_model::{
    Failure, Loss, Mark, Mismatch, Outcome, Role, Route, TrafficCounts,
    Verdict::{self, Error, Fail, Inconc, Pass},
};
use insitu_trial::{Evidence, Findings, HoldReport, TagLoss, judge};

use crate::shapes::{SYSTEM, copy, trial};

/// The live `front` calls a copy of `middle` through a gate, which saw this.
fn findings(
    test: &str,
    verdict: Verdict,
    [tagged, untagged]: [u64; 2],
    more: Evidence,
) -> Findings {
    let gates = [("middle", "a", Route::Divert), ("mail", "a", Route::Refuse)];
    let trial = trial(test, &[(Role::Tester, "a"), (copy(), "a")], &gates);
    let mut evidence = more;
    *evidence.traffic_at("middle") +=
        TrafficCounts { tagged, untagged, ..TrafficCounts::default() };
    judge(
        &SYSTEM,
        &trial,
        Outcome { verdict, wrote: true, ..Outcome::default() },
        true,
        &[evidence],
    )
}

fn verdict_and_marks(test: &str, verdict: Verdict, traffic: [u64; 2]) -> (Verdict, usize) {
    let findings = findings(test, verdict, traffic, Evidence::default());
    (findings.outcome.verdict, findings.marks.len())
}

#[test]
fn a_writing_test_passes_only_where_its_token_was_seen() {
    assert_eq!(verdict_and_marks("crosses", Pass, [1, 9]), (Pass, 0));
    assert_eq!(verdict_and_marks("crosses", Pass, [0, 1]), (Inconc, 1));
    assert_eq!(findings("reads", Pass, [0, 0], Evidence::default()).silent, ["middle"]);
}

#[test]
fn a_test_that_did_not_get_to_a_gate_marks_no_hop() {
    assert_eq!(verdict_and_marks("crosses", Fail, [0, 0]), (Fail, 0));
    assert_eq!(verdict_and_marks("crosses", Fail, [0, 1]), (Fail, 0));
    assert_eq!(verdict_and_marks("crosses", Pass, [0, 0]), (Inconc, 0));
    let suspected = findings("crosses", Pass, [0, 1], Evidence::default()).marks;
    assert_eq!(suspected[0].suspected_test(), Some("crosses"));
}

#[test]
fn a_lost_tag_is_marked_whatever_else_went_wrong() {
    for (loss, verdict) in [(Loss::Leaked, Pass), (Loss::Stopped, Fail), (Loss::Leaked, Error)] {
        let evidence = Evidence {
            losses: vec![TagLoss { at: "middle".into(), loss: loss.clone() }],
            broken: vec!["the gate was lost".into()],
            ..Evidence::default()
        };
        let Findings { outcome, marks, .. } = findings("crosses", verdict, [1, 0], evidence);
        assert_eq!(outcome.verdict, Inconc);
        assert_eq!(marks, [Mark::lost_tag(&SYSTEM, "front", "middle", loss)]);
    }
}

#[test]
fn isolation_that_broke_or_interfered_is_no_fault_of_the_system() {
    let expired =
        HoldReport { component: "middle".into(), held: Default::default(), expired: true };
    let refused = ("mail".into(), TrafficCounts { refused: 1, ..TrafficCounts::default() });
    for evidence in [
        Evidence { broken: vec!["a copy died".into()], ..Evidence::default() },
        Evidence { holds: vec![expired], ..Evidence::default() },
        Evidence { traffic: [refused].into(), ..Evidence::default() },
    ] {
        for verdict in [Pass, Fail] {
            assert_eq!(
                findings("crosses", verdict, [1, 0], evidence.clone()).outcome.verdict,
                Inconc
            );
        }
    }
}

#[test]
fn a_dirty_component_is_an_error_and_is_marked() {
    let dirty =
        Evidence { dirty: vec![("store".into(), "it failed".into())], ..Evidence::default() };
    let Findings { outcome, marks, .. } = findings("crosses", Pass, [1, 0], dirty);
    assert_eq!((outcome.verdict, marks[0].component.as_str()), (Error, "store"));
}

#[test]
fn a_stalled_tester_excuses_a_missing_reply_but_not_a_wrong_one() {
    let trial = trial("reads", &[(Role::Tester, "a")], &[]);
    let evidence = [Evidence { stalled: Some(Duration::from_secs(1)), ..Evidence::default() }];
    let wrong = Mismatch { subject: "status".into(), expected: "200".into(), actual: "500".into() };
    for (verdict, mismatches, judged) in
        [(Fail, vec![], Inconc), (Fail, vec![wrong], Fail), (Pass, vec![], Pass)]
    {
        let failures = vec![Failure { mismatches, ..Failure::default() }];
        let outcome = Outcome { verdict, failures, ..Outcome::default() };
        assert_eq!(judge(&SYSTEM, &trial, outcome, true, &evidence).outcome.verdict, judged);
    }
}
