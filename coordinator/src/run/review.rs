//! A run whose plan waits for a person. It has reserved nothing and touched nothing.

use std::{sync::Arc, time::Duration};

use insitu_model::{Decision, Plan, Review, Run, RunEvent, Selection, Source};
use tokio::sync::{mpsc, oneshot};

use super::{Context, blank_run, now_ms};
use crate::{Coordinator, Error, Mode, access::Caller, store::Inputs, submission::Submission};

const LONGEST_COMMENT: usize = 500;
const LOOK_AROUND_EVERY: Duration = Duration::from_millis(500);

pub(crate) enum Action {
    Decide { approved: bool, comment: Option<String> },
    Edit(Box<dyn FnOnce(&mut Selection) + Send>),
}

pub(crate) struct Request {
    action: Action,
    /// The revision that the caller has seen, if they say.
    revision: Option<u32>,
    caller: Caller,
    answer: oneshot::Sender<Result<Run, Error>>,
}

impl Coordinator {
    /// Returns the run as the action left it.
    pub(crate) async fn review(
        &self,
        id: &str,
        action: Action,
        revision: Option<u32>,
        caller: Caller,
    ) -> Result<Run, Error> {
        let (answer, answered) = oneshot::channel();
        if let Some(desk) = self.live_run(id).and_then(|live| live.desk.get().cloned())
            && desk.send(Request { action, revision, caller, answer }).await.is_ok()
            && let Ok(answer) = answered.await
        {
            return answer;
        }
        let decided = match decision_on(&self.get_run(id).await?) {
            Some(decision) => {
                format!(": its plan was {}", insitu_console::words::decision(decision))
            }
            None => String::new(),
        };
        Err(Error::Conflict(format!("run {id} does not wait for review{decided}")))
    }

    pub(crate) fn awaiting_review(&self) -> usize {
        self.live.lock().values().filter(|live| live.awaits_review()).count()
    }
}

fn decision_on(run: &Run) -> Option<&Decision> {
    run.review.as_ref()?.decision.as_ref()
}

/// Why the run must start no test, if its plan was rejected.
pub(super) fn rejection(run: &Run) -> Option<String> {
    let decision = decision_on(run).filter(|decision| !decision.approved)?;
    Some(format!("its plan was {}", insitu_console::words::decision(decision)))
}

/// Opens the desk at once. The future ends with the plan that was decided on, or at a stop.
pub(super) fn hold(context: Context, plan: Plan) -> impl Future<Output = (Context, Plan)> {
    let (desk, mut requests) = mpsc::channel::<Request>(16);
    let live = context.live.clone();
    let _ = live.desk.set(desk);
    tracing::info!(run = live.id, "a plan waits for review: `insitu approve {}`", live.id);
    let mut held = Held { context, plan };
    async move {
        let mut ticks = tokio::time::interval(LOOK_AROUND_EVERY);
        while live.awaits_review() && !live.stop.is_cancelled() {
            let request = tokio::select! {
                request = requests.recv() => request,
                () = live.stop.cancelled() => None,
                _ = ticks.tick() => None,
            };
            if let Err(error) = held.look_around().await {
                tracing::error!(run = live.id, "a review broke: {error}");
                live.stop.cancel();
            }
            if let Some(Request { action, revision, caller, answer }) = request
                && live.awaits_review()
                && !live.stop.is_cancelled()
            {
                let done = held.act(action, revision, caller).await;
                let _ = answer.send(done.map(|()| live.snapshot()));
            }
        }
        (held.context, held.plan)
    }
}

struct Held {
    context: Context,
    plan: Plan,
}

impl Held {
    /// Ends the wait if no decision can come, or if none could be followed safely.
    async fn look_around(&self) -> Result<(), Error> {
        let Context { coordinator, live, .. } = &self.context;
        let withdraw = |why: &str| self.decide(false, "insitu".into(), Some(why.into()));
        if coordinator.store.is_stop_requested(&live.id).await? {
            live.stop.cancel();
        } else if coordinator.mode == Mode::Embedded {
            withdraw("`review` needs a running coordinator; use --coordinator, or `insitu run`")
                .await?;
        } else if self.is_superseded().await? {
            withdraw("a newer file was applied, and gets a plan of its own").await?;
        } else if self.has_changed_version().await? {
            withdraw("a changed component now reports another version").await?;
        }
        Ok(())
    }

