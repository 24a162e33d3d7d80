//! How often a watch looks, and how much CPU it may take for that.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use insitu_model::CallPurpose;
use rustix::time::{ClockId, clock_gettime};

const SECOND: Duration = Duration::from_secs(1);
/// Before a test, a watch waits for about this many of the short connections that keep coming...
const AWAITED_CONNECTIONS: u32 = 8;
/// ...but no longer than this, and not at all if fewer than one is likely to come.
const MAX_WAIT: Duration = Duration::from_millis(200);

pub(super) struct Pace {
    pub sweep_every: Duration,
    pub locate_every: Duration,
    shortest_pause: Duration,
    /// Of one core, in the long run.
    share: f64,
    /// In seconds of CPU: the most that can be saved up, and what is left.
    burst: f64,
    credit: f64,
    may_wait: bool,
    shared_with: Option<Arc<()>>,
    /// When the credit was counted, and the thread's CPU time then.
    counted: (Instant, f64),
}

impl Pace {
    /// `shared_with` has one more owner than there are watches that divide the share.
    pub fn new(purpose: CallPurpose, shared_with: Option<Arc<()>>) -> Self {
        let (pause_micros, share, burst, sweep_every, locate_every) = match purpose {
            CallPurpose::Test { .. } => (100, 0.25, 0.05, 10 * SECOND, 10 * SECOND),
            CallPurpose::Discovery => (250, 0.25, 0.05, SECOND, 3 * SECOND),
            CallPurpose::Background => (50_000, 0.0025, 0.01, 10 * SECOND, 30 * SECOND),
        };
        Self {
            sweep_every,
            locate_every,
            shortest_pause: Duration::from_micros(pause_micros),
            share,
            burst,
            credit: burst,
            may_wait: purpose == CallPurpose::Test { may_wait: true },
            shared_with,
            counted: (Instant::now(), 0.0),
        }
    }

    /// `recent` is how many connections of unknown owners closed in the last second.
    pub fn wait_for(&self, recent: u32) -> Duration {
        let interval = SECOND.checked_div(recent).filter(|&it| self.may_wait && it <= MAX_WAIT);
        interval.map_or(Duration::ZERO, |it| MAX_WAIT.min(it * AWAITED_CONNECTIONS))
    }

    /// For the watch's own thread.
    pub fn pause(&mut self, is_idle: bool) -> Duration {
        let watches = self.shared_with.as_ref().map_or(0, |it| Arc::strong_count(it) - 1).max(1);
        let share = self.share / watches as f64;
        let used = clock_gettime(ClockId::ThreadCPUTime);
        let (now, used) = (Instant::now(), used.tv_sec as f64 + used.tv_nsec as f64 / 1e9);
        let (then, used_then) = std::mem::replace(&mut self.counted, (now, used));
        let earned = (now - then).as_secs_f64() * share;
        self.credit = (self.credit + earned).min(self.burst) - (used - used_then);
        let owed = Duration::try_from_secs_f64(-self.credit / share).unwrap_or_default();
        owed.max(if is_idle { self.sweep_every } else { self.shortest_pause })
    }
}
