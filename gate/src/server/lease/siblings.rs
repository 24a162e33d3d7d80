//! When a gate may release although nobody has told it that its siblings' restores have ended.

use tokio::time::Instant;

use super::{checkpoint::Checkpoint, commands::Commands, restore::RestoreLock, schedule::Schedule};
use crate::server::home::Home;

pub const UNKNOWN: &str = "the state is not back, and another instance's gate may still be restoring \
                           it: business gets through again once you have checked the state";
pub const DAMAGED: &str = "another instance's restore left the state damaged, so the gate answers \
                           503: first restore the snapshot by hand";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Siblings {
    Done,
    /// A sibling in this gates folder is restoring, or it is too early to tell.
    Busy,
    /// The state is not back, and the gates elsewhere cannot be asked.
    Unknown,
    Damaged,
}

/// `is_back`: the saved state was seen after the test's time.
pub fn judge(home: &Home, commands: &Commands, schedule: &Schedule, is_back: bool) -> Siblings {
    // No sibling starts a restore after this.
    if Instant::now() < schedule.release_at {
        return Siblings::Busy;
    }
    match RestoreLock::try_take(home, commands) {
        Ok(None) => Siblings::Busy,
        _ if is_back => Siblings::Done,
        Ok(Some(lock)) if lock.shows_damage() => Siblings::Damaged,
        Ok(Some(_)) if !commands.terms.remote_siblings => Siblings::Done,
        _ => Siblings::Unknown,
    }
}

impl Checkpoint {
    /// Whether the saved state is there, and no test can change it any more.
    pub async fn is_back(&mut self, schedule: &Schedule) -> bool {
        let was_away = self.observer.reading != self.saved;
        let is_read = self.observer.sample(|| None, schedule.reading_deadline()).await.is_ok();
        let is_test_over = was_away || self.observer.read_at >= schedule.restore_starts_by;
        is_read && is_test_over && self.observer.reading == self.saved
    }
}
