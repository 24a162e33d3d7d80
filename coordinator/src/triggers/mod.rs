//! Runs that start by themselves.
//!
//! Every source of change adds a [`Request`] to its system's [`Queue`]. One task for each system
//! (`worker`) merges what waits into a `Retest`, waits for `readiness`, starts the run, and settles
//! what follows from its verdict.

mod delivery;
mod outline;
mod queue;
mod readiness;
mod retest;
mod schedule;
mod settlement;
mod watches;
mod worker;

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

pub(crate) use delivery::{Delivery, alert};
use futures_util::StreamExt;
use insitu_model::{Fate, Run, Source, System, TriggerRecord};
use insitu_proto::v1;
use parking_lot::Mutex;
use prost::Message;
use queue::Queue;
pub(crate) use queue::{Applied, Request};
pub(crate) use settlement::{Standing, Terms};
use tokio::sync::watch;
use tokio_util::task::TaskTracker;
pub(crate) use watches::{Attendance, Parts};

use crate::{Coordinator, Error, Mode, run, store::TriggerWrite};

/// Past this, callers that can try again are told to. A watch cannot, so it is always heard.
const MOST_WAITING: usize = 20_000;
const KEY_LOCKS: usize = 256;

pub(crate) struct Triggers {
    /// By system.
    queues: Mutex<BTreeMap<String, Arc<Queue>>>,
    last_id: Mutex<u64>,
    watches: Mutex<watches::Watches>,
    /// Fires when triggers have met their fate.
    decided: watch::Sender<()>,
    /// Calls with one idempotency key take turns at one of these.
    key_locks: (RandomState, Vec<tokio::sync::Mutex<()>>),
    applying: tokio::sync::Mutex<()>,
    /// Runs that are being settled, and deliveries.
    aftermath: TaskTracker,
}

impl Default for Triggers {
    fn default() -> Self {
        Self {
            queues: Mutex::default(),
            last_id: Mutex::default(),
            watches: Mutex::default(),
            decided: watch::Sender::new(()),
            key_locks: (RandomState::new(), (0..KEY_LOCKS).map(|_| Default::default()).collect()),
            applying: Default::default(),
            aftermath: TaskTracker::new(),
        }
    }
}

/// Takes up where the last leader left off.
pub(crate) async fn resume(coordinator: &Arc<Coordinator>) -> Result<(), Error> {
    let Coordinator { store, owner, triggers, .. } = &**coordinator;
    let newest = store.triggers(owner, u64::MAX, 1).await?.pop();
    *triggers.last_id.lock() = newest.map_or(0, |request| request.record.id);
    let sights = store.sights().await?;
    triggers.watches.lock().recall(sights);
    let mut waiting = HashMap::<String, Vec<Request>>::new();
    for request in store.waiting_triggers(owner).await? {
        waiting.entry(request.record.system.clone()).or_default().push(request);
    }
    let retests = store.retests(owner).await?;
    for wire in store.applied().await? {
        let applied = match Applied::read(wire) {
            Ok(applied) => Arc::new(applied),
            Err(error) => {
                tracing::error!("a stored system must be applied again: {error}");
                continue;
            }
        };
        let name = applied.system.name.clone();
        let queue = Arc::new(Queue::new(applied.clone()));
        waiting.remove(&name).into_iter().flatten().for_each(|request| queue.push(request));
        triggers.queues.lock().insert(name.clone(), queue.clone());
        let unsettled = retests.iter().find(|terms| terms.system == name).cloned();
        tokio::spawn(worker::resume(coordinator.clone(), queue.clone(), unsettled));
        tokio::spawn(schedule::keep(coordinator.clone(), queue));
        watches::update(coordinator, &applied.system);
    }
    store.deliveries(owner).await?.into_iter().for_each(|pending| pending.start(coordinator));
    Ok(())
}

/// Stores a system, and queues the retest of what differs from the last state that passed.
pub(crate) async fn apply(
    coordinator: Arc<Coordinator>,
    wire: v1::Submission,
    by: Option<String>,
    caller: crate::access::Caller,
) -> Result<TriggerRecord, Error> {
    let applied = Arc::new(tokio::task::spawn_blocking(|| Applied::read(wire)).await??);
    let name = applied.system.name.clone();
    caller.concerns(&name);
    caller.check_may_apply(&applied.system)?;
    let _turn = coordinator.triggers.applying.lock().await;
    let standing = coordinator.store.standing(&name).await?;
    let serves = coordinator.mode == Mode::Server;
    if serves {
        let submission = applied.wire.encode_to_vec();
        coordinator.write(TriggerWrite::Applied { system: name.clone(), submission }).await?;
    }
    let start = || {
        let queue = Arc::new(Queue::new(applied.clone()));
        tokio::spawn(worker::work(coordinator.clone(), queue.clone()));
        if serves {
            tokio::spawn(schedule::keep(coordinator.clone(), queue.clone()));
        }
        queue
    };
    let queue =
        coordinator.triggers.queues.lock().entry(name.clone()).or_insert_with(start).clone();
    queue.applied.send_replace(applied.clone());
    if serves {
        watches::update(&coordinator, &applied.system);
    }
    let mut request = Request::new(&name, Source::Apply, by);
    request.versions = applied.system.watched_versions();
    request.record.changes = applied.outline.since(standing.passed.as_ref()).changes;
    request.record.changes.extend(standing.debts(&applied.system).changes);
    coordinator.enqueue(request).await
}