    /// The plan's isolation rests on a file that no longer describes the system.
    async fn is_superseded(&self) -> Result<bool, Error> {
        let Context { coordinator, submission, .. } = &self.context;
        let system = &submission.system;
        if coordinator.applied(&system.name).is_none_or(|applied| applied.system == *system) {
            return Ok(false);
        }
        // The two also differ where canaries or discovered instances were put in.
        let waiting = coordinator.store.waiting_triggers(&coordinator.owner).await?;
        let mut records = waiting.iter().map(|request| &request.record);
        Ok(records.any(|record| record.source == Source::Apply && record.system == system.name))
    }

    /// Readiness was checked before the plan was held, so a pass would go to a version that has gone.
    async fn has_changed_version(&self) -> Result<bool, Error> {
        let coordinator = &self.context.coordinator;
        let waiting = coordinator.store.waiting_triggers(&coordinator.owner).await?;
        let is_seen_here = |request: &&crate::triggers::Request| {
            request.record.source == Source::Version && request.record.system == self.plan.system
        };
        let mut changed =
            waiting.iter().filter(is_seen_here).flat_map(|request| &request.selection.changed);
        Ok(changed.any(|name| self.plan.changed.contains(name)))
    }

    fn revision(&self) -> u32 {
        self.context.live.snapshot().review.map_or(0, |review| review.revision)
    }

    async fn act(
        &mut self,
        action: Action,
        seen: Option<u32>,
        caller: Caller,
    ) -> Result<(), Error> {
        if seen.is_some_and(|seen| seen != self.revision()) {
            let cause = "the plan was edited after you opened it; read it again";
            return Err(Error::Conflict(cause.into()));
        }
        match action {
            Action::Decide { approved, comment } => {
                self.decide(approved, caller.name, comment).await
            }
            Action::Edit(edit) => self.edit(edit, caller).await,
        }
    }

    async fn decide(
        &self,
        approved: bool,
        by: String,
        comment: Option<String>,
    ) -> Result<(), Error> {
        let Context { coordinator, live, .. } = &self.context;
        let comment = comment.filter(|comment| !comment.trim().is_empty());
        if comment.as_ref().is_some_and(|comment| comment.chars().count() > LONGEST_COMMENT) {
            return Err(Error::BadRequest(format!(
                "a comment has at most {LONGEST_COMMENT} characters"
            )));
        }
        let decision = Some(Decision { approved, by: by.clone(), at: now_ms(), comment });
        let run =
            Run { review: Some(Review { revision: self.revision(), decision }), ..live.snapshot() };
        coordinator.store.revise(&run, None).await?;
        tracing::info!(run = run.id, approved, by, "a plan was reviewed");
        if !approved {
            live.stop.cancel();
        }
        live.publish(RunEvent::Began(Box::new(run)));
        Ok(())
    }

    async fn edit(
        &mut self,
        edit: Box<dyn FnOnce(&mut Selection) + Send>,
        caller: Caller,
    ) -> Result<(), Error> {
        let Context { coordinator, live, submission, .. } = &self.context;
        let mut selection = submission.selection.clone();
        edit(&mut selection);
        let (mut wire, _) = coordinator.store.inputs(&live.id).await?;
        wire.selection_json = serde_json::to_vec(&selection)?;
        let submission = Arc::new(Submission::read(&wire)?);
        let (plan, snapshot) = coordinator.plan(&submission).await?;
        let Run { id, started_at, trigger, .. } = live.snapshot();
        let review = Some(Review { revision: self.revision().saturating_add(1), decision: None });
        let run = Run { id, started_at, trigger, review, ..blank_run(&submission, &plan) };
        let inputs = Inputs { submission: &wire, plan: &plan, nodes: &snapshot.nodes };
        coordinator.store.revise(&run, Some(inputs)).await?;
        tracing::info!(run = run.id, by = caller.name, "a plan was edited");
        live.publish(RunEvent::Began(Box::new(run)));
        (self.context.submission, self.context.learned) = (submission, snapshot.learned);
        self.plan = plan;
        Ok(())
    }
}
