//! Shares the open files between clients and upstream connections, and says when they run out.

use std::{
    io,
    pin::pin,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::{Error, lock};

/// Kept back for the journal, the commands and the control socket.
const OWN_FILES: u64 = 64;
const EVICTION_PERIOD: Duration = Duration::from_millis(200);
const WARNING_PERIOD: Duration = Duration::from_secs(10);

pub struct Limits {
    clients: Limit,
    files: Limit,
    /// Somebody waits, so idle clients should make room.
    pub(super) pressure: Notify,
}

struct Limit {
    free: Arc<Semaphore>,
    warning: String,
    warned: Mutex<Option<Instant>>,
}

impl Limits {
    /// Raises the process's limit on open files as far as it may.
    pub fn for_clients(wanted: usize) -> Result<Arc<Self>, Error> {
        if wanted == 0 {
            return Err(Error::Invalid("the gate must allow at least one connection".into()));
        }
        let ample = (wanted as u64).saturating_mul(3).max(1 << 16);
        let granted = rlimit::increase_nofile_limit(ample)
            .map_err(Error::cannot("raise the limit on open files"))?;
        let files = usize::try_from(granted.saturating_sub(OWN_FILES)).unwrap_or(usize::MAX).max(8);
        let out_of_files =
            format!("the limit of {granted} open files is reached; raise `ulimit -n`");
        // Clients must leave some files, or none of their requests could be forwarded.
        let clients = match files - files / 8 {
            most if most < wanted => Limit::new(most, out_of_files.clone()),
            _ => Limit::new(
                wanted,
                format!("{wanted} clients are connected; raise --max-connections"),
            ),
        };
        if files / 2 < wanted {
            tracing::info!(
                "the limit of {granted} open files allows {} requests at once",
                files / 2
            );
        }
        Ok(Arc::new(Self {
            clients,
            files: Limit::new(files, out_of_files),
            pressure: Notify::new(),
        }))
    }

    pub fn none() -> Arc<Self> {
        let [clients, files] = [(); 2].map(|()| Limit::new(usize::MAX, String::new()));
        Arc::new(Self { clients, files, pressure: Notify::new() })
    }

    pub(super) async fn admit_client(&self) -> io::Result<[OwnedSemaphorePermit; 2]> {
        Ok([self.acquire(&self.clients).await?, self.open_file().await?])
    }

    pub(super) async fn open_file(&self) -> io::Result<OwnedSemaphorePermit> {
        self.acquire(&self.files).await
    }

    /// Why no more connections can be opened just now.
    pub(super) fn shortage(&self) -> Option<&str> {
        (self.files.free.available_permits() == 0).then_some(&self.files.warning)
    }

    async fn acquire(&self, limit: &Limit) -> io::Result<OwnedSemaphorePermit> {
        if let Ok(permit) = limit.free.clone().try_acquire_owned() {
            return Ok(permit);
        }
        let mut permit = pin!(limit.free.clone().acquire_owned());
        loop {
            limit.warn();
            self.pressure.notify_one();
            if let Ok(permit) = timeout(EVICTION_PERIOD, &mut permit).await {
                return permit.map_err(io::Error::other);
            }
        }
    }
}

impl Limit {
    fn new(size: usize, warning: String) -> Self {
        let free = Arc::new(Semaphore::new(size.min(Semaphore::MAX_PERMITS)));
        Self { free, warning, warned: Mutex::new(None) }
    }

    fn warn(&self) {
        let mut warned = lock(&self.warned);
        if warned.is_none_or(|then| then.elapsed() >= WARNING_PERIOD) {
            *warned = Some(Instant::now());
            tracing::warn!("requests have to wait: {}", self.warning);
        }
    }
}
