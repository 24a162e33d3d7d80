//! Fills a copy before it accepts the test's connections, so that seeding never counts as test traffic.

use super::{
    Driver, Launch, command::spawn, ports::NamedPorts, process::describe, settings::Scope,
};
use crate::{Error, Peer, peers::Reached};

const MIN_MEMORY: u64 = 256 << 20;

pub(super) async fn run(copy: &dyn Driver, launch: Launch<'_>) -> Result<(), Error> {
    let Launch { order, setup, deadline, .. } = launch;
    let (own, peers, no_ports) = (copy.socket(), launch.peers(), NamedPorts::new());
    let (seal, ports) = match copy.surroundings() {
        Some((seal, ports)) => (seal.clone(), ports),
        None => {
            let mut layout = launch.layout(&[]);
            let copy = Peer { name: order.component.clone(), address: order.address_at(own) };
            // These come first: the copy's listener lets nobody in before the seed has ended.
            layout.routes.splice(..0, Reached::direct(copy).routes(&order.live));
            (launch.seal(layout).await?, &no_ports)
        }
    };
    let scope = Scope::new(order, own, ports, &peers).in_seal(&seal);
    // A container's environment means nothing on the node.
    let mut environment =
        if copy.surroundings().is_some() { scope.environment()? } else { Vec::new() };
    environment.push(("INSITU_ADDRESS".into(), order.address_at(own).to_string()));
    let command = scope.arguments("seed", &order.duplicate.seed)?;

    // The seed is another program than the one whose memory was declared.
    let limit = order.memory_limit.map(|limit| limit.max(MIN_MEMORY));
    let mut seed = spawn(order, setup, &seal, command, environment, limit).await?;
    let event = match deadline.meet("done", seed.wait()).await {
        Ok(Ok(exit)) if exit.ending.is_success() => return Ok(()),
        Ok(Ok(exit)) => exit.ending.to_string(),
        Ok(Err(error)) => return Err(order.cannot_start(error)),
        Err(late) => late.to_string(),
    };
    Err(order.cannot_start(describe(order, format!("its seed {event}"), &seed.output())))
}
