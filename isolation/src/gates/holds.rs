//! The leases of one test on this node.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join_all;
use insitu_gate::{Lease, Report};
use insitu_model::Address;
use tokio::sync::Mutex as AsyncMutex;

use super::{Gates, HoldOrder};
use crate::{Error, Evidence, HoldReport, lock};

#[derive(Default)]
pub(crate) struct Holds(Mutex<Vec<Arc<Hold>>>);

struct Hold {
    component: String,
    address: Address,
    lease: AsyncMutex<Lease>,
}

impl Holds {
    pub async fn take(
        &self,
        gates: &Gates,
        order: HoldOrder,
        alert: impl Fn(String) + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let (gate, terms) = order.resolve(gates).await?;
        let HoldOrder { component, address, .. } = order;
        let mut lease = gate.lease(&gates.token, terms).await.map_err(Error::gate(&component))?;
        lease.on_alert(alert);
        // Listed before it holds, so that a hold which fails or is cancelled is reported too.
        let hold = Arc::new(Hold { component, address, lease: lease.into() });
        lock(&self.0).push(hold.clone());
        hold.lease.lock().await.hold().await.map_err(Error::gate(&hold.component))
    }

    fn at(&self, address: Address) -> Result<Arc<Hold>, Error> {
        let hold = lock(&self.0).iter().find(|hold| hold.address == address).cloned();
        hold.ok_or(Error::NotHeld(address.into()))
    }

    pub async fn settle(&self, address: Address) -> Result<(), Error> {
        let hold = self.at(address)?;
        hold.lease.lock().await.settle().await.map_err(Error::gate(&hold.component))
    }

    pub async fn snapshot(&self, address: Address) -> Result<Duration, Error> {
        let hold = self.at(address)?;
        hold.lease.lock().await.snapshot().await.map_err(Error::gate(&hold.component))
    }

    pub async fn revoke(&self, address: Address) -> Result<(), Error> {
        let hold = self.at(address)?;
        hold.lease.lock().await.revoke().await.map_err(Error::gate(&hold.component))
    }

    pub async fn restore(&self, address: Address) -> Result<(), Error> {
        let hold = self.at(address)?;
        hold.lease.lock().await.restore().await.map_err(Error::gate(&hold.component))
    }

    /// Ends all leases at once, so that a paused gate delays no other.
    pub async fn release(&self, siblings_restored: bool, evidence: &mut Evidence) {
        let holds = std::mem::take(&mut *lock(&self.0));
        let endings = holds.into_iter().filter_map(Arc::into_inner).map(|hold| async move {
            let lease = hold.lease.into_inner();
            let report =
                if siblings_restored { lease.release().await } else { lease.wait_out().await };
            (hold.component, report)
        });
        for (component, report) in join_all(endings).await {
            match report {
                Ok(Report { traffic, held, expired, dirty, unverified }) => {
                    *evidence.traffic_at(&component) += traffic;
                    evidence.dirty.extend(dirty.map(|why| (component.clone(), why)));
                    evidence
                        .broken
                        .extend(unverified.map(|why| format!("at `{component}`, {why}")));
                    if !held.is_zero() {
                        evidence.holds.push(HoldReport { component, held, expired });
                    }
                }
                Err(error) => evidence.broken.push(super::lost(&component, &error)),
            }
        }
    }
}
