//! One check, and a server that times its arrival.

use std::{sync::mpsc, time::Instant};

use axum::{middleware::from_fn, routing::any};
use insitu_proto::{Link, v1::Submission};
use tokio::runtime::Runtime;

use crate::support::{World, echo_tag};

/// A server that tells when each check arrives. It answers probes too, but does not tell of them.
pub fn stopwatch_server(runtime: &Runtime) -> (String, mpsc::Receiver<Instant>) {
    let (arrived, arrivals) = mpsc::channel();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let check = any(move || {
        arrived.send(Instant::now()).unwrap();
        std::future::ready(())
    });
    let router = axum::Router::new().route("/check", check).fallback(()).layer(from_fn(echo_tag));
    runtime.spawn(axum::serve(listener, router).into_future());
    (address, arrivals)
}

pub fn one_check(world: &World, address: &str, method: &str) {
    world.system(format!(
        "components: {{ web: {{ node: n0, address: '{address}', test_aware: true }} }}
tests: {{ check: {{ covers: web, steps: {{ http: {{ method: {method}, path: /check }} }} }} }}"
    ));
}

pub async fn run_to_its_end(link: &Link, submission: &Submission) {
    let name = link.control().start(submission.clone()).await.unwrap().into_inner();
    let mut events = link.control().follow(name).await.unwrap().into_inner();
    while events.message().await.unwrap().is_some() {}
}
