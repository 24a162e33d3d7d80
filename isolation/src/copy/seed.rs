//! Fills a copy before its door opens, so that the filling is never taken for the test's traffic.

use super::{
    Copy, CopyOrder, Deadline, Peer,
    ports::NamedPorts,
    process::{describe, spawn},
    settings::Scope,
};
use crate::{Error, trial::Site};

const LEAST_MEMORY: u64 = 256 << 20;

pub(super) async fn run(
    order: &CopyOrder,
    copy: &Copy,
    peers: &[Peer],
    site: &Site,
    deadline: Deadline,
) -> Result<(), Error> {
    let (own, folder) = (copy.socket(), &order.folder.to_string_lossy());
    let mut scope = Scope { order, own, ports: &NamedPorts::new(), peers, folder, gateway: None };
    // A container's environment and further ports mean nothing on the node.
    let mut environment = Vec::new();
    if let Copy::Process(process) = copy {
        scope.ports = &process.ports;
        environment = scope.environment()?;
    }
    environment.push(("INSITU_ADDRESS".into(), order.address_at(own).to_string()));
    let command = scope.arguments("seed", &order.duplicate.seed)?;

    // The seed is another program than the one whose memory was declared.
    let limit = order.memory_limit.map(|limit| limit.max(LEAST_MEMORY));
    let mut seed = spawn(order, site, command, environment, limit).await?;
    let event = match deadline.meet("done", seed.wait()).await {
        Ok(Ok(exit)) if exit.ending.is_success() => return Ok(()),
        Ok(Ok(exit)) => exit.ending.to_string(),
        Ok(Err(error)) => return Err(order.cannot_start(error)),
        Err(late) => late,
    };
    Err(order.cannot_start(describe(order, format!("its seed {event}"), &seed.output())))
}
