//! A copy whose command the system file gives.

use std::{
    collections::HashSet,
    fs,
    net::{Ipv6Addr, SocketAddr},
    path::{Component, Path, PathBuf},
    time::Duration,
};

use insitu_host::{Network, open_in};
use insitu_model::{SealKind, Template};
use insitu_process::{Child, Exit, Spec, unblock};

use super::{
    CopyOrder, Launch, TimedOut,
    ports::Ports,
    process::{ProcessCopy, describe, spawn_tracked},
    ready,
    settings::Scope,
};
use crate::{
    Error,
    relay::LOOPBACK,
    seal::{Outputs, Seal},
    setup::Setup,
    upstream::Upstream,
    workspace::remove_entry,
};

const ATTEMPTS: usize = 4;

enum Failure {
    Ended,
    /// Another program took the port between our picking it and the copy's listening.
    PortTaken,
    Late(TimedOut),
}

pub(super) async fn start(command: &[Template], launch: Launch<'_>) -> Result<ProcessCopy, Error> {
    let Launch { order, setup, .. } = launch;
    let (seal, peers) = (launch.seal(launch.layout(&[])).await?, launch.peers());
    let original_files = entries(&order.folder).await;
    let mut attempt = 1;
    loop {
        let ports = Ports::pick(order)?;
        let own = SocketAddr::new(LOOPBACK, ports.main);
        let scope = Scope::new(order, own, &ports.named, &peers).in_seal(&seal);
        let (command, environment) = (scope.arguments("command", command)?, scope.environment()?);
        let mut child =
            spawn(order, setup, &seal, command, environment, order.memory_limit).await?;

        let port =
            (order.consumes.is_empty() || order.duplicate.is_told_its_port()).then_some(ports.main);
        let failure = tokio::select! {
            () = child.gone() => Failure::Ended,
            serving = until_serving(launch, &seal, &child, port) => match serving {
                Ok(socket) => {
                    let upstream = socket.map(|socket| Upstream::plain(&seal, socket));
                    let (socket, ports) = (socket.unwrap_or(own), ports.named);
                    return Ok(ProcessCopy { child, seal, socket, upstream, ports });
                }
                Err(failure) => failure,
            },
        };
        child.kill().await;
        let exit = child.wait().await.map_err(|error| order.cannot_start(error))?;
        let (event, lost_race) = match failure {
            Failure::Ended => (exit.ending.to_string(), ports.any_is_taken() || says_taken(&exit)),
            Failure::PortTaken => ("is not the program that listens on its port".into(), true),
            Failure::Late(late) => (late.to_string(), false),
        };
        if !lost_race || attempt == ATTEMPTS || seal.kind() == SealKind::Namespaces {
            return Err(order.cannot_start(describe(order, format!("it {event}"), &exit.output)));
        }
        attempt += 1;
        let added = &entries(&order.folder).await - &original_files;
        let removed = unblock(move || added.iter().try_for_each(|entry| remove_entry(entry)));
        removed.await.map_err(Error::cannot("empty a copy's folder"))?;
    }
}

/// Returns where it listens, if it is to.
async fn until_serving(
    launch: Launch<'_>,
    seal: &Seal,
    child: &Child,
    port: Option<u16>,
) -> Result<Option<SocketAddr>, Failure> {
    let Some(port) = port else {
        return ready::consuming(launch).await.map(|()| None).map_err(Failure::Late);
    };
    let sockets = [SocketAddr::new(LOOPBACK, port), (Ipv6Addr::LOCALHOST, port).into()];
    let listeners = || unblock(move || Network::own().listeners_on(port));
    let socket = loop {
        let connect = |socket| seal.connect(socket);
        let socket =
            ready::listening(&sockets, connect, launch.deadline).await.map_err(Failure::Late)?;
        if seal.kind() == SealKind::Namespaces {
            break socket;
        }
        // Looking twice allows for a copy that tries its port, closes it and then listens for good.
        let before = listeners().await;
        let processes = child.processes().await;
        let own = unblock(move || open_in(&processes)).await;
        if !before.is_empty() && before.iter().all(|it| own.contains(&it.inode)) {
            break socket;
        }
        if listeners().await.iter().any(|it| before.contains(it) && !own.contains(&it.inode)) {
            return Err(Failure::PortTaken);
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    };
    ready::serving(launch, socket, &Upstream::plain(seal, socket)).await.map_err(Failure::Late)?;
    ready::consuming(launch).await.map_err(Failure::Late)?;
    Ok(Some(socket))
}

/// The program that took the port may have let go of it since.
fn says_taken(exit: &Exit) -> bool {
    [&exit.output.stdout, &exit.output.stderr].iter().any(|stream| {
        String::from_utf8_lossy(stream).to_lowercase().contains("address already in use")
    })
}

async fn entries(folder: &Path) -> HashSet<PathBuf> {
    let folder = folder.to_owned();
    unblock(|| {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    })
    .await
}

fn is_script(word: &str) -> bool {
    const ENDINGS: [&str; 11] =
        ["py", "js", "mjs", "cjs", "ts", "rb", "pl", "php", "lua", "sh", "jar"];
    Path::new(word).extension().is_some_and(|ending| ENDINGS.iter().any(|known| ending == *known))
}

/// Starts a copy or its seed in the copy's folder.
pub(super) async fn spawn(
    order: &CopyOrder,
    setup: &Setup,
    seal: &Seal,
    mut command: Vec<String>,
    declared: Vec<(String, String)>,
    memory_limit: Option<u64>,
) -> Result<Child, Error> {
    if let Some(program) = command.first_mut().filter(|program| program.contains('/')) {
        let leaves_folder =
            Path::new(program).components().any(|part| part == Component::ParentDir);
        if leaves_folder || !order.folder.join(&program).exists() {
            *program = order.source_folder.join(&program).to_string_lossy().into_owned();
        }
    }
    // Any other argument may name live data, so only a script is looked for beside the system file.
    for script in command.iter_mut().skip(1).filter(|word| is_script(word)) {
        let beside = order.source_folder.join(&script);
        if !order.folder.join(&script).exists() && beside.is_file() {
            *script = beside.to_string_lossy().into_owned();
        }
    }
    // A container has no such folder.
    let folder = if seal.is_in_container() { Path::new("/") } else { &order.folder };
    // Left unset, these would lead a program to the places where the live one keeps its files.
    let own_places =
        ["HOME", "TMPDIR"].map(|name| (name.to_owned(), folder.to_string_lossy().into()));
    let env = own_places.into_iter().chain(declared).collect();
    let spec = Spec { command, folder: Some(folder.into()), env, ..order.limits(memory_limit) };
    let seal = seal.clone();
    let started = spawn_tracked(setup, async move { seal.spawn(spec, Outputs::default()).await });
    started.await.map_err(|error| order.cannot_start(error))
}
