//! A run that goes on, and those who follow it.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use insitu_model::{Run, RunEvent, RunId, Selection, TestResult};
use parking_lot::Mutex;
use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::Error;

/// A follower that falls further behind gets the whole run again. It never holds the run up.
const BACKLOG: usize = 1024;

pub(crate) enum ReviewAction {
    Decide { approved: bool, comment: Option<String> },
    Edit(Box<dyn FnOnce(&mut Selection) + Send>),
}

pub(super) struct ReviewRequest {
    pub action: ReviewAction,
    /// The revision that the reviewer has seen, if they say.
    pub revision: Option<u32>,
    pub by: String,
    pub answer: oneshot::Sender<Result<Run, Error>>,
}

pub(crate) struct LiveRun {
    pub id: RunId,
    pub stop: CancellationToken,
    /// Why the store refuses what the run must record, while it does.
    pub stalled: watch::Sender<Option<String>>,
    /// Set while the plan is held for review.
    pub(super) reviews: OnceLock<mpsc::Sender<ReviewRequest>>,
    run: Mutex<Run>,
    events: broadcast::Sender<Arc<RunEvent>>,
    launched: Instant,
    age_at_launch_ms: f64,
}

impl LiveRun {
    pub fn new(run: Run) -> Self {
        Self {
            id: run.id,
            stop: CancellationToken::new(),
            stalled: watch::Sender::new(None),
            reviews: OnceLock::new(),
            events: broadcast::Sender::new(BACKLOG),
            launched: Instant::now(),
            age_at_launch_ms: insitu_state::now_ms().saturating_sub(run.started_at) as f64,
            run: Mutex::new(run),
        }
    }

    pub fn elapsed_ms(&self) -> f64 {
        self.age_at_launch_ms + self.launched.elapsed().as_micros() as f64 / 1000.0
    }

    pub fn snapshot(&self) -> Run {
        self.run.lock().clone()
    }

    pub fn awaits_review(&self) -> bool {
        self.run.lock().awaits_review()
    }

    pub fn result(&self, position: usize) -> TestResult {
        self.run.lock().tests.get(position).cloned().unwrap_or_default()
    }

    pub fn results(&self, is_wanted: impl Fn(&TestResult) -> bool) -> Vec<TestResult> {
        self.run.lock().tests.iter().filter(|test| is_wanted(test)).cloned().collect()
    }

    pub fn publish(&self, event: RunEvent) {
        let mut run = self.run.lock();
        run.apply(&event);
        let _ = self.events.send(Arc::new(event));
    }

    /// Absent if the plan is not held for review.
    pub(super) async fn ask_review(
        &self,
        action: ReviewAction,
        revision: Option<u32>,
        by: String,
    ) -> Option<Result<Run, Error>> {
        let (answer, answered) = oneshot::channel();
        self.reviews.get()?.send(ReviewRequest { action, revision, by, answer }).await.ok()?;
        answered.await.ok()
    }

    pub(super) fn subscribe(&self) -> (Run, broadcast::Receiver<Arc<RunEvent>>) {
        let run = self.run.lock();
        (run.clone(), self.events.subscribe())
    }
}
