//! A stand-in for a third party: canned replies, and a record of what it was asked.

use std::{
    convert::Infallible,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use bytes::Bytes;
use http::{
    HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE, request::Parts,
};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use insitu_model::{StubReply, step::number};
use serde_json::{Map, json};

use super::{CopyOrder, CopyReport, Driver};
use crate::{
    Error, lock,
    relay::{LOOPBACK, Server},
};

const RECORD_PATH: &str = "/_insitu/requests";
const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_RECORD_BYTES: usize = 8 << 20;

type Reply = Response<Full<Bytes>>;

pub(super) struct Stub {
    server: Server,
    script: Arc<Script>,
}

struct Script {
    replies: Vec<StubReply>,
    base_path: String,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    received: u64,
    /// The requests as JSON, with commas between them.
    entries: String,
    incomplete: bool,
}

impl Stub {
    pub async fn start(order: &CopyOrder, replies: &[StubReply]) -> Result<Self, Error> {
        let base_path = order.original().map_or("", |live| live.base_path()).to_owned();
        let script = Script { replies: replies.to_vec(), base_path, record: Mutex::default() };
        let script = Arc::new(script);
        let shared = script.clone();
        let serve = move |client| {
            let script = shared.clone();
            let service = service_fn(move |request| script.clone().answer(request));
            async move {
                let server = auto::Builder::new(TokioExecutor::new());
                server
                    .serve_connection(TokioIo::new(client), service)
                    .await
                    .map_err(io::Error::other)
            }
        };
        let server = Server::start(LOOPBACK, serve).await;
        Ok(Self { server: server.map_err(Error::cannot("listen on loopback"))?, script })
    }
}

#[async_trait]
impl Driver for Stub {
    fn socket(&self) -> SocketAddr {
        self.server.socket
    }

    async fn ended(&self) {
        std::future::pending().await
    }

    /// Reads of the record are not counted.
    async fn stop(self: Box<Self>, _: &CopyOrder) -> CopyReport {
        CopyReport { requests: Some(lock(&self.script.record).received), ..CopyReport::default() }
    }
}

impl Script {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Reply, Infallible> {
        let (head, body) = request.into_parts();
        let full_path = head.uri.path();
        let below_base =
            full_path.strip_prefix(&self.base_path).filter(|rest| rest.starts_with('/'));
        let path = below_base.unwrap_or(full_path);
        if head.method == Method::GET && path == RECORD_PATH {
            return Ok(lock(&self.record).show());
        }
        let Ok(body) = Limited::new(body, MAX_BODY_BYTES).collect().await else {
            lock(&self.record).add(None);
            return Ok(text(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the body is cut off or over 1 MiB".into(),
            ));
        };
        let reply = self.replies.iter().find(|reply| matches(reply, &head.method, path));
        let entry = entry(&head, path, &body.to_bytes(), reply.is_some());
        lock(&self.record).add(Some(entry));
        let Some(reply) = reply else {
            let complaint = format!("the stub has no reply for {} {path}", head.method);
            return Ok(text(StatusCode::NOT_FOUND, complaint));
        };
        if let Some(delay) = reply.delay {
            tokio::time::sleep(*delay).await;
        }
        Ok(build(reply).unwrap_or_else(|e| text(StatusCode::INTERNAL_SERVER_ERROR, e.to_string())))
    }
}

impl Record {
    fn add(&mut self, entry: Option<String>) {
        self.received += 1;
        match entry.filter(|entry| self.entries.len() + entry.len() <= MAX_RECORD_BYTES) {
            Some(entry) if self.entries.is_empty() => self.entries = entry,
            Some(entry) => self.entries.extend([",", &entry]),
            None => self.incomplete = true,
        }
    }

    /// Fails if the record is incomplete, as a partial one could make a wrong assertion pass.
    fn show(&self) -> Reply {
        if self.incomplete {
            let complaint = "the record is incomplete: a body was cut off or over 1 MiB, \
                             or all requests together were over 8 MiB";
            return text(StatusCode::INSUFFICIENT_STORAGE, complaint.into());
        }
        as_json(text(StatusCode::OK, format!("[{}]", self.entries)))
    }
}

fn matches(reply: &StubReply, method: &Method, path: &str) -> bool {
    let fits = |pattern: &str| {
        pattern.strip_suffix('*').map_or(pattern == path, |start| path.starts_with(start))
    };
    reply.method.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(method.as_str()))
        && reply.path.as_deref().is_none_or(fits)
}

fn entry(head: &Parts, path: &str, body: &[u8], matched: bool) -> String {
    let joined = |name| {
        let values = head.headers.get_all(name).iter();
        values.map(|value| String::from_utf8_lossy(value.as_bytes())).collect::<Vec<_>>().join(", ")
    };
    let headers: Map<_, _> =
        head.headers.keys().map(|name| (name.to_string(), joined(name).into())).collect();
    let entry = json!({
        "method": head.method.as_str(),
        "path": path,
        "query": head.uri.query().unwrap_or_default(),
        "headers": headers,
        "body": String::from_utf8_lossy(body),
        "json": number::read(body, true).ok(),
        "matched": matched,
    });
    number::write(&entry)
}

fn build(reply: &StubReply) -> Result<Reply, http::Error> {
    let status = StatusCode::from_u16(reply.status.unwrap_or(200))?;
    let mut response = match &reply.json {
        Some(json) => as_json(text(status, number::write(json))),
        None => text(status, reply.body.clone().unwrap_or_default()),
    };
    for (name, value) in &reply.headers {
        response.headers_mut().insert(name.parse::<http::HeaderName>()?, value.parse()?);
    }
    Ok(response)
}

fn text(status: StatusCode, body: String) -> Reply {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response
}

fn as_json(mut response: Reply) -> Reply {
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
