//! A gate before a component, and ways to talk to it.

use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};

use http::{Request, Response, StatusCode, Uri, Version};
use http_body_util::BodyExt;
use hyper::{body::Incoming, client::conn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use insitu_gate::{Config, Control, Error, Gate, Lease, State, Terms, discover, tag};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

use crate::component::{Body, Component, body};

pub const TOKEN: &str = "run-1";
/// For leases that are meant to run out, yet leave a busy machine time to run `cp`.
pub const SHORT_HOLD: Duration = Duration::from_secs(8);

pub struct Rig {
    pub home: Arc<TempDir>,
    pub component: Arc<Component>,
    pub config: Config,
    pub address: SocketAddr,
    pub control: Control,
    pub shutdown: CancellationToken,
    pub serving: JoinHandle<()>,
}

impl Rig {
    pub async fn start() -> Self {
        Self::start_with(|_| ()).await
    }

    pub async fn start_with(adjust: impl FnOnce(&mut Config)) -> Self {
        let home = Arc::new(TempDir::new().unwrap());
        let component = Component::start(home.path().join("state")).await;
        // Longer than a socket's address may be.
        let folder = home.path().join("long".repeat(30)).join("gates");
        let listen = "127.0.0.1:0".parse().unwrap();
        let mut config = Config::new("archive", listen, url(component.address), folder);
        adjust(&mut config);
        Self::launch(home, component, config).await
    }

    /// Another gate with the same settings, before the same component.
    pub async fn twin(&self) -> Self {
        self.twin_with(|_| ()).await
    }

    pub async fn twin_with(&self, adjust: impl FnOnce(&mut Config)) -> Self {
        let mut config = self.config.clone();
        adjust(&mut config);
        Self::launch(self.home.clone(), self.component.clone(), config).await
    }

    pub async fn restart(self) -> Self {
        self.shutdown.cancel();
        self.serving.await.unwrap();
        Self::launch(self.home, self.component, self.config).await
    }

    async fn launch(home: Arc<TempDir>, component: Arc<Component>, config: Config) -> Self {
        let gate = Gate::start(config.clone()).await.unwrap();
        let address = gate.local_addr();
        let shutdown = CancellationToken::new();
        let serving = tokio::spawn(gate.serve(shutdown.clone().cancelled_owned()));
        let control = find(&config.folder, address).await;
        Self { home, component, config, address, control, shutdown, serving }
    }

    pub async fn dirty(&self) -> Option<String> {
        find(&self.config.folder, self.address).await.info().dirty.clone()
    }

    pub fn terms(&self) -> Terms {
        Terms {
            snapshot: shell("cp state saved"),
            restore: shell("cp saved state"),
            state: State { files: vec!["state".into()], ..State::default() },
            folder: self.home.path().into(),
            max_hold: Duration::from_secs(120),
            ..Terms::default()
        }
    }

    /// Holds as soon as the gate has rested.
    pub async fn hold(&self, terms: Terms) -> Result<Lease, Error> {
        until(async || {
            Some(self.control.hold(TOKEN, terms.clone()).await)
                .filter(|held| !matches!(held, Err(Error::Busy(_))))
        })
        .await
    }

    /// A lease whose test has written a line.
    pub async fn test_written(&self, terms: Terms) -> Lease {
        let mut lease = self.hold(terms).await.unwrap();
        lease.snapshot().await.unwrap();
        assert_eq!(self.post("/write/test", Some(TOKEN)).await, 200);
        lease
    }

    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.home.path().join(name)
    }

    /// Takes the gate's mark off, and returns the one that it has then.
    pub async fn clear(&self) -> Option<String> {
        self.control.clear().await.unwrap();
        self.dirty().await
    }

    pub async fn post(&self, path: &str, token: Option<&str>) -> StatusCode {
        let (head, rest) = send(self.address, post(path, token)).await.into_parts();
        rest.collect().await.unwrap();
        head.status
    }

    /// Returns once the request is on its way, and has most likely reached the gate.
    pub async fn begin_post(&self, path: &str, token: Option<&str>) -> TcpStream {
        let stream = begin_post(self.address, path, token).await;
        assert!(self.control.answers_at(&url(self.address)).await.unwrap());
        stream
    }
}

async fn find(folder: &Path, address: SocketAddr) -> Control {
    until(async || discover(folder).await.into_iter().find(|gate| gate.info().listen == address))
        .await
}

/// Polls for something that another process or task is about to bring about.
pub async fn until<T>(mut check: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..6000 {
        if let Some(found) = check().await {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("it never happened");
}

pub fn free_address() -> SocketAddr {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

pub fn url(address: SocketAddr) -> Uri {
    format!("http://{address}").parse().unwrap()
}

pub fn shell(script: &str) -> Vec<String> {
    vec!["sh".into(), "-c".into(), script.into()]
}

pub fn post(path: &str, token: Option<&str>) -> Request<Body> {
    let mut request = Request::post(path).header("host", "archive").body(body("")).unwrap();
    if let Some(token) = token {
        tag::add(request.headers_mut(), token).unwrap();
    }
    request
}

pub async fn send(address: SocketAddr, request: Request<Body>) -> Response<Incoming> {
    if request.version() == Version::HTTP_2 {
        return http2(address).await.send_request(request).await.unwrap();
    }
    let stream = TokioIo::new(TcpStream::connect(address).await.unwrap());
    let (mut sender, connection) = conn::http1::handshake(stream).await.unwrap();
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await.unwrap()
}

pub async fn http2(address: SocketAddr) -> conn::http2::SendRequest<Body> {
    let stream = TokioIo::new(TcpStream::connect(address).await.unwrap());
    let (sender, connection) = conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);
    sender
}

pub async fn begin_post(address: SocketAddr, path: &str, token: Option<&str>) -> TcpStream {
    let tag = token.map(|token| format!("x-insitu-test: {token}\r\n")).unwrap_or_default();
    begin(address, &format!("POST {path} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n{tag}\r\n"))
        .await
}

pub async fn begin(address: SocketAddr, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

pub async fn read_all(mut stream: TcpStream) -> String {
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

pub async fn expect_ok(stream: TcpStream) {
    let response = read_all(stream).await;
    assert!(response.starts_with("HTTP/1.1 200"), "{response}");
}
