//! The saved state of one lease, and the evidence that going back to it loses only the test's writes.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::{
    Admission,
    journal::Journal,
    observer::{Change, Observer},
    profile::{LONG_WATCH, LONGEST_LAG, Profile, SHORT_WATCH, SHORTEST_QUIET, Writes},
    schedule::Schedule,
    state::{Reading, StateReader},
};
use crate::{Error, Terms};

/// What is put down to the test after its answer, at a component that has never written late.
const PROMPT_WRITE: Duration = Duration::from_millis(40);

const CHANGED_EARLY: &str = "the state changed between the snapshot and the test's first request, \
                             and that may be business data, so nothing was restored";

pub struct Checkpoint {
    pub observer: Observer,
    pub saved: Reading,
    /// The state has differed from `saved` since.
    pub moved: bool,
    /// Why a restore could undo a write that is not the test's.
    pub objection: Option<String>,
    /// Business writes that lag less than this had landed before the snapshot.
    covered: Duration,
    /// A change up to this long after a test request can be the test's.
    tolerated: Duration,
    /// How many of the test's writes a change has been put down to.
    landed: usize,
}

impl Checkpoint {
    /// Waits until the writes of the business requests that ended by `idle_since` have landed.
    pub async fn settle(
        reader: StateReader,
        idle_since: Instant,
        terms: &Terms,
        profile: &mut Profile,
        schedule: &Schedule,
    ) -> Result<Self, Error> {
        let deadline = schedule.release_at;
        let mut observer = Observer::start(reader, Some(idle_since), deadline).await?;
        let mut unfit_since = None;
        loop {
            let quiet = profile.quiet(terms);
            let still_for = if observer.late_changes > 0 { quiet / 2 } else { Duration::ZERO };
            let mut until =
                (idle_since + quiet).max(observer.still_since + still_for.max(SHORTEST_QUIET));
            if profile.writes.needs_watch_in_hold {
                until = until.max((idle_since + profile.pause_to_watch()).min(schedule.test_ends));
            }
            if observer.read_at >= until {
                break;
            }
            if Instant::now() >= schedule.restore_starts_by {
                return Err(Error::Expired("the state was not still in time".into()));
            }
            observer.pause(until).await;
            if let Change::Late(lag) = observer.sample(|| Some(idle_since), deadline).await? {
                profile.note_late_change(terms, lag, observer.late_changes)?;
            }
            // A moment more tells a steady writer from a single late write, which is remembered.
            if let Err(refusal) = profile.check_fit(terms)
                && unfit_since.get_or_insert_with(Instant::now).elapsed() > SHORTEST_QUIET * 2
            {
                profile.writes.watched_at = Some(SystemTime::now());
                return Err(refusal);
            }
        }
        profile.check_fit(terms)?;
        let (saved, covered) = (observer.reading.clone(), observer.read_at - idle_since);
        let is_prompt = profile.writes.lag.is_zero() && terms.settle.is_zero();
        let tolerated = if is_prompt { PROMPT_WRITE } else { profile.quiet(terms) };
        Ok(Self { observer, saved, moved: false, objection: None, covered, tolerated, landed: 0 })
    }

    /// Checks that the snapshot that was just taken is one of the state that was seen to be still.
    pub async fn confirm(&self, deadline: Instant) -> Result<(), Error> {
        if self.observer.reader.read_fully(deadline).await? == self.saved {
            return Ok(());
        }
        Err(Error::Refused(
            "the state changed during the snapshot: there is another writer, or the snapshot is \
             kept among the files in `state`"
                .into(),
        ))
    }

    /// Takes one reading during or after the test, and judges any change.
    pub async fn look(
        &mut self,
        test: &mut Test<'_>,
        idle_since: impl Fn() -> Option<Instant>,
    ) -> Result<(), Error> {
        let (terms, observer) = (test.terms, &mut self.observer);
        let last_change = observer.still_since;
        let change = observer.sample(&idle_since, test.schedule.reading_deadline()).await?;
        let awaited_for = test.admission.age_of_write(self.landed);
        // A sibling may have restored the shared state already.
        let is_restored = terms.siblings && observer.reading == self.saved;
        if let Change::Late(lag) = change
            && !is_restored
        {
            // The test's write has to land some time, and business writes as slow as it had landed.
            let is_awaited_write = !self.moved
                && test.admission.wrote()
                && lag <= LONGEST_LAG
                && lag * 3 / 2 <= self.covered;
            // A writer on a timer looks like a lag, so each write explains one burst of changes.
            // Writes through a sibling's gate cannot be counted.
            let has_cause = awaited_for.is_some()
                || terms.siblings
                || lag <= PROMPT_WRITE.max(terms.settle * 3 / 2)
                || observer.late_changes > 1
                    && observer.still_since - last_change <= SHORTEST_QUIET;
            if is_awaited_write || test.admission.was_used() && has_cause && lag <= self.tolerated {
                test.profile.writes.lag = test.profile.writes.lag.max(lag);
                if is_awaited_write {
                    self.tolerated = test.profile.quiet(terms).min(self.covered);
                }
            } else if test.admission.was_used() {
                self.objection.get_or_insert(late_change(lag));
            } else {
                self.objection.get_or_insert(CHANGED_EARLY.into());
            }
        }
        if let Some(awaited_for) = awaited_for.filter(|_| change != Change::None) {
            // Writes that land with their answer leave the lag unexplained, and nothing to await.
            let Writes { lag, backlog, .. } = test.profile.writes;
            let is_prompt =
                change == Change::DuringRequest && backlog.is_zero() && awaited_for < lag / 4;
            self.landed = if is_prompt { test.admission.writes() } else { self.landed + 1 };
        }
        self.moved |= change != Change::None;
        if self.objection.is_none() && observer.is_current(idle_since()) {
            test.journal.note_seen(&observer.reading.digest);
        }
        Ok(())
    }

    /// Waits until the writes of the test's requests, which ended by `idle_since`, have landed.
    pub async fn settle_after(
        &mut self,
        test: &mut Test<'_>,
        idle_since: Instant,
    ) -> Result<(), Error> {
        let (terms, schedule) = (test.terms, test.schedule);
        let long = if terms.sees_all_requests() { LONG_WATCH } else { SHORT_WATCH };
        loop {
            self.look(test, || Some(idle_since)).await?;
            let (profile, observer) = (&*test.profile, &self.observer);
            let still_for = |quiet| (idle_since + quiet).max(observer.still_since + quiet / 2);
            let mut until = still_for(profile.quiet(terms))
                .min(schedule.restore_starts_by)
                .max(still_for(profile.least_quiet(terms)));
            // Nothing shows yet how late this component writes, or this write is still to come.
            if test.admission.wrote() && !(profile.writes.seen && self.moved) {
                until = until.max((idle_since + long).min(schedule.spare_time_ends()));
            }
            if self.objection.is_some() || observer.read_at >= until {
                return Ok(());
            }
            observer.pause(until).await;
        }
    }
}

/// The parts of a lease that judging a change needs.
pub struct Test<'a> {
    pub terms: &'a Terms,
    pub schedule: &'a Schedule,
    pub admission: &'a Admission,
    pub journal: &'a Journal,
    pub profile: &'a mut Profile,
}

fn late_change(lag: Duration) -> String {
    format!(
        "the state changed {lag:.0?} after the test's last request, and that may be business data, so \
         nothing was restored. If another program writes on a timer, use `duplicate`. If the component \
         itself writes that late, set `settle: {}s`",
        (lag * 2).as_secs() + 1
    )
}
