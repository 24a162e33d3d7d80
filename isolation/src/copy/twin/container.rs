//! The twin of a container is its first process, started again over a private view of its files.

use insitu_model::Address;
use insitu_process::unblock;

use super::{LiveProgram, TwinError, environment, process::account_of};
use crate::{
    docker::{Containers, LiveContainer},
    seal::{Original, Volume},
};

/// With the id of the process on the node.
pub(super) async fn read(name: &str) -> Result<(u32, LiveProgram), TwinError> {
    let container = LiveContainer::named(name).await?;
    let name = container.hosts.last().map_or(name, String::as_str).to_owned();
    let process = container.process.ok_or_else(|| TwinError::NotRunning(name.clone()))?;
    unblock(move || {
        let of_process = container.visible_process().and_then(|it| environment::of(it).ok());
        let of_process = of_process.ok_or(TwinError::OutOfReach(name))?.unwrap_or_default();
        // The runtime adds HOME, from the container's list of users.
        let mut environment: Vec<_> = of_process.into_iter().filter(|it| it.0 == "HOME").collect();
        environment.extend(
            container.environment.iter().filter_map(|it| environment::split(it.as_bytes())),
        );
        // An entry point that starts as root changes its user by itself.
        let account = if container.starts_as_root { None } else { Some(account_of(process)?) };
        let file = container.command.first().cloned().unwrap_or_default().into();
        let arguments = container.command.into_iter().map(Into::into).collect();
        let original = Original { arguments, environment, account };
        let volumes = container.mounts.into_iter().filter_map(|(inside, on_node)| {
            Some(Volume { inside: inside.into(), on_node: std::fs::canonicalize(on_node).ok()? })
        });
        let (folder, volumes) = (container.folder.into(), volumes.collect());
        Ok((process, LiveProgram { file, folder, original, volumes }))
    })
    .await
}

/// The addresses by which other containers reach the one at this address.
pub(super) async fn aliases(
    containers: &Containers,
    address: &Address,
) -> Result<Vec<Address>, TwinError> {
    let Some((id, port)) = containers.at(address).await else { return Ok(Vec::new()) };
    let hosts = LiveContainer::named(&id).await?.hosts;
    Ok(hosts
        .iter()
        .flat_map(|host| format!("{}://{host}:{port}", address.scheme()).parse())
        .collect())
}
