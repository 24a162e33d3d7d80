//! A gate before an upstream whose every byte the test writes.

use insitu_gate::{Config, Error, Terms};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::rig::*;

pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

pub struct Script {
    pub rig: Rig,
    pub upstream: TcpListener,
}

/// Either end of a connection through the gate.
pub struct Wire(pub TcpStream);

impl Script {
    pub async fn start() -> Self {
        Self::start_with(|_| ()).await
    }

    pub async fn start_with(adjust: impl FnOnce(&mut Config)) -> Self {
        let upstream = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let rig = Rig::start_with(|config| {
            config.upstream = url(upstream.local_addr().unwrap());
            adjust(config);
        });
        Self { rig: rig.await, upstream }
    }

    pub async fn client(&self, request: &str) -> Wire {
        Wire(begin(self.rig.address, request).await)
    }

    pub async fn http2(&self) -> h2::client::SendRequest<bytes::Bytes> {
        let (sender, connection) = h2::client::handshake(self.client("").await.0).await.unwrap();
        tokio::spawn(connection);
        sender
    }

    pub async fn accept(&self) -> Wire {
        Wire(self.upstream.accept().await.unwrap().0)
    }

    /// The client's and the upstream's end, with the request's head read.
    pub async fn open(&self, request: &str) -> (Wire, Wire) {
        let (client, mut upstream) = (self.client(request).await, self.accept().await);
        upstream.head().await;
        (client, upstream)
    }

    pub async fn assert_cannot_be_held(&self) {
        let terms = Terms { max_hold: SHORT_HOLD / 8, ..self.rig.terms() };
        assert!(matches!(self.rig.control.hold(TOKEN, terms).await, Err(Error::NotDrained(_))));
    }
}

impl Wire {
    pub async fn send(&mut self, text: impl AsRef<[u8]>) {
        self.0.write_all(text.as_ref()).await.unwrap();
    }

    pub async fn until(&mut self, end: &str) -> String {
        let mut text = Vec::new();
        while !text.ends_with(end.as_bytes()) {
            let byte = self.0.read_u8().await;
            text.push(byte.unwrap_or_else(|_| panic!("no {end:?} in {}", text.escape_ascii())));
        }
        text.into_iter().map(char::from).collect()
    }

    pub async fn head(&mut self) -> String {
        self.until("\r\n\r\n").await
    }

    pub async fn rest(&mut self) -> String {
        let mut text = String::new();
        self.0.read_to_string(&mut text).await.unwrap();
        text
    }
}
