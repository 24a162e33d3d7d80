//! The life of a run: planned, stored, reviewed, dispatched by one task, and judged.

use std::{collections::HashMap, fs::File, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::OptionFuture};
use insitu_model::{
    Learned, LockMode, MarkKind, Outcome, Plan, PlannedTest, Run, RunEvent, RunId, Skipped,
    Trigger, Verdict,
};
use insitu_proto::v1;
use insitu_store::{Entry, Inputs};
use tokio::time::sleep;

use super::{
    confirmation::confirm,
    context::{RunContext, Services},
    dispatch::{Dispatcher, Resumption},
    live::LiveRun,
    observation::{self, NextBaseline},
    review,
    submission::Submission,
    verdict,
};
use crate::Error;

/// How a run came about.
#[derive(Default)]
pub(crate) struct Origin {
    pub trigger: Option<Trigger>,
    /// Why no test can run: what changed did not become ready.
    pub unready: Option<String>,
    pub request_key: Option<String>,
}

pub(super) async fn start(
    services: Arc<Services>,
    wire: v1::Submission,
    Origin { trigger, unready, request_key }: Origin,
) -> Result<RunId, Error> {
    let started_at = insitu_state::now_ms();
    let submission = Submission::read(wire)?;
    let (mut plan, snapshot) = services.planner.plan(&submission).await?;
    if let Some(reason) = unready {
        let skip =
            |PlannedTest { name, instance, .. }| Skipped { name, instance, reason: reason.clone() };
        plan.skipped.extend(plan.tests.drain(..).map(skip));
        plan.observations.iter_mut().for_each(|it| it.obstacle = Some(reason.clone()));
    }
    let review =
        (trigger.is_some() && submission.system.review.holds(&plan)).then(Default::default);
    let mut run = Run { started_at, trigger, review, ..submission.blank_run(&plan) };
    let inputs = Inputs { submission: &submission.wire, plan: &plan, nodes: &snapshot.nodes };
    let id = services.store.create_run(&run, request_key.as_deref(), inputs).await?;
    run.id = id;
    tracing::info!(run = %id, system = run.system, tests = run.tests.len(), "a run started");
    launch(services, submission, run, plan, snapshot.learned, Resumption::default());
    Ok(id)
}

pub(super) fn launch(
    services: Arc<Services>,
    submission: Submission,
    run: Run,
    plan: Plan,
    learned: HashMap<String, Learned>,
    resumption: Resumption,
) {
    let is_rejected = run.decision().is_some_and(|decision| !decision.approved);
    let live = Arc::new(LiveRun::new(run));
    if is_rejected {
        live.stop.cancel();
    }
    services.registry.remember_keep_free(&submission.system);
    services.live.lock().insert(live.id, live.clone());
    let context = RunContext::new(services, submission, live, learned);
    if context.live.awaits_review() {
        let decided = review::hold(context, plan);
        tokio::spawn(decided.map(|(context, plan)| dispatch(context, plan, resumption)));
    } else {
        dispatch(context, plan, resumption);
    }
}

fn dispatch(context: RunContext, mut plan: Plan, resumption: Resumption) {
    let context = Arc::new(context);
    let strongest_lock = plan.tests.iter().flat_map(|test| test.locks.values()).copied().max();
    let is_stale = resumption.is_stale;
    let dispatcher = Dispatcher::new(context.clone(), std::mem::take(&mut plan.tests), resumption);
    tokio::spawn(async move {
        let stop_watch = tokio::spawn(watch_for_stop(context.clone()));
        let system_lock = lock_system(&context, strongest_lock).await;
        if system_lock.is_err() {
            context.live.stop.cancel();
        }
        let dispatched = dispatcher.run().await;
        context.branch_nodes.erase(&context.services.registry, context.live.id).await;
        let observed = observation::observe(&context, &plan, is_stale).await;
        stop_watch.abort();
        conclude(&context, &plan, system_lock.and(dispatched).and(observed)).await;
    });
}

