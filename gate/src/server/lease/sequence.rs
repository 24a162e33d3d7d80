//! The phases of a lease up to the test. Each is done once, and does the earlier ones first.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use insitu_proto::gate as wire;
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Admission, Replies,
    checkpoint::Checkpoint,
    commands::Commands,
    journal::{Beginning, Journal, Record},
    prepare::check_open,
    profile::Profile,
    release_watchdog::ReleaseWatchdog,
    restore::RestoreLock,
    schedule::{Schedule, before},
    spare_copy,
    state::StateReader,
};
use crate::{
    Error, Report,
    server::{
        Shared,
        tokens::{Registered, Rule},
    },
};

/// Files are copied if reading them takes at most one part in this many of `max_hold`.
const SPARE_COPY_SHARE: u32 = 40;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Held,
    Settled,
    Testing,
    Revoked,
    Restored,
    Released,
}

pub(super) struct Sequence<'a> {
    pub phase: Phase,
    pub report: Report,
    pub gate: &'a Shared,
    pub commands: Commands,
    pub schedule: Schedule,
    pub profile: Profile,
    pub journal: Arc<Journal>,
    pub admission: Arc<Admission>,
    pub token: Registered,
    /// There from the moment when the state was still.
    pub checkpoint: Option<Checkpoint>,
    pub snapshotted: bool,
    /// Cancelled when the client disconnects or the gate shuts down.
    pub client_gone: &'a CancellationToken,
    /// The gate no longer waits for its client to ask for the next phase.
    pub unattended: bool,
    pub restore_asked: bool,
    /// The saved state was seen again after the test.
    pub is_back: bool,
    pub drain: Result<(), Error>,
    pub damage: Option<String>,
    /// The gate has marked itself while it waits for siblings, so that `insitu clear` reaches it.
    pub awaits_operator: bool,
    /// Dropped at the release.
    pub guards: Option<Guards>,
}

pub(super) struct Guards {
    release_watchdog: Option<ReleaseWatchdog>,
    pub overdue_alert: Option<AbortOnDropHandle<()>>,
    replies: Replies,
    _exclusive: OwnedMutexGuard<()>,
}

impl<'a> Sequence<'a> {
    /// Takes the gate's one lease. Nothing is held yet.
    pub async fn begin(
        gate: &'a Shared,
        mut terms: wire::Terms,
        client_gone: &'a CancellationToken,
        replies: Replies,
    ) -> Result<Self, Error> {
        let token = std::mem::take(&mut terms.token);
        let commands = Commands::new(&gate.config, terms.into())?;
        let busy = |why: &str| Error::Busy(why.into());
        let exclusive = gate.lease.clone().try_lock_owned();
        let _exclusive = exclusive.map_err(|_| busy("it is holding for another test"))?;
        check_open(gate)?;
        let profile = Profile::load(&gate.home, &commands.terms);
        if !profile.rest_left().is_zero() {
            return Err(busy("it stays open for a while after its last hold"));
        }
        profile.check_fit(&commands.terms)?;
        let restore = RestoreLock::try_take(&gate.home, &commands)?;
        restore.ok_or_else(|| busy("an earlier restore is still running"))?.forget_damage();

        gate.home.set_system(&commands.terms.system).await;
        let journal = Journal::open(&gate.home)?;
        let admission = Admission::new(journal.clone());
        gate.late.forget(&token);
        let (rule, unmarked) = (Rule::Admit(admission.clone()), commands.terms.unmarked.clone());
        let token = gate.tokens.register(token, rule, Vec::new(), unmarked)?;
        journal.begin(Beginning::now(&commands.terms)).await?;
        Ok(Self {
            phase: Phase::Held,
            report: Report::default(),
            gate,
            schedule: Schedule::new(Instant::now(), &commands.terms),
            commands,
            profile,
            journal,
            admission,
            token,
            checkpoint: None,
            snapshotted: false,
            client_gone,
            unattended: false,
            restore_asked: false,
            is_back: false,
            drain: Ok(()),
            damage: None,
            awaits_operator: false,
            guards: Some(Guards {
                release_watchdog: None,
                overdue_alert: None,
                replies,
                _exclusive,
            }),
        })
    }

    /// Holds and drains. After an error nothing is held.
    pub async fn hold(&mut self) -> Result<(), Error> {
        let held = self.hold_and_drain().await;
        self.release_on_error(held).await
    }

    async fn hold_and_drain(&mut self) -> Result<(), Error> {
        self.journal.append(&Record::holding_now())?;
        if let Some(guards) = &mut self.guards {
            guards.release_watchdog =
                ReleaseWatchdog::arm(&self.gate.home, &self.commands, &self.schedule).await?;
        }
        self.alert_at(self.schedule.ends_at);
        let (deadline, stop) = (self.schedule.drained_by, self.client_gone);
        // Their proxy first: what it has already let through may have to pass this gate to drain.
        self.commands.hold(deadline, stop).await?;
        let traffic = &self.gate.traffic;
        traffic.hold();
        if let Some(Some(())) = before(deadline, stop.run_until_cancelled(traffic.drained())).await
        {
            self.schedule.note_drained();
            return Ok(());
        }
        Err(Error::NotDrained(format!(
            "{} business requests or streams were still open after {:.0?}",
            traffic.in_flight(),
            self.schedule.began.elapsed()
        )))
    }

