//! The phases of a lease after the test, and when the gate enters them without being asked.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::{
    checkpoint::{Checkpoint, Test},
    journal::Record,
    observer::POLL,
    restore::{Outcome, Restore, RestoreLock},
    schedule::LONGEST_HOLD,
    sequence::{Phase, Sequence},
    siblings::{self, Siblings},
    spare_copy,
};
use crate::Error;

const NEVER_CHANGED: &str = "the test wrote, but the `state` has never been seen to change, so it \
                             cannot show that the restore works: make it cover what the component stores";

impl Sequence<'_> {
    /// How long until [`Self::do_what_is_due`] should be called again.
    pub fn pause(&self) -> Duration {
        let interval = self.checkpoint.as_ref().map_or(POLL, |it| it.observer.interval());
        match self.phase {
            Phase::Testing => interval.min(self.schedule.test_time_left()),
            _ => interval,
        }
    }

    pub async fn do_what_is_due(&mut self) {
        let (schedule, siblings) = (&self.schedule, self.commands.terms.siblings);
        let deadline = match self.phase {
            Phase::Held => schedule.drained_by,
            Phase::Settled | Phase::Testing => schedule.test_ends,
            Phase::Revoked => schedule.restore_starts_by,
            Phase::Restored => schedule.release_at,
            Phase::Released => return,
        };
        self.unattended |= self.client_gone.is_cancelled() || Instant::now() >= deadline;
        if self.unattended {
            self.report.expired |= self.phase < Phase::Revoked;
            self.restore().await.ok();
        }
        if self.phase == Phase::Testing && !siblings && self.admission.idle_since().is_some() {
            let admission = self.admission.clone();
            if let Some((checkpoint, mut test)) = self.test() {
                // A reading may fail when the test's next request locks the database.
                checkpoint.look(&mut test, || admission.idle_since()).await.ok();
                // There will be no restore, so the test must write no more.
                self.unattended |= checkpoint.objection.is_some();
            }
        } else if self.phase == Phase::Restored && self.may_release().await {
            self.release().await;
        }
    }

    /// Ends the lease without being told that the siblings' restores have ended.
    pub async fn finish_unattended(&mut self) {
        self.unattended = true;
        self.restore().await.ok();
        self.do_what_is_due().await;
        while self.phase < Phase::Released {
            sleep(self.pause()).await;
            self.do_what_is_due().await;
        }
    }

    fn test(&mut self) -> Option<(&mut Checkpoint, Test<'_>)> {
        let Self { commands, schedule, admission, journal, profile, .. } = self;
        let test = Test { terms: &commands.terms, schedule, admission, journal, profile };
        Some((self.checkpoint.as_mut()?, test))
    }

    /// With siblings, only a test request proves that all of them were holding at once.
    fn has_something_to_undo(&self) -> bool {
        self.snapshotted && (self.admission.was_used() || !self.commands.terms.siblings)
    }

    pub async fn revoke(&mut self) -> Result<(), Error> {
        if self.phase >= Phase::Revoked {
            return self.drain.clone();
        }
        self.phase = Phase::Revoked;
        self.report.expired |= self.snapshotted && self.schedule.test_time_left().is_zero();
        self.admission.close(self.schedule.test_drain_deadline()).await;
        let overtime = self.commands.terms.overtime;
        if self.admission.is_writing() && !overtime.is_zero() {
            let component = &self.commands.component;
            tracing::warn!(
                "requests to {component} wait for a write of the test that is still running"
            );
            self.alert_at(self.schedule.ends_at + overtime);
            self.schedule.wait_in_overtime(overtime, self.admission.writes_ended()).await;
            self.alert_at(self.schedule.ends_at);
        }
        let unanswered = self.admission.cut();
        if unanswered > 0 {
            let reason = format!(
                "{unanswered} of the test's requests had no complete answer before the restore, \
                 and may have written after it"
            );
            self.mark_dirty(&reason);
            self.drain = Err(Error::NotDrained(reason));
        }
        if self.has_something_to_undo() {
            let siblings = self.commands.terms.siblings;
            if siblings && self.unattended {
                // The test may still be writing through another gate.
                sleep_until(self.schedule.test_ends).await;
            }
            let idle_since = self.admission.idle_since().filter(|_| !siblings);
            if let Some((checkpoint, mut test)) = self.test()
                && let Err(failure) = checkpoint
                    .settle_after(&mut test, idle_since.unwrap_or_else(Instant::now))
                    .await
            {
                checkpoint.objection.get_or_insert(format!("nothing was restored: {failure}"));
            }
        }
        self.drain.clone()
    }

    pub async fn restore(&mut self) -> Result<(), Error> {
        self.revoke().await.ok();
        if self.phase < Phase::Restored {
            self.phase = Phase::Restored;
            if self.has_something_to_undo() {
                let not_restored = |error| Outcome::Dirty(format!("nothing was restored: {error}"));
                match self.restore_if_safe().await.unwrap_or_else(|error| Some(not_restored(error)))
                {
                    None => {}
                    Some(Outcome::Restored(took)) => {
                        (self.profile.restore_time, self.is_back) = (took, true);
                    }
                    Some(Outcome::Doubtful(reason)) => {
                        tracing::error!("{reason}");
                        self.profile.note_another_writer();
                        (self.report.unverified, self.is_back) = (Some(reason), true);
                    }
                    Some(Outcome::Dirty(reason)) => self.mark_dirty(&reason),
                    Some(Outcome::Damaged(reason, digest)) => self.close(reason, digest),
                }
            }
            self.journal.note(&Record::Restored);
        }
        self.damage.clone().map_or(Ok(()), |reason| Err(Error::Command(reason)))
    }

    /// `None` if no restore is needed.
    async fn restore_if_safe(&mut self) -> Result<Option<Outcome>, Error> {
        let Some(checkpoint) = &self.checkpoint else { return Ok(None) };
        let Checkpoint { observer, saved, moved, objection, .. } = checkpoint;
        let refuse = |why: &str| Ok(Some(Outcome::Dirty(why.into())));
        if let Some(objection) = objection {
            self.profile.writes.watched_at = None;
            if self.admission.was_used() {
                return refuse(&format!(
                    "{objection}{}",
                    spare_copy::earlier_losses(&self.gate.home)
                ));
            }
            self.profile.note_another_writer();
            self.report.unverified = Some(objection.clone());
            return Ok(None);
        }
        self.profile.writes.seen |= moved;
        if self.admission.wrote() && !self.profile.writes.seen {
            self.report.unverified = Some(NEVER_CHANGED.into());
        }
        let (home, commands) = (&self.gate.home, &self.commands);
        let lock = RestoreLock::take(home, commands).await?;
        let found = observer.reader.read(self.schedule.reading_deadline()).await?;
        let is_done_by_sibling = commands.terms.siblings && (*moved || self.unattended);
        if found == *saved && (is_done_by_sibling || !self.admission.was_used()) {
            self.is_back = true;
            return Ok(None);
        }
        if found != observer.reading {
            return refuse("the state changed just before the restore, so nothing was restored");
        }
        if let Some(why) = self.schedule.forbids_restore(observer.still_since) {
            return refuse(why);
        }
        let restore =
            Restore { home, commands, reader: &observer.reader, saved, tested: &found, lock };
        Ok(Some(restore.run(&self.journal, Some(found.clone())).await))
    }

    async fn may_release(&mut self) -> bool {
        let has_siblings = self.commands.terms.siblings && self.damage.is_none();
        // Unless this gate has settled there was no test, so no sibling restores.
        let Some(checkpoint) = self.checkpoint.as_mut().filter(|_| has_siblings) else {
            return self.unattended;
        };
        self.is_back = self.is_back || checkpoint.is_back(&self.schedule).await;
        let home = &self.gate.home;
        match siblings::judge(home, &self.commands, &self.schedule, self.is_back) {
            Siblings::Done => return true,
            Siblings::Busy => return false,
            Siblings::Damaged => self.close(siblings::DAMAGED.into(), None),
            Siblings::Unknown if self.awaits_operator && home.dirty().is_none() => {}
            Siblings::Unknown => {
                let overdue = self.schedule.ends_at.elapsed();
                if !self.awaits_operator && overdue > self.commands.terms.max_hold {
                    self.awaits_operator = true;
                    home.mark_dirty(siblings::UNKNOWN.into()).await.ok();
                }
                if overdue < LONGEST_HOLD && !self.gate.stopping.is_cancelled() {
                    return false;
                }
                self.close(siblings::UNKNOWN.into(), None);
            }
        }
        true
    }

    pub async fn release(&mut self) {
        self.restore().await.ok();
        if self.phase == Phase::Released {
            return;
        }
        self.phase = Phase::Released;
        self.guards.iter_mut().for_each(|guards| guards.overdue_alert = None);
        self.journal.forbid_restore();
        // A gate cannot see who waits at another proxy.
        let made_wait = self.gate.traffic.release() || self.commands.terms.hold.is_some();
        self.report.traffic = self.token.end();
        // That proxy knows no 503, so it holds on until the damage is cleared.
        if self.damage.is_none()
            && let Err(failure) = self.commands.release().await
        {
            self.mark_dirty(&failure.to_string());
        }
        self.report.held = self.schedule.began.elapsed();
        if made_wait {
            self.profile.note_hold(self.report.held);
        }
        // The released requests go first; the rest is bookkeeping.
        tokio::task::yield_now().await;
        self.profile.save();
        if self.awaits_operator {
            self.gate.home.clear().ok();
        }
        if self.damage.is_none() {
            spare_copy::remove(&self.gate.home).await;
        }
        self.journal.end(&self.gate.home, self.report.dirty.clone(), self.damage.is_some()).await;
        self.guards = None;
    }

    fn mark_dirty(&mut self, reason: &str) {
        self.journal.note(&Record::Dirty(reason.to_owned()));
        self.report.dirty.get_or_insert_with(|| reason.to_owned());
    }

    fn close(&mut self, reason: String, digest: Option<String>) {
        self.journal.note(&Record::Damaged { reason: reason.clone(), digest });
        self.gate.traffic.set_closed(true);
        (self.report.dirty, self.damage) = (Some(reason.clone()), Some(reason));
    }
}
