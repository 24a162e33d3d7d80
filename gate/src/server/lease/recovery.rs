//! Finishes a lease that a crash interrupted, before the gate serves again.

use insitu_process::Owner;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    commands::Commands,
    journal::{Journal, Progress, Record, boot_id, uptime},
    observer::{Change, Observer, POLL},
    profile::Profile,
    release_watchdog::ReleaseWatchdog,
    restore::{self, Outcome, Restore, RestoreLock},
    schedule::Schedule,
    siblings::{self, Siblings},
    spare_copy,
    state::{Reading, StateReader},
};
use crate::{
    Config, Error,
    server::{home::Home, traffic::Traffic},
};

const UNREADABLE: &str = "the gate stopped during a test, and its journal is damaged";

pub async fn recover(config: &Config, home: &Home, traffic: &Traffic) -> Result<(), Error> {
    let Some(progress) = Journal::read(home)? else { return Ok(()) };
    let journal = Journal::open(home)?;
    let Ok(mut progress) = progress else {
        journal.end(home, Some(UNREADABLE.into()), false).await;
        return Ok(());
    };
    let commands = Commands::unchecked(config, progress.terms.clone());
    if progress.damage.is_none() {
        tracing::warn!("finishing a hold that was interrupted");
        // This ends a snapshot or a `state` command. A restore is not among the leftovers.
        let owners = progress.owners.iter().filter_map(|owner| owner.parse::<Owner>().ok());
        for owner in owners.filter(|owner| *owner != Owner::this_process()) {
            owner.kill_leftovers().await;
        }
        journal.note(&Record::Resumed { owner: Owner::this_process().to_string() });
        let recovery = Recovery::new(home, &commands, &journal, &progress);
        let record = match recovery.run().await? {
            None | Some(Outcome::Restored(_)) => Record::Restored,
            Some(Outcome::Dirty(reason) | Outcome::Doubtful(reason)) => Record::Dirty(reason),
            Some(Outcome::Damaged(reason, digest)) => Record::Damaged { reason, digest },
        };
        journal.note(&record);
        progress.apply(Some(record));
        journal.forbid_restore();
    }
    if let Some((reason, _)) = progress.damage {
        traffic.set_closed(true);
        journal.end(home, Some(reason), true).await;
        return Ok(());
    }
    spare_copy::remove(home).await;
    let release_failure = commands.release().await.err().map(|failure| failure.to_string());
    journal.end(home, progress.dirty.or(release_failure), false).await;
    Ok(())
}

struct Recovery<'a> {
    home: &'a Home,
    commands: &'a Commands,
    journal: &'a Journal,
    progress: &'a Progress,
    reader: StateReader,
    profile: Profile,
    /// The lease's own, unless the machine has restarted since.
    schedule: Option<Schedule>,
    still_held: bool,
}

impl<'a> Recovery<'a> {
    fn new(
        home: &'a Home,
        commands: &'a Commands,
        journal: &'a Journal,
        progress: &'a Progress,
    ) -> Self {
        let (terms, age) = (&commands.terms, uptime().saturating_sub(progress.held_since));
        let is_same_boot = progress.boot.is_some() && progress.boot == boot_id();
        let began = Instant::now().checked_sub(age).filter(|_| is_same_boot);
        Self {
            home,
            commands,
            journal,
            progress,
            reader: StateReader::new(commands),
            profile: Profile::load(home, terms),
            schedule: began.map(|began| Schedule::new(began, terms)),
            still_held: terms.release.is_none() || ReleaseWatchdog::cancel(home),
        }
    }

    /// `None` if nothing needs doing.
    async fn run(mut self) -> Result<Option<Outcome>, Error> {
        let progress = self.progress;
        let mut outcome = match () {
            () if progress.unreadable => Some(Outcome::Dirty(UNREADABLE.into())),
            () if progress.released || progress.restored => None,
            () if progress.restoring.is_some() || progress.admitted_any => self.undo().await?,
            // Only the first record and that of a restore are sure to outlive the machine.
            () if self.schedule.is_none() => Some(not_restored("the machine restarted")),
            () => None,
        };
        let is_damaged = matches!(outcome, Some(Outcome::Damaged(..)));
        if self.commands.terms.siblings && !progress.released && !is_damaged {
            outcome = self.await_siblings().await.or(outcome);
        }
        if let Some(schedule) = &self.schedule {
            self.profile.note_hold(schedule.began.elapsed().min(self.commands.terms.max_hold));
            self.profile.save();
        }
        Ok(outcome)
    }

