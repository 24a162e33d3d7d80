//! One test of a run: its trial, and whether it then ends or waits for another.

use std::{sync::Arc, time::Duration};

use indexmap::IndexMap;
use insitu_model::{
    Learned, Loss, Mark, MarkKind, Outcome, PlannedTest, RunEvent, TestResult, Verdict, tag,
};
use insitu_proto::v1::Progress;
use insitu_store::Entry;
use insitu_trial::{Findings, Machine, TagLoss, Trial};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use super::{
    comparison::fingerprint,
    context::RunContext,
    driver::Driver,
    proof::{self, Unproved},
    rehearsal::{self, Rehearsed},
    undeclared::CallGuard,
    unregistered,
    verdict::STOPPED,
};
use crate::{
    Error,
    registry::{Enrolment, Reservation},
    webhook,
};

/// For how long a test is tried again while another coordinator's test holds one of its gates.
const RETRY_FOR: Duration = Duration::from_secs(60);

pub(super) struct Waiting {
    /// Among the run's tests.
    position: usize,
    pub test: PlannedTest,
    /// A node on which it had to yield, and why.
    pub avoid: Option<(String, String)>,
    has_moved: bool,
    is_rehearsed: bool,
    /// As in [`Trial::last_step`].
    last_step: Option<usize>,
    first_retry: Option<Instant>,
    /// For how long its earlier trials have held business traffic.
    held_ms: IndexMap<String, f64>,
}

impl Waiting {
    pub fn new(position: usize, test: PlannedTest) -> Self {
        Self {
            position,
            test,
            avoid: None,
            has_moved: false,
            is_rehearsed: false,
            last_step: None,
            first_retry: None,
            held_ms: IndexMap::new(),
        }
    }
}

pub(super) enum Next {
    Done,
    Again(Box<Waiting>),
}

pub(super) async fn skip(
    context: Arc<RunContext>,
    waiting: Waiting,
    reason: String,
) -> Result<Next, Error> {
    let outcome = Outcome::new(Verdict::Inconc, reason);
    end(&context, &waiting, Findings { outcome, ..Findings::default() }, false).await
}

pub(super) async fn start(
    context: Arc<RunContext>,
    mut waiting: Waiting,
    reservation: Reservation,
) -> Result<Next, Error> {
    if let Some(mark) = mark_in_the_way(&context, &waiting.test).await? {
        return skip(context, waiting, mark.to_string()).await;
    }
    // Before the probe, so that the calls that it provokes are seen.
    let guard = CallGuard::start(&context, &waiting.test).await?;
    match context.live.stop.run_until_cancelled(proof::require(&context, &waiting.test)).await {
        None => return skip(context, waiting, STOPPED.into()).await,
        Some(unproved) => match unproved? {
            None => {}
            Some(Unproved::Refused(outcome)) => {
                return end(&context, &waiting, Findings { outcome, ..Findings::default() }, false)
                    .await;
            }
            Some(Unproved::AwaitsReader) => {
                drop(reservation);
                return Ok(again(waiting).await);
            }
        },
    }
    if let Some(guard) = &guard
        && let Some(findings) = guard.objection(&context).await
    {
        return end(&context, &waiting, findings, false).await;
    }
    // After the proof, as live proxies may carry the rehearsal's writes.
    if let Some(planned) = waiting.test.rehearsal.as_ref().filter(|_| !waiting.is_rehearsed) {
        drop(reservation);
        match rehearsal::run(&context, waiting.position, &planned.test, guard.as_ref()).await? {
            Rehearsed::Wholly => {}
            Rehearsed::UpTo(step) => waiting.last_step = Some(step),
            Rehearsed::Stopped(findings) => return end(&context, &waiting, *findings, false).await,
        }
        return Ok(Next::Again(Box::new(Waiting { is_rehearsed: true, ..waiting })));
    }
    let writes =
        context.submission.system.test(&waiting.test.name).is_none_or(|test| test.writes());
    let token = tag::new_token(&insitu_state::random_token()?, writes);
    let files = |role: &_| context.submission.wire.files_of(&waiting.test.name, role);
    let trial =
        Trial { last_step: waiting.last_step, ..Trial::new(token, waiting.test.clone(), files) };
    let enrolment = enrol(&context, waiting.position, trial);
    run_trial(context, waiting, reservation, enrolment, guard, false).await
}

