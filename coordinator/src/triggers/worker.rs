//! The one task that turns a system's triggers into runs, one run at a time.

use std::{sync::Arc, time::Duration};

use insitu_model::{Fate, Source, System};
use insitu_store::TriggerWrite;
use tokio::time::{Instant, sleep};

use super::{
    context::Context,
    obstacle::{Deadline, Obstacle, Overdue},
    queue::{Lateness, Queue},
    readiness,
    retest::Retest,
    settlement::{Baseline, Settlement},
};
use crate::{Error, scheduler::Origin};

/// Agents dial again within three seconds. A plan made sooner would do without some of them.
const AGENTS_RETURN: Duration = Duration::from_millis(3500);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// After a restart: first settles the run that was going on.
pub(super) async fn resume(
    context: Arc<Context>,
    queue: Arc<Queue>,
    settlement: Option<Settlement>,
) {
    let settling = async {
        let Some(settlement) = settlement else { return Ok(()) };
        let Some(run) =
            context.despite_outage(|| context.inbox.trigger(settlement.last)).await?.run
        else {
            return Ok(());
        };
        settlement.settle(&context, run).await
    };
    if let (Err(error), ()) = tokio::join!(settling, sleep(AGENTS_RETURN)) {
        tracing::error!("the last triggered run could not be settled: {error}");
    }
    work(context, queue).await;
}

pub(super) async fn work(context: Arc<Context>, queue: Arc<Queue>) {
    let mut worker = Worker { context, queue, last_down: Vec::new() };
    loop {
        worker.queue.any().await;
        if let Err(error) = worker.take_turn().await {
            // The triggers still wait, so none is lost while the store fails.
            tracing::error!("cannot retest, and trying again: {error}");
            *worker.queue.note.lock() = Some(error.to_string());
            sleep(LONGEST_PAUSE).await;
        }
    }
}

struct Worker {
    context: Arc<Context>,
    queue: Arc<Queue>,
    /// The components that were down when the last run started.
    last_down: Vec<String>,
}

impl Worker {
    async fn take_turn(&mut self) -> Result<(), Error> {
        let (context, queue) = (&self.context, &self.queue);
        let system = queue.applied.borrow().system.name.clone();
        let mut baseline: Baseline = context.store.baseline(&system).await?;
        let first = queue.batch().first().map_or(0, |request| request.record.id);
        let (mut retest, overdue) = match self.prepare(&baseline).await {
            Ok(prepared) => prepared,
            Err(error) => {
                return self.dismiss(system, first, Fate::Failed, error.to_string()).await;
            }
        };
        let settlement = retest.settlement();
        if retest.is_empty() {
            // "No difference" is true of the newest file, and must not reassure whoever applied another.
            let batch = queue.batch();
            let mut gathered =
                batch.iter().rev().filter(|request| request.record.id <= settlement.last);
            let overtaken = gathered.find_map(|request| {
                Some((request.record.id, retest.trigger.supersedes(&request.versions)?))
            });
            if let Some((last, why)) = overtaken {
                return self.dismiss(system, last, Fate::Failed, why).await;
            }
            if settlement.outline.is_some() && settlement.outline != baseline.passed {
                baseline.passed = settlement.outline;
                context.inbox.write(baseline.settled(&system, Vec::new())?).await?;
            }
            let note = "nothing that a test can see differs from the last state that passed";
            return self.dismiss(system, settlement.last, Fate::NoDifference, note.into()).await;
        }
        // A watch may report an outage just as a run gives up on the same component.
        if retest.trigger.sources == [Source::Outage]
            && retest.selection.changed.iter().all(|name| self.last_down.contains(name))
        {
            let note = "the last run has failed for this outage already";
            return self.dismiss(system, settlement.last, Fate::NoDifference, note.into()).await;
        }
        self.note_lateness(&retest, overdue.as_ref());
        let (unready, down) = overdue.map(|it| (it.reason, it.down)).unzip();
        retest.trigger.down = down.unwrap_or_default();
        let _counted = context.tasks.token();
        // Once this is on disk, so is every trigger that the run is about to claim.
        let begun = TriggerWrite::Begun {
            system: system.clone(),
            settlement: serde_json::to_string(&settlement)?,
        };
        context.inbox.write(begun).await?;
        let origin = Origin { trigger: Some(retest.trigger.clone()), unready, request_key: None };
        let id = match context.scheduler.start(retest.submission()?, origin).await {
            Ok(id) => id,
            Err(error @ (Error::Plan(_) | Error::BadRequest(_))) => {
                return self
                    .dismiss(system, settlement.last, Fate::Failed, error.to_string())
                    .await;
            }
            Err(error) => return Err(error),
        };
        self.last_down = retest.trigger.down.iter().map(|down| down.name.clone()).collect();
        self.announce(settlement.last, Some(format!("run {id} goes on")));
        let settled = settlement.settle(context, id).await;
        *queue.note.lock() = None;
        settled
    }

