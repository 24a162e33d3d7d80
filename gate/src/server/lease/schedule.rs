//! How `max_hold` is shared out among the phases.
//!
//! Siblings have no common clock, yet their schedules stay close. A test starts only after all of
//! them have settled; that is asked for only after all of them hold; and each refuses it later
//! than a quarter of `max_hold` into its hold. So their holds began at most that far apart, and a
//! restore that starts that much before this gate's release starts before any sibling's.

use std::{pin::pin, time::Duration};

use tokio::time::{Instant, timeout, timeout_at};

use crate::{Error, Terms};

pub const LONGEST_HOLD: Duration = Duration::from_secs(10 * 60);
/// The most that is set aside for late timers and for killing a command.
const LARGEST_MARGIN: Duration = Duration::from_millis(250);
/// A timer that fires this late means that the whole gate was paused.
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub struct Schedule {
    pub began: Instant,
    pub drained_by: Instant,
    pub test_ends: Instant,
    test_drained_by: Instant,
    pub restore_starts_by: Instant,
    restore_ends_by: Instant,
    pub release_at: Instant,
    /// The end of `max_hold`.
    pub ends_at: Instant,
    siblings: bool,
    max_hold: Duration,
    for_test_drain: Duration,
}

impl Schedule {
    pub fn new(began: Instant, terms: &Terms) -> Self {
        let max_hold = terms.max_hold.min(LONGEST_HOLD);
        let margin = (max_hold / 20).min(LARGEST_MARGIN);
        let for_release = if terms.release.is_some() { max_hold / 20 } else { Duration::ZERO };
        let release_at = began + (max_hold - margin - for_release);
        let for_drain = Self::for_drain(terms);
        let restore_ends_by =
            if terms.siblings { release_at - for_drain - margin } else { release_at };
        let (for_test_drain, restore_starts_by) = (max_hold / 10, restore_ends_by - max_hold / 10);
        Self {
            began,
            drained_by: began + for_drain,
            test_ends: restore_starts_by - for_test_drain,
            test_drained_by: restore_starts_by,
            restore_starts_by,
            restore_ends_by,
            release_at,
            ends_at: began + max_hold,
            siblings: terms.siblings,
            max_hold,
            for_test_drain,
        }
    }

    pub fn for_drain(terms: &Terms) -> Duration {
        terms.max_hold.min(LONGEST_HOLD) / if terms.siblings { 4 } else { 2 }
    }

    /// The time from the start of a hold to the planned end of its restore.
    pub fn usable(terms: &Terms) -> Duration {
        let schedule = Self::new(Instant::now(), terms);
        schedule.restore_ends_by - schedule.began
    }

    /// Whether two quiet periods, the test's drain and a restore leave any time for a test.
    pub fn has_room(terms: &Terms, quiet: Duration, restore: Duration) -> bool {
        let tenth = terms.max_hold / 10;
        quiet * 2 + (restore * 6 / 5).max(tenth) + tenth * 3 / 2 <= Self::usable(terms)
    }

    /// A test's requests may take as long to leave as business requests did.
    pub fn note_drained(&mut self) {
        self.for_test_drain = self.began.elapsed().clamp(self.max_hold / 10, self.max_hold / 5);
    }

    /// A later snapshot would leave no time for a restore that takes half as long again.
    pub fn snapshot_deadline(&self) -> Instant {
        let now = Instant::now();
        now + self.restore_ends_by.duration_since(now).saturating_sub(self.for_test_drain) * 2 / 5
    }

    pub fn plan_test(
        &mut self,
        snapshot: Duration,
        last_restore: Duration,
        quiet: Duration,
    ) -> Result<(), Error> {
        let for_restore = (self.max_hold / 10).max(snapshot * 3 / 2).max(last_restore * 6 / 5);
        let left = self.restore_ends_by.duration_since(Instant::now());
        if left <= for_restore + quiet + self.for_test_drain {
            return Err(Error::Expired(format!(
                "after {:.0?} of holding, max_hold {:?} leaves no time for a test and a restore",
                self.began.elapsed(),
                self.max_hold
            )));
        }
        self.restore_starts_by = self.restore_ends_by - for_restore;
        self.test_drained_by = self.restore_starts_by - quiet;
        self.test_ends = self.test_drained_by - self.for_test_drain;
        Ok(())
    }

