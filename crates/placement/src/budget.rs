//! One budget for work and time, so that every loop has a single stop condition.

use std::time::{Duration, Instant};

/// Reading the clock costs a few steps, so it is read once in this many.
const STEPS_PER_READING: u64 = 2_048;
/// The assumed speed, until it has been measured.
const ASSUMED_STEPS: f64 = 40_000.0;
const ASSUMED_SECONDS: f64 = 0.001;

#[derive(Debug, Clone)]
pub(crate) struct Budget {
    work: u64,
    spent: u64,
    clock: Option<(Instant, Duration)>,
    /// The share of the time that had passed at the last reading.
    time_used: f64,
    next_reading: u64,
}

impl Budget {
    pub fn new(work: Option<u64>, time: Option<Duration>) -> Self {
        let clock = time.map(|time| (Instant::now(), time));
        Self { work: work.unwrap_or(u64::MAX), spent: 0, clock, time_used: 0.0, next_reading: 0 }
    }

    /// A budget of `share` of what is left, and at most `work`. Pass what it spent to [`Self::spend`].
    pub fn slice(&self, share: f64, work: u64) -> Self {
        let share = share.clamp(0.0, 1.0);
        let work = work.min((self.work_left() as f64 * share) as u64);
        let time = self
            .time_left()
            .map(|left| Duration::try_from_secs_f64(left.as_secs_f64() * share).unwrap_or(left));
        let mut slice = Self::new(Some(work), time);
        slice.spend(0);
        slice
    }

    /// Runs `job` on a slice and charges this budget for it.
    pub fn lend<T>(&mut self, share: f64, work: u64, job: impl FnOnce(&mut Self) -> T) -> T {
        let mut slice = self.slice(share, work);
        let result = job(&mut slice);
        self.spend(slice.spent);
        result
    }

    /// Moves the deadline forward by this much.
    pub fn reserve(&mut self, time: Duration) {
        self.clock = self.clock.map(|(began, limit)| (began, limit.saturating_sub(time)));
    }

    pub fn spend(&mut self, steps: u64) {
        self.spent = self.spent.saturating_add(steps);
        if self.spent >= self.next_reading {
            self.next_reading = self.spent.saturating_add(STEPS_PER_READING);
            if let Some((began, limit)) = self.clock {
                self.time_used =
                    if limit.is_zero() { 1.0 } else { began.elapsed().div_duration_f64(limit) };
            }
        }
    }

    pub fn spent(&self) -> u64 {
        self.spent
    }

    pub fn is_over(&self) -> bool {
        self.spent >= self.work || self.time_used >= 1.0
    }

    /// From 0 to 1, by work or by time, whichever is further on.
    pub fn progress(&self) -> f64 {
        (self.spent as f64 / self.work.max(1) as f64).max(self.time_used).min(1.0)
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.clock.map(|(began, limit)| limit.saturating_sub(began.elapsed()))
    }

    /// The steps that remain, at the pace so far.
    pub fn expected_steps(&self) -> u64 {
        let by_time = self.clock.map(|(began, limit)| {
            let elapsed = began.elapsed();
            let pace =
                (self.spent as f64 + ASSUMED_STEPS) / (elapsed.as_secs_f64() + ASSUMED_SECONDS);
            (pace * limit.saturating_sub(elapsed).as_secs_f64()) as u64
        });
        self.work_left().min(by_time.unwrap_or(u64::MAX))
    }

    pub fn work_left(&self) -> u64 {
        self.work.saturating_sub(self.spent)
    }
}
