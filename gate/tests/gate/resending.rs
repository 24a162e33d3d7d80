//! A request is sent again only where that is safe.

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response, Version};
use http_body_util::BodyExt;
use insitu_gate::{Error, Protocol};
use insitu_model::Route;

use crate::{component::body, rig::*, script::*};

fn request(method: &str, headers: &str) -> String {
    format!("{method} / HTTP/1.1\r\n{headers}Content-Length: 4\r\n\r\nbody")
}

#[tokio::test]
async fn an_idempotent_request_is_sent_once_more_with_its_body() {
    let script = Script::start().await;
    for (method, is_answered) in [("GET", true), ("PUT", true), ("DELETE", false)] {
        let (mut client, mut first) = script.open(&request(method, "")).await;
        first.until("body").await;
        drop(first);
        let mut second = script.accept().await;
        assert!(second.until("\r\n\r\nbody").await.starts_with(method));
        if is_answered {
            second.send("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n").await;
        }
        drop(second);
        assert!(client.head().await.contains(if is_answered { " 200 " } else { " 502 " }));
    }
    assert!(script.upstream.accept().now_or_never().is_none());
}

#[tokio::test]
async fn a_post_and_any_write_of_a_test_are_sent_once() {
    let script = Script::start().await;
    let _passing = script.rig.control.register(TOKEN, Route::Pass.into()).await.unwrap();
    for request in [request("POST", ""), request("PUT", &format!("X-Insitu-Test: {TOKEN}\r\n"))] {
        let (mut client, _) = script.open(&request).await;
        assert!(client.head().await.contains(" 502 "));
    }
    assert!(script.upstream.accept().now_or_never().is_none());
}

#[tokio::test]
async fn a_post_keeps_off_an_idle_connection() {
    let script = Script::start().await;
    let (mut client, mut idle) = script.open("GET / HTTP/1.1\r\n\r\n").await;
    idle.send(OK).await;
    client.until("ok").await;
    client.send(request("POST", "")).await;
    assert_eq!(idle.rest().await, "");
    assert!(script.accept().await.head().await.starts_with("POST"));
}

#[tokio::test]
async fn a_connection_is_used_again_only_if_its_body_was_accepted() {
    for (status, is_reused) in [("200 OK", true), ("401 Unauthorized", false)] {
        let script = Script::start().await;
        let (mut client, mut first) = script.open(&request("PUT", "")).await;
        first.until("body").await;
        first.send(format!("HTTP/1.1 {status}\r\nContent-Length: 2\r\n\r\nok")).await;
        client.until("\r\n\r\nok").await;
        client.send("GET / HTTP/1.1\r\n\r\n").await;
        let mut next = if is_reused { first } else { script.accept().await };
        assert!(next.head().await.starts_with("GET"));
    }
}

#[tokio::test]
async fn a_stream_that_http2_refused_is_sent_again_whatever_its_method() {
    let script = Script::start_with(|config| config.upstream_protocol = Protocol::Http2).await;
    let request = Request::post("http://a/").version(Version::HTTP_2).body(body("order")).unwrap();
    let response = tokio::spawn(send(script.rig.address, request));

    // Empty SETTINGS, then a GOAWAY whose last stream is 0.
    let mut leaving = script.accept().await;
    leaving.until("order").await;
    leaving.send(b"\0\0\0\x04\0\0\0\0\0\0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\0").await;

    let mut server = h2::server::handshake(script.accept().await.0).await.unwrap();
    server.accept().await.unwrap().unwrap().1.send_reset(h2::Reason::REFUSED_STREAM);
    let (mut request, mut respond) = server.accept().await.unwrap().unwrap();
    tokio::spawn(async move { server.accept().await.is_some() });
    let order: Bytes = request.body_mut().data().await.unwrap().unwrap();
    respond.send_response(Response::new(()), false).unwrap().send_data(order, true).unwrap();
    assert_eq!(response.await.unwrap().collect().await.unwrap().to_bytes(), "order");
}

#[tokio::test]
async fn a_business_write_without_an_answer_keeps_a_hold_off_and_a_read_does_not() {
    let script = Script::start().await;
    let (mut client, mut upstream) = script.open("GET / HTTP/1.1\r\n\r\n").await;
    upstream.send("nonsense\r\n\r\n").await;
    assert!(client.head().await.contains(" 502 "));
    let lease = script.rig.control.hold(TOKEN, script.rig.terms()).await.unwrap();
    lease.release().await.unwrap();

    let (mut client, _) = script.open(&request("POST", "")).await;
    assert!(client.head().await.contains(" 502 "));
    script.assert_cannot_be_held().await;
}

#[tokio::test]
async fn only_a_test_request_that_was_never_sent_is_over_without_an_answer() {
    let write = request("POST", &format!("X-Insitu-Test: {TOKEN}\r\n"));
    for answer in [Some(""), Some("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart"), None] {
        let script = Script::start().await;
        let mut lease = script.rig.control.hold(TOKEN, script.rig.terms()).await.unwrap();
        lease.snapshot().await.unwrap();
        if let Some(answer) = answer {
            let (mut client, mut upstream) = script.open(&write).await;
            upstream.until("body").await;
            upstream.send(answer).await;
            drop(upstream);
            client.head().await;
            assert!(matches!(lease.revoke().await, Err(Error::NotDrained(_))));
        } else {
            drop(script.upstream);
            assert_eq!(script.rig.post("/", Some(TOKEN)).await, 502);
        }
        assert_eq!(lease.release().await.unwrap().dirty.is_some(), answer.is_some());
    }
}
