//! What a gate has learned about its component, kept on disk across runs and restarts.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

use super::schedule::Schedule;
use crate::{Error, Terms, server::home::Home};

/// The state must be still for this long even where no late write was ever seen.
pub const SHORTEST_QUIET: Duration = Duration::from_millis(100);
/// How long the gate looks for late writes that it has no sign of. Gitea polls its queues every 2 s.
pub const LONG_WATCH: Duration = Duration::from_millis(2500);
/// How long it looks while business waits, unless there are signs of late writes.
pub const SHORT_WATCH: Duration = Duration::from_millis(1100);
/// A change later than this after the last request is put down to another writer.
pub const LONGEST_LAG: Duration = Duration::from_secs(5);
/// After this the component may have changed under the same version, so it is watched again.
const WATCH_COUNTS_FOR: Duration = Duration::from_secs(10 * 60);
/// A writer on a timer is silent during most watches, so one sighting counts for this long.
const WRITER_COUNTS_FOR: Duration = Duration::from_secs(10 * 60);
const REST_FACTOR: u32 = 4;
/// This many changes after one request are a steady writer, which will show again by itself.
const STEADY_CHANGES: u32 = 5;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    #[serde(skip)]
    file: PathBuf,
    /// When the last hold that made business wait ended, and how long it was.
    last_hold: Option<(SystemTime, Duration)>,
    restore_command: Vec<String>,
    /// Of the last restore that worked, with its check.
    pub restore_time: Duration,
    /// The version and `state` that `writes` is about.
    subject: String,
    pub writes: Writes,
    /// When the state last changed for no request, other than steadily.
    other_writer_at: Option<SystemTime>,
}

/// How the component's state follows its requests.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Writes {
    pub watched_at: Option<SystemTime>,
    /// The longest time from the end of a request to a change of the state.
    pub lag: Duration,
    /// The state has been seen to change, so `state` shows something.
    pub seen: bool,
    /// The longest time for which several writes arrived before the state changed.
    pub backlog: Duration,
    /// Traffic never paused for long enough to show what follows it, so the next hold finds out.
    pub needs_watch_in_hold: bool,
}

impl Profile {
    pub fn load(home: &Home, terms: &Terms) -> Self {
        let file = home.state.join("profile");
        let stored = fs::read(&file).ok().and_then(|text| serde_json::from_slice(&text).ok());
        let mut profile = Self { file, ..stored.unwrap_or_default() };
        if profile.restore_command != terms.restore {
            (profile.restore_command, profile.restore_time) =
                (terms.restore.clone(), Duration::ZERO);
        }
        let subject = format!("{:?}", (&terms.version, &terms.state));
        if profile.subject != subject {
            (profile.subject, profile.writes) = (subject, Writes::default());
            profile.other_writer_at = None;
        }
        profile
    }

    pub fn save(&self) {
        let staged = self.file.with_extension("new");
        let write = || {
            fs::write(&staged, serde_json::to_vec(self)?)?;
            fs::rename(&staged, &self.file)
        };
        if let Err(cause) = write() {
            tracing::error!("cannot write {}: {cause}", self.file.display());
        }
    }

    pub fn note_hold(&mut self, length: Duration) {
        self.last_hold = Some((SystemTime::now(), length));
    }

    /// How much longer the gate must stay open.
    pub fn rest_left(&self) -> Duration {
        let Some((ended, length)) = self.last_hold else { return Duration::ZERO };
        // If the clock was set back, the distance still grows past the rest period in the end.
        let since = ended.elapsed().unwrap_or_else(|ahead| ahead.duration());
        length.saturating_mul(REST_FACTOR).saturating_sub(since)
    }

    pub fn note_another_writer(&mut self) {
        self.other_writer_at = Some(SystemTime::now());
    }

    /// For how much longer the last sighting of another writer rules out a hold.
    pub fn distrust_left(&self) -> Option<Duration> {
        WRITER_COUNTS_FOR.checked_sub(self.other_writer_at?.elapsed().ok()?)
    }

    pub fn is_watch_due(&self) -> bool {
        let age = self.writes.watched_at.and_then(|time| time.elapsed().ok());
        age.is_none_or(|age| age > WATCH_COUNTS_FOR)
    }

    /// The pause in traffic that the gate must have watched. A shorter one shows too small a lag: a
    /// late change is then put down to a later request than its own.
    pub fn pause_to_watch(&self) -> Duration {
        let is_suspect = !self.writes.lag.is_zero() || self.writes.backlog > SHORTEST_QUIET;
        if is_suspect { LONG_WATCH * 9 / 10 } else { SHORT_WATCH }
    }

    /// How long after the last request the gate waits in any case.
    pub fn least_quiet(&self, terms: &Terms) -> Duration {
        SHORTEST_QUIET.max(terms.settle).max(self.writes.lag * 3 / 2)
    }

    /// How long it waits if `max_hold` allows. A queue that is polled is much slower when idle than
    /// it was seen to be under traffic.
    pub fn quiet(&self, terms: &Terms) -> Duration {
        let generous = (self.writes.lag * 8).min(LONG_WATCH).min(Schedule::usable(terms) / 4);
        self.least_quiet(terms).max(generous)
    }

    /// Refuses terms under which the waits and the restore leave no time for a test.
    pub fn check_fit(&self, terms: &Terms) -> Result<(), Error> {
        let fits = |quiet| Schedule::has_room(terms, quiet, self.restore_time);
        let cause = if fits(self.least_quiet(terms)) {
            return Ok(());
        } else if !self.restore_time.is_zero() && !fits(SHORTEST_QUIET) {
            format!("its last restore took {:.1?}", self.restore_time)
        } else if self.writes.lag * 3 / 2 > SHORTEST_QUIET.max(terms.settle) {
            format!("its state changes up to {:.1?} after the last request", self.writes.lag)
        } else {
            format!("its state must be still for {:.1?} twice", self.least_quiet(terms))
        };
        let enough = (self.least_quiet(terms) * 2 + self.restore_time).as_secs() * 4 + 4;
        Err(Error::Refused(format!(
            "{cause}, which leaves no time for a test in a hold of {:?}: set `max_hold: {enough}s` \
             if business can wait that long, or use `duplicate`",
            terms.max_hold
        )))
    }

    /// Learns from a change that came `lag` after the last business request, as the last of
    /// `changes`. Nothing is kept of a steady writer, so tests run again once it is gone.
    pub fn note_late_change(
        &mut self,
        terms: &Terms,
        lag: Duration,
        changes: u32,
    ) -> Result<(), Error> {
        // A backlog alone proves nothing, since a POST need not write. A component that flushes now
        // and then may just have been caught early.
        self.writes.lag = self.writes.lag.max(lag).max(self.writes.backlog);
        self.writes.seen = true;
        let is_steady = changes >= STEADY_CHANGES && self.check_fit(terms).is_err();
        if is_steady || lag > LONGEST_LAG.max(terms.settle) {
            self.writes = Writes::default();
            if changes < STEADY_CHANGES {
                self.note_another_writer();
            }
            return Err(another_writer());
        }
        Ok(())
    }
}

pub fn another_writer() -> Error {
    Error::Refused(
        "the state keeps changing with no request in flight, and a restore would undo that. Send \
         another writer's changes through the gate, raise `max_hold` if the component itself writes \
         late, or use `duplicate`"
            .into(),
    )
}
