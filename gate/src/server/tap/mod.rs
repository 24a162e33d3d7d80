//! Taps: copies of business exchanges, for an agent.
//!
//! A request never waits for a tap. What a tap has no room or allowance for is only counted.

mod allowance;
mod client;
mod copy;
mod queue;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{FutureExt, Stream, stream};
use insitu_proto::v1::{Exchanges, TapTerms};
use tokio_util::sync::CancellationToken;
use tonic::Status;

pub use self::client::{Copies, Tapped};
use self::queue::Queue;
use crate::{
    lock,
    proxy::{Peer, Request},
};

const MAX_TAPS: usize = 8;
/// Waking the agent costs as much as forwarding a request, so exchanges go in batches.
const BATCH_EVERY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Taps {
    /// All that a request reads while there is no tap.
    is_on: AtomicBool,
    queues: Mutex<Vec<Arc<Queue>>>,
}

/// Dropping it closes the tap.
pub struct OpenTap {
    taps: Arc<Taps>,
    queue: Arc<Queue>,
}

impl Taps {
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub fn open(self: &Arc<Self>, terms: TapTerms) -> Result<OpenTap, Status> {
        let mut queues = lock(&self.queues);
        if queues.len() >= MAX_TAPS {
            return Err(Status::resource_exhausted(format!("it has {MAX_TAPS} taps already")));
        }
        let queue = Arc::new(Queue::new(terms));
        queues.push(queue.clone());
        self.is_on.store(true, Relaxed);
        Ok(OpenTap { taps: self.clone(), queue })
    }

    /// Absent if no tap copies this request.
    pub fn begin(&self, request: &Request, peer: &Peer) -> Option<Copies> {
        // insitu's probes carry no tag, and are no business.
        if request.fields.get("user-agent") == Some(b"insitu") {
            return None;
        }
        let queues = lock(&self.queues);
        let copies = queues.iter().filter_map(|it| Some((it.begin(request, peer)?, it.clone())));
        Copies::of(copies.collect())
    }
}

impl OpenTap {
    /// The first is empty. After `closing` they bring the rest, with what is still open, and end.
    pub fn batches<F: Future<Output = ()> + Send + 'static>(
        self,
        closing: F,
        stopped: CancellationToken,
    ) -> impl Stream<Item = Result<Exchanges, Status>> + use<F> {
        let later = stream::try_unfold(Some((self, closing.boxed().fuse())), move |state| {
            let stopped = stopped.clone();
            async move {
                let Some((tap, mut closing)) = state else { return Ok(None) };
                if !tap.queue.has_a_batch() {
                    tokio::select! {
                        () = &mut closing => tap.queue.close(),
                        () = stopped.cancelled() => return Err(Status::unavailable("it shut down")),
                        () = tap.queue.filled() => {}
                        () = tokio::time::sleep(BATCH_EVERY) => {}
                    }
                } else if (&mut closing).now_or_never().is_some() {
                    tap.queue.close();
                }
                let (batch, is_last) = tap.queue.take();
                Ok(Some((batch, (!is_last).then_some((tap, closing)))))
            }
        });
        futures_util::StreamExt::chain(stream::iter([Ok(Exchanges::default())]), later)
    }
}

impl Drop for OpenTap {
    fn drop(&mut self) {
        let mut queues = lock(&self.taps.queues);
        queues.retain(|queue| !Arc::ptr_eq(queue, &self.queue));
        self.taps.is_on.store(!queues.is_empty(), Relaxed);
        // A long request would keep what was copied alive.
        self.queue.erase();
    }
}