    /// Lets the watches start another run when what this one gave up on gets ready, or crashes.
    fn note_lateness(&self, retest: &Retest, overdue: Option<&Overdue>) {
        if !retest.trigger.canaries.is_empty() {
            return;
        }
        let mut late = self.queue.late.lock();
        let Some(overdue) = overdue else {
            readiness::awaited(retest).iter().for_each(|name| _ = late.remove(name));
            return;
        };
        late.extend(retest.selection.changed.iter().map(|name| (name.clone(), Lateness::Untested)));
        let down = overdue.down.iter();
        late.extend(down.map(|down| (down.name.clone(), Lateness::Down)));
    }

    fn merge_window(&self, system: &System) -> Duration {
        if self.context.settings.keeps_watch { system.merge_window() } else { Duration::ZERO }
    }

    fn gather(&self, baseline: &Baseline) -> Result<Retest, Error> {
        // In this order, so that no trigger is newer than the system.
        let batch = self.queue.batch();
        let applied = self.queue.applied.borrow().clone();
        Retest::gather(&self.context, applied, baseline, &batch)
    }

    /// Waits for changes to stop coming and for what changed to be ready, or else says why not.
    async fn prepare(&self, baseline: &Baseline) -> Result<(Retest, Option<Overdue>), Error> {
        let retest = self.gather(baseline)?;
        if retest.is_empty() {
            return Ok((retest, None));
        }
        self.queue.quiet(|system| self.merge_window(system)).await;
        let began = Instant::now();
        let (mut deadline, mut waited_for) = (Deadline::new(began), None);
        let (mut was_unready, mut has_lingered) = (false, false);
        loop {
            let retest = self.gather(baseline)?;
            let awaited = readiness::awaited(&retest);
            let obstacles = readiness::obstacles(&self.context, &retest, &awaited).await;
            // A change that joins late gets the whole time too.
            let now_waiting_for = Some((awaited, retest.versions.clone()));
            if waited_for != now_waiting_for {
                (deadline.since, waited_for) = (Instant::now(), now_waiting_for);
            }
            // An outage is reported only when it has lasted that long.
            let is_outage = retest.trigger.sources == [Source::Outage];
            let limit = if is_outage { Duration::ZERO } else { retest.system().ready_within() };
            let overdue = deadline.check(&obstacles, limit, Instant::now());
            match Obstacle::summary(&obstacles) {
                _ if retest.is_empty() => return Ok((retest, None)),
                Some(_) if overdue.is_some() => return Ok((retest, overdue)),
                Some(why) => {
                    *self.queue.note.lock() = Some(why);
                    was_unready = true;
                    sleep((began.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
                }
                // The end of a rollout brings changes of its own, which belong in this run.
                None if was_unready && !has_lingered => {
                    *self.queue.note.lock() = None;
                    has_lingered = true;
                    sleep(self.merge_window(retest.system())).await;
                }
                None => return Ok((retest, None)),
            }
        }
    }

    async fn dismiss(
        &self,
        system: String,
        last: u64,
        fate: Fate,
        note: String,
    ) -> Result<(), Error> {
        match fate {
            Fate::Failed => tracing::error!(system, "triggers led to no run: {note}"),
            _ => tracing::info!(system, "triggers led to no run: {note}"),
        }
        self.context.inbox.write(TriggerWrite::Dismissed { system, last, fate, note }).await?;
        self.announce(last, None);
        Ok(())
    }

    fn announce(&self, last: u64, note: Option<String>) {
        self.queue.remove_up_to(last);
        *self.queue.note.lock() = note;
        self.context.inbox.decided.send_replace(());
    }
}
