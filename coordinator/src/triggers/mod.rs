//! Runs that start by themselves.
//!
//! Every source of change adds a trigger to its system's queue in the `inbox`. One `worker` for each
//! system merges what waits into a retest, waits for `readiness`, starts the run, and settles what
//! follows from its verdict.

mod canary;
mod context;
mod delivery;
mod inbox;
mod obstacle;
mod outline;
mod queue;
mod readiness;
mod retest;
mod schedule;
mod settlement;
mod watches;
mod worker;

use std::{collections::HashMap, sync::Arc};

use insitu_model::{Source, TriggerRecord};
use insitu_store::{QueuedTrigger, Store, TriggerWrite};
use parking_lot::Mutex;
use prost::Message;

use self::{
    canary::CanaryVerdicts,
    context::Context,
    queue::Queue,
    settlement::{Baseline, Settlement},
    watches::Watches,
};
pub(crate) use self::{context::Settings, inbox::Inbox, queue::Applied, watches::AgentWatches};
use crate::{Error, registry::Registry, scheduler::Scheduler};

pub(crate) struct Triggers {
    context: Arc<Context>,
    applying: tokio::sync::Mutex<()>,
    pub canary_verdicts: CanaryVerdicts,
}

impl Triggers {
    pub fn new(
        store: Arc<Store>,
        registry: Arc<Registry>,
        scheduler: Scheduler,
        settings: Settings,
    ) -> Self {
        let inbox = Arc::new(Inbox::new(store.clone()));
        let watches = Arc::new(Mutex::new(Watches::new(inbox.clone(), registry.clone())));
        let context = Context {
            store,
            registry,
            scheduler,
            inbox,
            watches,
            settings,
            tasks: Default::default(),
        };
        Self {
            context: Arc::new(context),
            applying: Default::default(),
            canary_verdicts: Default::default(),
        }
    }

    pub fn inbox(&self) -> &Arc<Inbox> {
        &self.context.inbox
    }

    /// Gives an agent that has connected its watches.
    pub fn watches_of(&self, node: String) -> AgentWatches {
        AgentWatches::begin(self.context.watches.clone(), node)
    }

    /// Takes up where the last leader left off.
    pub async fn resume(&self) -> Result<(), Error> {
        let context = &self.context;
        let Context { store, inbox, .. } = &**context;
        inbox.resume_numbering().await?;
        let observations = store.observations().await?;
        context.watches.lock().recall(observations);
        let mut waiting = HashMap::<String, Vec<QueuedTrigger>>::new();
        for trigger in store.waiting_triggers().await? {
            waiting.entry(trigger.record.system.clone()).or_default().push(trigger);
        }
        let settlements: Vec<Settlement> = store.settlements().await?;
        for (name, wire) in store.applied().await? {
            let log = |error: &Error| {
                tracing::error!("the stored system {name} must be applied again: {error}")
            };
            let Ok(applied) = Applied::read(wire).inspect_err(log) else { continue };
            self.install(applied.into(), |queue| {
                waiting.remove(&name).into_iter().flatten().for_each(|trigger| queue.push(trigger));
                let unsettled = settlements.iter().find(|it| it.system == name).cloned();
                tokio::spawn(worker::resume(context.clone(), queue, unsettled));
            });
        }
        store.deliveries().await?.into_iter().for_each(|pending| delivery::start(context, pending));
        Ok(())
    }

    /// Stores a system, and queues the retest of what differs from the last state that passed.
    pub async fn apply(
        &self,
        applied: Arc<Applied>,
        by: Option<String>,
    ) -> Result<TriggerRecord, Error> {
        let Context { store, inbox, settings, .. } = &*self.context;
        let system = &applied.system;
        let _turn = self.applying.lock().await;
        let baseline: Baseline = store.baseline(&system.name).await?;
        if settings.keeps_watch {
            let (system, submission) = (system.name.clone(), applied.wire.encode_to_vec());
            inbox.write(TriggerWrite::Applied { system, submission }).await?;
        }
        self.install(applied.clone(), |queue| {
            drop(tokio::spawn(worker::work(self.context.clone(), queue)))
        });
        let mut trigger = QueuedTrigger::new(&system.name, Source::Apply, by);
        trigger.versions = system.watched_versions();
        trigger.record.changes = applied.outline.since(baseline.passed.as_ref()).changes;
        trigger.record.changes.extend(baseline.unpassed(system).changes);
        inbox.enqueue(trigger).await
    }

    /// Makes this the system's current file. `start_worker` is called if the system is new.
    fn install(&self, applied: Arc<Applied>, start_worker: impl FnOnce(Arc<Queue>)) {
        let Context { inbox, watches, settings, .. } = &*self.context;
        let new_queue = inbox.set_applied(applied.clone());
        new_queue.clone().map(start_worker);
        if settings.keeps_watch {
            new_queue.map(|queue| tokio::spawn(schedule::keep(inbox.clone(), queue)));
            watches::update(watches, &applied.system);
        }
    }

    /// Waits until every verdict has been settled and delivered, and forgets this process's triggers.
    pub async fn finish(&self) -> Result<(), Error> {
        let Context { inbox, tasks, .. } = &*self.context;
        if inbox.applied_systems().is_empty() {
            return Ok(());
        }
        tasks.close();
        tasks.wait().await;
        inbox.write(TriggerWrite::OwnerEnded).await
    }
}
