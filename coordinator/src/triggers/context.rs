//! What the workers and deliveries of all systems share.

use std::{sync::Arc, time::Duration};

use insitu_store::Store;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::{inbox::Inbox, watches::Watches};
use crate::{Error, error::despite_outage, registry::Registry, scheduler::Scheduler};

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// For how long a verdict's consequences wait for a store that fails.
    pub store_patience: Duration,
    /// Applied systems are stored, watched and scheduled, and a change waits for others to join it.
    pub keeps_watch: bool,
    pub webhook_attempts: usize,
}

pub(super) struct Context {
    pub store: Arc<Store>,
    pub registry: Arc<Registry>,
    pub scheduler: Scheduler,
    pub inbox: Arc<Inbox>,
    pub watches: Arc<Mutex<Watches>>,
    pub settings: Settings,
    /// Runs that are being settled, and deliveries.
    pub tasks: TaskTracker,
}

impl Context {
    /// A run's triggers have left the queue, so nothing else would send its webhooks or run `on_fail`.
    pub async fn despite_outage<T, F>(&self, work: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let has_logged = std::sync::Once::new();
        let log = |error: &Error, _| {
            has_logged.call_once(|| tracing::error!("notifications wait for the database: {error}"))
        };
        despite_outage(self.settings.store_patience, log, work).await
    }
}
