use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// How far ahead of its rate a burst may run.
const BURST: Duration = Duration::from_secs(5);

/// A limit on how often something happens. It holds the time at which all so far will be paid for.
#[derive(Default)]
pub(crate) struct Rate(Mutex<Option<Instant>>);

impl Rate {
    /// Counts one more, unless that would be too many.
    pub fn allows(&self, per_second: u32) -> bool {
        let (mut paid_at, now) = (self.0.lock(), Instant::now());
        let next = paid_at.unwrap_or(now).max(now) + Duration::from_secs(1) / per_second.max(1);
        let is_allowed = next <= now + BURST;
        if is_allowed {
            *paid_at = Some(next);
        }
        is_allowed
    }

    /// Waits until one more is allowed.
    pub async fn pace(&self, per_second: u32) {
        while !self.allows(per_second) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}