impl Coordinator {
    /// The file that was last applied under this name.
    pub(crate) fn applied(&self, system: &str) -> Option<Arc<Applied>> {
        self.queue(system).map(|queue| queue.applied.borrow().clone())
    }

    /// In the order of their names.
    pub(crate) fn applied_systems(&self) -> Vec<Arc<Applied>> {
        self.triggers.queues.lock().values().map(|queue| queue.applied.borrow().clone()).collect()
    }

    /// Newest first.
    pub(crate) async fn recent_triggers(&self, limit: u32) -> Result<Vec<TriggerRecord>, Error> {
        let requests = self.store.triggers(&self.owner, u64::MAX, limit.min(10_000)).await?;
        Ok(requests.into_iter().map(|request| self.with_note(request.record)).collect())
    }

    pub(crate) async fn trigger(&self, id: u64) -> Result<TriggerRecord, Error> {
        let found = self.store.triggers(&self.owner, id, 1).await?.pop();
        let record = found.map(|request| request.record).filter(|record| record.id == id);
        record.map(|record| self.with_note(record)).ok_or(Error::NoSuchTrigger(id))
    }

    /// Returns when the trigger has stopped waiting, or after `patience`.
    pub(crate) async fn await_fate(
        &self,
        id: u64,
        patience: Duration,
    ) -> Result<TriggerRecord, Error> {
        let mut decided = self.triggers.decided.subscribe();
        let deadline = tokio::time::Instant::now() + patience;
        loop {
            let record = self.trigger(id).await?;
            if record.fate != Fate::Waiting
                || tokio::time::timeout_at(deadline, decided.changed()).await.is_err()
            {
                return Ok(record);
            }
        }
    }

    pub(crate) async fn await_verdict(self: &Arc<Self>, id: &str) -> Result<Run, Error> {
        let mut events = run::follow(self.clone(), id.into()).boxed();
        let mut run = Run::default();
        while let Some(event) = events.next().await {
            run.apply(&*event?);
        }
        Ok(run)
    }

    /// Queues a caller's request. If its key was used within `key_life`, returns that trigger.
    pub(crate) async fn enqueue_once(
        &self,
        request: Request,
        key_life: Duration,
    ) -> Result<TriggerRecord, Error> {
        let system = &request.record.system;
        let (hasher, locks) = &self.triggers.key_locks;
        let mut _turn = None;
        if let Some(key) = &request.key {
            if let Some(lock) = locks.get(hasher.hash_one(key) as usize % KEY_LOCKS) {
                _turn = Some(lock.lock().await);
            }
            let is_recent = |earlier: &Request| {
                u128::from(run::now_ms().saturating_sub(earlier.record.at)) < key_life.as_millis()
            };
            if let Some(earlier) = self.store.trigger_with_key(system, key).await?.filter(is_recent)
            {
                if (&earlier.selection, &earlier.versions)
                    != (&request.selection, &request.versions)
                {
                    return Err(Error::KeyReused(earlier.record.id));
                }
                return Ok(self.with_note(earlier.record));
            }
        }
        if self.queue(system).is_some_and(|queue| queue.len() >= MOST_WAITING) {
            return Err(Error::QueueFull(MOST_WAITING));
        }
        self.enqueue(request).await
    }

    /// Takes the request in at once. The future says when it is on disk.
    pub(crate) fn enqueue(
        &self,
        mut request: Request,
    ) -> impl Future<Output = Result<TriggerRecord, Error>> + use<> {
        let queue = self.queue(&request.record.system);
        // Under this lock, so that the store and the queue have the triggers in the same order.
        let mut last_id = self.triggers.last_id.lock();
        *last_id += 1;
        request.record.id = *last_id;
        let record = request.record.clone();
        let stored = self.write(TriggerWrite::Request(Box::new(request.clone())));
        if let Some(queue) = queue.filter(|_| record.fate == Fate::Waiting) {
            queue.push(request);
        }
        drop(last_id);
        let TriggerRecord { id, system, source, changes, note, .. } = &record;
        match note {
            Some(note) => {
                tracing::warn!(id, system, %source, "a trigger matched no component: {note}")
            }
            None => {
                let first = changes.first().map(ToString::to_string);
                tracing::info!(id, system, %source, change = first, "a trigger arrived");
            }
        }
        async move { stored.await.map(|()| record) }
    }

    /// For an embedded coordinator: waits until every verdict has been settled and delivered.
    pub async fn finish_triggers(&self) -> Result<(), Error> {
        self.triggers.aftermath.close();
        self.triggers.aftermath.wait().await;
        self.write(TriggerWrite::Left).await
    }

    fn queue(&self, system: &str) -> Option<Arc<Queue>> {
        self.triggers.queues.lock().get(system).cloned()
    }

    fn with_note(&self, mut record: TriggerRecord) -> TriggerRecord {
        if record.fate == Fate::Waiting {
            record.note = self.queue(&record.system).and_then(|queue| queue.note.lock().clone());
        }
        record
    }

    fn write(&self, write: TriggerWrite) -> impl Future<Output = Result<(), Error>> + use<> {
        self.store.write_trigger(&self.owner, write)
    }

    fn merge_window(&self, system: &System) -> Duration {
        if self.mode == Mode::Embedded { Duration::ZERO } else { system.merge_window() }
    }
}

/// For writes that nobody waits for.
fn log_failure<T>(write: impl Future<Output = Result<T, Error>> + Send + 'static) {
    tokio::spawn(async move {
        if let Err(error) = write.await {
            tracing::error!("a change could not be stored: {error}");
        }
    });
}
