//! Client and upstream see each other's messages as they would without a gate.

use http::{Request, Version};
use tokio::io::AsyncWriteExt;

use crate::{component::body, rig::*, script::*};

const ADDED: &str = "X-Forwarded-For: 127.0.0.1\r\nX-Forwarded-Proto: http\r\n\r\n";

#[tokio::test]
async fn targets_names_order_and_reasons_are_kept() {
    let script = Script::start().await;
    let mut client = script.client("").await;
    let many: String = (0..300).map(|number| format!("N{number}: 1\r\n")).collect();
    let rest = format!(" HTTP/1.1\r\nZz: 1\r\nhOsT: a\r\nSOAPAction: b\r\nzZ: 2\r\n{many}");
    client.send([b"GET //a/../b?q=\"<x>\"`{\xe9}%zz#f", rest.as_bytes(), b"\r\n"].concat()).await;
    let mut upstream = script.accept().await;
    assert_eq!(
        upstream.head().await,
        format!("GET //a/../b?q=\"<x>\"`{{\u{e9}}}%zz#f{rest}{ADDED}")
    );
    let head = "HTTP/1.1 299 Fine by me\r\nETag: x\r\ncontent-LENGTH: 0\r\nWWW-a: 1\r\n\r\n";
    upstream.send(head).await;
    assert_eq!(client.head().await, head);
}

#[tokio::test]
async fn interim_responses_and_trailers_pass() {
    let script = Script::start().await;
    let head =
        "POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n";
    let (mut client, mut upstream) = script.open(head).await;
    for interim in
        ["HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n", "HTTP/1.1 100 Continue\r\n\r\n"]
    {
        upstream.send(interim).await;
        assert_eq!(client.head().await, interim);
    }
    let body = "1\r\na\r\n0\r\nNot-Announced: 1\r\n\r\n";
    client.send(body).await;
    assert_eq!(upstream.head().await, body);
    let response = format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{body}");
    upstream.send(&response).await;
    assert_eq!(client.until(body).await, response);
}

#[tokio::test]
async fn an_http2_client_gets_interim_responses() {
    let script = Script::start().await;
    let request = Request::get("http://a/").body(()).unwrap();
    let mut response = script.http2().await.send_request(request, true).unwrap().0;
    let mut upstream = script.accept().await;
    upstream.head().await;
    upstream.send(format!("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n{OK}")).await;
    let hints = std::future::poll_fn(|context| response.poll_informational(context)).await;
    assert_eq!(hints.unwrap().unwrap().headers()["link"], "</a>");
    assert_eq!(response.await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_body_that_was_not_asked_for_cannot_become_a_request() {
    for status in [417, 200] {
        let script = Script::start().await;
        let head = "POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 99\r\n\r\n";
        let (mut client, mut upstream) = script.open(head).await;
        upstream.send(format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n")).await;
        assert!(client.head().await.starts_with(&format!("HTTP/1.1 {status}")));
        client.send("POST /unseen HTTP/1.1\r\n\r\n").await;
        assert_eq!((upstream.rest().await, client.rest().await), Default::default());
    }
}

#[tokio::test]
async fn an_early_refusal_reaches_a_client_that_sends_its_whole_body_first() {
    let script = Script::start().await;
    let (mut client, mut upstream) =
        script.open("POST / HTTP/1.1\r\nContent-Length: 30000000\r\n\r\n").await;
    tokio::join!(client.send(vec![0; 30_000_000]), async move {
        upstream.until("\0").await;
        upstream.send("HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno").await;
    });
    let response = client.rest().await;
    assert!(response.starts_with("HTTP/1.1 413") && response.ends_with("no"), "{response}");
}

#[tokio::test]
async fn an_upload_goes_on_after_it_was_accepted() {
    let script = Script::start().await;
    let (mut client, mut upstream) =
        script.open("POST / HTTP/1.1\r\nContent-Length: 4\r\n\r\n").await;
    upstream.send(OK).await;
    assert_eq!(client.until("ok").await, OK);
    client.send("late").await;
    assert_eq!(upstream.until("e").await, "late");
}

#[tokio::test]
async fn an_http2_upload_that_stops_at_its_response_is_reset_without_error() {
    let script = Script::start().await;
    let request = Request::post("http://a/").body(()).unwrap();
    let (response, mut upload) = script.http2().await.send_request(request, false).unwrap();
    let mut upstream = script.accept().await;
    upstream.head().await;
    upstream.send(OK).await;
    let _response = response.await.unwrap();
    let reset = std::future::poll_fn(|context| upload.poll_reset(context)).await;
    assert_eq!(reset.unwrap(), h2::Reason::NO_ERROR);
}

#[tokio::test]
async fn a_response_that_breaks_off_does_not_look_complete() {
    let script = Script::start().await;
    let begun = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n";
    let (mut client, mut upstream) = script.open("GET / HTTP/1.1\r\n\r\n").await;
    upstream.send(begun).await;
    drop(upstream);
    assert_eq!(client.rest().await, begun);

    let request = Request::get("http://a/").version(Version::HTTP_2).body(body("")).unwrap();
    let (response, upstream) = tokio::join!(send(script.rig.address, request), async {
        let mut upstream = script.accept().await;
        upstream.head().await;
        upstream.send(begun).await;
        upstream
    });
    drop(upstream);
    assert!(http_body_util::BodyExt::collect(response).await.is_err());
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order_after_a_half_close() {
    let rig = Rig::start().await;
    let requests = "POST /write/a HTTP/1.1\r\n\r\n\r\nHEAD /write/b HTTP/1.1\r\n\r\nGET /write/c HTTP/1.0\r\n\r\n";
    let mut client = begin(rig.address, requests).await;
    client.shutdown().await.unwrap();
    let responses = read_all(client).await;
    assert_eq!((responses.matches(" 200 ").count(), responses.matches("written").count()), (3, 2));
    assert_eq!(rig.component.lines(), ["a", "b", "c"]);
}

#[tokio::test]
async fn malformed_requests_are_rejected_with_the_cause() {
    let rig = Rig::start().await;
    let large = format!("GET / HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(70_000));
    let chunked = "POST /slow/a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nz\r\n";
    for (request, status, cause) in
        [(&*large, 431, "64 KiB"), (chunked, 400, "chunk"), ("\x16\x03", 400, "HTTP/1")]
    {
        let response = read_all(begin(rig.address, request).await).await;
        assert!(
            response.contains(&format!(" {status} ")) && response.contains(cause),
            "{response}"
        );
    }
}
