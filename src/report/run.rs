use std::{
    fmt::Write,
    time::{Duration, SystemTime},
};

use console::style;
use insitu_console::words::{self, isolation, tally};
use insitu_model::{Failure, Run, TestResult, Verdict};

use super::{Table, coloured, duration, indented, plain, some_of};

pub fn describe(run: &Run) -> String {
    let mut text = run.trigger.as_ref().map(super::trigger::describe).unwrap_or_default();
    let all = || run.tests.iter().chain(&run.observations);
    if all().next().is_some() {
        let mut table = Table::new(["VERDICT", "TEST", "NODE", "TIME", "ON", "ISOLATION"]);
        for test in all() {
            let verdict = match test.started_ms {
                _ if test.outcome.flaky => format!("{} (flaky)", coloured(test.outcome.verdict)),
                _ if test.has_ended() => coloured(test.outcome.verdict).to_string(),
                Some(_) => "running".into(),
                None => "waiting".into(),
            };
            let time = if test.has_ended() && test.started_ms.is_some() {
                duration(test.duration_ms)
            } else {
                "-".into()
            };
            table.row([
                verdict,
                test.label(),
                plain(test.node.as_deref().unwrap_or("-")),
                time,
                words::evidence(test),
                isolation(&test.isolation),
            ]);
        }
        let _ = writeln!(text, "{table}");
    }
    if let Some(coverage) = &run.coverage {
        let _ = writeln!(text, "{}", super::coverage::describe(coverage));
    }
    // What an observation saw is worth reading, whatever its verdict.
    for test in run.unpassed().chain(run.observations.iter().filter(|it| it.has_ended())) {
        let _ = writeln!(
            text,
            "{} {}\n{}",
            coloured(test.outcome.verdict),
            style(test.label()).bold(),
            indented(&details(test), 2)
        );
    }
    let mut failed = run.observations.iter().filter(|it| it.outcome.verdict == Verdict::Fail);
    if let Some(name) = failed.find_map(|it| it.name.strip_prefix("observe ")) {
        let _ = writeln!(text, "If this is intended, `insitu clear {name} --baseline` accepts it.");
    }
    for (heading, names) in findings(run) {
        let _ = writeln!(text, "{heading}: {names}");
    }
    text + &review(run) + &summary(run)
}

/// Lists of components and tests that a reader should know of, each with its heading.
pub(super) fn findings(run: &Run) -> impl Iterator<Item = (&'static str, String)> {
    let mut uncovered = run.untested.clone();
    uncovered.retain(|name| !run.unconfirmed.contains_key(name));
    let [bare, by_choice] = insitu_model::untested(&uncovered, &run.untested_by_choice);
    let lists = [
        ("The failures point to", some_of(&run.suspects, 30)),
        ("No test covers", bare),
        ("Untested, as their tests were left out", by_choice),
        ("Untested", plain(&some_of(run.unconfirmed.values(), 10))),
        ("Taken as reached, though nothing could see it", some_of(run.only_assumed(), 30)),
        ("Left out", some_of(&run.left_out, 30)),
    ];
    lists.into_iter().filter(|(_, names)| !names.is_empty())
}

/// Why a test did not pass, as plain text.
pub fn details(test: &TestResult) -> String {
    let mut text = format!("{}\n", test.outcome.reason.as_deref().unwrap_or_default());
    for case in test.outcome.cases.iter().filter(|case| case.verdict > Verdict::Pass) {
        let _ = writeln!(
            text,
            "{} {}: {}",
            case.verdict,
            case.name,
            case.reason.as_deref().unwrap_or_default()
        );
    }
    test.outcome.failures.iter().for_each(|failure| text += &failure_details(failure));
    plain(&text)
}

fn failure_details(failure: &Failure) -> String {
    let mut text = format!("\n{}: {}\n", failure.step, failure.request);
    for mismatch in &failure.mismatches {
        let _ = writeln!(
            text,
            "  {}\n    expected: {}\n    actual:   {}",
            mismatch.subject, mismatch.expected, mismatch.actual
        );
    }
    text + &failure.transcript.lines().map(|line| format!("  | {line}\n")).collect::<String>()
}

pub fn summary(run: &Run) -> String {
    let Some(verdict) = run.verdict else {
        return format!("Run {} goes on: {}.\n", run.id, tally(run));
    };
    let reason =
        run.reason.as_deref().map(|reason| format!(", as {}", plain(reason))).unwrap_or_default();
    format!(
        "Run {}: {}{reason} ({}, in {})\n",
        run.id,
        coloured(verdict),
        tally(run),
        duration(run.duration_ms)
    )
}

/// How the review of a run's plan stands, if there is one.
pub fn review(run: &Run) -> String {
    let (id, Some(review)) = (&run.id, &run.review) else { return String::new() };
    match &review.decision {
        Some(decision) => format!("The plan of run {id} was {}.\n", words::decision(decision)),
        None if run.awaits_review() => format!(
            "Run {id} waits for review, at revision {}. `insitu approve {id}` releases it, and with --show only prints its plan.\n",
            review.revision
        ),
        None => String::new(),
    }
}

pub fn list(runs: &[Run]) -> String {
    if runs.is_empty() {
        return "No runs yet. Start one with `insitu run`.\n".into();
    }
    let mut table = Table::new(["RUN", "VERDICT", "SYSTEM", "STARTED", "TIME", "TESTS", "CHANGED"]);
    for run in runs {
        let started = SystemTime::UNIX_EPOCH + Duration::from_millis(run.started_at);
        let state = if run.awaits_review() { "review" } else { "running" };
        table.row([
            run.id.to_string(),
            run.verdict.map_or(state.into(), |verdict| coloured(verdict).to_string()),
            run.system.clone(),
            humantime::format_rfc3339_seconds(started).to_string(),
            run.verdict.map_or("-".into(), |_| duration(run.duration_ms)),
            tally(run),
            some_of(&run.changed, 4),
        ]);
    }
    table.to_string()
}