    async fn undo(&self) -> Result<Option<Outcome>, Error> {
        let (home, commands, progress) = (self.home, self.commands, self.progress);
        let Some(saved) = progress.saved.clone().map(Reading::from_journal) else {
            return Ok(Some(not_restored("its hold had no `state` to check")));
        };
        let lock = self.await_running_restore().await?;
        let tested = progress.restoring.clone().or(progress.seen.clone());
        let tested = Reading::from_journal(tested.unwrap_or_default());
        let restore =
            Restore { home, commands, reader: &self.reader, saved: &saved, tested: &tested, lock };
        let found = restore.read().await.ok();
        let is_at =
            |reading: &Reading| found.as_ref().is_some_and(|it| it.digest == reading.digest);
        if progress.test_inside {
            return Ok(Some(not_restored("a test request was in the component")));
        }
        if is_at(&saved) && (progress.restoring.is_some() || commands.terms.siblings) {
            restore.lock.forget_damage();
            return Ok(None);
        }
        let has_ended = self.schedule.is_some() && restore::succeeded(home);
        let was_cut_short = progress.restoring.is_some() && !has_ended;
        let obstacle = match self.obstacle() {
            None if is_at(&tested) && self.stays_still().await => self.obstacle(),
            // Nothing can have got in: the port was closed, or the other proxy held.
            None if was_cut_short => None,
            None => Some("the state has changed since the gate last saw it"),
            obstacle => obstacle,
        };
        Ok(Some(match obstacle {
            None => restore.run(self.journal, found).await,
            Some(why)
                if progress.restoring.is_some() && (was_cut_short || self.obstacle().is_none()) =>
            {
                restore.assess(format!("the gate died during a restore, and {why}"), found)
            }
            Some(why) => not_restored(why),
        }))
    }

    fn obstacle(&self) -> Option<&'static str> {
        match &self.schedule {
            None => Some("the machine restarted"),
            Some(_) if !self.still_held => Some("the hold was released without a restore"),
            Some(schedule) if schedule.forbids_restore(Instant::now()).is_none() => None,
            Some(_) => Some("the hold's time was over when it came back"),
        }
    }

    async fn await_running_restore(&self) -> Result<RestoreLock, Error> {
        let take = || RestoreLock::take(self.home, self.commands);
        let due = self.schedule.as_ref().map_or_else(Instant::now, |schedule| schedule.ends_at);
        if let Ok(lock) = timeout_at(due, take()).await {
            return lock;
        }
        tracing::error!(
            "requests are waiting past `max_hold`, as an earlier restore has not ended"
        );
        take().await
    }

    async fn stays_still(&self) -> bool {
        let began = Instant::now();
        let (terms, until) =
            (&self.commands.terms, began + self.profile.quiet(&self.commands.terms));
        let watch = async {
            let deadline = until + terms.max_hold;
            let mut observer = Observer::start(self.reader.clone(), None, deadline).await?;
            while observer.read_at < until {
                observer.pause(until).await;
                if observer.sample(|| None, deadline).await? != Change::None {
                    return Ok(false);
                }
            }
            Ok::<_, Error>(true)
        };
        watch.await.unwrap_or(false)
    }

    /// `None` once no sibling is restoring. The gate cannot hold yet, so in doubt it closes.
    async fn await_siblings(&self) -> Option<Outcome> {
        let (schedule, saved) = (self.schedule.as_ref()?, self.progress.saved.as_ref()?);
        let mut is_back = false;
        let reason = loop {
            if !is_back && Instant::now() >= schedule.restore_starts_by {
                let found = self.reader.read(schedule.reading_deadline()).await;
                is_back = found.is_ok_and(|found| found.digest == *saved);
            }
            match siblings::judge(self.home, self.commands, schedule, is_back) {
                Siblings::Done => return None,
                Siblings::Busy => sleep(POLL).await,
                Siblings::Unknown => break siblings::UNKNOWN,
                Siblings::Damaged => break siblings::DAMAGED,
            }
        };
        Some(Outcome::Damaged(reason.into(), None))
    }
}

fn not_restored(why: &str) -> Outcome {
    Outcome::Dirty(format!("the gate died during a test and restored nothing, since {why}"))
}
