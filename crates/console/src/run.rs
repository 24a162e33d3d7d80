//! A run: its verdict, its timeline, and each failure.

use std::cmp::Reverse;

use askama::Template;
use insitu_model::{Case, Failure, Mismatch, Notification, Run, TestResult, Verdict};

use crate::{
    Page,
    coverage::Section,
    links,
    parts::{Badge, Pager, Time, TimelineBar},
    words::{self, plain, some_of},
};

const PER_PAGE: usize = 50;

/// What the console adds to a report.
#[derive(Clone, Copy)]
pub struct Live {
    pub now: u64,
    pub page: usize,
    pub has_plan: bool,
}

struct FailureDetails {
    reason: String,
    cases: Vec<(Badge, String, String)>,
    failures: Vec<Failure>,
}

struct Row {
    position: usize,
    label: String,
    badge: Badge,
    is_flaky: bool,
    node: String,
    node_href: String,
    evidence: String,
    isolation: String,
    held: String,
    took: String,
    stretch: Option<TimelineBar>,
    trouble: Option<FailureDetails>,
    /// What an observation that passed has seen.
    seen: Option<String>,
}

#[derive(Template)]
#[template(path = "run.html")]
struct View<'a> {
    run: &'a Run,
    in_console: bool,
    has_plan: bool,
    can_rerun: bool,
    badge: Badge,
    system_href: String,
    reason: Option<String>,
    started: Time,
    /// Each a heading and its text. Empty ones are not shown.
    facts: Vec<(&'static str, String)>,
    suspects: String,
    timeline_length: String,
    rows: Vec<Row>,
    pager: Pager,
    coverage: Option<Section>,
}

/// The tests that are worth running again.
fn trouble(test: &TestResult) -> Option<FailureDetails> {
    let mismatch = |mismatch: &Mismatch| Mismatch {
        subject: plain(&mismatch.subject),
        expected: plain(&mismatch.expected),
        actual: plain(&mismatch.actual),
    };
    let failure = |failure: &Failure| Failure {
        step: plain(&failure.step),
        request: plain(&failure.request),
        mismatches: failure.mismatches.iter().map(mismatch).collect(),
        transcript: plain(&failure.transcript),
    };
    let case = |case: &Case| {
        let reason = plain(case.reason.as_deref().unwrap_or_default());
        (Badge::of(case.verdict), plain(&case.name), reason)
    };
    let outcome = &test.outcome;
    (test.has_ended() && outcome.verdict != Verdict::Pass).then(|| FailureDetails {
        reason: plain(outcome.reason.as_deref().unwrap_or_default()),
        cases: outcome.cases.iter().filter(|case| case.verdict > Verdict::Pass).map(case).collect(),
        failures: outcome.failures.iter().map(failure).collect(),
    })
}

fn facts(run: &Run) -> Vec<(&'static str, String)> {
    let changes = run.trigger.iter().flat_map(|trigger| &trigger.changes).map(ToString::to_string);
    let changes = plain(&some_of(changes, 8));
    let notified = |notification: &Notification| {
        let last = notification.attempts.last().map_or("pending", |attempt| &attempt.result);
        plain(&format!("{}: {last}", notification.target))
    };
    let notifications = run.trigger.iter().flat_map(|trigger| &trigger.notifications);
    let decision = run.review.as_ref().and_then(|review| review.decision.as_ref());
    let mut facts = vec![
        ("Took", run.verdict.map(|_| words::duration(run.duration_ms)).unwrap_or_default()),
        ("Tests", words::tally(run)),
        ("Origin", words::origin(run)),
        ("Changed", if changes.is_empty() { some_of(&run.changed, 8) } else { changes }),
        ("Review", decision.map(words::decision).unwrap_or_default()),
        ("Untested", some_of(&run.untested, 8)),
        ("No evidence", some_of(run.unconfirmed.values(), 4)),
        ("Left out", some_of(&run.left_out, 8)),
        ("Notified", some_of(notifications.map(notified), 8)),
    ];
    facts.retain(|(_, text)| !text.is_empty());
    facts
}

/// Without `live` it is a report: whole, and with nothing to press.
pub fn page(run: &Run, live: Option<Live>) -> Page {
    let elapsed = live.map_or(0.0, |live| live.now.saturating_sub(run.started_at) as f64);
    let times = |test: &TestResult| {
        let started = test.started_ms?;
        Some((
            started,
            if test.has_ended() { test.duration_ms } else { (elapsed - started).max(0.0) },
        ))
    };
    let all = || run.tests.iter().chain(&run.observations);
    // From the first test's start, as a review may have taken hours.
    let first = all().filter_map(|test| test.started_ms).reduce(f64::min).unwrap_or(0.0);
    let ends = all().filter_map(times).map(|(started, length)| started + length - first);
    let whole = ends.fold(0.0, f64::max);

    let per_page = if live.is_some() { PER_PAGE } else { all().count() };
    let page = live.map_or(1, |live| live.page);
    let pager = Pager::new(&links::run(run.id), page, per_page, all().count());
    let mut tests: Vec<_> = all().enumerate().collect();
    if tests.len() > per_page {
        let is_running = |test: &TestResult| test.started_ms.is_some() && !test.has_ended();
        tests.sort_by_key(|(_, test)| {
            Reverse((test.outcome.verdict.max(Verdict::Pass), is_running(test), test.has_ended()))
        });
    }
    let row = |(position, test): (usize, &TestResult)| {
        let badge = match test.started_ms {
            _ if test.has_ended() => Badge::of(test.outcome.verdict),
            Some(_) => Badge::RUNNING,
            None => Badge::WAITING,
        };
        let held = (test.held_ms.iter())
            .map(|(name, &held)| format!("held {name} for {}", words::duration(held)));
        let node = test.node.clone().unwrap_or_default();
        Row {
            position,
            label: test.label(),
            badge,
            is_flaky: test.outcome.flaky,
            node_href: links::node(&node),
            node,
            evidence: words::evidence(test),
            isolation: words::isolation(&test.isolation),
            held: some_of(held, 3),
            took: times(test).map(|(_, length)| words::duration(length)).unwrap_or_default(),
            stretch: times(test).map(|(started, length)| {
                TimelineBar::new(badge.tone, started - first, length, whole)
            }),
            trouble: trouble(test),
            seen: test
                .outcome
                .reason
                .as_deref()
                .filter(|_| position >= run.tests.len() && test.outcome.verdict == Verdict::Pass)
                .map(plain),
        }
    };
    let badge = Badge::of_run(run.verdict, run.awaits_review());
    let view = View {
        run,
        in_console: live.is_some(),
        has_plan: live.is_some_and(|live| live.has_plan),
        can_rerun: run.verdict.is_some() && run.unpassed().next().is_some(),
        badge,
        system_href: links::system(&run.system),
        reason: run.reason.as_deref().map(plain),
        started: Time::new(run.started_at, live.map(|live| live.now)),
        facts: facts(run),
        suspects: some_of(&run.suspects, 30),
        timeline_length: if whole > 0.0 { words::duration(whole) } else { String::new() },
        rows: pager.pick(tests).map(row).collect(),
        pager,
        coverage: Section::of_run(run, live.is_some()),
    };
    Page::new(format!("Run {}: {}", run.id, badge.text), "runs", view).live_if(live.is_some())
}
