//! A node for one test, and a plain HTTP client.

use std::{fs, net::SocketAddr, path::Path, time::Duration};

use insitu_gate::{Config, Gate};
use insitu_isolation::{CopyOrder, Isolation, Isolator};
use insitu_model::{Address, SealKind};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_util::task::AbortOnDropHandle;

use crate::fixtures::SHELF;

pub const TOKEN: &str = "test-token";
pub const SHELF_COPY: &str = "command: [./shelf, '{{ host }}:{{ port }}']";

pub struct Node {
    pub home: TempDir,
    pub isolator: Isolator,
    pub trial: Isolation,
}

impl Node {
    pub async fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let isolator = Isolator::open(home.path()).await.unwrap();
        Self { trial: isolator.isolation(&TOKEN.into()), home, isolator }
    }

    /// Its copies share the node's ports, as where there are no namespaces.
    pub async fn without_seal() -> Self {
        let Self { home, isolator, .. } = Self::new().await;
        let isolator = isolator.with_seal(SealKind::Unconfined);
        Self { trial: isolator.isolation(&TOKEN.into()), home, isolator }
    }

    pub fn order(&self, component: &str, duplicate: &str) -> CopyOrder {
        order(&self.trial, component, duplicate)
    }

    pub async fn start(&self, order: CopyOrder) -> SocketAddr {
        start(&self.trial, order).await
    }

    pub async fn failure(&self, order: CopyOrder) -> insitu_isolation::Error {
        self.trial.start_copy(order).await.unwrap_err()
    }

    /// A `shelf` service that stands for a live one, with the trial that keeps it running.
    pub async fn live(&self) -> (Isolation, SocketAddr) {
        let keeper = self.isolator.isolation(&"keeper".into());
        let socket = start(&keeper, order(&keeper, "live", SHELF_COPY)).await;
        (keeper, socket)
    }

    pub async fn gate(&self, component: &str, upstream: SocketAddr) -> LiveGate {
        let (listen, upstream) = ("127.0.0.1:0".parse().unwrap(), Address::local(upstream));
        let folder = self.home.path().join("gates");
        let config = Config::new(component, listen, upstream.uri().clone(), folder);
        let gate = Gate::start(config).await.unwrap();
        let socket = gate.local_addr();
        let task = AbortOnDropHandle::new(tokio::spawn(gate.serve(std::future::pending())));
        LiveGate { socket, address: Address::local(socket), _task: task }
    }

    pub fn is_clean(&self) -> bool {
        is_clean(self.home.path())
    }
}

pub struct LiveGate {
    pub socket: SocketAddr,
    pub address: Address,
    _task: AbortOnDropHandle<()>,
}

pub fn is_clean(home: &Path) -> bool {
    fs::read_dir(home.join("trials")).into_iter().flatten().count() == 0
}

pub fn order(trial: &Isolation, component: &str, duplicate: &str) -> CopyOrder {
    CopyOrder {
        component: component.into(),
        duplicate: serde_yaml::from_str(&format!("{duplicate}\nunconfined: true")).unwrap(),
        folder: trial.scratch().unwrap(),
        source_folder: Path::new(&*SHELF).parent().unwrap().into(),
        ..CopyOrder::default()
    }
}

pub async fn start(trial: &Isolation, order: CopyOrder) -> SocketAddr {
    let listener = trial.copy_socket(&order.component).await.unwrap();
    trial.start_copy(order).await.unwrap_or_else(|error| panic!("{error}"));
    listener
}

/// Sends a request such as `GET /path`. The status is 0 if no reply comes.
pub async fn send(socket: SocketAddr, request: &str, body: &str) -> (u16, String) {
    let exchange = async {
        let mut stream = TcpStream::connect(socket).await.ok()?;
        let headers = format!("host: test\r\nconnection: close\r\ncontent-length: {}", body.len());
        let request = format!("{request} HTTP/1.1\r\n{headers}\r\n\r\n{body}");
        stream.write_all(request.as_bytes()).await.ok()?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.ok()?;
        let (head, body) = reply.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
    };
    exchange.await.unwrap_or_default()
}

pub async fn get(socket: SocketAddr, path: &str) -> (u16, String) {
    send(socket, &format!("GET {path}"), "").await
}

pub fn socket_of(address: &Address) -> SocketAddr {
    address.authority().parse().unwrap()
}

/// The id outside its seal of the one process that runs in this folder.
pub fn process_in(folder: &Path) -> String {
    let is_there = |process: &procfs::process::Process| {
        process.cwd().is_ok_and(|own| own == folder)
            && process.exe().is_ok_and(|it| it != std::env::current_exe().unwrap())
    };
    procfs::process::all_processes().unwrap().flatten().find(is_there).unwrap().pid.to_string()
}

pub fn is_gone(pid: &str) -> bool {
    let stat =
        procfs::process::Process::new(pid.trim().parse().unwrap()).and_then(|one| one.stat());
    stat.map_or(true, |stat| stat.state == 'Z')
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), poll).await.expect("the condition never held");
}

#[track_caller]
pub fn assert_says(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "expected {part:?} in {text:?}");
}