    /// Raises an alert if business still waits then, in place of any that was planned before.
    pub fn alert_at(&mut self, time: Instant) {
        if let Some(guards) = &mut self.guards {
            let alert = alert_when_overdue(self.commands.clone(), time, guards.replies.clone());
            guards.overdue_alert = Some(AbortOnDropHandle::new(tokio::spawn(alert)));
        }
    }

    pub async fn settle(&mut self) -> Result<(), Error> {
        match self.phase {
            Phase::Held => {}
            Phase::Settled | Phase::Testing => return Ok(()),
            _ => return Err(Error::Expired("the hold ended before its snapshot".into())),
        }
        if !self.commands.terms.sees_all_requests() && self.profile.is_watch_due() {
            let writes = &mut self.profile.writes;
            (writes.watched_at, writes.needs_watch_in_hold) = (Some(SystemTime::now()), true);
        }
        let settled = self.await_stillness().await;
        let checkpoint = self.release_on_error(settled).await?;
        if std::mem::take(&mut self.profile.writes.needs_watch_in_hold)
            && self.schedule.began.elapsed() > Schedule::usable(&self.commands.terms) / 6
        {
            // It holds until it is told to release, as a sibling may still be watching.
            self.phase = Phase::Restored;
            return Err(Error::Busy("this hold went into watching the state".into()));
        }
        self.checkpoint = Some(checkpoint);
        self.phase = Phase::Settled;
        Ok(())
    }

    async fn await_stillness(&mut self) -> Result<Checkpoint, Error> {
        let (now, terms) = (Instant::now(), &self.commands.terms);
        if now > self.schedule.drained_by {
            return Err(Error::Expired("the snapshot was asked for too late in the hold".into()));
        }
        let idle_since = self.gate.traffic.idle_since().filter(|_| terms.sees_all_requests());
        let reader = StateReader::new(&self.commands);
        reader.check_paths()?;
        let settling = Checkpoint::settle(
            reader,
            idle_since.unwrap_or(now),
            terms,
            &mut self.profile,
            &self.schedule,
        );
        let abandoned = || Error::Expired("the hold ended before its snapshot".into());
        self.client_gone.run_until_cancelled(settling).await.ok_or_else(abandoned)?
    }

    /// Returns the time left for the test.
    pub async fn snapshot(&mut self) -> Result<Duration, Error> {
        self.settle().await?;
        if self.phase == Phase::Settled {
            let taken = self.take_snapshot().await;
            self.release_on_error(taken).await?;
        }
        Ok(self.schedule.test_time_left())
    }

    async fn take_snapshot(&mut self) -> Result<(), Error> {
        let Some(checkpoint) = &mut self.checkpoint else { return Ok(()) };
        let (began, deadline) = (Instant::now(), self.schedule.snapshot_deadline());
        self.commands.snapshot(deadline, self.client_gone).await?;
        let snapshot_time = began.elapsed();
        let confirmed = checkpoint.confirm(self.schedule.test_ends).await;
        confirmed.inspect_err(|_| self.profile.writes.watched_at = None)?;
        let read_time = began.elapsed() - snapshot_time;
        if read_time < self.commands.terms.max_hold / SPARE_COPY_SHARE {
            spare_copy::make(&self.gate.home, checkpoint.observer.reader.paths()).await;
        }
        // The readings around the restore take their time too.
        let quiet =
            self.profile.least_quiet(&self.commands.terms) + checkpoint.observer.read_time * 2;
        self.schedule.plan_test(snapshot_time + read_time, self.profile.restore_time, quiet)?;
        self.journal.append(&Record::Saved(checkpoint.saved.digest.clone()))?;
        (self.phase, self.snapshotted) = (Phase::Testing, true);
        self.admission.open(self.schedule.test_ends);
        if !self.commands.terms.siblings {
            checkpoint.observer.continue_in(self.admission.idle_since());
        }
        Ok(())
    }

    async fn release_on_error<T>(&mut self, outcome: Result<T, Error>) -> Result<T, Error> {
        if outcome.is_err() {
            self.release().await;
        }
        outcome
    }
}

async fn alert_when_overdue(commands: Commands, at: Instant, replies: Replies) {
    sleep_until(at).await;
    let alert = format!(
        "requests to {} are waiting past its `max_hold` of {:?}, as its restore has not ended. A \
         restore is never cut short",
        commands.component, commands.terms.max_hold
    );
    tracing::error!("{alert}");
    replies.send(wire::Reply { alert: Some(alert), ..Default::default() }).ok();
}
