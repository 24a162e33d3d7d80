//! A copy that is a process on the node.

use std::{
    collections::HashSet,
    fs,
    net::{Ipv6Addr, SocketAddr},
    path::{Component, Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use insitu_model::Template;
use insitu_process::{Child, Ending, Exit, Output, Spec, unblock};

use super::{
    CopyOrder, CopyReport, Deadline, Driver, Launch, TimedOut,
    ports::{self, NamedPorts, Ports},
    ready,
    settings::Scope,
};
use crate::{Error, relay::LOOPBACK, setup::Setup, workspace::remove_entry};

const ATTEMPTS: usize = 4;

pub(super) struct ProcessCopy {
    child: Child,
    socket: SocketAddr,
    ports: NamedPorts,
}

enum Failure {
    Ended,
    /// Another program took the port between our picking it and the copy's listening.
    PortTaken,
    Late(TimedOut),
}

impl ProcessCopy {
    pub async fn start(command: &[Template], launch: Launch<'_>) -> Result<Self, Error> {
        let Launch { order, peers, setup, deadline } = launch;
        let original_files = entries(&order.folder).await;
        let mut attempt = 1;
        loop {
            let ports = Ports::pick(order)?;
            let folder = &order.folder.to_string_lossy();
            let own = SocketAddr::new(LOOPBACK, ports.main);
            let scope = Scope { order, own, ports: &ports.named, peers, folder, gateway: None };
            let command = scope.arguments("command", command)?;
            let mut child =
                spawn(order, setup, command, scope.environment()?, order.memory_limit).await?;

            let failure = tokio::select! {
                () = child.gone() => Failure::Ended,
                serving = until_serving(order, &child, ports.main, deadline) => match serving {
                    Ok(socket) => return Ok(Self { child, socket, ports: ports.named }),
                    Err(failure) => failure,
                },
            };
            child.kill().await;
            let exit = child.wait().await.map_err(|error| order.cannot_start(error))?;
            let (event, lost_race) = match failure {
                Failure::Ended => {
                    (exit.ending.to_string(), ports.any_is_taken() || says_taken(&exit))
                }
                Failure::PortTaken => ("is not the program that listens on its port".into(), true),
                Failure::Late(late) => (late.to_string(), false),
            };
            if !lost_race || attempt == ATTEMPTS {
                let cause = describe(order, format!("it {event}"), &exit.output);
                return Err(order.cannot_start(cause));
            }
            attempt += 1;
            let added = &entries(&order.folder).await - &original_files;
            let removed = unblock(move || added.iter().try_for_each(|entry| remove_entry(entry)));
            removed.await.map_err(Error::cannot("empty a copy's folder"))?;
        }
    }
}

#[async_trait]
impl Driver for ProcessCopy {
    fn socket(&self) -> SocketAddr {
        self.socket
    }

    fn node_ports(&self) -> Option<&NamedPorts> {
        Some(&self.ports)
    }

    async fn ended(&self) {
        self.child.gone().await;
    }

    async fn stop(mut self: Box<Self>, order: &CopyOrder) -> CopyReport {
        stop_child(&mut self.child, order).await
    }
}

/// Kills a copy's program, and reports if it had ended before.
pub(super) async fn stop_child(child: &mut Child, order: &CopyOrder) -> CopyReport {
    let was_running = child.is_running();
    child.kill().await;
    let event = match child.ending() {
        Some(Ending::Signal(9)) | None if was_running => return CopyReport::default(),
        Some(Ending::Signal(9)) | None => "was killed or paused".into(),
        Some(ending) => ending.to_string(),
    };
    CopyReport::failed(describe(order, format!("{event} during the test"), &child.output()))
}

async fn until_serving(
    order: &CopyOrder,
    child: &Child,
    port: u16,
    deadline: Deadline,
) -> Result<SocketAddr, Failure> {
    let sockets = [SocketAddr::new(LOOPBACK, port), (Ipv6Addr::LOCALHOST, port).into()];
    let socket = loop {
        let socket = ready::listening(&sockets, deadline).await.map_err(Failure::Late)?;
        // Looking twice allows for a copy that tries its port, closes it and then listens for good.
        let listeners = unblock(move || ports::listeners_on(port)).await;
        let processes = child.processes().await;
        let own = unblock(move || ports::sockets_of(&processes)).await;
        if !listeners.is_empty() && listeners.is_subset(&own) {
            break socket;
        }
        let now = unblock(move || ports::listeners_on(port)).await;
        if now.intersection(&listeners).any(|inode| !own.contains(inode)) {
            return Err(Failure::PortTaken);
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    };
    ready::serving(order, socket, deadline).await.map_err(Failure::Late)?;
    Ok(socket)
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

pub(super) fn describe(order: &CopyOrder, event: String, output: &Output) -> String {
    order.with_output(event, &[&output.stdout, &output.stderr])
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
    // Left unset, these would lead a program to the places where the live one keeps its files.
    let folder = order.folder.to_string_lossy();
    let own_places = ["HOME", "TMPDIR"].map(|name| (name.to_owned(), folder.to_string()));
    let spec = Spec {
        folder: Some(order.folder.clone()),
        env: own_places.into_iter().chain(declared).collect(),
        low_priority: true,
        memory_limit,
        meter: Some(order.meter.clone()),
        ..Spec::new(command)
    };
    spawn_tracked(setup, spec).await.map_err(|error| order.cannot_start(error))
}

/// Undoing the trial waits for the program to be gone, also if it is only just starting.
pub(super) async fn spawn_tracked(
    setup: &Setup,
    spec: Spec,
) -> Result<Child, insitu_process::Error> {
    let cleanup = setup.cleanup_tasks.clone();
    let started = setup.cleanup_tasks.spawn(async move {
        Child::spawn(spec).await.inspect(|child| drop(cleanup.spawn(child.gone())))
    });
    started.await.map_err(|_| insitu_process::Error::Lost)?
}
