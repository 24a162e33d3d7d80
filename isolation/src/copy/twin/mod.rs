//! A copy that is the live program, started again as it really runs.

mod container;
mod environment;
mod error;
mod locate;
mod memory;
mod process;

use std::{io::ErrorKind, net::SocketAddr, path::PathBuf, sync::Arc};

use insitu_model::{Address, SealKind, Twin};
use insitu_process::{Spec, unblock};

pub use self::error::TwinError;
use self::process::Given;
use super::{
    CopyOrder, Launch,
    ports::NamedPorts,
    process::{ProcessCopy, spawn_tracked},
    settings::Scope,
};
use crate::{
    Error,
    docker::Containers,
    relay::LOOPBACK,
    seal::{Freshness, Layout, Original, Volume},
    upstream::Upstream,
};

/// How the live process was started.
struct LiveProgram {
    file: PathBuf,
    folder: PathBuf,
    original: Original,
    volumes: Vec<Volume>,
}

struct Live {
    program: LiveProgram,
    /// Its first process, if that is a container's.
    container: Option<u32>,
    /// Absent for a worker.
    socket: Option<SocketAddr>,
    speaks_tls: bool,
    freshness: Option<Freshness>,
    data: Vec<PathBuf>,
    logs: Vec<PathBuf>,
    /// The names that peers have among containers.
    aliases: Vec<(String, Address)>,
}

pub(super) async fn start(twin: &Twin, launch: Launch<'_>) -> Result<ProcessCopy, Error> {
    let Launch { order, setup, deadline, .. } = launch;
    let refuse = |source| Error::NoTwin { component: order.component.clone(), source };
    let found = deadline.meet("found", find(twin, launch)).await;
    let mut live =
        found.map_err(|late| order.cannot_start(format!("it {late}")))?.map_err(refuse)?;
    let secrets = environment::take_over(&mut live.program.original, &order.secrets);
    crate::lock(&setup.twin_secrets).extend(secrets);
    let freshness = live.freshness.take().filter(|_| !twin.reloads).map(Arc::new);

    let declared: Vec<_> = twin.data.iter().map(|path| live.program.folder.join(path)).collect();
    let mut layout = launch.layout(&live.aliases);
    layout.places.extend(live.places().chain(declared.iter().cloned()));
    (layout.copying.may_lock, layout.freshness) = (twin.waits_for_locks, freshness.clone());
    if live.container.is_some() {
        let volumes = std::mem::take(&mut live.program.volumes);
        layout = Layout { container: live.container, volumes, shared: Vec::new(), ..layout };
    }
    let seal = launch.seal(layout).await?;
    if seal.kind() != SealKind::Namespaces {
        return Err(Error::NoSeal(insitu_model::TWINS));
    }
    for path in declared {
        seal.copy_in(path.clone())
            .await
            .map_err(|source| refuse(TwinError::Data { path, source }))?;
    }
    for path in live.data {
        // What has gone since, or cannot be written in the seal, is no data of the twin's.
        let is_harmless = |kind| {
            matches!(
                kind,
                ErrorKind::NotFound | ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem
            )
        };
        if let Some(source) =
            seal.copy_in(path.clone()).await.err().filter(|it| !is_harmless(it.kind()))
        {
            return Err(refuse(TwinError::Data { path, source }));
        }
    }

    let LiveProgram { mut file, folder, mut original, .. } = live.program;
    let (own, peers) = (live.socket.unwrap_or(SocketAddr::new(LOOPBACK, 0)), launch.peers());
    let scope = Scope::new(order, own, &NO_PORTS, &peers).in_seal(&seal);
    let (command, env) = (scope.arguments("twin.command", &twin.command)?, scope.environment()?);
    let mut spec = Spec { command, env, folder: Some(folder), ..order.limits(order.memory_limit) };
    if spec.command.is_empty() {
        spec.command.push(file.to_string_lossy().into());
        insitu_process::check_environment(&spec).map_err(|error| order.cannot_start(error))?;
    } else {
        file =
            insitu_process::permitted_program(&spec).map_err(|error| order.cannot_start(error))?;
        original.arguments.clear();
    }
    live.socket.inspect(|&socket| seal.expect_listener(socket));
    let sealed = seal.clone();
    let child = spawn_tracked(setup, async move { sealed.spawn_twin(file, spec, original).await });
    let child = child.await.map_err(|error| order.cannot_start(error))?;
    let upstream = live.socket.map(|socket| match order.original().filter(|_| live.speaks_tls) {
        Some(address) => Upstream::with_tls(&seal, socket, address),
        None => Ok(Upstream::plain(&seal, socket)),
    });
    let upstream = upstream.transpose().map_err(|error| order.cannot_start(error))?;
    let started = ProcessCopy::twin(child, seal, own, upstream, launch).await;
    freshness.inspect(|it| it.has_started());
    started
}

