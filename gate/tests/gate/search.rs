//! Tokens outside the tag: in a trace id, and in an untagged request's data.

use std::time::Duration;

use http::{Request, Version};
use http_body_util::BodyExt;
use insitu_gate::Routing;
use insitu_model::{Definition, Loss, Mark, Route, WriteValues};

use crate::{
    component::body,
    rig::{Rig, begin, read_all, send},
    script::{Script, Wire},
};

const WRITING: &str = "7e57da7a7a900123456789abcdef0123";
const OTHER: &str = "7e57da7a7a90ffffffffffffffffffff";
const READ_ONLY: &str = "0b5e0123456789abcdef0123456789ab";

fn across_a_hop() -> Routing {
    let hop = Mark::lost_tag(&Definition::default(), "front", "archive", Loss::Stopped);
    Routing { hops: vec![hop], ..Route::Pass.into() }
}

async fn status(rig: &Rig, method: &str, path: &str, header: &str, text: &str) -> String {
    let head =
        format!("{method} {path} HTTP/1.1\r\nhost: a\r\nconnection: close\r\nx-note: {header}");
    let request = format!("{head}\r\ncontent-length: {}\r\n\r\n{text}", text.len());
    read_all(begin(rig.address, &request).await).await[9..12].into()
}

#[tokio::test]
async fn an_untagged_request_is_stopped_wherever_it_has_the_token() {
    let rig = Rig::start().await;
    let routing = across_a_hop();
    let (stopped, registration) =
        (routing.stopped.clone(), rig.control.register(WRITING, routing).await.unwrap());
    for (token, expected) in [(OTHER, "200"), (WRITING, "403")] {
        assert_eq!(status(&rig, "POST", &format!("/write/{token}"), "", "").await, expected);
        assert_eq!(status(&rig, "GET", &format!("/?q=7e57{token}"), "", "").await, expected);
        assert_eq!(status(&rig, "POST", "/write/header", token, "").await, expected);
        assert_eq!(
            status(&rig, "POST", "/write/body", "", &format!("note={token}")).await,
            expected
        );
    }
    assert_eq!(rig.component.lines(), [OTHER, "header", "body"]);
    stopped.cancelled().await;
    assert_eq!(registration.end().await.unwrap().stopped, 4);

    // After the test, an operator may look for its data, and still nothing may write it.
    assert_eq!(status(&rig, "GET", &format!("/?q={WRITING}"), "", "").await, "200");
    assert_eq!(status(&rig, "POST", "/write/late", "", WRITING).await, "403");
}

#[tokio::test]
async fn a_token_that_comes_late_and_in_pieces_never_gets_through_whole() {
    let script = Script::start().await;
    let _registration = script.rig.control.register(WRITING, across_a_hop()).await.unwrap();
    let head = "POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n";
    let (mut client, mut upstream) =
        script.open(&format!("{head}10\r\n{}\r\n", &WRITING[..16])).await;
    upstream.until(&WRITING[..16]).await;
    client.send(format!("10\r\n{}\r\n0\r\n\r\n", &WRITING[16..])).await;
    assert_eq!(upstream.rest().await, "\r\n");
    assert!(client.head().await.starts_with("HTTP/1.1 403"));
}

#[tokio::test]
async fn business_is_not_altered_or_stalled_by_the_search() {
    let rig = Rig::start().await;
    let _registration = rig.control.register(WRITING, across_a_hop()).await.unwrap();
    for (version, length) in
        [(Version::HTTP_11, 10), (Version::HTTP_11, 3 << 20), (Version::HTTP_2, 3 << 20)]
    {
        let text: String = "7e57da7a7a90 ".chars().cycle().take(length).collect();
        let request = Request::post("http://a/").version(version).body(body(text.clone())).unwrap();
        let echoed = send(rig.address, request).await.collect().await.unwrap().to_bytes();
        assert!(echoed == text, "{version:?}, {length} bytes");
    }

    // Neither client sends its body before the upstream has answered the head.
    let script = Script::start().await;
    let _registration = script.rig.control.register(WRITING, across_a_hop()).await.unwrap();
    for framing in ["expect: 100-continue\r\ncontent-length: 4", "content-length: 4"] {
        let (mut client, mut upstream) =
            script.open(&format!("POST / HTTP/1.1\r\nhost: a\r\n{framing}\r\n\r\n")).await;
        client.send("body").await;
        upstream.until("body").await;
    }
}

