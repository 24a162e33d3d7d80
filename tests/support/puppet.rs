//! A server inside the test, whose answers the test sets and whose requests it reads.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, Uri},
    middleware::{Next, from_fn},
    response::Response,
};
use tokio::{runtime::Runtime, sync::watch};

#[derive(Default)]
struct Script {
    /// By path. Any other path answers 200.
    answers: watch::Sender<HashMap<String, (u16, String)>>,
    /// Path and body.
    requests: Mutex<Vec<(String, String)>>,
    hosts: Mutex<BTreeSet<String>>,
}

pub struct Puppet {
    pub url: String,
    script: Arc<Script>,
    _runtime: Runtime,
}

impl Puppet {
    /// In place of a status: requests wait until the path gets another answer.
    pub const STALL: u16 = 0;

    pub fn start() -> Self {
        Self::start_on("127.0.0.1:0")
    }

    pub fn start_on(address: &str) -> Self {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind(address)).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let script = Arc::new(Script::default());
        let router =
            Router::new().fallback(answer).layer(from_fn(echo_tag)).with_state(script.clone());
        runtime.spawn(axum::serve(listener, router).into_future());
        Self { url, script, _runtime: runtime }
    }

    pub fn set(&self, path: &str, status: u16, body: &str) {
        self.script.answers.send_modify(|all| drop(all.insert(path.into(), (status, body.into()))));
    }

    /// Each `Host` that a request has had.
    pub fn hosts(&self) -> Vec<String> {
        self.script.hosts.lock().unwrap().iter().cloned().collect()
    }

    /// The body of each request to this path so far.
    pub fn heard(&self, path: &str) -> Vec<String> {
        let requests = self.script.requests.lock().unwrap();
        requests.iter().filter(|(at, _)| at == path).map(|(_, body)| body.clone()).collect()
    }
}

async fn answer(
    State(script): State<Arc<Script>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, String) {
    script.hosts.lock().unwrap().extend(headers.get("host").map(|it| it.to_str().unwrap().into()));
    let mut answers = script.answers.subscribe();
    let mut request = Some((uri.path().to_owned(), body));
    loop {
        let answer = answers.borrow_and_update().get(uri.path()).cloned();
        script.requests.lock().unwrap().extend(request.take());
        match answer.unwrap_or((200, String::new())) {
            (Puppet::STALL, _) => answers.changed().await.unwrap(),
            (status, body) => return (StatusCode::from_u16(status).unwrap(), body),
        }
    }
}

/// Answers the tag probe as a test-aware service does.
pub async fn echo_tag(request: Request, next: Next) -> Response {
    let token = request.headers().get("x-insitu-test").cloned();
    let mut reply = next.run(request).await;
    token.map(|token| reply.headers_mut().insert("x-insitu-test", token));
    reply
}