static NO_PORTS: NamedPorts = NamedPorts::new();

async fn find(twin: &Twin, launch: Launch<'_>) -> Result<Live, TwinError> {
    let order = launch.order;
    let address = match order.original() {
        Some(address) => Some(launch.setup.behind_gate(&order.component, address).await),
        None => None,
    };
    let mut port = address.as_ref().map(Address::port);
    let (named, listening, folder) = (twin.clone(), address.clone(), order.source_folder.clone());
    let process = unblock(move || match (&named.pid_file, &named.unit, &listening) {
        (Some(file), ..) => Ok(Some(insitu_host::in_pid_file(&folder.join(file))?)),
        (_, Some(unit), _) => Ok(Some(insitu_host::of_unit(unit)?)),
        (.., Some(address)) if named.container.is_none() => locate::listening_at(address),
        _ => Ok(None),
    });
    let process = process.await;
    let of_process =
        process.as_ref().ok().and_then(|process| insitu_host::container_of((*process)?));
    let (mut name, mut aliases) = (twin.container.clone().or(of_process), Vec::new());
    if name.is_some() || !matches!(process, Ok(Some(_))) {
        let containers = match Containers::list().await {
            Ok(containers) => containers,
            Err(error) => return Err(process.err().unwrap_or(error.into())),
        };
        if let Some(address) = &address
            && let Some((id, inside)) = containers.at(address).await
        {
            (name, port) = (name.or(Some(id)), Some(inside));
        }
        if name.is_some() {
            aliases = aliases_of_peers(&containers, launch).await?;
        }
    }

    let (process, program) = match (&name, process) {
        (Some(name), _) => {
            let (process, program) = container::read(name).await?;
            insitu_process::permit_image(twin.container.as_ref().unwrap_or(&order.component))?;
            (process, Some(program))
        }
        (None, process) => match (process?, &address) {
            (Some(process), _) => (process, None),
            (None, address) => {
                let nowhere = || Address::local(crate::NOWHERE);
                return Err(TwinError::NotHere(address.clone().unwrap_or_else(nowhere).into()));
            }
        },
    };
    let given =
        Given { command: !twin.command.is_empty(), environment: !order.duplicate.env.is_empty() };
    let speaks_tls = address.as_ref().is_some_and(Address::is_tls);
    unblock(move || {
        let (family, container) =
            (insitu_host::descendants(process), program.is_some().then_some(process));
        let program = match program {
            Some(program) => program,
            None => process::read(process, given).and_then(|program| {
                insitu_process::permit(&program.file.to_string_lossy(), &program.folder)?;
                Ok(program)
            })?,
        };
        let socket_at = |port| {
            locate::socket_of(&family, port).ok_or(TwinError::ListensElsewhere { process, port })
        };
        let (socket, (data, logs)) =
            (port.map(socket_at).transpose()?, process::written_files(&family));
        let data = process::with_their_folders(data, process, &program.folder);
        let loaded = family.iter().filter_map(|&process| insitu_host::started(process)).max();
        let freshness = loaded.map(|loaded| Freshness::new(loaded, family.len() > 1));
        Ok(Live { program, container, socket, speaks_tls, freshness, data, logs, aliases })
    })
    .await
}

async fn aliases_of_peers(
    containers: &Containers,
    Launch { order, .. }: Launch<'_>,
) -> Result<Vec<(String, Address)>, TwinError> {
    let mut aliases = Vec::new();
    // A name that is not the node's own is looked up only for a peer, as that can take long.
    let is_near = |(name, address): &&(String, Address)| {
        let is_peer =
            || *name == order.component || order.peers.iter().any(|peer| peer.name == *name);
        address.is_loopback() || (is_peer() && address.host().parse::<std::net::IpAddr>().is_ok())
    };
    for (name, address) in order.live.iter().filter(is_near) {
        let found = container::aliases(containers, address).await?;
        aliases.extend(found.into_iter().map(|alias| (name.clone(), alias)));
    }
    Ok(aliases)
}

impl Live {
    /// Where it is likely to write.
    fn places(&self) -> impl Iterator<Item = PathBuf> {
        let LiveProgram { folder, original, .. } = &self.program;
        let words =
            original.arguments.iter().chain(original.environment.iter().map(|(_, value)| value));
        let paths = words.filter_map(|word| word.to_str()?.rsplit(['=', ':']).next());
        let paths = paths.filter(|path| path.starts_with('/')).map(PathBuf::from);
        paths.chain([folder].into_iter().chain(&self.data).chain(&self.logs).cloned())
    }
}

impl CopyOrder {
    /// The name by which the live component is asked for, which a twin's settings expect.
    pub(super) fn host_name(&self) -> Option<insitu_model::HostName> {
        self.host
            .clone()
            .or_else(|| self.original()?.host_name())
            .filter(|_| self.duplicate.is_twin())
    }
}
