use std::sync::{Arc, Mutex};

use insitu_model::Verdict::{Error, Inconc};
use tokio::net::TcpListener;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::{Request, service::InterceptorLayer, transport::Server};
use tonic_health::ServingStatus;

use crate::{rig::*, servers::*};

/// A health service with or without reflection, and the tag of each call to it.
async fn server(reflection: bool) -> (Rig, Arc<Mutex<Vec<String>>>) {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status("pump", ServingStatus::NotServing).await;
    let described = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .build_v1alpha();
    let tags = Arc::<Mutex<Vec<String>>>::default();
    let log = tags.clone();
    let note = move |request: Request<()>| {
        log.lock()
            .unwrap()
            .push(request.metadata().get("x-insitu-test").unwrap().to_str().unwrap().into());
        Ok(request)
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let rig = Rig::at(format!("grpc://{}", listener.local_addr().unwrap()));
    let router = Server::builder()
        .layer(InterceptorLayer::new(note))
        .add_service(health)
        .add_optional_service(described.ok().filter(|_| reflection));
    tokio::spawn(router.serve_with_incoming(TcpListenerStream::new(listener)));
    (rig, tags)
}

const WATCH: &str = "
    - grpc: { method: grpc.health.v1.Health/Watch, json: { service: pump }, messages: 1 }
      expect: { json: { $: [{ status: NOT_SERVING }] } }";

#[tokio::test]
async fn reflection_describes_a_stream_and_every_call_is_tagged() {
    let (rig, tags) = server(true).await;
    rig.passes(WATCH).await;
    assert_eq!(*tags.lock().unwrap(), [TOKEN; 3]);
    rig.fails("does not describe", "- grpc: shop.Orders/List").await;
    rig.fails("no such method", "- grpc: grpc.health.v1.Health/Other").await;
    rig.ends(Error, "`json` is not a", "- grpc: { method: health, json: { typo: 1 } }").await;
    rig.fails("no reply within", "- { grpc: grpc.health.v1.Health/Watch, timeout: 100ms }").await;
    server(false).await.0.ends(Error, "no reflection", WATCH).await;
}

#[tokio::test]
async fn the_health_check_needs_serving() {
    let (rig, _) = server(false).await;
    let check = |service, expect| {
        format!(
            "- {{ grpc: {{ method: health, json: {{ service: {service} }} }}, expect: {expect} }}"
        )
    };
    rig.passes("- grpc: health").await;
    rig.fails("expected SERVING, got NOT_SERVING", &check("pump", "{}")).await;
    rig.passes(&check("pump", "{ json: { $.status: NOT_SERVING } }")).await;
    rig.fails("got NotFound", &check("other", "{}")).await;
    rig.passes(&check("other", "{ status: NOT_FOUND }")).await;
}

#[tokio::test]
async fn a_status_that_the_component_did_not_send_meets_no_expectation() {
    let test = "- { grpc: health, expect: { status: { not: OK } } }";
    canned("grpc", "").await.fails("", test).await;
    let refusing = listen("127.0.0.1:0", async |stream| {
        let refuse = hyper::service::service_fn(async |_| {
            http::Response::builder()
                .status(403)
                .header("x-insitu-refused", "unknown token")
                .body(String::new())
        });
        let server = hyper::server::conn::http2::Builder::new(hyper_util::rt::TokioExecutor::new());
        let _ = server.serve_connection(hyper_util::rt::TokioIo::new(stream), refuse).await;
    });
    Rig::at(format!("grpc://{}", refusing.await)).ends(Inconc, "unknown token", test).await;
}
