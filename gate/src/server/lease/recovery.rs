//! Finishes a lease that a crash interrupted, before the gate listens again.

use std::time::Duration;

use insitu_process::Owner;
use tokio::time::{Instant, sleep_until};

use super::{
    commands::Commands,
    journal::{Beginning, Journal, Record, boot_id, uptime},
    standby::Standby,
    timetable::Timetable,
};
use crate::{Config, Error, server::home::Home};

const DAMAGED: &str = "the gate stopped during a test, and its journal is damaged";

/// How far the lease got.
#[derive(Default)]
struct Progress {
    owners: Vec<String>,
    held_since: Duration,
    snapshotted: bool,
    admitted_any: bool,
    test_inside: bool,
    restored: bool,
    released: bool,
    damaged: bool,
    dirty: Option<String>,
}

pub async fn recover(config: &Config, home: &Home) -> Result<(), Error> {
    let mut records = Journal::read(home)?.into_iter();
    let Some(first) = records.next() else { return Ok(()) };
    let journal = Journal::open(home)?;
    let Some(Record::Begun(Beginning { terms, boot, owner })) = first else {
        journal.end(home, Some(DAMAGED.into())).await;
        return Ok(());
    };
    tracing::warn!("finishing a lease that was interrupted");
    let mut progress = Progress { owners: vec![owner], ..Progress::default() };
    records.for_each(|record| progress.apply(record));

    // An earlier restore may still be running, and must not overlap ours or the released traffic.
    let owners = progress.owners.iter().filter_map(|owner| owner.parse::<Owner>().ok());
    for owner in owners.filter(|owner| *owner != Owner::this_process()) {
        owner.kill_leftovers().await;
    }
    journal.note(&Record::Resumed { owner: Owner::this_process().to_string() });

    let commands = Commands { config, terms: &terms };
    let still_held = terms.release.is_none() || Standby::dismiss(home);
    let dirty = if boot.is_none() || boot != boot_id() {
        Some("the machine restarted during a test".into())
    } else if progress.damaged {
        Some(DAMAGED.into())
    } else {
        progress.undo(&commands, &journal, still_held).await
    };
    if let Some(reason) = &dirty {
        journal.note(&Record::Dirty(reason.clone()));
    }
    journal.forbid_restore();
    let release_failure = commands.release().await.err().map(|failure| failure.to_string());
    journal.end(home, dirty.or(release_failure)).await;
    Ok(())
}

impl Progress {
    fn apply(&mut self, record: Option<Record>) {
        match record {
            Some(Record::Resumed { owner }) => self.owners.push(owner),
            Some(Record::Holding { uptime }) => self.held_since = uptime,
            Some(Record::Snapshotted) => self.snapshotted = true,
            Some(Record::TestInside) => (self.admitted_any, self.test_inside) = (true, true),
            Some(Record::TestOutside) => self.test_inside = false,
            Some(Record::Dirty(reason)) => self.dirty = self.dirty.take().or(Some(reason)),
            Some(Record::Restored) => self.restored = true,
            Some(Record::Releasing) => self.released = true,
            Some(Record::Begun(_)) | None => self.damaged = true,
        }
    }

    /// Restores if that is due and still safe. Returns why the state may be unclean.
    async fn undo(
        self,
        commands: &Commands<'_>,
        journal: &Journal,
        still_held: bool,
    ) -> Option<String> {
        if self.released || !self.snapshotted {
            return self.dirty;
        }
        let Some(began) = Instant::now().checked_sub(uptime().saturating_sub(self.held_since))
        else {
            return Some(DAMAGED.into());
        };
        let timetable = Timetable::new(began, commands.terms).after_crash();
        let mut dirty = self.dirty;
        if self.test_inside {
            dirty.get_or_insert("the gate died while a test request was in the component".into());
        }
        if !self.restored && timetable.calls_for_restore(self.admitted_any) {
            if !still_held {
                return Some("the gate died, and the hold was released without a restore".into());
            }
            match commands.restore(&timetable).await {
                Ok(()) => journal.note(&Record::Restored),
                Err(failure) => dirty = Some(failure.to_string()),
            }
        }
        if commands.terms.siblings {
            sleep_until(timetable.release_at).await;
        }
        dirty
    }
}
