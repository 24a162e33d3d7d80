//! Lifts the dirty mark, and reopens a gate that closed over damaged state.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    commands::Commands,
    journal::{Journal, Progress},
    spare_copy,
    state::StateReader,
};
use crate::{Error, server::Shared};

const READING_LIMIT: Duration = Duration::from_secs(30);
const UNREPAIRED: &str = "it was reopened with its state still as a failed restore left it, and \
                          another test would overwrite the good snapshot: restore or save that first";

pub(in crate::server) async fn clear(gate: &Shared) -> Result<(), Error> {
    if !gate.traffic.is_closed() {
        if let Some(reason) = gate.home.dirty()
            && let Ok(_no_lease) = gate.lease.try_lock()
        {
            if reason == UNREPAIRED {
                spare_copy::set_aside(&gate.home).await;
            }
            spare_copy::remove(&gate.home).await;
        }
        return gate.home.clear();
    }
    let _exclusive = gate.lease.lock().await;
    let mut dirty = None;
    if let Some(Ok(Progress { terms, damage: Some((_, digest)), .. })) = Journal::read(&gate.home)?
    {
        let commands = Commands::unchecked(&gate.config, terms);
        let found = StateReader::new(&commands).read(Instant::now() + READING_LIMIT).await.ok();
        let is_unrepaired = found.is_none_or(|found| Some(found.digest) == digest);
        dirty = is_unrepaired.then(|| UNREPAIRED.into());
        commands.release().await?;
    }
    if dirty.is_none() {
        spare_copy::remove(&gate.home).await;
        gate.home.clear()?;
    }
    Journal::open(&gate.home)?.end(&gate.home, dirty, false).await;
    gate.traffic.set_closed(false);
    Ok(())
}
