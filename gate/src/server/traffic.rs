//! Who may pass right now: the known tokens, the hold and the count of requests in flight.

use std::{
    collections::{HashMap, hash_map},
    sync::{Arc, Mutex},
};

use insitu_model::TrafficCounts;
use tokio::{
    sync::{Notify, Semaphore, oneshot},
    time::Instant,
};

use super::lease::{Admission, TestRequest};
use crate::{Error, lock, proxy::Upstream, tag::Tag};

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
    untagged: u64,
    writes: u64,
    tokens: HashMap<String, Entry>,
}

struct Entry {
    rule: Rule,
    /// `untagged` is the gate's total at the time of registration.
    counts: TrafficCounts,
}

pub enum Rule {
    Pass,
    Divert(Arc<Upstream>),
    Admit(Arc<Admission>),
    Refuse,
}

pub enum Decision {
    Forward(InFlight),
    /// The sender is dropped if the request may not pass at all.
    Wait(oneshot::Receiver<InFlight>),
    Divert(Arc<Upstream>),
    Admit(TestRequest),
    Refuse(&'static str),
}

impl Traffic {
    pub fn new() -> Arc<Self> {
        let (state, drained) = Default::default();
        Arc::new(Self { state, drained, started: Instant::now(), ramp: Semaphore::new(RAMP_WIDTH) })
    }

    pub fn decide(self: &Arc<Self>, tag: Tag<'_>, may_write: bool) -> Decision {
        let mut state = lock(&self.state);
        match tag {
            Tag::Absent => state.untagged += 1,
            Tag::Garbled => return Decision::Refuse("the request carries no single test token"),
            Tag::Token(token) => match state.tokens.get_mut(token).map(Entry::apply) {
                None => return Decision::Refuse("the test token is unknown at this gate"),
                Some(Some(decision)) => return decision,
                Some(None) => {}
            },
        }
        if state.closed {
            return Decision::Wait(oneshot::channel().1);
        }
        if let Some(queue) = &mut state.held {
            let (release, wait) = oneshot::channel();
            queue.push(release);
            return Decision::Wait(wait);
        }
        state.in_flight += 1;
        state.writes += u64::from(may_write);
        Decision::Forward(InFlight(self.clone(), state.epoch))
    }

    pub fn register(self: &Arc<Self>, token: String, rule: Rule) -> Result<Registered, Error> {
        crate::tag::validate(&token)?;
        let mut state = lock(&self.state);
        let counts = TrafficCounts { untagged: state.untagged, ..TrafficCounts::default() };
        match state.tokens.entry(token.clone()) {
            hash_map::Entry::Vacant(place) => place.insert(Entry { rule, counts }),
            hash_map::Entry::Occupied(_) => {
                return Err(Error::Busy("the token is registered already".into()));
            }
        };
        Ok(Registered { traffic: self.clone(), token: Some(token) })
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

impl Entry {
    /// `None` treats the request like business traffic.
    fn apply(&mut self) -> Option<Decision> {
        let decision = match &self.rule {
            Rule::Pass => None,
            Rule::Divert(copy) => Some(Decision::Divert(copy.clone())),
            Rule::Admit(admission) => {
                Some(admission.enter().map_or_else(Decision::Refuse, Decision::Admit))
            }
            Rule::Refuse => Some(Decision::Refuse("the test may not reach this component")),
        };
        match decision {
            Some(Decision::Refuse(_)) => self.counts.refused += 1,
            _ => self.counts.tagged += 1,
        }
        decision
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

/// A token's entry, removed on drop.
pub struct Registered {
    traffic: Arc<Traffic>,
    token: Option<String>,
}

impl Registered {
    pub fn end(&mut self) -> TrafficCounts {
        let mut state = lock(&self.traffic.state);
        let entry = self.token.take().and_then(|token| state.tokens.remove(&token));
        entry.map_or_else(TrafficCounts::default, |Entry { counts, .. }| TrafficCounts {
            untagged: state.untagged - counts.untagged,
            ..counts
        })
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.end();
    }
}
