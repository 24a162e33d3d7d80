//! The requests of the test that has the lease.

use std::{
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll},
    time::Duration,
};

use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::{
    journal::{Journal, Record},
    schedule::before,
};
use crate::lock;

pub struct Admission {
    state: Mutex<State>,
    journal: Arc<Journal>,
    left: Notify,
    cut: CancellationToken,
}

#[derive(Default)]
struct State {
    /// Checked per request, since a gate that was paused may see requests before its timers.
    open_until: Option<Instant>,
    was_used: bool,
    /// When the upstream accepted each request whose method is meant to write.
    writes: Vec<Instant>,
    /// When `unanswered` last fell to zero, or else when the test's turn began.
    last_answer: Option<Instant>,
    inside: usize,
    writes_inside: usize,
    /// Entered and not answered, whether or not the gate is still waiting for them.
    unanswered: usize,
}

impl Admission {
    pub(super) fn new(journal: Arc<Journal>) -> Arc<Self> {
        let (state, left, cut) = Default::default();
        Arc::new(Self { state, journal, left, cut })
    }

    pub(super) fn open(&self, until: Instant) {
        let mut state = lock(&self.state);
        (state.open_until, state.last_answer) = (Some(until), Some(Instant::now()));
    }

    pub fn enter(self: &Arc<Self>, may_write: bool) -> Result<TestRequest, &'static str> {
        let mut state = lock(&self.state);
        if state.open_until.is_none_or(|until| Instant::now() >= until) {
            return Err("the test's turn at this gate has not begun or is over");
        }
        if state.unanswered == 0 && self.journal.append(&Record::TestInside).is_err() {
            return Err("the gate cannot write its journal");
        }
        state.was_used = true;
        state.inside += 1;
        state.writes_inside += usize::from(may_write);
        state.unanswered += 1;
        Ok(TestRequest {
            admission: self.clone(),
            may_write,
            cut: Box::pin(self.cut.clone().cancelled_owned()),
        })
    }

    pub(super) fn was_used(&self) -> bool {
        lock(&self.state).was_used
    }

    pub(super) fn wrote(&self) -> bool {
        self.writes() > 0
    }

    pub(super) fn writes(&self) -> usize {
        lock(&self.state).writes.len()
    }

    /// How long ago the write at this position was accepted, if there has been one.
    pub(super) fn age_of_write(&self, position: usize) -> Option<Duration> {
        lock(&self.state).writes.get(position).map(Instant::elapsed)
    }

    /// Since when the upstream has had no request of the test.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        let state = lock(&self.state);
        state.last_answer.filter(|_| state.unanswered == 0)
    }

    /// Refuses new requests, and waits for the open ones until the deadline.
    pub(super) async fn close(&self, deadline: Instant) {
        lock(&self.state).open_until = None;
        before(deadline, self.until(|state| state.inside == 0)).await;
    }

    /// Whether a request is open whose method is meant to write.
    pub(super) fn is_writing(&self) -> bool {
        lock(&self.state).writes_inside > 0
    }

    pub(super) async fn writes_ended(&self) {
        self.until(|state| state.writes_inside == 0).await;
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        while !holds(&lock(&self.state)) {
            self.left.notified().await;
        }
    }

    /// Cuts the requests that are still open. Returns how many the upstream may still be working on.
    pub(super) fn cut(&self) -> usize {
        self.cut.cancel();
        lock(&self.state).unanswered
    }
}

/// One test request inside the upstream.
pub struct TestRequest {
    admission: Arc<Admission>,
    may_write: bool,
    cut: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl TestRequest {
    pub fn note_write(&self) {
        lock(&self.admission.state).writes.push(Instant::now());
    }

    pub fn poll_cut(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.cut.as_mut().poll(context)
    }

    pub fn answered(self) {
        let mut state = lock(&self.admission.state);
        // After the cut the count is final, and the journal may belong to another lease.
        if !self.admission.cut.is_cancelled() {
            state.unanswered -= 1;
            if state.unanswered == 0 {
                state.last_answer = Some(Instant::now());
                self.admission.journal.note(&Record::TestOutside);
            }
        }
    }
}

impl Drop for TestRequest {
    fn drop(&mut self) {
        let mut state = lock(&self.admission.state);
        state.inside -= 1;
        state.writes_inside -= usize::from(self.may_write);
        self.admission.left.notify_one();
    }
}
