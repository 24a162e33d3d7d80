//! The steps by which an agent sets up and undoes one test's isolation.

use std::{
    io,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, OnceLock, atomic::Ordering},
    time::Duration,
};

use futures_util::future::{BoxFuture, FutureExt, Shared};
use insitu_gate::Routing;
use insitu_model::Address;

use super::{Purpose, Setup};
use crate::{CopyOrder, Error, Evidence, HoldOrder, ProgramOrder, Seal, copy, lock};

const LONGEST_LINGER: Duration = Duration::from_secs(5);

/// One test's isolation on this node.
///
/// Calls may overlap. One whose future is dropped goes on until it is done or the trial is undone.
/// Dropping the last clone undoes the trial too.
#[derive(Clone)]
pub struct Isolation(Arc<Handle>);

struct Handle {
    setup: Arc<Setup>,
    undoing: OnceLock<Shared<BoxFuture<'static, Evidence>>>,
}

impl Isolation {
    pub(crate) fn new(setup: Setup) -> Self {
        Self(Arc::new(Handle { setup: Arc::new(setup), undoing: OnceLock::new() }))
    }

    /// A new empty folder, which is removed with the trial. Blocks.
    pub fn scratch(&self) -> Result<PathBuf, Error> {
        self.0.setup.scratch()
    }

    /// The loopback address of the component's copy. Connections wait until the copy is ready.
    pub async fn copy_socket(&self, component: &str) -> Result<SocketAddr, Error> {
        let component = component.to_owned();
        self.step(async move |setup| Ok(setup.listener(&component).await?.socket())).await
    }

    /// Returns when the copy is ready, seeded and behind its listener.
    pub async fn start_copy(&self, order: CopyOrder) -> Result<(), Error> {
        self.step(async move |setup| {
            let running = copy::start(&order, &setup).await?;
            lock(&setup.copies).push((order.component, running));
            Ok(())
        })
        .await
    }

    /// The passwords and keys that the twins on this node were started with.
    pub fn twin_secrets(&self) -> Vec<String> {
        lock(&self.0.setup.twin_secrets).clone()
    }

    /// The seal for one tester's programs. It lasts until the trial is undone.
    pub async fn seal_programs(&self, order: ProgramOrder) -> Result<Seal, Error> {
        self.step(move |setup| crate::programs::seal(order, setup)).await
    }

    /// A loopback address that tags requests and passes them to `target`. The first `tls` for it stays.
    pub async fn tagging_proxy(
        &self,
        target: &Address,
        purpose: Purpose,
        tls: Option<insitu_tls::Client>,
    ) -> Result<Address, Error> {
        let target = target.clone();
        self.step(async move |setup| {
            let address = setup.tagging_proxy(&target, purpose).await?;
            let proxies = setup.tagging_proxies.lock().await;
            if let Some((proxy, tls)) = proxies.get(&(target, purpose)).zip(tls) {
                proxy.tls.get_or_init(|| tls);
            }
            Ok(address)
        })
        .await
    }

    /// How many requests programs have sent to `target`. Absent if they had no proxy to it.
    pub async fn proxied(&self, target: &Address) -> Option<u64> {
        let proxies = self.0.setup.tagging_proxies.lock().await;
        Some(proxies.get(&(target.clone(), Purpose::Program))?.requests.load(Ordering::Relaxed))
    }

    /// Registers the token at the gate that proves it answers at `address`. If none does, every local
    /// gate of the component gets the token, unless the route diverts to a `copy`.
    pub async fn register(
        &self,
        component: &str,
        address: &Address,
        routing: Routing,
    ) -> Result<(), Error> {
        let (component, address) = (component.to_owned(), address.clone());
        self.step(async move |setup| setup.gates.register(&component, &address, routing).await)
            .await
    }

    /// What has reached the gates and copies so far is no evidence of the test.
    pub async fn reset_counts(&self) -> Result<(), Error> {
        self.step(async move |setup| {
            setup.listeners.lock().await.values().for_each(|listener| listener.forget_use());
            lock(&setup.deliveries).iter().for_each(|(_, deliveries)| _ = deliveries.take_count());
            setup.hops.reset();
            setup.gates.register_again().await
        })
        .await
    }

