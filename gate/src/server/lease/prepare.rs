//! What can be found out before a hold, while business goes on.

use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};

use super::{
    commands::Commands,
    observer::{Change, Observer, POLL},
    profile::{LONG_WATCH, Profile, Writes, another_writer},
    schedule::Schedule,
    state::StateReader,
};
use crate::{Error, Terms, server::Shared};

/// Returns once a hold on these terms may begin and is likely to succeed.
pub(super) async fn prepare(gate: &Shared, terms: Terms) -> Result<(), Error> {
    let commands = Commands::new(&gate.config, terms)?;
    let (terms, reader) = (&*commands.terms, StateReader::new(&commands));
    reader.check_paths()?;
    loop {
        let exclusive = gate.lease.lock().await;
        check_open(gate)?;
        let mut profile = Profile::load(&gate.home, terms);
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
    let (mut samples, mut busy_samples, mut longest_pause) = (0, 0, Duration::ZERO);
    profile.writes.seen = false;
    while Instant::now() < ends {
        observer.pause(ends).await;
        let (still_for, idle_before) = (observer.still_since.elapsed(), gate.traffic.idle_since());
        let change = observer.sample(|| gate.traffic.idle_since(), deadline).await;
        samples += 1;
        busy_samples += u32::from(idle_before.is_none_or(|since| since.elapsed() < POLL));
        longest_pause = longest_pause.max(still_for);
        match change.unwrap_or(Change::None) {
            Change::None => {}
            Change::DuringRequest => profile.writes.seen = true,
            Change::Late(_) if !gate.traffic.has_answered() => return Err(another_writer()),
            Change::Late(lag) => profile.note_late_change(terms, lag, observer.late_changes)?,
        }
    }
    let was_blind = profile.writes.seen && busy_samples * 2 > samples;
    profile.writes.blind_pause = if was_blind { longest_pause } else { Duration::ZERO };
    profile.writes.watched_at = Some(SystemTime::now());
    Ok(())
}
