//! Fills a copy before it accepts the test's connections, so that seeding never counts as test traffic.

use super::{
    Driver, Launch,
    ports::NamedPorts,
    process::{describe, spawn},
    settings::Scope,
};
use crate::Error;

const MIN_MEMORY: u64 = 256 << 20;

pub(super) async fn run(copy: &dyn Driver, launch: Launch<'_>) -> Result<(), Error> {
    let Launch { order, peers, setup, deadline } = launch;
    let (own, folder) = (copy.socket(), &order.folder.to_string_lossy());
    let mut scope = Scope { order, own, ports: &NamedPorts::new(), peers, folder, gateway: None };
    // A container's environment and further ports mean nothing on the node.
    let mut environment = Vec::new();
    if let Some(ports) = copy.node_ports() {
        scope.ports = ports;
        environment = scope.environment()?;
    }
    environment.push(("INSITU_ADDRESS".into(), order.address_at(own).to_string()));
    let command = scope.arguments("seed", &order.duplicate.seed)?;

    // The seed is another program than the one whose memory was declared.
    let limit = order.memory_limit.map(|limit| limit.max(MIN_MEMORY));
    let mut seed = spawn(order, setup, command, environment, limit).await?;
    let event = match deadline.meet("done", seed.wait()).await {
        Ok(Ok(exit)) if exit.ending.is_success() => return Ok(()),
        Ok(Ok(exit)) => exit.ending.to_string(),
        Ok(Err(error)) => return Err(order.cannot_start(error)),
        Err(late) => late.to_string(),
    };
    Err(order.cannot_start(describe(order, format!("its seed {event}"), &seed.output())))
}