    /// Waits until the gate has rested and is likely to drain. Nothing is held meanwhile.
    pub async fn prepare(&self, order: HoldOrder) -> Result<(), Error> {
        self.step(async move |setup| order.prepare(&setup.gates).await).await
    }

    /// Holds and drains business traffic. `alert` is told if that later waits past `max_hold`.
    pub async fn hold(
        &self,
        order: HoldOrder,
        alert: impl Fn(String) + Send + Sync + 'static,
    ) -> Result<(), Error> {
        self.step(async move |setup| setup.holds.take(&setup.gates, order, alert).await).await
    }

    /// Waits until the state is still. Every gate of the test must hold by now.
    pub async fn settle(&self, address: &Address) -> Result<(), Error> {
        let address = address.clone();
        self.step(async move |setup| setup.holds.settle(address).await).await
    }

    /// Saves the state and admits the token. Returns the time left for the test.
    pub async fn snapshot(&self, address: &Address) -> Result<Duration, Error> {
        let address = address.clone();
        self.step(async move |setup| setup.holds.snapshot(address).await).await
    }

    /// Refuses the token from now on, and waits for the test's requests to end.
    pub async fn revoke(&self, address: &Address) -> Result<(), Error> {
        let address = address.clone();
        self.step(async move |setup| setup.holds.revoke(address).await).await
    }

    pub async fn restore(&self, address: &Address) -> Result<(), Error> {
        let address = address.clone();
        self.step(async move |setup| setup.holds.restore(address).await).await
    }

    /// Vouches that `restore` has returned for every held instance, on all nodes. Without this,
    /// `undo` keeps a gate with siblings holding until their restores must have ended.
    pub fn all_restored(&self) {
        self.0.setup.siblings_restored.store(true, Ordering::Relaxed);
    }

    /// Ends the leases before the rest is undone.
    pub async fn release_holds(&self) -> Result<(), Error> {
        // Not a step, as undoing would cut that short and lose the leases' reports.
        let releasing = tokio::spawn(self.0.setup.clone().release_holds()).await;
        releasing.map_err(io::Error::from).map_err(Error::cannot("release the holds"))
    }

    /// Whether a gate has stopped an untagged request of the test, up to this moment.
    pub async fn has_stopped_a_request(&self) -> bool {
        self.0.setup.gates.has_stopped_a_request().await
    }

    /// Waits until the gates behind live callers have had no request of the test for `quiet`. Traffic
    /// that never ends is waited for five times as long, and for 5 s at least.
    pub async fn until_quiet(&self, quiet: Duration) -> Result<(), Error> {
        self.step(async move |setup| {
            let busy = setup.gates.until_quiet(quiet, LONGEST_LINGER.max(quiet * 5)).await;
            setup.evidence.lock().await.never_quiet = busy;
            Ok(())
        })
        .await
    }

    /// As [`Self::until_quiet`], for the calls of copies that must tag them.
    pub async fn until_copies_are_quiet(&self, quiet: Duration) -> Result<(), Error> {
        self.step(async move |setup| {
            setup.hops.until_quiet(quiet, LONGEST_LINGER.max(quiet * 5)).await;
            Ok(())
        })
        .await
    }

    /// Ends the leases first and then all the rest. Every call gives the same evidence.
    pub async fn undo(&self) -> Evidence {
        let begin = || {
            let undoing = tokio::spawn(self.0.setup.clone().undo());
            let failed = |error| Evidence {
                broken: vec![format!("undoing the isolation failed: {error}")],
                ..Evidence::default()
            };
            undoing.map(move |evidence| evidence.unwrap_or_else(failed)).boxed().shared()
        };
        self.0.undoing.get_or_init(begin).clone().await
    }

    /// Runs in a task of its own, so that undoing need not wait for a caller to poll or drop it.
    async fn step<T, F>(&self, work: impl FnOnce(Arc<Setup>) -> F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let setup = &self.0.setup;
        let step = setup.closing.clone().run_until_cancelled_owned(work(setup.clone()));
        let outcome = setup.steps.spawn(step).await.map_err(io::Error::from);
        outcome.map_err(Error::cannot("isolate the test"))?.unwrap_or(Err(Error::Undone))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let (None, Ok(runtime)) = (self.undoing.get(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(self.setup.clone().undo());
        }
    }
}