    /// Waits for `work` for up to `overtime`, and moves the later phases by the time that took. Time
    /// in which the gate was paused does not count, so a pause never makes a late restore allowed.
    pub async fn wait_in_overtime(&mut self, overtime: Duration, work: impl Future<Output = ()>) {
        let (mut work, ends) = (pin!(work), self.test_drained_by + overtime.min(LONGEST_HOLD));
        loop {
            let began = Instant::now();
            let is_done = timeout_at(ends.min(began + PAUSE), &mut work).await.is_ok();
            let waited = began.elapsed().min(PAUSE * 2);
            let Self { restore_starts_by, restore_ends_by, release_at, ends_at, .. } = self;
            for deadline in [restore_starts_by, restore_ends_by, release_at, ends_at] {
                *deadline += waited;
            }
            if is_done || Instant::now() >= ends {
                return;
            }
        }
    }

    pub fn test_time_left(&self) -> Duration {
        self.test_ends.duration_since(Instant::now())
    }

    pub fn test_drain_deadline(&self) -> Instant {
        self.test_drained_by
    }

    /// Waits that are only a precaution end here, since a first restore may need more than its share.
    pub fn spare_time_ends(&self) -> Instant {
        self.restore_starts_by - self.max_hold / 5
    }

    /// For a reading after the snapshot. Giving one up leaves test data behind.
    pub fn reading_deadline(&self) -> Instant {
        self.release_at.max(Instant::now() + self.max_hold / 2)
    }

    /// Why it is too late to start a restore, over a state that has not changed since `still_since`.
    pub fn forbids_restore(&self, still_since: Instant) -> Option<&'static str> {
        if self.siblings && Instant::now() >= self.restore_ends_by {
            return Some("nothing was restored, since other instances may have released");
        }
        (still_since >= self.ends_at)
            .then_some("nothing was restored, since the hold's time was over")
    }
}

/// Waits for `work` until `deadline`. After a pause, what ended meanwhile gets a moment to be noticed.
pub async fn before<F: Future>(deadline: Instant, work: F) -> Option<F::Output> {
    let mut work = pin!(work);
    match timeout_at(deadline, &mut work).await {
        Ok(output) => Some(output),
        Err(_) if deadline.elapsed() > PAUSE => timeout(PAUSE, work).await.ok(),
        Err(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(began: Instant, max_hold: Duration, siblings: bool) -> Schedule {
        let release = Some(Vec::new());
        Schedule::new(began, &Terms { release, max_hold, siblings, ..Terms::default() })
    }

    const HOLDS: [Duration; 3] = [Duration::from_millis(1), Duration::from_secs(2), LONGEST_HOLD];

    #[test]
    fn the_phases_fit_into_max_hold_in_their_order() {
        for (max_hold, siblings) in HOLDS.into_iter().flat_map(|hold| [(hold, false), (hold, true)])
        {
            let plan = schedule(Instant::now(), max_hold, siblings);
            let Schedule { began, drained_by, test_ends, restore_starts_by, .. } = plan;
            let times = [began, drained_by, test_ends, restore_starts_by, plan.restore_ends_by];
            assert!(times.is_sorted() && plan.restore_ends_by <= plan.release_at, "{plan:?}");
            assert!(plan.release_at < began + max_hold);
        }
    }

    #[test]
    fn the_last_sibling_starts_its_restore_before_the_first_may_release() {
        for max_hold in HOLDS {
            let first = schedule(Instant::now(), max_hold, true);
            let last = schedule(first.drained_by, max_hold, true);
            assert!(last.restore_ends_by < first.release_at);
        }
    }

    #[test]
    fn a_slow_snapshot_or_restore_reserves_more_time_or_rules_out_the_test() {
        let (none, quarter) = (Duration::ZERO, LONGEST_HOLD / 4);
        for (snapshot, restore) in [(quarter, none), (none, quarter)] {
            let mut plan = schedule(Instant::now(), LONGEST_HOLD, false);
            plan.plan_test(snapshot, restore, none).unwrap();
            assert!(plan.restore_ends_by - plan.restore_starts_by > quarter);
            let too_slow = plan.plan_test(snapshot * 3, restore * 3, none);
            assert!(matches!(too_slow, Err(Error::Expired(_))));
        }
    }
}