/// Not async: the token must be known before any agent connects and is told to forget it.
pub(super) fn resume(
    context: Arc<RunContext>,
    position: usize,
    trial: Trial,
) -> impl Future<Output = Result<Next, Error>> {
    let waiting = Waiting::new(position, trial.test.clone());
    let reservation =
        context.services.registry.reserve_anyway(&context.submission.system, &trial.test);
    let enrolment = enrol(&context, position, trial);
    run_trial(context, waiting, reservation, enrolment, None, true)
}

type Losses = mpsc::UnboundedReceiver<TagLoss>;

pub(super) fn enrol(context: &RunContext, position: usize, trial: Trial) -> (Enrolment, Losses) {
    let (tell_loss, losses) = mpsc::unbounded_channel();
    let (live, system) = (context.live.clone(), context.submission.system.clone());
    let on_progress = move |Progress { doing, alert, loss_json, .. }| {
        if let Ok(loss) = serde_json::from_slice(&loss_json) {
            tell_loss.send(loss).ok();
        } else if alert {
            webhook::alert(&system, Some(live.id), &doing);
            live.publish(RunEvent::Alert { text: doing });
        } else {
            live.publish(RunEvent::Progress { test: position, doing });
        }
    };
    (context.services.registry.enrol(trial.into(), on_progress), losses)
}

async fn run_trial(
    context: Arc<RunContext>,
    mut waiting: Waiting,
    mut reservation: Reservation,
    (enrolment, losses): (Enrolment, Losses),
    guard: Option<CallGuard>,
    is_resumed: bool,
) -> Result<Next, Error> {
    let (trial, position) = (&enrolment.trial, waiting.position);
    let begin = if is_resumed { Machine::resume } else { Machine::start };
    let machine = begin(trial.clone(), context.submission.system.clone());
    let driver = Driver {
        context: &context,
        system: &context.submission.system,
        position,
        trial,
        guard: guard.as_ref(),
    };
    let mut findings = driver.drive(machine, losses, &mut reservation).await?;
    if findings.outcome.verdict == Verdict::Fail
        && let Some(reason) = unregistered::refusal(&context, trial).await?
    {
        findings.distrust(reason);
    }
    if let Some(guard) = guard {
        guard.judge(&context, &mut findings).await;
    }
    for (component, held) in &findings.held_ms {
        *waiting.held_ms.entry(component.clone()).or_default() += held;
    }
    findings.held_ms.clone_from(&waiting.held_ms);

    let may_move = !waiting.has_moved && !context.submission.may_write(&waiting.test.name);
    if findings.yielded_on.is_some() && may_move {
        (waiting.avoid, waiting.has_moved) =
            (findings.yielded_on.zip(findings.outcome.reason), true);
    } else if !findings.may_retry
        || waiting.first_retry.get_or_insert_with(Instant::now).elapsed() >= RETRY_FOR
    {
        // The next test on these components must see any new mark. Without one it need not wait for the disk.
        let _reservation = (!findings.marks.is_empty()).then_some(reservation);
        return end(&context, &waiting, findings, is_resumed).await;
    }
    // A restarted coordinator must find the test waiting, as the agents are about to forget this trial.
    let started_ms = context.live.result(position).started_ms.unwrap_or_default();
    let node = Some(waiting.test.node.clone());
    let event = RunEvent::TestStarted { test: position, started_ms, node };
    context
        .record(vec![Entry::Test { run: context.live.id, position, trial: None, event }])
        .await?;
    drop((enrolment, reservation));
    Ok(again(waiting).await)
}

async fn again(waiting: Waiting) -> Next {
    // Uneven pauses keep two tests that each hold one of the other's gates from meeting again.
    sleep(Duration::from_millis(20 + insitu_state::now_ms() % 80)).await;
    Next::Again(Box::new(waiting))
}

