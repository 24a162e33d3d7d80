//! The life of a run: planned, stored, driven by one task, and judged.

pub(crate) mod attempt;
mod dispatch;
mod live;
mod record;
pub(crate) mod review;

use std::{
    collections::HashMap,
    fs::File,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::FutureExt;
use insitu_model::{LockMode, Outcome, Plan, Run, RunEvent, RunId, TestResult, Trigger, Verdict};
use insitu_planner::Learned;
use insitu_proto::v1;
pub(crate) use live::{LiveRun, follow};
use tokio::time::sleep;

use crate::{
    Coordinator, Error, Mode,
    store::{Entry, Inputs},
    submission::Submission,
};

/// What all the tests of one run share.
pub(crate) struct Context {
    pub coordinator: Arc<Coordinator>,
    pub submission: Arc<Submission>,
    pub live: Arc<LiveRun>,
    pub learned: HashMap<String, Learned>,
}

pub(crate) fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// How a run came about.
#[derive(Default)]
pub(crate) struct Origin {
    pub trigger: Option<Trigger>,
    /// Why no test can run: what changed did not become ready.
    pub unready: Option<String>,
    pub request_key: Option<String>,
}

/// A key that was used before gives the run that it started then.
pub(crate) async fn start(
    coordinator: Arc<Coordinator>,
    wire: v1::Submission,
    request_key: Option<String>,
) -> Result<RunId, Error> {
    let origin = Origin { request_key: request_key.clone(), ..Origin::default() };
    match (start_from(coordinator.clone(), wire, origin).await, request_key) {
        (Err(error), Some(key)) => coordinator.store.run_with_key(&key).await?.ok_or(error),
        (started, _) => started,
    }
}

pub(crate) async fn start_from(
    coordinator: Arc<Coordinator>,
    wire: v1::Submission,
    Origin { trigger, unready, request_key }: Origin,
) -> Result<RunId, Error> {
    let started_at = now_ms();
    let submission = Arc::new(Submission::read(&wire)?);
    let (mut plan, snapshot) = coordinator.plan(&submission).await?;
    if let Some(reason) = unready {
        let skip = |test: insitu_model::PlannedTest| insitu_model::Skipped {
            name: test.name,
            instance: test.instance,
            reason: reason.clone(),
        };
        plan.skipped.extend(plan.tests.drain(..).map(skip));
    }
    let review =
        (trigger.is_some() && submission.system.review.holds(&plan)).then(Default::default);
    let mut run = Run { started_at, trigger, review, ..blank_run(&submission, &plan) };
    let inputs = Inputs { submission: &wire, plan: &plan, nodes: &snapshot.nodes };
    run.id = coordinator
        .store
        .create_run(&run, &coordinator.owner, request_key.as_deref(), inputs)
        .await?;
    tracing::info!(run = run.id, system = run.system, tests = run.tests.len(), "a run started");
    Ok(launch(coordinator, submission, run, plan, snapshot.learned, HashMap::new()))
}

/// Carries on a run of an earlier coordinator. Tests that had started are not run again: their
/// orders are repeated, and the agents answer from memory.
pub(crate) async fn resume(coordinator: Arc<Coordinator>, run: Run) -> Result<RunId, Error> {
    let (wire, plan) = coordinator.store.inputs(&run.id).await?;
    let submission = Arc::new(Submission::read(&wire)?);
    let learned = coordinator.store.learned(&run.system).await?;
    let tokens = coordinator.store.tokens(&run.id).await?;
    tracing::info!(run = run.id, "a run was resumed");
    Ok(launch(coordinator, submission, run, plan, learned, tokens))
}

fn blank_run(submission: &Submission, plan: &Plan) -> Run {
    let system = &submission.system;
    let blank = |name: &String, instance: &Option<_>| TestResult {
        name: name.clone(),
        instance: instance.clone(),
        covers: system.test(name).map(|test| test.covers.clone()).unwrap_or_default(),
        ..TestResult::default()
    };
    let planned = plan.tests.iter().map(|test| TestResult {
        node: Some(test.node.clone()),
        isolation: test.isolation.clone(),
        ..blank(&test.name, &test.instance)
    });
    let skipped = plan.skipped.iter().map(|test| TestResult {
        outcome: Outcome::new(Verdict::Inconc, &test.reason),
        ..blank(&test.name, &test.instance)
    });
    Run {
        system: system.name.clone(),
        definition: submission.digest.clone(),
        changed: plan.changed.clone(),
        affected: plan.affected.clone(),
        untested: plan.untested.clone(),
        untested_by_choice: plan.untested_by_choice.clone(),
        coverage: plan.coverage.clone(),
        left_out: plan.left_out.clone(),
        tests: planned.chain(skipped).collect(),
        ..Run::default()
    }
}

fn launch(
    coordinator: Arc<Coordinator>,
    submission: Arc<Submission>,
    run: Run,
    plan: Plan,
    learned: HashMap<String, Learned>,
    tokens: HashMap<usize, String>,
) -> RunId {
    let is_rejected = review::rejection(&run).is_some();
    let live = Arc::new(LiveRun::new(run));
    if is_rejected {
        live.stop.cancel();
    }
    coordinator.nodes.remember_keep_free(&submission.system);
    coordinator.live.lock().insert(live.id.clone(), live.clone());
    let context = Context { coordinator, submission, live: live.clone(), learned };
    if live.awaits_review() {
        let decided = review::hold(context, plan);
        tokio::spawn(decided.map(|(context, plan)| drive(context, plan, tokens)));
    } else {
        drive(context, plan, tokens);
    }
    live.id.clone()
}

fn drive(context: Context, mut plan: Plan, tokens: HashMap<usize, String>) {
    let context = Arc::new(context);
    let strongest_lock =
        plan.tests.iter().flat_map(|test| test.locks.iter()).map(|lock| lock.mode).max();
    let dispatcher =
        dispatch::Dispatcher::new(context.clone(), std::mem::take(&mut plan.tests), tokens);
    tokio::spawn(async move {
        let stop_watch = tokio::spawn(watch_for_stop(context.clone()));
        let turn = take_turn(&context, strongest_lock).await;
        if turn.is_err() {
            context.live.stop.cancel();
        }
        let dispatched = dispatcher.run().await;
        stop_watch.abort();
        conclude(&context, &plan, turn.and(dispatched)).await;
    });
}

/// Another process on the same home can ask for a stop only through the store.
async fn watch_for_stop(context: Arc<Context>) {
    while !context.live.stop.is_cancelled() {
        sleep(Duration::from_millis(200)).await;
        if context.coordinator.store.is_stop_requested(&context.live.id).await.unwrap_or(false) {
            context.live.stop.cancel();
        }
    }
}

/// Processes cannot see each other's locks on components, so an embedded run that writes to a live
/// component has its system to itself.
async fn take_turn(
    context: &Context,
    strongest_lock: Option<LockMode>,
) -> Result<Option<File>, Error> {
    let Some(mode) = strongest_lock else { return Ok(None) };
    let name =
        format!("system-{}", insitu_state::content_hash(context.submission.system.name.as_bytes()));
    let turn = context.coordinator.home.lock_file(&name)?;
    let alone = context.coordinator.mode == Mode::Embedded && mode != LockMode::Read;
    while !context.live.stop.is_cancelled() {
        match if alone { turn.try_lock() } else { turn.try_lock_shared() } {
            Ok(()) => break,
            Err(std::fs::TryLockError::WouldBlock) => sleep(Duration::from_millis(20)).await,
            Err(std::fs::TryLockError::Error(error)) => {
                return Err(insitu_state::Error::at(name.as_ref())(error).into());
            }
        }
    }
    Ok(Some(turn))
}

async fn conclude(context: &Context, plan: &Plan, driven: Result<(), Error>) {
    let Context { coordinator, submission, live, .. } = context;
    let mut run = live.snapshot();
    if let Some(planned) = &plan.coverage {
        let witnessed = insitu_planner::witnessed(&submission.system, planned, &run.tests);
        run.coverage = Some(Arc::new(witnessed));
    }
    let coverage = run.coverage.clone();
    let mut overall = judge(&run, plan, live.stop.is_cancelled());
    if let Err(error) = driven {
        overall = Outcome::new(Verdict::Error, error.to_string());
    }
    let ending = |Outcome { verdict, reason, .. }, run: &Run| RunEvent::Ended {
        verdict,
        reason,
        suspects: insitu_planner::suspects(&submission.system, &run.tests),
        coverage: coverage.clone(),
        duration_ms: live.elapsed_ms(),
    };
    let mut event = ending(overall, &run);
    run.apply(&event);
    let stored = context.record(vec![Entry::Ended(Box::new(run))]).await;
    if let Err(error) = &stored {
        event = ending(Outcome::new(Verdict::Error, error.to_string()), &live.snapshot());
    } else if coordinator.mode == Mode::Embedded
        && let Err(error) = coordinator.tidy_after(&live.id).await
    {
        tracing::warn!("cannot remove old history: {error}");
    }
    if let RunEvent::Ended { verdict, .. } = &event {
        tracing::info!(run = live.id, %verdict, "a run ended");
    }
    live.publish(event);
    // A verdict that the store refused can be told from memory alone.
    if stored.is_ok() {
        coordinator.live.lock().remove(&live.id);
    }
}

/// A run passes only if every selected test ran and passed, every change was covered, and its call
/// paths reach their thresholds.
fn judge(run: &Run, plan: &Plan, stopped: bool) -> Outcome {
    let verdicts = || run.tests.iter().map(|test| test.outcome.verdict);
    let mut overall =
        Outcome { verdict: verdicts().max().unwrap_or_default(), ..Outcome::default() };
    // A test that fails ends early, so the paths that it then misses are no reason of their own.
    let coverage = run.coverage.as_deref().filter(|_| overall.verdict < Verdict::Fail);
    let doubt = if stopped {
        review::rejection(run).unwrap_or_else(|| "the run was stopped".into())
    } else if let Some(lack) = insitu_console::words::lack(plan, coverage) {
        lack
    } else if overall.verdict == Verdict::None {
        return Outcome::new(Verdict::None, "no test checked anything");
    } else if verdicts().any(|verdict| verdict == Verdict::None) {
        "a test checked nothing".into()
    } else {
        return overall;
    };
    overall.verdict = overall.verdict.max(Verdict::Inconc);
    overall.reason = Some(doubt);
    overall
}
