//! What can be found out before a hold, while business goes on.

use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};

use super::{
    commands::Commands,
    observer::{Change, Observer, POLL},
    profile::{LONG_WATCH, Profile, Writes, another_writer},
    schedule::Schedule,
    spare_copy,
    state::StateReader,
};
use crate::{Error, Terms, server::Shared};

const FEWEST_READINGS: u32 = 5;
/// Fewer writes without a change may just be slow or rejected.
const BACKLOG_WRITES: u64 = 3;

/// Returns once a hold on these terms may begin and is likely to succeed.
pub(super) async fn prepare(gate: &Shared, terms: Terms) -> Result<(), Error> {
    let commands = Commands::new(&gate.config, terms)?;
    let (terms, reader) = (&*commands.terms, StateReader::new(&commands));
    reader.check_paths()?;
    loop {
        let exclusive = gate.lease.lock().await;
        check_open(gate)?;
        let mut profile = Profile::load(&gate.home, terms);
        if let Some(left) = profile.distrust_left() {
            return Err(Error::Refused(format!(
                "another writer has lately changed the state, and a restore could undo its next \
                 change. Send its changes through the gate, or use `duplicate`. The gate tries again \
                 in {} minutes, or with a new `version`{}",
                left.as_secs().div_ceil(60),
                spare_copy::earlier_losses(&gate.home)
            )));
        }
        if profile.is_watch_due() && profile.check_fit(terms).is_err() {
            profile.writes = Writes::default();
        }
        profile.check_fit(terms)?;
        await_old_requests(gate, terms).await?;
        if profile.is_watch_due() && terms.sees_all_requests() {
            let watched = watch(gate, terms, &reader, &mut profile).await;
            profile.save();
            watched?;
            continue;
        }
        let rest = profile.rest_left();
        if rest.is_zero() {
            return Ok(());
        }
        // After a hold that was far too long, no run should wait for the gate.
        if rest > terms.max_hold * 8 {
            let why = format!("the gate stays open for another {rest:.0?} after a long hold");
            return Err(Error::Refused(why));
        }
        drop(exclusive);
        sleep(rest).await;
    }
}

pub(super) fn check_open(gate: &Shared) -> Result<(), Error> {
    if gate.stopping.is_cancelled() {
        return Err(Error::Busy("it is shutting down".into()));
    }
    if gate.home.predecessor_is_draining() {
        return Err(Error::Busy("the gate that it replaces still has open requests".into()));
    }
    gate.home.dirty().map_or(Ok(()), |reason| Err(Error::Dirty(reason)))
}

/// A request that has been open for longer than a drain may take would stall a hold in vain.
async fn await_old_requests(gate: &Shared, terms: &Terms) -> Result<(), Error> {
    let (asked, traffic) = (Instant::now(), &gate.traffic);
    loop {
        let marked = traffic.mark_old();
        while let open @ 1.. = traffic.old_in_flight() {
            if marked.elapsed() > Schedule::for_drain(terms) {
                return Err(Error::NotDrained(format!(
                    "{open} business requests or streams have been open for over {:.0?}, so no \
                     hold was begun",
                    marked.elapsed()
                )));
            }
            sleep(POLL).await;
        }
        if marked >= asked {
            return Ok(());
        }
    }
}

/// Watches how the state follows business requests.
async fn watch(
    gate: &Shared,
    terms: &Terms,
    reader: &StateReader,
    profile: &mut Profile,
) -> Result<(), Error> {
    let ends = Instant::now() + LONG_WATCH;
    let deadline = ends + terms.max_hold;
    // A command may fail for as long as business has the database locked.
    let mut observer = loop {
        match Observer::start(reader.clone(), None, deadline).await {
            Ok(observer) => break observer,
            Err(_) if Instant::now() < ends => sleep(POLL).await,
            Err(failure) => return Err(failure),
        }
    };
    let (traffic, began) = (&gate.traffic, Instant::now());
    let (mut longest_pause, mut writes_stored, mut backlog_since) =
        (Duration::ZERO, traffic.writes(), None);
    (profile.writes.seen, profile.writes.backlog) = (false, Duration::ZERO);
    // A starved gate or a slow reading must not pass for a watch that saw nothing.
    for reading in 0.. {
        if reading >= FEWEST_READINGS && Instant::now() >= ends {
            break;
        }
        sleep(observer.interval()).await;
        let deadline = Instant::now() + terms.max_hold;
        let Ok(change) = observer.sample(|| traffic.idle_since(), deadline).await else { continue };
        let pause = traffic.idle_since().map(|since| since.max(began).elapsed());
        longest_pause = longest_pause.max(pause.unwrap_or_default());
        let waiting = traffic.writes() - writes_stored;
        if change == Change::None {
            backlog_since = backlog_since.or((waiting > 0).then(Instant::now));
            continue;
        }
        if let Some(since) = backlog_since.take().filter(|_| waiting >= BACKLOG_WRITES) {
            profile.writes.backlog = profile.writes.backlog.max(since.elapsed());
        }
        (writes_stored, profile.writes.seen) = (writes_stored + waiting, true);
        match change {
            Change::Late(_) if !traffic.has_answered() => {
                profile.note_another_writer();
                return Err(another_writer());
            }
            Change::Late(lag) => profile.note_late_change(terms, lag, observer.late_changes)?,
            _ => {}
        }
    }
    profile.writes.needs_watch_in_hold = longest_pause < profile.pause_to_watch();
    profile.writes.watched_at = Some(SystemTime::now());
    Ok(())
}