#[tokio::test]
async fn a_known_trace_id_restores_the_tag_and_an_unknown_read_only_tag_is_taken_off() {
    let script = Script::start().await;
    let registration = script.rig.control.register(WRITING, across_a_hop()).await.unwrap();
    let passed_on = async |headers: String| {
        let _client =
            script.client(&format!("POST / HTTP/1.1\r\nhost: a\r\n{headers}\r\n\r\n")).await;
        script.accept().await.head().await.to_lowercase()
    };
    let trace = |id: &str| format!("traceparent: 00-{id}-00f067aa0ba902b7-01");

    let head =
        passed_on(format!("{}\r\nbaggage: a=1,insitu-test={READ_ONLY}", trace(WRITING))).await;
    for header in [
        trace(WRITING),
        format!("x-insitu-test: {WRITING}"),
        format!("baggage: insitu-test={WRITING},a=1"),
    ] {
        assert!(head.contains(&format!("{header}\r\n")), "{head}");
    }
    let business = trace("7e57ffffffffffffffffffffffffffff");
    let head = passed_on(business.clone()).await;
    assert!(head.contains(&business) && !head.contains("insitu"), "{head}");
    let unknown = format!("POST / HTTP/1.1\r\nhost: a\r\n{}\r\n\r\n", trace(OTHER));
    assert!(script.client(&unknown).await.head().await.starts_with("HTTP/1.1 403"));
    let head =
        passed_on(format!("x-insitu-test: {READ_ONLY}\r\nbaggage: insitu-test={READ_ONLY},a=1"))
            .await;
    assert!(head.contains("baggage: a=1\r\n") && !head.contains("insitu"), "{head}");
    assert_eq!(registration.end().await.unwrap().tagged, 1);
}

#[tokio::test]
async fn traffic_is_not_quiet_while_a_request_is_open() {
    let rig = Rig::start().await;
    let registration = rig.control.register(WRITING, across_a_hop()).await.unwrap();
    let _slow = rig.begin_post("/slow/test", Some(WRITING)).await;
    rig.component.slow_request_arrived().await;
    let mut quiet = std::pin::pin!(registration.until_quiet(Duration::from_millis(1)));
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut quiet).await.is_err());
    rig.component.allow_slow_request();
    quiet.await;
    assert_eq!(rig.component.lines(), ["test"]);
}

#[tokio::test]
async fn a_released_token_is_dropped_also_from_a_client_that_expects_to_continue() {
    let rig = Rig::start().await;
    rig.control.register(WRITING, across_a_hop()).await.unwrap().end().await.unwrap();
    assert_eq!(status(&rig, "POST", "/write/late", "", WRITING).await, "403");
    rig.control.release_late(false).await.unwrap();
    let head = "POST /write/late HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 32\r\n\r\n";
    let mut client = Wire(begin(rig.address, head).await);
    assert!(client.head().await.starts_with("HTTP/1.1 100"));
    client.send(WRITING).await;
    assert!(client.head().await.contains("x-insitu-dropped"));
    assert!(rig.component.lines().is_empty());
}

#[tokio::test]
async fn a_write_with_all_the_values_of_an_unmarked_one_is_counted_and_never_stopped() {
    let rig = Rig::start().await;
    let unmarked = vec![WriteValues(vec!["Probe".into(), "17".into()])];
    let routing = Routing { unmarked, ..across_a_hop() };
    let registration = rig.control.register(WRITING, routing).await.unwrap();
    for (method, path, text) in [
        ("POST", "/", r#"{"name":"Probe-audit","age":17}"#),
        ("PUT", "/?name=Mr%20Probe&age=17", ""),
        ("POST", "/", r#"{"name":"Probe","age":170}"#),
        ("GET", "/?name=Probe&age=17", ""),
    ] {
        assert_eq!(status(&rig, method, path, "", text).await, "200");
    }
    let counts = registration.end().await.unwrap();
    assert_eq!((counts.untagged, counts.alike, counts.leaked), (3, 2, 0));
}

#[tokio::test]
async fn a_tagged_write_without_the_token_is_not_passed_on_unless_it_can_be_saved() {
    let rig = Rig::start().await;
    let state = rig.config.folder.join("state").join(&rig.control.info().id);
    std::fs::write(state.join("diverted"), "not a folder").unwrap();
    let registration = rig.control.register(WRITING, across_a_hop()).await.unwrap();
    assert_eq!(rig.post("/write/business", Some(WRITING)).await, 403);
    assert_eq!(rig.post(&format!("/write/{WRITING}"), Some(WRITING)).await, 200);
    assert_eq!(rig.component.lines(), [WRITING]);
    assert_eq!(registration.end().await.unwrap().unsaved, 1);
}
