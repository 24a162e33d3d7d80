//! The phases of a lease, in their only order. Each is done once, and does the earlier ones first.

use std::{sync::Arc, time::Duration};

use insitu_proto::gate as wire;
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    Admission,
    commands::Commands,
    journal::{Beginning, Journal, Record},
    standby::Standby,
    timetable::{Timetable, before},
};
use crate::{
    Error, Report, Terms,
    server::{
        Shared,
        traffic::{Registered, Rule},
    },
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Held,
    Testing,
    Revoked,
    Restored,
    Released,
}

pub struct Sequence<'a> {
    pub phase: Phase,
    pub report: Report,
    gate: &'a Shared,
    terms: Terms,
    timetable: Timetable,
    journal: Arc<Journal>,
    admission: Arc<Admission>,
    token: Registered,
    standby: Option<Standby>,
    /// The gate's one lease, which remembers how long the last restore took.
    exclusive: Option<OwnedMutexGuard<Duration>>,
    snapshotted: bool,
    drain: Result<(), Error>,
    restore: Result<(), Error>,
}

impl<'a> Sequence<'a> {
    /// Holds and drains. After an error nothing is held.
    pub(super) async fn begin(
        gate: &'a Shared,
        mut terms: wire::Terms,
        alone: &CancellationToken,
    ) -> Result<Self, Error> {
        let token = std::mem::take(&mut terms.token);
        let terms = Terms::from(terms);
        Timetable::validate(&terms)?;
        Commands::validate(&terms)?;
        let busy = |why: &str| Error::Busy(why.into());
        let exclusive = gate.lease.clone().try_lock_owned();
        let exclusive = exclusive.map_err(|_| busy("another test has the lease"))?;
        if gate.stopping.is_cancelled() {
            return Err(busy("it is shutting down"));
        }
        if gate.home.predecessor_is_draining() {
            return Err(busy("the gate that it replaces still has open requests"));
        }
        if let Some(reason) = gate.home.dirty() {
            return Err(Error::Dirty(reason));
        }

        let journal = Journal::open(&gate.home)?;
        let admission = Admission::new(journal.clone());
        let token = gate.traffic.register(token, Rule::Admit(admission.clone()))?;
        journal.begin(Beginning::now(&terms)).await?;
        let timetable = Timetable::new(Instant::now(), &terms);
        let mut sequence = Self {
            phase: Phase::Held,
            report: Report::default(),
            gate,
            terms,
            timetable,
            journal,
            admission,
            token,
            standby: None,
            exclusive: Some(exclusive),
            snapshotted: false,
            drain: Ok(()),
            restore: Ok(()),
        };
        let held = sequence.hold(alone).await;
        sequence.release_on_error(held).await?;
        Ok(sequence)
    }

    async fn hold(&mut self, alone: &CancellationToken) -> Result<(), Error> {
        self.journal.append(&Record::holding_now())?;
        self.standby = Standby::arm(&self.gate.home, &self.commands(), &self.timetable)?;
        let deadline = self.timetable.snapshot_starts_by;
        // Their proxy first: what it has already let through may have to pass this gate to drain.
        self.commands().hold(deadline, alone).await?;
        let traffic = &self.gate.traffic;
        traffic.hold();
        if let Some(Some(())) = before(deadline, alone.run_until_cancelled(traffic.drained())).await
        {
            self.timetable.note_drained();
            return Ok(());
        }
        Err(Error::NotDrained(format!(
            "{} business requests or streams were still open after {:.0?}",
            traffic.in_flight(),
            self.timetable.began.elapsed()
        )))
    }

    /// Returns the time left for the test.
    pub async fn snapshot(&mut self, alone: &CancellationToken) -> Result<Duration, Error> {
        match self.phase {
            Phase::Held => {}
            Phase::Testing => return Ok(self.timetable.test_time_left()),
            _ => return Err(Error::Expired("the lease ended before its snapshot".into())),
        }
        let taken = self.take_snapshot(alone).await;
        self.release_on_error(taken).await
    }

