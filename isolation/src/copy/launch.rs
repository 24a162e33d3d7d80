//! What a driver needs to start a copy, and the seal around it.

use std::{
    env,
    sync::{Arc, Mutex},
};

use insitu_model::Address;

use super::{CopyOrder, Deadline, Deliveries};
use crate::{
    Error, Peer, lock,
    peers::Reached,
    seal::{Copying, Layout, Route, Seal, Subject},
    setup::Setup,
};

#[derive(Clone, Copy)]
pub(super) struct Launch<'a> {
    pub order: &'a CopyOrder,
    pub reached: &'a [Reached],
    /// By the name of each queue that it consumes.
    pub deliveries: &'a [(String, Arc<Deliveries>)],
    /// The seals that have been made for it.
    pub seals: &'a Mutex<Vec<Seal>>,
    pub setup: &'a Arc<Setup>,
    pub deadline: Deadline,
}

impl Launch<'_> {
    /// As this node reaches them.
    pub fn peers(&self) -> Vec<Peer> {
        self.reached.iter().map(|reached| reached.peer.clone()).collect()
    }

    /// `aliases` are further live addresses.
    pub fn layout(&self, aliases: &[(String, Address)]) -> Layout {
        let order = self.order;
        let live = [&order.live, aliases].concat();
        let routes = self.reached.iter().flat_map(|reached| {
            let watched = self.deliveries.iter().find(|(queue, _)| *queue == reached.peer.name);
            let deliveries = watched.map(|(_, deliveries)| deliveries);
            reached
                .routes(&live)
                .into_iter()
                .map(move |it| Route { deliveries: deliveries.cloned(), ..it })
        });
        let shared = order.duplicate.shared.iter().map(|path| order.source_folder.join(path));
        Layout {
            subject: Subject::Copy {
                component: order.component.clone(),
                calls: order.calls.clone(),
            },
            container: None,
            volumes: Vec::new(),
            scratch: order.folder.clone(),
            places: [order.source_folder.clone(), env::temp_dir()].into(),
            shared: shared.chain([order.folder.clone()]).collect(),
            routes: routes.collect(),
            live,
            room: order.memory_limit,
            meter: order.meter.clone(),
            copying: Copying { is_for_a_copy: true, may_lock: false },
            freshness: None,
        }
    }

    pub async fn seal(&self, layout: Layout) -> Result<Seal, Error> {
        let seal = self.setup.seal(layout, self.order.duplicate.unconfined).await?;
        lock(self.seals).push(seal.clone());
        Ok(seal)
    }
}
