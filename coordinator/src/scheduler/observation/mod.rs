//! The part of a run that judges business traffic. It follows the tests, whose load and holds would
//! otherwise show in it.

mod monitors;
mod observe;

use std::sync::Arc;

use futures_util::future::{join, join_all};
use insitu_model::{
    ObservationKind, Outcome, Plan, PlannedObservation, Run, RunEvent, Subject, Technique,
    TestResult, Verdict,
};
use insitu_observe::Baseline;
use insitu_planner::TapPoints;
use insitu_proto::v1::tap_order::Digest;
use insitu_store::Entry;

use super::{context::RunContext, verdict::STOPPED};
use crate::{
    Error,
    registry::{TapError, Taps},
};

/// What a component's baseline becomes, if the run ends well enough.
pub(super) struct NextBaseline {
    component: String,
    baseline: Baseline,
    /// No observation can pass without it, so it cannot wait for a run that passes.
    is_needed: bool,
}

struct Observer<'a> {
    context: &'a RunContext,
    /// By component.
    points: Vec<TapPoints>,
    began_ms: f64,
}

/// Publishes the results.
pub(super) async fn observe(
    context: &RunContext,
    plan: &Plan,
    is_stale: bool,
) -> Result<Vec<NextBaseline>, Error> {
    if plan.observations.is_empty() {
        return Ok(Vec::new());
    }
    let RunContext { services, submission, live, .. } = context;
    let mut run = live.snapshot();
    let needless = match () {
        () if live.stop.is_cancelled() => Some(STOPPED),
        () if is_stale => Some(super::verdict::ORPHANED),
        // A rollback must not wait.
        () if run.tests.iter().any(|it| it.outcome.verdict == Verdict::Fail) => {
            Some("a test has failed")
        }
        () if run.trigger.iter().any(|it| !it.down.is_empty()) => Some("a component is down"),
        () => None,
    };
    let (began_ms, mut wanted) = (live.elapsed_ms(), Vec::new());
    for (position, (planned, result)) in
        plan.observations.iter().zip(&mut run.observations).enumerate()
    {
        match planned.obstacle.as_deref().or(needless) {
            Some(why) => {
                result.outcome =
                    Outcome::new(Verdict::None, format!("it did not take place, as {why}"))
            }
            None => {
                result.started_ms = Some(began_ms);
                wanted.push((position, planned));
            }
        }
    }
    live.publish(RunEvent::Began(Box::new(run)));
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let snapshot = services.planner.snapshot(&submission.system).await?;
    let points = insitu_planner::tap_points(&submission.system, &snapshot)?;
    let observer = Observer { context, points, began_ms };
    let (components, monitors): (Vec<_>, Vec<_>) =
        wanted.into_iter().partition(|(_, planned)| planned.kind == ObservationKind::Observe);
    let components = components.into_iter().map(|(position, it)| observer.observe(position, it));
    let all = join(join_all(components), observer.monitor(&monitors));
    let ended = live.stop.run_until_cancelled(all).await;
    let mut run = live.snapshot();
    if run.observations.iter().any(|result| !result.has_ended()) {
        give_up(&mut run, STOPPED);
        live.publish(RunEvent::Began(Box::new(run)));
    }
    let Some((baselines, monitored)) = ended else { return Ok(Vec::new()) };
    monitored?;
    baselines.into_iter().filter_map(Result::transpose).collect()
}

/// Ends those that a stop or an error has cut short.
pub(super) fn give_up(run: &mut Run, reason: &str) {
    for result in run.observations.iter_mut().filter(|result| !result.has_ended()) {
        result.outcome = Outcome::new(Verdict::None, reason);
    }
}

/// For a run that has ended.
pub(super) fn baselines_to_store(
    run: &Run,
    was_stopped: bool,
    next: Vec<NextBaseline>,
) -> Vec<Entry> {
    let verdict = run.verdict.unwrap_or_default();
    // A canary that passes may still never be rolled out.
    let is_live = run.trigger.as_ref().is_none_or(|trigger| trigger.canaries.is_empty());
    let is_sound = is_live && !was_stopped && verdict < Verdict::Fail;
    let kept = next.into_iter().filter(|it| is_sound && (verdict == Verdict::Pass || it.is_needed));
    kept.map(|NextBaseline { component, baseline, .. }| Entry::Baseline {
        system: run.system.clone(),
        component,
        baseline: Box::new(baseline),
    })
    .collect()
}

impl Observer<'_> {
    async fn tap(&self, name: &str, digest: Digest) -> Result<Taps, TapError> {
        let found = self.context.submission.system.components.get_full(name);
        let (index, _, component) = found.ok_or_else(|| TapError::NoGate(name.into()))?;
        self.context
            .services
            .registry
            .tap((name, component), &self.points[index], Some(digest))
            .await
    }

    fn base_path(&self, name: &str) -> String {
        let address =
            self.context.submission.system.components.get(name).and_then(|it| it.first_address());
        address.map(|address| address.base_path().into()).unwrap_or_default()
    }

    /// What some gates saw can show a fault, and cannot show that there is none.
    fn end(
        &self,
        (position, planned): (usize, &PlannedObservation),
        mut outcome: Outcome,
        node: Option<String>,
        gap: Option<&TapError>,
    ) {
        if let Some(gap) = gap.filter(|_| outcome.verdict != Verdict::Fail) {
            let unseen =
                if node.is_some() { "some traffic passed unseen" } else { "it did not take place" };
            (outcome.verdict, outcome.reason) = (Verdict::None, Some(format!("{unseen}: {gap}")));
        }
        let seen = planned.covers.iter().filter(|_| outcome.verdict != Verdict::None);
        let result = TestResult {
            name: planned.label(),
            covers: planned.covers.clone(),
            evidence: seen.clone().map(|name| (name.clone(), Subject::Live)).collect(),
            isolation: Arc::new(
                seen.clone().map(|name| (name.clone(), Technique::ReadOnly)).collect(),
            ),
            witnessed: seen.cloned().collect(),
            started_ms: Some(self.began_ms),
            duration_ms: self.context.live.elapsed_ms() - self.began_ms,
            outcome,
            node,
            ..TestResult::default()
        };
        let result = Box::new(result);
        self.context.live.publish(RunEvent::Observed { observation: position, result });
    }
}
