//! One system's triggers that wait for a run.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use insitu_model::{Source, System};
use insitu_proto::v1;
use insitu_store::QueuedTrigger;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout_at},
};

use super::outline::Outline;
use crate::{Error, scheduler::Submission};

/// Changes that never pause get their run after this many merge windows.
const MAX_WINDOWS: u32 = 15;

/// A system as `insitu apply` sent it.
pub(crate) struct Applied {
    pub wire: v1::Submission,
    /// Of `wire`, as the store knows it.
    pub hash: String,
    pub system: Arc<System>,
    pub(super) strict: bool,
    pub(super) outline: Outline,
}

impl Applied {
    pub fn read(wire: v1::Submission) -> Result<Self, Error> {
        let Submission { system, selection, wire } = Submission::read(wire)?;
        let (hash, _) = insitu_store::definition_of(&wire);
        Ok(Self {
            outline: Outline::of(&system, &wire)?,
            hash,
            strict: selection.strict,
            system,
            wire,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lateness {
    Untested,
    /// The run failed for it.
    Down,
}

pub(super) struct Queue {
    pub applied: watch::Sender<Arc<Applied>>,
    /// What the waiting triggers wait for.
    pub note: Mutex<Option<String>>,
    /// The changed components whose last run gave up waiting.
    pub late: Mutex<BTreeMap<String, Lateness>>,
    /// With when each arrived.
    waiting: Mutex<VecDeque<(Instant, Arc<QueuedTrigger>)>>,
    arrived: Notify,
}

impl Queue {
    pub fn new(applied: Arc<Applied>) -> Self {
        Self {
            applied: watch::Sender::new(applied),
            note: Mutex::default(),
            late: Mutex::default(),
            waiting: Mutex::default(),
            arrived: Notify::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.waiting.lock().len()
    }

    pub fn has_from(&self, source: Source) -> bool {
        self.waiting.lock().iter().any(|(_, trigger)| trigger.record.source == source)
    }

    /// Whether a waiting trigger already names the live component.
    pub fn has_change_of(&self, name: &String) -> bool {
        let names =
            |it: &QueuedTrigger| it.canaries().is_empty() && it.selection.changed.contains(name);
        self.waiting.lock().iter().any(|(_, trigger)| names(trigger))
    }

    pub fn push(&self, trigger: QueuedTrigger) {
        self.waiting.lock().push_back((Instant::now(), Arc::new(trigger)));
        self.arrived.notify_one();
    }

    /// The oldest triggers that can share a run, as they ask about the same canaries. They stay in the queue.
    pub fn batch(&self) -> Vec<Arc<QueuedTrigger>> {
        let waiting = self.waiting.lock();
        let triggers = || waiting.iter().map(|(_, trigger)| trigger);
        let canaries = triggers().next().map(|first| first.canaries());
        triggers().take_while(|trigger| Some(trigger.canaries()) == canaries).cloned().collect()
    }

    pub fn remove_up_to(&self, last: u64) {
        self.waiting.lock().retain(|(_, trigger)| trigger.record.id > last);
    }

    pub async fn any(&self) {
        while self.len() == 0 {
            self.arrived.notified().await;
        }
    }

    /// Returns once nothing has arrived for a whole window, which a later apply may set anew.
    pub async fn quiet(&self, window: impl Fn(&System) -> Duration) {
        let (began, mut applied) = (Instant::now(), self.applied.subscribe());
        loop {
            let window = window(&applied.borrow_and_update().system);
            let last = self.waiting.lock().back().map_or(began, |(arrived, _)| *arrived);
            let end = (last + window).min(began + window * MAX_WINDOWS);
            if end <= Instant::now() {
                return;
            }
            let _ = timeout_at(end, applied.changed()).await;
        }
    }
}
