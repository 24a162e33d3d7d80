//! What the tests are run against: small servers in this process, and real ones beside it.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use insitu_process::{Child, Spec};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
};

use crate::rig::Rig;

/// Answers with the request as JSON, unless the query says otherwise: `status`, `body`,
/// `header=name:value`, `delay` in milliseconds, `hang`, and `fail_first=N`.
pub struct Web {
    pub socket: SocketAddr,
    seen: Arc<Mutex<Vec<Value>>>,
}

impl Web {
    pub async fn start() -> (Self, Rig) {
        Self::start_on("127.0.0.1:0").await
    }

    pub async fn start_on(socket: &str) -> (Self, Rig) {
        let seen = Arc::<Mutex<Vec<Value>>>::default();
        let log = seen.clone();
        let socket = listen(socket, move |stream| {
            let log = log.clone();
            async move {
                let service =
                    hyper::service::service_fn(move |request| answer(request, log.clone()));
                let _ = auto::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(stream), service)
                    .await;
            }
        })
        .await;
        (Self { socket, seen }, Rig::at(format!("http://{socket}")))
    }

    pub fn seen(&self) -> Vec<Value> {
        self.seen.lock().unwrap().clone()
    }

    /// Each request's method and path, without the query.
    pub fn requests(&self) -> Vec<String> {
        let line = |seen: &Value| {
            let path = seen["uri"].as_str().unwrap().split('?').next().unwrap();
            format!("{} {path}", seen["method"].as_str().unwrap())
        };
        self.seen().iter().map(line).collect()
    }
}

async fn answer(
    request: Request<Incoming>,
    log: Arc<Mutex<Vec<Value>>>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    let values = |name| {
        head.headers
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
            .collect::<Vec<_>>()
            .join("|")
    };
    let headers: Value = head.headers.keys().map(|name| (name.as_str(), values(name))).collect();
    let uri = head.uri.path_and_query().unwrap().as_str();
    let echo = json!({
        "method": head.method.as_str(), "uri": uri, "version": format!("{:?}", head.version),
        "headers": headers, "body": String::from_utf8_lossy(&body),
        "json": serde_json::from_slice::<Value>(&body).ok(),
    });
    let earlier = {
        let mut log = log.lock().unwrap();
        log.push(echo.clone());
        log.iter().filter(|seen| seen["uri"] == uri).count() - 1
    };
    let (mut response, mut body) = (Response::builder(), echo.to_string());
    for (key, value) in form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()) {
        match (&*key, value.split_once(':')) {
            ("status", _) => response = response.status(&*value),
            ("fail_first", _) if earlier < value.parse().unwrap() => {
                response = response.status(500)
            }
            ("header", Some((name, value))) => response = response.header(name, value),
            ("body", _) => body = value.into(),
            ("delay", _) => tokio::time::sleep(Duration::from_millis(value.parse().unwrap())).await,
            ("hang", _) => std::future::pending().await,
            _ => {}
        }
    }
    Ok(response.body(body.into()).unwrap())
}

pub async fn listen<F>(socket: &str, serve: impl Fn(TcpStream) -> F + Send + 'static) -> SocketAddr
where
    F: Future<Output = ()> + Send + 'static,
{
    let listener = TcpListener::bind(socket).await.unwrap();
    let socket = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream));
        }
    });
    socket
}

/// Answers each connection's first bytes with these, and closes it.
pub async fn canned(scheme: &str, reply: impl Into<Bytes>) -> Rig {
    let reply = reply.into();
    let socket = listen("127.0.0.1:0", move |mut stream| {
        let reply = reply.clone();
        async move {
            let _ = stream.read(&mut [0; 4096]).await;
            let _ = stream.write_all(&reply).await;
        }
    });
    Rig::at(format!("{scheme}://{}", socket.await))
}

/// A port at which nothing listens, and which the kernel gives to nobody else while this lives.
pub struct Port {
    pub number: u16,
    _held: TcpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self { number: socket.local_addr().unwrap().port(), _held: socket }
    }

    /// Starts a program in the rig's folder, and waits until it listens here.
    pub async fn serve(&self, rig: &Rig, command: &str) -> Child {
        let mut spec = Spec::new(command.replace("PORT", &self.number.to_string()).split(' '));
        spec.folder = Some(rig.path().into());
        let child = Child::spawn(spec).await.unwrap();
        while TcpStream::connect(("127.0.0.1", self.number)).await.is_err() {
            assert!(
                child.ending().is_none(),
                "{}",
                String::from_utf8_lossy(&child.output().stderr)
            );
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        child
    }
}
