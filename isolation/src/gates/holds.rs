//! The leases of one test on this node.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join_all;
use insitu_gate::{Control, Lease, Report, Terms};
use insitu_model::Address;
use tokio::sync::Mutex as AsyncMutex;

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
        gate: &Control,
        address: Address,
        token: &str,
        terms: Terms,
    ) -> Result<(), Error> {
        let component = gate.info().component.clone();
        let lease = gate.hold(token, terms).await.map_err(Error::gate(&component))?;
        lock(&self.0).push(Arc::new(Hold { component, address, lease: lease.into() }));
        Ok(())
    }

    fn at(&self, address: Address) -> Result<Arc<Hold>, Error> {
        let hold = lock(&self.0).iter().find(|hold| hold.address == address).cloned();
        hold.ok_or(Error::NotHeld(address.into()))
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
                Ok(Report { witness, held, expired, dirty }) => {
                    evidence.add_witness(&component, witness);
                    evidence.dirty.extend(dirty.map(|why| (component.clone(), why)));
                    evidence.holds.push(HoldReport { component, held, expired });
                }
                Err(error) => evidence.broken.push(super::lost(&component, &error)),
            }
        }
    }
}
