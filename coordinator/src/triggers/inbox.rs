//! Where triggers arrive: each is numbered, stored and put in its system's queue.

use std::{
    collections::{BTreeMap, btree_map},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use futures_util::TryFutureExt;
use insitu_model::{Fate, TriggerRecord};
use insitu_store::{Entry, QueuedTrigger, Store, TriggerWrite};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::queue::{Applied, Queue};
use crate::Error;

/// Past this, callers that can try again are told to. A watch cannot, so it is always heard.
const MAX_WAITING: usize = 20_000;
const KEY_LOCKS: usize = 256;

pub(crate) struct Inbox {
    pub(super) store: Arc<Store>,
    /// By system.
    queues: Mutex<BTreeMap<String, Arc<Queue>>>,
    last_id: Mutex<u64>,
    /// Fires when triggers have stopped waiting.
    pub(super) decided: watch::Sender<()>,
    /// Calls with one idempotency key take turns at one of these.
    key_locks: Vec<tokio::sync::Mutex<()>>,
    key_hasher: RandomState,
}

impl Inbox {
    pub(super) fn new(store: Arc<Store>) -> Self {
        let (queues, last_id, decided, key_hasher) = Default::default();
        let key_locks = (0..KEY_LOCKS).map(|_| Default::default()).collect();
        Self { store, queues, last_id, decided, key_locks, key_hasher }
    }

    pub(super) async fn resume_numbering(&self) -> Result<(), Error> {
        let newest = self.store.triggers(u64::MAX, 1).await?.pop();
        *self.last_id.lock() = newest.map_or(0, |trigger| trigger.record.id);
        Ok(())
    }

    /// Returns the system's queue if that is new.
    pub(super) fn set_applied(&self, applied: Arc<Applied>) -> Option<Arc<Queue>> {
        match self.queues.lock().entry(applied.system.name.clone()) {
            btree_map::Entry::Vacant(place) => {
                Some(place.insert(Queue::new(applied).into()).clone())
            }
            btree_map::Entry::Occupied(queue) => {
                queue.get().applied.send_replace(applied);
                None
            }
        }
    }

    /// The file that was last applied under this name.
    pub fn applied(&self, system: &str) -> Option<Arc<Applied>> {
        self.queue(system).map(|queue| queue.applied.borrow().clone())
    }

    /// In the order of their names.
    pub fn applied_systems(&self) -> Vec<Arc<Applied>> {
        self.queues.lock().values().map(|queue| queue.applied.borrow().clone()).collect()
    }

    /// Newest first.
    pub async fn recent(&self, limit: u32) -> Result<Vec<TriggerRecord>, Error> {
        let triggers = self.store.triggers(u64::MAX, limit.min(10_000)).await?;
        Ok(triggers.into_iter().map(|trigger| self.with_note(trigger.record)).collect())
    }

    pub(super) async fn trigger(&self, id: u64) -> Result<TriggerRecord, Error> {
        let found = self.store.triggers(id, 1).await?.pop();
        let record = found.map(|trigger| trigger.record).filter(|record| record.id == id);
        record.map(|record| self.with_note(record)).ok_or(Error::NoSuchTrigger(id))
    }

    /// Returns when the trigger has stopped waiting, or after `patience`.
    pub async fn await_fate(&self, id: u64, patience: Duration) -> Result<TriggerRecord, Error> {
        let (mut decided, deadline) = (self.decided.subscribe(), Instant::now() + patience);
        loop {
            let record = self.trigger(id).await?;
            if record.fate != Fate::Waiting
                || timeout_at(deadline, decided.changed()).await.is_err()
            {
                return Ok(record);
            }
        }
    }

    /// Queues a caller's trigger. Returns the last one with its key instead, if that `is_shared`.
    pub async fn enqueue_once<F: Future<Output = bool>>(
        &self,
        trigger: QueuedTrigger,
        is_shared: impl FnOnce(TriggerRecord) -> F,
    ) -> Result<TriggerRecord, Error> {
        let system = &trigger.record.system;
        let mut _turn = None;
        if let Some(key) = &trigger.key {
            _turn = Some(
                self.key_locks[self.key_hasher.hash_one(key) as usize % KEY_LOCKS].lock().await,
            );
            if let Some(earlier) = self.store.trigger_with_key(system, key).await?
                && is_shared(earlier.record.clone()).await
            {
                if (&earlier.selection, &earlier.versions)
                    != (&trigger.selection, &trigger.versions)
                {
                    return Err(Error::KeyReused(earlier.record.id));
                }
                return Ok(self.with_note(earlier.record));
            }
        }
        if self.queue(system).is_some_and(|queue| queue.len() >= MAX_WAITING) {
            return Err(Error::QueueFull(MAX_WAITING));
        }
        self.enqueue(trigger).await
    }

    /// Takes the trigger in at once. The future says when it is on disk.
    pub(super) fn enqueue(
        &self,
        mut trigger: QueuedTrigger,
    ) -> impl Future<Output = Result<TriggerRecord, Error>> + use<> {
        let queue = self.queue(&trigger.record.system);
        // Under this lock, so that the store and the queue have the triggers in the same order.
        let mut last_id = self.last_id.lock();
        *last_id += 1;
        trigger.record.id = *last_id;
        let record = trigger.record.clone();
        let stored = self.write(TriggerWrite::Queued(Box::new(trigger.clone())));
        if let Some(queue) = queue.filter(|_| record.fate == Fate::Waiting) {
            queue.push(trigger);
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
        stored.map_ok(|()| record)
    }

    pub(super) fn queue(&self, system: &str) -> Option<Arc<Queue>> {
        self.queues.lock().get(system).cloned()
    }

    /// Writes reach the disk in the order of these calls.
    pub(super) fn write(
        &self,
        write: TriggerWrite,
    ) -> impl Future<Output = Result<(), Error>> + use<> {
        self.store.record(Entry::Trigger(write)).err_into()
    }

    fn with_note(&self, mut record: TriggerRecord) -> TriggerRecord {
        if record.fate == Fate::Waiting {
            record.note = self.queue(&record.system).and_then(|queue| queue.note.lock().clone());
        }
        record
    }
}

/// For writes that nobody waits for.
pub(super) fn log_failure<T>(write: impl Future<Output = Result<T, Error>> + Send + 'static) {
    tokio::spawn(async move {
        if let Err(error) = write.await {
            tracing::error!("a change could not be stored: {error}");
        }
    });
}
