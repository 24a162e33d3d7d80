//! One attempt at one test: what is stored before its trial, and what after.

use std::{sync::Arc, time::Duration};

use indexmap::IndexMap;
use insitu_model::{LockMode, Mark, Outcome, PlannedTest, RunEvent, TestResult, Verdict};
use insitu_planner::Learned;
use tokio::time::{Instant, sleep};

use super::Context;
use crate::{
    Error,
    nodes::Reservation,
    store::Entry,
    trial::{Findings, Trial},
};

pub(crate) const STOPPED: &str = "the run was stopped";
/// For how long a test keeps asking for a gate that another coordinator's test holds.
const GATE_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Waiting {
    /// Among the run's tests.
    position: usize,
    pub test: PlannedTest,
    /// A node on which it had to yield, and why.
    pub avoid: Option<(String, String)>,
    has_moved: bool,
    /// It began under an earlier coordinator, so its duration includes the time without one.
    is_taken_up: bool,
    first_refused: Option<Instant>,
    /// What attempts that met a busy gate have held so far.
    held_ms: IndexMap<String, f64>,
}

impl Waiting {
    pub fn new(position: usize, test: PlannedTest) -> Self {
        Self {
            position,
            test,
            avoid: None,
            has_moved: false,
            is_taken_up: false,
            first_refused: None,
            held_ms: IndexMap::new(),
        }
    }
}

pub(super) enum Next {
    Done,
    Again(Box<Waiting>),
}

pub(super) async fn skip(
    context: Arc<Context>,
    waiting: Waiting,
    outcome: Outcome,
) -> Result<Next, Error> {
    end(&context, &waiting, Findings { outcome, ..Findings::default() }).await
}

pub(super) async fn start(
    context: Arc<Context>,
    waiting: Waiting,
    reservation: Reservation,
) -> Result<Next, Error> {
    let Context { coordinator, live, .. } = &*context;
    if let Some(mark) = mark_in_the_way(&context, &waiting.test).await? {
        return skip(context, waiting, Outcome::new(Verdict::Inconc, mark.to_string())).await;
    }
    let token = insitu_state::random_token()?;
    let event = RunEvent::TestStarted { test: waiting.position, started_ms: live.elapsed_ms() };
    let entry = Entry::Test {
        run: live.id.clone(),
        position: waiting.position,
        token: Some(token.clone()),
        event: event.clone(),
    };

    // A test that may write must never start twice, so no crash may hide that it started.
    if writes(&context, &waiting.test) {
        context.record(vec![entry]).await?;
    } else {
        drop(coordinator.store.record(entry));
    }
    live.publish(event);
    let trial = Trial::enrol(context.clone(), waiting.position, waiting.test.clone(), token);
    trial.open();
    see_through(context, waiting, reservation, trial).await
}

/// Not async: the token must be known before any agent connects and is told to forget it.
pub(super) fn take_up(
    context: Arc<Context>,
    waiting: Waiting,
    reservation: Reservation,
    token: String,
) -> impl Future<Output = Result<Next, Error>> {
    let trial = Trial::enrol(context.clone(), waiting.position, waiting.test.clone(), token);
    see_through(context, Waiting { is_taken_up: true, ..waiting }, reservation, trial)
}

async fn see_through(
    context: Arc<Context>,
    mut waiting: Waiting,
    reservation: Reservation,
    trial: Trial,
) -> Result<Next, Error> {
    let mut findings = trial.conduct().await;
    for (component, earlier) in waiting.held_ms.drain(..) {
        *findings.held_ms.entry(component).or_default() += earlier;
    }
    waiting.held_ms = findings.held_ms.clone();
    if findings.gate_was_busy
        && waiting.first_refused.get_or_insert_with(Instant::now).elapsed() < GATE_PATIENCE
    {
        drop((trial, reservation));
        // Uneven pauses keep two tests that each hold one of the other's gates from meeting again.
        sleep(Duration::from_millis(20 + super::now_ms() % 80)).await;
        return Ok(Next::Again(Box::new(waiting)));
    }
    if findings.yielded_on.is_some() && !waiting.has_moved && !writes(&context, &waiting.test) {
        return Ok(Next::Again(Box::new(Waiting {
            avoid: findings.yielded_on.zip(findings.outcome.reason),
            has_moved: true,
            ..waiting
        })));
    }
    // The next test on these components must see any new mark. Without one it need not wait for the disk.
    let _reservation = (!findings.marks.is_empty()).then_some(reservation);
    end(&context, &waiting, findings).await
}

fn writes(context: &Context, test: &PlannedTest) -> bool {
    let system = &context.submission.system;
    system.is_built_in(&test.name) || system.test(&test.name).is_none_or(|test| test.writes())
}

/// A mark that was set after the plan was made.
async fn mark_in_the_way(context: &Context, test: &PlannedTest) -> Result<Option<Mark>, Error> {
    let system = &context.submission.system;
    let written = || test.locks.iter().filter(|lock| lock.mode != LockMode::Read);
    if written().next().is_none() || system.is_built_in(&test.name) {
        return Ok(None);
    }
    Ok(context.coordinator.store.marks(&system.name).await?.into_iter().find(|mark| {
        mark.stands_in(system)
            && written().any(|lock| lock.component == mark.component)
            && mark.hop_end().is_none_or(|end| test.isolation.contains_key(end))
    }))
}

async fn end(context: &Context, waiting: &Waiting, findings: Findings) -> Result<Next, Error> {
    let Context { live, submission, .. } = context;
    let system = || submission.system.name.clone();
    let so_far = live.result(waiting.position);
    let result = TestResult {
        outcome: findings.outcome,
        node: Some(waiting.test.node.clone()),
        duration_ms: so_far
            .started_ms
            .map_or(0.0, |started| ((live.elapsed_ms() - started) * 1e3).round() / 1e3),
        witnessed: findings.witnessed,
        silent: findings.silent,
        unproven: findings.unproven,
        held_ms: findings.held_ms,
        ..so_far
    };
    let mut entries: Vec<_> =
        findings.marks.into_iter().map(|mark| Entry::Mark { system: system(), mark }).collect();

    // A test that ended early shows too little of what it needs.
    if result.outcome.verdict == Verdict::Pass && !waiting.is_taken_up {
        let version = |name| submission.system.components.get(name)?.version.clone();
        let mut learned = Learned {
            duration_ms: result.duration_ms.ceil() as u64,
            peaks: findings.peaks,
            measures: result.outcome.measures.clone(),
            versions: result.covers.iter().filter_map(version).collect(),
        };
        // A version keeps its first figures, or latency could creep up from run to run.
        let before = context.learned.get(&waiting.test.name);
        if let Some(before) = before
            .filter(|before| !before.versions.is_empty() && before.versions == learned.versions)
        {
            learned.measures.extend(before.measures.clone());
        }
        entries.push(Entry::Learned { system: system(), test: waiting.test.name.clone(), learned });
    }
    let event = RunEvent::TestEnded { test: waiting.position, result: Box::new(result) };
    entries.push(Entry::Test {
        run: live.id.clone(),
        position: waiting.position,
        token: None,
        event: event.clone(),
    });
    let stored = context.record(entries).await;
    live.publish(event);
    stored.map(|()| Next::Done)
}
