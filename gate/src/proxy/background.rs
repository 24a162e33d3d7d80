//! Work that outlives its client's connection, but not the listener.

use std::{sync::Arc, time::Duration};

use tokio::{runtime::Handle, sync::Semaphore};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// Clients can abandon requests far faster than an upstream answers them.
const MAX_ABANDONED: usize = 20_000;

pub struct Background {
    tasks: TaskTracker,
    stop: CancellationToken,
    abandoned: Arc<Semaphore>,
}

impl Background {
    pub fn new() -> Self {
        Self {
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
            abandoned: Arc::new(Semaphore::new(MAX_ABANDONED)),
        }
    }

    /// Callable from a destructor, which may run after the runtime has gone.
    pub fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        if let Ok(runtime) = Handle::try_current() {
            self.tasks.spawn_on(self.stop.clone().run_until_cancelled_owned(work), &runtime);
        }
    }

    /// Goes on with a request whose client has left, for at most `limit`.
    pub fn adopt(&self, limit: Duration, work: impl Future<Output: Send> + Send + 'static) {
        if let Ok(permit) = self.abandoned.clone().try_acquire_owned() {
            self.spawn(async move {
                tokio::time::timeout(limit, work).await.ok();
                drop(permit);
            });
        }
    }

    pub async fn finished(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }
}
