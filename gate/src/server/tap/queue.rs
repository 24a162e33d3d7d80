//! One tap's copies: those that go on, and those that wait for the agent.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Instant,
};

use insitu_proto::v1::{Exchange, Exchanges, TapTerms, exchange::Ending};
use slab::Slab;
use tokio::sync::Notify;

use super::{allowance::Allowance, copy::Copy};
use crate::{
    lock,
    proxy::{Peer, Request},
};

const MAX_BYTES: usize = 16 << 20;
/// A batch is encoded on the thread that forwards, so it is small.
const BATCH_BYTES: usize = 256 << 10;

pub struct Queue {
    terms: Arc<TapTerms>,
    opened: Instant,
    state: Mutex<State>,
    filled: Notify,
}

struct State {
    open: Slab<Copy>,
    /// Each with its bytes.
    ended: VecDeque<(Exchange, usize)>,
    open_bytes: usize,
    ended_bytes: usize,
    exchanges: Allowance,
    bodies: Allowance,
    missed: u64,
    first_missed_micros: u64,
    last_missed_micros: u64,
    closed_micros: Option<u64>,
}

/// What a copy may take at this moment.
pub struct Offer {
    pub now: u64,
    pub room: usize,
    pub allows_a_body: bool,
}

impl State {
    fn room(&self) -> usize {
        MAX_BYTES.saturating_sub(self.open_bytes + self.ended_bytes)
    }

    fn push(&mut self, copy: Copy, ending: Option<Ending>, now: u64) {
        let bytes = copy.bytes;
        self.open_bytes -= bytes;
        if let Some(ending) = ending {
            self.ended_bytes += bytes;
            self.ended.push_back((copy.end(ending, now), bytes));
        }
    }
}

impl Queue {
    pub fn new(terms: TapTerms) -> Self {
        let state = State {
            open: Slab::new(),
            ended: VecDeque::new(),
            open_bytes: 0,
            ended_bytes: 0,
            exchanges: Allowance::new(terms.exchanges_per_second),
            bodies: Allowance::new(terms.body_bytes_per_second),
            missed: 0,
            first_missed_micros: 0,
            last_missed_micros: 0,
            closed_micros: None,
        };
        Self {
            terms: terms.into(),
            opened: Instant::now(),
            state: Mutex::new(state),
            filled: Notify::new(),
        }
    }

    fn now(&self) -> u64 {
        crate::terms::micros(self.opened.elapsed())
    }

    fn wants(&self, request: &Request) -> bool {
        let only = &self.terms.only;
        only.is_empty()
            || only.iter().any(|filter| {
                (filter.method.is_empty() || filter.method == request.method.as_str())
                    && request.target.starts_with(&filter.path_prefix)
            })
    }

    /// Returns the key of the new copy, if one is made.
    pub fn begin(&self, request: &Request, peer: &Peer) -> Option<usize> {
        if !self.wants(request) {
            return None;
        }
        let (mut state, now) = (lock(&self.state), self.now());
        if state.closed_micros.is_some() {
            return None;
        }
        if state.room() == 0 || !state.exchanges.has_any(now) {
            if state.missed == 0 {
                state.first_missed_micros = now;
            }
            (state.missed, state.last_missed_micros) = (state.missed + 1, now);
            return None;
        }
        state.exchanges.spend(1);
        let copy = Copy::new(request, peer, self.terms.clone(), state.bodies.has_any(now), now);
        state.open_bytes += copy.bytes;
        Some(state.open.insert(copy))
    }

    /// No key is given out again once the tap has closed, so a late one finds nothing.
    pub fn update(&self, key: usize, change: impl FnOnce(&mut Copy, Offer)) {
        let (mut state, now) = (lock(&self.state), self.now());
        let offer = Offer { now, room: state.room(), allows_a_body: state.bodies.has_any(now) };
        let Some(copy) = state.open.get_mut(key) else { return };
        let before = copy.bytes;
        change(copy, offer);
        let after = copy.bytes;
        state.open_bytes = state.open_bytes + after - before;
        state.bodies.spend(after.saturating_sub(before));
    }

    /// Without an ending, the copy is dropped.
    pub fn end(&self, key: usize, ending: Option<Ending>) {
        let mut state = lock(&self.state);
        let Some(copy) = state.open.try_remove(key) else { return };
        state.push(copy, ending, self.now());
        if state.ended_bytes >= BATCH_BYTES {
            self.filled.notify_one();
        }
    }

    pub fn has_a_batch(&self) -> bool {
        let state = lock(&self.state);
        state.ended_bytes >= BATCH_BYTES || state.closed_micros.is_some()
    }

    pub async fn filled(&self) {
        self.filled.notified().await;
    }

    pub fn close(&self) {
        let (mut state, now) = (lock(&self.state), self.now());
        state.closed_micros.get_or_insert(now);
        for (_, copy) in std::mem::take(&mut state.open) {
            state.push(copy, Some(Ending::Open), now);
        }
    }

    pub fn erase(&self) {
        self.close();
        lock(&self.state).ended = VecDeque::new();
    }

    /// Also returns whether this is the last batch.
    pub fn take(&self) -> (Exchanges, bool) {
        let mut state = lock(&self.state);
        let (mut exchanges, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some((exchange, size)) = state.ended.pop_front()
        {
            exchanges.push(exchange);
            bytes += size;
        }
        state.ended_bytes -= bytes;
        let next = state.ended.front().map(|(exchange, _)| exchange.ended_micros());
        let batch = Exchanges {
            exchanges,
            missed: std::mem::take(&mut state.missed),
            first_missed_micros: state.first_missed_micros,
            last_missed_micros: state.last_missed_micros,
            until_micros: next.or(state.closed_micros).unwrap_or_else(|| self.now()),
        };
        (batch, next.is_none() && state.closed_micros.is_some())
    }
}
