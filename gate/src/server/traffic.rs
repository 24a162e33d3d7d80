//! Whether requests may go to the live component right now: the hold, and the count of those in flight.

use std::sync::{Arc, Mutex};

use tokio::{
    sync::{Notify, Semaphore, oneshot},
    time::Instant,
};

use crate::lock;

/// How many released requests go to the upstream side by side.
const RAMP_WIDTH: usize = 32;

pub struct Traffic {
    state: Mutex<State>,
    drained: Notify,
    started: Instant,
    /// Keeps a long queue from hitting the upstream all in one instant.
    pub ramp: Semaphore,
}

#[derive(Default)]
struct State {
    /// The queue, while there is a hold.
    held: Option<Vec<oneshot::Sender<InFlight>>>,
    /// The state is damaged, so no request goes to the upstream.
    closed: bool,
    in_flight: usize,
    /// When `in_flight` last fell to zero.
    last_answer: Option<Instant>,
    /// Each request carries the epoch in which it began, so old ones are counted at no cost.
    epoch: u64,
    old_in_flight: usize,
    epoch_began: Option<Instant>,
    writes: u64,
    untagged_writes: u64,
    last_untagged_write: Option<Instant>,
}

pub enum Turn {
    Now(InFlight),
    /// The sender is dropped if the request may not pass at all.
    Later(oneshot::Receiver<InFlight>),
}

impl Traffic {
    pub fn new() -> Arc<Self> {
        let (state, drained) = Default::default();
        Arc::new(Self { state, drained, started: Instant::now(), ramp: Semaphore::new(RAMP_WIDTH) })
    }

    pub fn enter(self: &Arc<Self>, is_business: bool, may_write: bool) -> Turn {
        let mut state = lock(&self.state);
        if is_business && may_write {
            state.untagged_writes += 1;
            state.last_untagged_write = Some(Instant::now());
        }
        if state.closed {
            return Turn::Later(oneshot::channel().1);
        }
        if let Some(queue) = &mut state.held {
            let (release, wait) = oneshot::channel();
            queue.push(release);
            return Turn::Later(wait);
        }
        state.in_flight += 1;
        state.writes += u64::from(may_write);
        Turn::Now(InFlight(self.clone(), state.epoch))
    }

    /// How many untagged requests that may write have come, and when the last did.
    pub fn untagged_writes(&self) -> (u64, Option<Instant>) {
        let state = lock(&self.state);
        (state.untagged_writes, state.last_untagged_write)
    }

    pub fn hold(&self) {
        lock(&self.state).held.get_or_insert_default();
    }

    pub fn in_flight(&self) -> usize {
        lock(&self.state).in_flight
    }

    /// Since when nothing has been in flight.
    pub fn idle_since(&self) -> Option<Instant> {
        let state = lock(&self.state);
        (state.in_flight == 0).then(|| state.last_answer.unwrap_or(self.started))
    }

    /// How many requests with a method that may write have passed without waiting.
    pub fn writes(&self) -> u64 {
        lock(&self.state).writes
    }

    pub fn has_answered(&self) -> bool {
        lock(&self.state).last_answer.is_some()
    }

    /// Counts the requests in flight as old from now on, unless older ones are still open.
    /// Returns a time by which all the old ones had begun.
    pub fn mark_old(&self) -> Instant {
        let mut state = lock(&self.state);
        if state.old_in_flight == 0 {
            (state.old_in_flight, state.epoch_began) = (state.in_flight, None);
            state.epoch += 1;
        }
        *state.epoch_began.get_or_insert_with(Instant::now)
    }

    pub fn old_in_flight(&self) -> usize {
        lock(&self.state).old_in_flight
    }

    /// While closed, the gate turns business requests away, the queued ones included.
    pub fn set_closed(&self, closed: bool) {
        lock(&self.state).closed = closed;
    }

    /// Whether a request that comes now goes straight to the upstream.
    pub fn is_open(&self) -> bool {
        let state = lock(&self.state);
        state.held.is_none() && !state.closed
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.state).closed
    }

    /// Waits, during a hold, until nothing is in flight.
    pub async fn drained(&self) {
        while self.in_flight() > 0 {
            self.drained.notified().await;
        }
    }

    /// The whole queue counts as in flight from now on, so the next hold cannot catch it again.
    /// Returns whether any request had waited.
    pub fn release(self: &Arc<Self>) -> bool {
        let mut state = lock(&self.state);
        let mut queue = state.held.take().unwrap_or_default();
        let (had_waiters, epoch) = (!queue.is_empty(), state.epoch);
        if state.closed {
            queue.clear();
        }
        state.in_flight += queue.len();
        drop(state);
        for request in queue {
            request.send(InFlight(self.clone(), epoch)).ok();
        }
        had_waiters
    }
}

/// A request that a hold has to wait for, and the epoch in which it began.
pub struct InFlight(Arc<Traffic>, u64);

impl Drop for InFlight {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.in_flight -= 1;
        if self.1 < state.epoch {
            state.old_in_flight -= 1;
        }
        if state.in_flight == 0 {
            state.last_answer = Some(Instant::now());
            if state.held.is_some() {
                self.0.drained.notify_one();
            }
        }
    }
}
