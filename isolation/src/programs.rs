//! The seal around a writing test's own programs.

use std::{env, path::PathBuf};

use insitu_model::Address;
use insitu_process::{Meter, unblock};

use crate::{
    Error, Peer, Purpose,
    peers::Reached,
    seal::{Layout, Seal, Subject},
    setup::Setup,
};

pub struct ProgramOrder {
    /// Where programs run.
    pub folder: PathBuf,
    /// Paths at which they really write.
    pub shared: Vec<PathBuf>,
    pub may_run_unconfined: bool,
    /// The components that they may connect to.
    pub peers: Vec<Peer>,
    /// Every live address, with its component.
    pub live: Vec<(String, Address)>,
    pub memory_limit: Option<u64>,
    pub meter: Meter,
}

pub(crate) async fn seal(order: ProgramOrder, setup: std::sync::Arc<Setup>) -> Result<Seal, Error> {
    let ProgramOrder { folder, shared, may_run_unconfined, peers, live, memory_limit, meter } =
        order;
    let mut routes = Vec::new();
    for peer in &peers {
        routes.extend(Reached::open(peer, Purpose::Program, &setup).await?.routes(&live));
    }
    let places = [folder, env::temp_dir()].into_iter().chain(env::home_dir()).collect();
    let own = setup.clone();
    let scratch = unblock(move || own.scratch()).await?;
    let (subject, room) = (Subject::Test, memory_limit);
    let layout =
        Layout { subject, scratch, places, shared, routes, live, room, meter, ..Layout::default() };
    setup.seal(layout, may_run_unconfined).await
}
