//! In a rehearsal, sees whether copies put the tag on their own calls.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use insitu_gate::{Tagging, Writes};
use insitu_model::Address;
use tokio::time::{Instant, sleep};

use crate::{Error, Peer, lock, tagging_proxy::TaggingProxy};

#[derive(Default)]
pub(crate) struct WatchedHops(Mutex<Vec<Hop>>);

struct Hop {
    caller: String,
    callee: String,
    writes: Arc<Mutex<Writes>>,
    _proxy: TaggingProxy,
}

impl WatchedHops {
    /// Returns the address of a tagging proxy that only this caller uses.
    pub async fn open(&self, token: &str, caller: &str, callee: &Peer) -> Result<Address, Error> {
        let writes = Arc::<Mutex<_>>::default();
        let tagging = Tagging { writes: Some(writes.clone()), ..token.into() };
        let proxy = TaggingProxy::open(&callee.address, tagging).await;
        let proxy =
            proxy.map_err(Error::cannot(format!("open a tagging proxy to {}", callee.address)))?;
        let (address, caller, callee) = (proxy.address.clone(), caller.into(), callee.name.clone());
        lock(&self.0).push(Hop { caller, callee, writes, _proxy: proxy });
        Ok(address)
    }

    pub fn reset(&self) {
        lock(&self.0).iter().for_each(|hop| *lock(&hop.writes) = Writes::default());
    }

    /// Waits for `quiet` at least, and then until that long has passed without a write.
    pub async fn until_quiet(&self, quiet: Duration, limit: Duration) {
        let count = || lock(&self.0).iter().map(|hop| lock(&hop.writes).count).sum::<u64>();
        let (began, mut before) = (Instant::now(), None);
        while before.replace(count()) != before && began.elapsed() < limit {
            sleep(quiet).await;
        }
    }

    /// Says which hops had a write without the tag.
    pub fn close(&self) -> Vec<String> {
        let describe = |Hop { caller, callee, writes, .. }| {
            let request = lock(&writes).first_untagged.take()?;
            Some(format!(
                "the tag was lost on the call {caller} → {callee}: the copy of `{caller}` sent {request} \
                 without it. Have it pass the tag on there, in background jobs too"
            ))
        };
        std::mem::take(&mut *lock(&self.0)).into_iter().filter_map(describe).collect()
    }
}
