//! A run whose plan waits for a person. It has reserved nothing and touched nothing.

use std::time::Duration;

use insitu_model::{Decision, Plan, Review, Run, RunEvent, Selection, Source};
use insitu_store::Inputs;
use tokio::sync::mpsc;

use super::{
    context::RunContext,
    live::{ReviewAction, ReviewRequest},
    submission::Submission,
};
use crate::Error;

const LONGEST_COMMENT: usize = 500;
const RECHECK_EVERY: Duration = Duration::from_millis(500);

/// Takes requests at once. The future ends with the plan that was decided on, or at a stop.
pub(super) fn hold(context: RunContext, plan: Plan) -> impl Future<Output = (RunContext, Plan)> {
    let (sender, mut requests) = mpsc::channel::<ReviewRequest>(16);
    let live = context.live.clone();
    let _ = live.reviews.set(sender);
    tracing::info!(run = %live.id, "a plan waits for review: `insitu approve {}`", live.id);
    let mut held = Held { context, plan };
    async move {
        let mut ticks = tokio::time::interval(RECHECK_EVERY);
        while live.awaits_review() && !live.stop.is_cancelled() {
            let request = tokio::select! {
                request = requests.recv() => request,
                () = live.stop.cancelled() => None,
                _ = ticks.tick() => None,
            };
            if let Err(error) = held.recheck().await {
                tracing::error!(run = %live.id, "a review broke: {error}");
                live.stop.cancel();
            }
            if let Some(ReviewRequest { action, revision, by, answer }) = request
                && live.awaits_review()
                && !live.stop.is_cancelled()
            {
                let done = held.act(action, revision, by).await;
                let _ = answer.send(done.map(|()| live.snapshot()));
            }
        }
        (held.context, held.plan)
    }
}

struct Held {
    context: RunContext,
    plan: Plan,
}

impl Held {
    /// Ends the wait if no decision can come, or if none could be followed safely.
    async fn recheck(&self) -> Result<(), Error> {
        let RunContext { services, live, .. } = &self.context;
        if services.store.is_stop_requested(live.id).await? {
            live.stop.cancel();
        } else if let Some(reason) = self.reason_to_withdraw().await? {
            self.decide(false, "insitu".into(), Some(reason.into())).await?;
        }
        Ok(())
    }

    async fn reason_to_withdraw(&self) -> Result<Option<&'static str>, Error> {
        let RunContext { services, submission, .. } = &self.context;
        if !services.settings.takes_reviews {
            return Ok(Some(
                "`review` needs a running coordinator; use --coordinator, or `insitu run`",
            ));
        }
        let (store, system) = (&services.store, &self.plan.system);
        let mut waiting = store.waiting_triggers().await?;
        waiting.retain(|trigger| trigger.record.system == *system);
        let from = |source| waiting.iter().filter(move |trigger| trigger.record.source == source);
        // The plan's isolation would rest on a file that no longer describes the system.
        if from(Source::Apply).next().is_some()
            && store
                .applied_as(system)
                .await?
                .is_some_and(|applied| applied.system_json != submission.wire.system_json)
        {
            return Ok(Some("a newer file was applied, and gets a plan of its own"));
        }
        // Readiness was checked before the plan was held, so a pass would go to a version that has gone.
        let mut changed = from(Source::Version).flat_map(|trigger| &trigger.selection.changed);
        let is_outdated = changed.any(|name| self.plan.changed.contains(name));
        Ok(is_outdated.then_some("a changed component now reports another version"))
    }

    fn revision(&self) -> u32 {
        self.context.live.snapshot().review.map_or(0, |review| review.revision)
    }

    async fn act(
        &mut self,
        action: ReviewAction,
        seen: Option<u32>,
        by: String,
    ) -> Result<(), Error> {
        if seen.is_some_and(|seen| seen != self.revision()) {
            let cause = "the plan was edited after you opened it; read it again";
            return Err(Error::Conflict(cause.into()));
        }
        match action {
            ReviewAction::Decide { approved, comment } => self.decide(approved, by, comment).await,
            ReviewAction::Edit(edit) => self.edit(edit, by).await,
        }
    }

    async fn decide(
        &self,
        approved: bool,
        by: String,
        comment: Option<String>,
    ) -> Result<(), Error> {
        let RunContext { services, live, .. } = &self.context;
        let comment = comment.filter(|comment| !comment.trim().is_empty());
        if comment.as_ref().is_some_and(|comment| comment.chars().count() > LONGEST_COMMENT) {
            return Err(Error::BadRequest(format!(
                "a comment has at most {LONGEST_COMMENT} characters"
            )));
        }
        let decision =
            Some(Decision { approved, by: by.clone(), at: insitu_state::now_ms(), comment });
        let run =
            Run { review: Some(Review { revision: self.revision(), decision }), ..live.snapshot() };
        services.store.revise(&run, None).await?;
        tracing::info!(run = %run.id, approved, by, "a plan was reviewed");
        if !approved {
            live.stop.cancel();
        }
        live.publish(RunEvent::Began(Box::new(run)));
        Ok(())
    }

    async fn edit(
        &mut self,
        edit: Box<dyn FnOnce(&mut Selection) + Send>,
        by: String,
    ) -> Result<(), Error> {
        let RunContext { services, live, submission, .. } = &self.context;
        let mut selection = submission.selection.clone();
        edit(&mut selection);
        let mut wire = submission.wire.clone();
        wire.selection_json = serde_json::to_vec(&selection)?;
        let submission = Submission::read(wire)?;
        let (plan, snapshot) = services.planner.plan(&submission).await?;
        let Run { id, started_at, trigger, .. } = live.snapshot();
        let review = Some(Review { revision: self.revision().saturating_add(1), decision: None });
        let run = Run { id, started_at, trigger, review, ..submission.blank_run(&plan) };
        let inputs = Inputs { submission: &submission.wire, plan: &plan, nodes: &snapshot.nodes };
        services.store.revise(&run, Some(inputs)).await?;
        tracing::info!(run = %run.id, by, "a plan was edited");
        live.publish(RunEvent::Began(Box::new(run)));
        (self.context.submission, self.context.learned) = (submission, snapshot.learned);
        self.plan = plan;
        Ok(())
    }
}
