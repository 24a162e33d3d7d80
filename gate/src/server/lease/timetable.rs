//! How `max_hold` is shared out among the phases.
//!
//! Siblings have no common clock, yet their timetables stay close. A test starts only after all of
//! them have snapshots; a snapshot is asked for only after all of them hold; and each refuses one
//! later than a quarter of `max_hold` into its hold. So their holds began at most that far apart,
//! and a restore that ends that much before this gate's release ends before any sibling's.

use std::{pin::pin, time::Duration};

use tokio::time::{Instant, timeout, timeout_at};

use crate::{Error, Terms};

pub const LONGEST_HOLD: Duration = Duration::from_secs(10 * 60);
/// The most that is set aside for late timers and for killing a command.
const LARGEST_MARGIN: Duration = Duration::from_millis(250);
/// A timer that fires this late means that the whole gate was paused.
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub struct Timetable {
    pub began: Instant,
    pub snapshot_starts_by: Instant,
    pub test_ends: Instant,
    pub restore_starts_by: Instant,
    restore_ends_by: Instant,
    pub release_at: Instant,
    /// The earliest time at which a sibling may release.
    siblings_release: Option<Instant>,
    max_hold: Duration,
    for_test_drain: Duration,
    for_restore: Duration,
}

impl Timetable {
    pub fn validate(terms: &Terms) -> Result<(), Error> {
        if terms.max_hold.is_zero() || terms.max_hold > LONGEST_HOLD {
            let why = format!("max_hold must be above zero and at most {LONGEST_HOLD:?}");
            return Err(Error::Invalid(why));
        }
        Ok(())
    }

    pub fn new(began: Instant, terms: &Terms) -> Self {
        let max_hold = terms.max_hold.min(LONGEST_HOLD);
        let margin = (max_hold / 20).min(LARGEST_MARGIN);
        let for_release = if terms.release.is_some() { max_hold / 20 } else { Duration::ZERO };
        let release_at = began + (max_hold - margin - for_release);
        let for_drain = max_hold / if terms.siblings { 4 } else { 2 };
        let siblings_release = terms.siblings.then(|| release_at - for_drain);
        let restore_ends_by = siblings_release.map_or(release_at, |release| release - margin);
        let (for_test_drain, for_restore) = (max_hold / 10, max_hold / 5);
        Self {
            began,
            snapshot_starts_by: began + for_drain,
            test_ends: restore_ends_by - for_restore - for_test_drain,
            restore_starts_by: restore_ends_by - for_restore,
            restore_ends_by,
            release_at,
            siblings_release,
            max_hold,
            for_test_drain,
            for_restore,
        }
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

    pub fn plan_test(&mut self, snapshot: Duration, last_restore: Duration) -> Result<(), Error> {
        // One slow restore must not rule out all later tests, so its weight is capped.
        let remembered = (last_restore * 3 / 2).min(self.max_hold * 2 / 5);
        let for_restore = self.for_restore.max(snapshot * 3 / 2).max(remembered);
        let left = self.restore_ends_by.duration_since(Instant::now());
        if left <= for_restore + self.for_test_drain {
            return Err(Error::Expired(format!(
                "after {:.0?} of holding, max_hold {:?} has no room for a test and a restore",
                self.began.elapsed(),
                self.max_hold
            )));
        }
        self.for_restore = for_restore;
        self.restore_starts_by = self.restore_ends_by - for_restore;
        self.test_ends = self.restore_starts_by - self.for_test_drain;
        Ok(())
    }

    pub fn test_time_left(&self) -> Duration {
        self.test_ends.duration_since(Instant::now())
    }

    pub fn test_drain_deadline(&self) -> Instant {
        self.extended(self.restore_starts_by, self.for_test_drain)
    }

    /// Only a test request proves that all siblings were holding at once. Without one, a restore
    /// could wipe what a sibling let through, and this gate has nothing to undo anyway.
    pub fn calls_for_restore(&self, admitted_any: bool) -> bool {
        admitted_any || self.siblings_release.is_none()
    }

    pub fn restore_deadline(&self) -> Instant {
        self.extended(self.restore_ends_by, self.for_restore)
    }

    pub fn siblings_may_have_released(&self) -> bool {
        self.siblings_release.is_some_and(|release| Instant::now() >= release)
    }

    /// After a crash nothing was measured, so the restore gets all that a lease could have given it.
    pub fn after_crash(self) -> Self {
        Self { for_restore: self.max_hold, ..self }
    }

    /// A gate that was paused or dead let nothing through, so without siblings it can still undo.
    fn extended(&self, planned: Instant, share: Duration) -> Instant {
        let fresh = Instant::now() + share;
        let fell_behind = fresh > planned + PAUSE.min(share / 2);
        if fell_behind && self.siblings_release.is_none() { fresh } else { planned }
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

    fn timetable(began: Instant, max_hold: Duration, siblings: bool) -> Timetable {
        let (snapshot, restore, hold, folder) = Default::default();
        let release = Some(Vec::new());
        Timetable::new(
            began,
            &Terms { snapshot, restore, hold, release, folder, max_hold, siblings },
        )
    }

    const HOLDS: [Duration; 3] = [Duration::from_millis(1), Duration::from_secs(2), LONGEST_HOLD];

    #[test]
    fn the_phases_fit_into_max_hold_in_their_order() {
        for (max_hold, siblings) in HOLDS.into_iter().flat_map(|hold| [(hold, false), (hold, true)])
        {
            let plan = timetable(Instant::now(), max_hold, siblings);
            let Timetable { began, snapshot_starts_by, test_ends, restore_starts_by, .. } = plan;
            let times =
                [began, snapshot_starts_by, test_ends, restore_starts_by, plan.restore_ends_by];
            assert!(times.is_sorted() && plan.restore_ends_by <= plan.release_at, "{plan:?}");
            assert!(plan.release_at < began + max_hold);
        }
    }

    #[test]
    fn the_last_sibling_has_restored_before_the_first_releases() {
        for max_hold in HOLDS {
            let first = timetable(Instant::now(), max_hold, true);
            let last = timetable(first.snapshot_starts_by, max_hold, true);
            assert!(last.restore_ends_by < first.release_at);
        }
    }

    #[test]
    fn a_slow_snapshot_reserves_more_for_the_restore_or_rules_out_the_test() {
        let mut plan = timetable(Instant::now(), LONGEST_HOLD, false);
        plan.plan_test(LONGEST_HOLD / 4, Duration::ZERO).unwrap();
        assert!(plan.restore_ends_by - plan.restore_starts_by > LONGEST_HOLD / 4);
        assert!(matches!(
            plan.plan_test(LONGEST_HOLD * 2 / 3, Duration::ZERO),
            Err(Error::Expired(_))
        ));
    }
}
