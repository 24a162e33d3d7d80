//! The scheduler: it plans runs, starts their tests where there is room, and judges them.

mod attempt;
mod branches;
mod comparison;
mod confirmation;
mod context;
mod dispatch;
mod driver;
mod live;
mod observation;
mod planner;
mod proof;
mod reachability;
mod recovery;
mod rehearsal;
mod replay;
mod review;
mod run;
mod submission;
#[cfg(test)]
mod tests;
mod undeclared;
mod unregistered;
mod unstored;
mod verdict;

use std::{sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use insitu_model::{Outcome, Run, RunEvent, RunId};
use insitu_proto::v1;
use insitu_state::Home;
use insitu_store::Store;
use tokio::sync::broadcast;

use self::{context::Services, live::LiveRun, planner::Planner};
pub(crate) use self::{context::Settings, live::ReviewAction, run::Origin, submission::Submission};
use crate::{Error, registry::Registry};

const POLL_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Scheduler(Arc<Services>);

enum Following {
    FromStart,
    Live(broadcast::Receiver<Arc<RunEvent>>),
    /// Another process drives the run, so only the store tells of it.
    Polling,
    Done,
}

impl Scheduler {
    pub fn new(home: Home, store: Arc<Store>, registry: Arc<Registry>, settings: Settings) -> Self {
        let planner = Planner::new(store.clone(), registry.clone());
        Self(Arc::new(Services {
            home,
            store,
            registry,
            planner,
            settings,
            live: Default::default(),
        }))
    }

    pub fn planner(&self) -> &Planner {
        &self.0.planner
    }

    /// A request key that was used before gives the run that it started then.
    pub async fn start(&self, wire: v1::Submission, origin: Origin) -> Result<RunId, Error> {
        let key = origin.request_key.clone();
        // In a task of its own, so that a client that hangs up cannot leave a run half made.
        match (tokio::spawn(run::start(self.0.clone(), wire, origin)).await?, key) {
            (Err(error), Some(key)) => self.0.store.run_with_key(&key).await?.ok_or(error),
            (started, _) => started,
        }
    }

    pub async fn replay(&self, wire: v1::Submission) -> Result<Vec<Outcome>, Error> {
        replay::replay(self.0.clone(), Submission::read(wire)?).await
    }

    /// Resumes the runs of the last leader. To be called once, before any run is started.
    pub async fn recover(&self) -> Result<(), Error> {
        recovery::recover(&self.0).await
    }

    pub async fn end_orphaned_runs(&self) -> Result<(), Error> {
        recovery::end_orphans(&self.0).await
    }

    /// Absent unless this process drives the run.
    pub fn live_run(&self, id: RunId) -> Option<Arc<LiveRun>> {
        self.0.live.lock().get(&id).cloned()
    }

    /// How many runs are running, and how many wait for review.
    pub fn active(&self) -> (usize, usize) {
        let live = self.0.live.lock();
        let in_review = live.values().filter(|live| live.awaits_review()).count();
        (live.len() - in_review, in_review)
    }

    pub async fn run(&self, id: RunId) -> Result<Run, Error> {
        match self.live_run(id) {
            Some(live) => Ok(live.snapshot()),
            None => Ok(self.0.store.run(id).await?),
        }
    }

    /// Asks a run to stop. One that another process drives sees the request in the store.
    pub async fn stop(&self, id: RunId) -> Result<(), Error> {
        self.live_run(id).inspect(|live| live.stop.cancel());
        Ok(self.0.store.request_stop(id).await?)
    }

    /// Returns the run as the action left it. `revision` is that of the plan that `by` has seen.
    pub async fn review(
        &self,
        id: RunId,
        action: ReviewAction,
        revision: Option<u32>,
        by: String,
    ) -> Result<Run, Error> {
        if let Some(live) = self.live_run(id)
            && let Some(answer) = live.ask_review(action, revision, by).await
        {
            return answer;
        }
        let run = self.run(id).await?;
        let decided = run.decision().map(|decision| format!(": its plan was {decision}"));
        Err(Error::Conflict(format!(
            "run {id} does not wait for review{}",
            decided.unwrap_or_default()
        )))
    }

    /// The run as it stands, then what happens to it, until it ends.
    pub fn follow(&self, id: RunId) -> impl Stream<Item = Result<Arc<RunEvent>, Error>> + use<> {
        stream::try_unfold(
            (self.clone(), Following::FromStart),
            move |(scheduler, following)| async move {
                let next = scheduler.next_event(id, following).await?;
                Ok(next.map(|(event, following)| (event, (scheduler, following))))
            },
        )
    }

    pub async fn ended_run(&self, id: RunId) -> Result<Run, Error> {
        let (mut events, mut run) = (self.follow(id).boxed(), Run::default());
        while let Some(event) = events.next().await {
            run.apply(&*event?);
        }
        Ok(run)
    }

    async fn next_event(
        &self,
        id: RunId,
        following: Following,
    ) -> Result<Option<(Arc<RunEvent>, Following)>, Error> {
        match following {
            Following::Done => return Ok(None),
            Following::FromStart => {}
            Following::Polling => {
                tokio::time::sleep(POLL_EVERY).await;
                self.end_orphaned_runs().await?;
            }
            Following::Live(mut events) => {
                if let Ok(event) = events.recv().await {
                    let has_ended = matches!(*event, RunEvent::Ended { .. });
                    return Ok(Some((
                        event,
                        if has_ended { Following::Done } else { Following::Live(events) },
                    )));
                }
            }
        }
        let (run, next) = match self.live_run(id).map(|live| live.subscribe()) {
            Some((run, events)) => (run, Following::Live(events)),
            None => (self.0.store.run(id).await?, Following::Polling),
        };
        let next = if run.verdict.is_some() { Following::Done } else { next };
        Ok(Some((Arc::new(RunEvent::Began(Box::new(run))), next)))
    }
}