/// A mark that was set after the plan was made.
async fn mark_in_the_way(context: &RunContext, test: &PlannedTest) -> Result<Option<Mark>, Error> {
    let system = &context.submission.system;
    let live = || test.isolation.iter().filter(|(_, it)| it.writes_live()).map(|(name, _)| name);
    if live().next().is_none() {
        return Ok(None);
    }
    let stores = || live().filter_map(|name| system.components.get(name)).flat_map(|it| &it.stores);
    let marks = context.services.planner.marks(system).await?;
    Ok(marks.into_iter().find(|mark| match &mark.kind {
        MarkKind::Dirty { .. } => live().chain(stores()).any(|name| *name == mark.component),
        MarkKind::LostTag { loss: Loss::SuspectedOf(suspect), .. } => *suspect == test.name,
        MarkKind::LostTag { to, .. } => {
            live().any(|name| *name == mark.component) && test.isolation.contains_key(to)
        }
        MarkKind::UndeclaredCall { .. } => live().any(|name| *name == mark.component),
        MarkKind::LateTag { .. } => false,
    }))
}

/// A hop has one stored mark. If a second test is suspected there, the hop itself is.
async fn join_suspicions(context: &RunContext, marks: &mut [Mark]) -> Result<(), Error> {
    let suspicions: Vec<_> = marks.iter_mut().filter(|it| it.suspected_test().is_some()).collect();
    if suspicions.is_empty() {
        return Ok(());
    }
    let stored = context.services.planner.marks(&context.submission.system).await?;
    for mark in suspicions {
        let is_on_hop =
            |it: &Mark| (&it.component, it.hop_end()) == (&mark.component, mark.hop_end());
        if stored.iter().any(|it| is_on_hop(it) && it != mark)
            && let MarkKind::LostTag { loss, .. } = &mut mark.kind
        {
            *loss = Loss::Leaked;
        }
    }
    Ok(())
}

async fn end(
    context: &RunContext,
    waiting: &Waiting,
    mut findings: Findings,
    is_resumed: bool,
) -> Result<Next, Error> {
    join_suspicions(context, &mut findings.marks).await?;
    let RunContext { live, submission, .. } = context;
    let Waiting { position, test, .. } = waiting;
    let system = || submission.system.name.clone();
    let so_far = live.result(*position);
    let ended_ms = live.elapsed_ms() - findings.lingered.as_secs_f64() * 1e3;
    let result = TestResult {
        outcome: findings.outcome,
        node: Some(test.node.clone()),
        duration_ms: so_far
            .started_ms
            .map_or(0.0, |started| ((ended_ms - started).max(0.0) * 1e3).round() / 1e3),
        witnessed: findings.witnessed,
        silent: findings.silent,
        unproven: findings.unproven,
        assumed: findings.assumed,
        held_ms: findings.held_ms,
        evidence: so_far.started_ms.map(|_| so_far.evidence).unwrap_or_default(),
        ..so_far
    };
    let mut entries: Vec<_> =
        findings.marks.into_iter().map(|mark| Entry::Mark { system: system(), mark }).collect();

    // A test that ended early shows too little of what it needs, and a resumed one includes the outage.
    if result.outcome.verdict == Verdict::Pass && !is_resumed {
        let version = |name| submission.system.components.get(name)?.version.clone();
        let mut learned = Learned {
            duration_ms: result.duration_ms.ceil() as u64,
            peaks: findings.peaks,
            measures: result.outcome.measures.clone(),
            versions: result.covers.iter().filter_map(version).collect(),
            fingerprint: fingerprint(&submission.system, &submission.wire.test_files, test),
        };
        // A version keeps its first figures, or latency could creep up from run to run.
        let is_same_version =
            |before: &&Learned| !before.versions.is_empty() && before.versions == learned.versions;
        if let Some(before) = context.learned.get(&test.name).filter(is_same_version) {
            learned.measures.extend(before.measures.clone());
        }
        entries.push(Entry::Learned { system: system(), test: test.name.clone(), learned });
    }
    let event = RunEvent::TestEnded { test: *position, result: Box::new(result) };
    entries.push(Entry::Test {
        run: live.id,
        position: *position,
        trial: None,
        event: event.clone(),
    });
    let stored = context.record(entries).await;
    live.publish(event);
    stored.map(|()| Next::Done)
}
