//! One token's registrations and leases at the gates of this node.

mod directory;
mod hold_order;
mod holds;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

pub(crate) use directory::Directory;
use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
pub use hold_order::HoldOrder;
pub(crate) use holds::Holds;
use insitu_gate::{Control, Registration, Routing};
use insitu_model::{Address, Route};
use tokio::sync::{Mutex as AsyncMutex, OnceCell};

use crate::{Error, Evidence, lock};

pub(crate) struct Gates {
    token: String,
    directory: Arc<Directory>,
    found: OnceCell<Vec<Control>>,
    proven: Mutex<HashMap<Address, Control>>,
    /// The components with an address at which no gate proved itself.
    unproven: Mutex<Vec<String>>,
    /// By the gate's id.
    registered: AsyncMutex<BTreeMap<String, Registered>>,
}

struct Registered {
    component: String,
    gate: Control,
    routing: Routing,
    registration: Registration,
    /// An unproven gate may have nothing to do with the test, so it is no witness.
    proven: bool,
}

impl Gates {
    pub fn new(token: &str, directory: Arc<Directory>) -> Self {
        Self {
            token: token.to_owned(),
            directory,
            found: OnceCell::new(),
            proven: Mutex::default(),
            unproven: Mutex::default(),
            registered: AsyncMutex::default(),
        }
    }

    async fn of(&self, component: &str) -> Vec<&Control> {
        let all = self.found.get_or_init(|| self.directory.current()).await;
        all.iter().filter(|gate| gate.info().component == component).collect()
    }

    /// The gate of `component` that proves to be what answers at `address`.
    pub async fn at(&self, component: &str, address: &Address) -> Result<Control, Error> {
        let known = lock(&self.proven).get(address).cloned();
        if let Some(gate) = known.filter(|gate| gate.info().component == component) {
            return Ok(gate);
        }
        let mut proofs = FuturesUnordered::new();
        for gate in self.of(component).await {
            proofs.push(async move { (gate, gate.answers_at(address.uri()).await) });
        }
        let mut detail = "none runs on this node".to_owned();
        while let Some((gate, proof)) = proofs.next().await {
            detail = match proof {
                Ok(true) => {
                    lock(&self.proven).insert(address.clone(), gate.clone());
                    return Ok(gate.clone());
                }
                Ok(false) => {
                    format!("something else does, and the gate listens on {}", gate.info().listen)
                }
                Err(error) => error.to_string(),
            };
        }
        Err(Error::NoGate { component: component.into(), address: address.clone().into(), detail })
    }

    pub async fn register(
        &self,
        component: &str,
        address: &Address,
        routing: Routing,
    ) -> Result<(), Error> {
        match self.at(component, address).await {
            Ok(gate) => self.register_at(&gate, routing, true).await,
            // Only a diversion keeps writes from the live component.
            Err(error) if routing.route == Route::Divert => Err(error),
            Err(_) => {
                // One of them may be behind the address, and would refuse a token it does not know.
                for gate in self.of(component).await {
                    match self.register_at(gate, routing.clone(), false).await {
                        Err(
                            error @ Error::Gate { source: insitu_gate::Error::OtherVersion, .. },
                        ) => return Err(error),
                        Err(error) => {
                            tracing::debug!(%error, "an optional gate did not take the token")
                        }
                        Ok(()) => {}
                    }
                }
                lock(&self.unproven).push(component.into());
                Ok(())
            }
        }
    }

    async fn register_at(
        &self,
        gate: &Control,
        routing: Routing,
        proven: bool,
    ) -> Result<(), Error> {
        let (id, component) = (&gate.info().id, &gate.info().component);
        let mut registered = self.registered.lock().await;
        if let Some(earlier) = registered.get_mut(id) {
            earlier.proven |= proven;
            return Ok(());
        }
        let registration =
            gate.register(&self.token, routing.clone()).await.map_err(Error::gate(component))?;
        let component = component.clone();
        registered.insert(
            id.clone(),
            Registered { component, gate: gate.clone(), routing, registration, proven },
        );
        Ok(())
    }

    /// A new registration counts from nothing. In between, the gate refuses the token.
    pub async fn register_again(&self) -> Result<(), Error> {
        let earlier = std::mem::take(&mut *self.registered.lock().await);
        for Registered { component, gate, routing, registration, proven } in earlier.into_values() {
            let again = async {
                registration.end().await.map_err(Error::gate(&component))?;
                self.register_at(&gate, routing, proven).await
            };
            again.await.or_else(|error| if proven { Err(error) } else { Ok(()) })?;
        }
        Ok(())
    }

    pub async fn has_stopped_a_request(&self) -> bool {
        let registered = self.registered.lock().await;
        let caught_up = join_all(registered.values().map(|one| one.registration.catch_up())).await;
        caught_up.iter().any(Result::is_err)
            || registered.values().any(|one| one.routing.stopped.is_cancelled())
    }

    /// Returns the components at whose gates the traffic was not quiet by `limit`.
    pub async fn until_quiet(&self, quiet: Duration, limit: Duration) -> Vec<String> {
        let registered = self.registered.lock().await;
        let mut waits = Vec::new();
        for one in registered.values().filter(|one| !one.routing.hops.is_empty()) {
            let waiting = tokio::time::timeout(limit, one.registration.until_quiet(quiet));
            waits.push(async move { waiting.await.err().map(|_| one.component.clone()) });
        }
        join_all(waits).await.into_iter().flatten().collect()
    }

    pub async fn unregister(&self, evidence: &mut Evidence) {
        evidence.unproven = lock(&self.unproven).clone();
        let registered = std::mem::take(&mut *self.registered.lock().await);
        let endings = registered
            .into_values()
            .map(|one| async move { (one.component, one.proven, one.registration.end().await) });
        for (component, proven, ending) in join_all(endings).await {
            match ending {
                Ok(traffic) if proven => *evidence.traffic_at(&component) += traffic,
                Err(error) if proven => evidence.broken.push(lost(&component, &error)),
                _ => {}
            }
        }
    }
}

fn lost(component: &str, error: &insitu_gate::Error) -> String {
    format!("the gate of `{component}` was lost during the test ({error})")
}