    async fn take_snapshot(&mut self, alone: &CancellationToken) -> Result<Duration, Error> {
        let began = Instant::now();
        if began > self.timetable.snapshot_starts_by {
            return Err(Error::Expired("the snapshot was asked for too late in the hold".into()));
        }
        self.commands().snapshot(self.timetable.snapshot_deadline(), alone).await?;
        let last_restore = self.exclusive.as_deref().copied().unwrap_or_default();
        self.timetable.plan_test(began.elapsed(), last_restore)?;
        self.journal.append(&Record::Snapshotted)?;
        (self.phase, self.snapshotted) = (Phase::Testing, true);
        self.admission.open(self.timetable.test_ends);
        Ok(self.timetable.test_time_left())
    }

    pub async fn revoke(&mut self) -> Result<(), Error> {
        if self.phase < Phase::Revoked {
            self.phase = Phase::Revoked;
            let unanswered = self.admission.close(self.timetable.test_drain_deadline()).await;
            if unanswered > 0 {
                let reason = format!(
                    "{unanswered} of the test's requests had no complete answer before the restore, \
                     and may have written after it"
                );
                self.spoil(&reason);
                self.drain = Err(Error::NotDrained(reason));
            }
        }
        self.drain.clone()
    }

    pub async fn restore(&mut self) -> Result<(), Error> {
        self.revoke().await.ok();
        if self.phase < Phase::Restored {
            if self.snapshotted && self.timetable.calls_for_restore(self.admission.was_used()) {
                let began = Instant::now();
                self.restore = self.commands().restore(&self.timetable).await;
                match (self.restore.clone(), &mut self.exclusive) {
                    (Err(failure), _) => self.spoil(&failure.to_string()),
                    (Ok(()), Some(last_restore)) => **last_restore = began.elapsed(),
                    (Ok(()), None) => {}
                }
            }
            self.journal.note(&Record::Restored);
            self.phase = Phase::Restored;
        }
        self.restore.clone()
    }

    pub async fn release(&mut self) {
        self.restore().await.ok();
        if self.phase == Phase::Released {
            return;
        }
        self.phase = Phase::Released;
        self.journal.forbid_restore();
        self.gate.traffic.release();
        self.report.witness = self.token.end();
        if let Err(failure) = self.commands().release().await {
            self.spoil(&failure.to_string());
        }
        self.report.held = self.timetable.began.elapsed();
        // The released requests go first; the rest is bookkeeping.
        tokio::task::yield_now().await;
        self.standby = None;
        self.journal.end(&self.gate.home, self.report.dirty.clone()).await;
        self.exclusive = None;
    }

    /// Releases without being told that the siblings' restores have ended.
    pub async fn release_by_timetable(&mut self) {
        self.restore().await.ok();
        if self.phase < Phase::Released && self.has_siblings_to_wait_for() {
            sleep_until(self.timetable.release_at).await;
        }
        self.release().await;
    }

    /// Without this gate's snapshot there was no test, so no sibling restores.
    pub fn has_siblings_to_wait_for(&self) -> bool {
        self.terms.siblings && self.snapshotted
    }

    /// When the gate stops waiting for its client to ask for the next phase.
    pub fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Held => Some(self.timetable.snapshot_starts_by),
            Phase::Testing => Some(self.timetable.test_ends),
            Phase::Revoked => Some(self.timetable.restore_starts_by),
            Phase::Restored => Some(self.timetable.release_at),
            Phase::Released => None,
        }
    }

    async fn release_on_error<T>(&mut self, outcome: Result<T, Error>) -> Result<T, Error> {
        if outcome.is_err() {
            self.release().await;
        }
        outcome
    }

    fn spoil(&mut self, reason: &str) {
        self.journal.note(&Record::Dirty(reason.to_owned()));
        self.report.dirty.get_or_insert_with(|| reason.to_owned());
    }

    fn commands(&self) -> Commands<'_> {
        Commands { config: &self.gate.config, terms: &self.terms }
    }
}
