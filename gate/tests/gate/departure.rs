//! Clients that leave, cancel or close their sending side.

use std::future::poll_fn;

use http::{Request, Version};
use tokio::io::AsyncWriteExt;

use crate::{component::body, rig::*, script::*};

#[tokio::test]
async fn a_half_close_reaches_the_upstream_and_its_answer_comes_back() {
    let script = Script::start().await;
    for method in ["GET", "POST"] {
        let (mut client, mut upstream) = script.open(&format!("{method} / HTTP/1.1\r\n\r\n")).await;
        client.0.shutdown().await.unwrap();
        assert_eq!(upstream.rest().await, "");
        upstream.send(OK).await;
        assert_eq!(client.rest().await, OK);
    }
    script.rig.control.hold(TOKEN, script.rig.terms()).await.unwrap();
}

#[tokio::test]
async fn an_abandoned_long_poll_is_cancelled_and_not_sent_again() {
    let script = Script::start().await;
    let (_, mut upstream) = script.open("GET /poll HTTP/1.1\r\n\r\n").await;
    assert_eq!(upstream.rest().await, "");
    drop(upstream);
    script.rig.control.hold(TOKEN, script.rig.terms()).await.unwrap();
}

#[tokio::test]
async fn a_cancelled_write_keeps_a_hold_off_although_its_connection_has_ended() {
    let script = Script::start().await;
    let (_, mut upstream) = script.open("POST / HTTP/1.1\r\n\r\n").await;
    assert_eq!(upstream.rest().await, "");
    drop(upstream);
    script.assert_cannot_be_held().await;

    let rig = script.rig.restart().await;
    let held = rig.control.hold(TOKEN, rig.terms()).await;
    assert!(matches!(held, Err(insitu_gate::Error::Busy(_))), "and its successor's too");
}

#[tokio::test]
async fn a_reset_stream_is_cancelled_in_either_version() {
    let script = Script::start().await;
    let mut client = http2(script.rig.address).await;
    let mut call = |kind| {
        let request = Request::post("http://a/").version(Version::HTTP_2);
        client.send_request(request.header("content-type", kind).body(body("")).unwrap())
    };
    let response = call("text/plain");
    let mut upstream = script.accept().await;
    upstream.head().await;
    drop(response);
    assert_eq!(upstream.rest().await, "");

    let response = call("application/grpc");
    let mut server = h2::server::handshake(script.accept().await.0).await.unwrap();
    let (_request, mut respond) = server.accept().await.unwrap().unwrap();
    tokio::spawn(async move { server.accept().await.is_some() });
    drop(response);
    assert_eq!(poll_fn(|context| respond.poll_reset(context)).await.unwrap(), h2::Reason::CANCEL);
}