/// Another process on the same home can ask for a stop only through the store.
async fn watch_for_stop(context: Arc<RunContext>) {
    while !context.live.stop.is_cancelled() {
        sleep(Duration::from_millis(200)).await;
        if context.services.store.is_stop_requested(context.live.id).await.unwrap_or(false) {
            context.live.stop.cancel();
        }
    }
}

/// Processes cannot see each other's locks on components, so they also lock the whole system.
async fn lock_system(
    context: &RunContext,
    strongest_lock: Option<LockMode>,
) -> Result<Option<File>, Error> {
    let Some(mode) = strongest_lock else { return Ok(None) };
    let name =
        format!("system-{}", insitu_state::content_hash(context.submission.system.name.as_bytes()));
    let file = context.services.home.lock_file(&name)?;
    let is_exclusive = mode != LockMode::Read && !context.services.settings.sees_all_writers;
    while !context.live.stop.is_cancelled() {
        match if is_exclusive { file.try_lock() } else { file.try_lock_shared() } {
            Ok(()) => break,
            Err(std::fs::TryLockError::WouldBlock) => sleep(Duration::from_millis(20)).await,
            Err(std::fs::TryLockError::Error(error)) => {
                return Err(insitu_state::Error::at(name.as_ref())(error).into());
            }
        }
    }
    Ok(Some(file))
}

async fn conclude(
    context: &RunContext,
    plan: &Plan,
    mut dispatched: Result<Vec<NextBaseline>, Error>,
) {
    let RunContext { services, submission, live, .. } = context;
    let baselines = dispatched.as_mut().map(std::mem::take).unwrap_or_default();
    // Without a coordinator that serves, this is the first that an operator hears of it.
    for gate in services.registry.gate_marks(Some(&submission.system)) {
        if matches!(gate.mark.kind, MarkKind::LateTag { is_dropped: false, .. }) {
            live.publish(RunEvent::Alert { text: gate.mark.to_string() });
        }
    }
    let mut run = live.snapshot();
    if let Some(planned) = &plan.coverage {
        run.coverage =
            Some(insitu_planner::witnessed(&submission.system, planned, &run.tests).into());
    }
    let has_tested = run.tests.iter().chain(&run.observations).any(|test| test.node.is_some());
    let confirming = OptionFuture::from(has_tested.then(|| confirm(context, &run, plan)));
    let confirmation =
        live.stop.run_until_cancelled(confirming).await.flatten().unwrap_or_default();
    let mut suspects = insitu_planner::suspects(&submission.system, run.results());
    let trigger = run.trigger.clone().unwrap_or_default();
    for down in trigger.down.iter().map(|down| &down.name).chain(&confirmation.down) {
        if !suspects.contains(down) {
            suspects.push(down.clone());
        }
    }
    let coverage = run.coverage.clone();
    let ending = |outcome: Result<Outcome, Error>| {
        let Outcome { verdict, reason, .. } =
            outcome.unwrap_or_else(|error| Outcome::new(Verdict::Error, error.to_string()));
        let (suspects, coverage) = (suspects.clone(), coverage.clone());
        let (unconfirmed, duration_ms) = (confirmation.unconfirmed.clone(), live.elapsed_ms());
        RunEvent::Ended { verdict, reason, suspects, coverage, unconfirmed, duration_ms }
    };
    let outcome =
        dispatched.map(|_| verdict::of_run(&run, plan, &confirmation, live.stop.is_cancelled()));
    let event = ending(outcome.map(|it| trigger.judge(&submission.system, &run, it)));
    run.apply(&event);
    let verdict = run.verdict.unwrap_or_default();
    let mut entries = observation::baselines_to_store(&run, live.stop.is_cancelled(), baselines);
    entries.push(Entry::Ended(Box::new(run)));
    match context.record(entries).await {
        Ok(()) => {
            tracing::info!(run = %live.id, %verdict, "a run ended");
            live.publish(event);
            services.live.lock().remove(&live.id);
        }
        // The run stays in memory, as only that has this verdict.
        Err(error) => live.publish(ending(Err(error))),
    }
}
