//! What a tap copies, and that it never holds a request up.

use http::{Request, Version};
use http_body_util::BodyExt;
use insitu_gate::Tap;
use insitu_model::Route;
use insitu_proto::v1::{Exchange, RequestFilter, TapTerms, exchange::Ending, http_message::Kept};
use tokio::io::AsyncReadExt;

use crate::{
    component::body,
    rig::{Rig, TOKEN, begin, expect_ok, free_address, http2, send, url},
};

fn terms() -> TapTerms {
    TapTerms { exchanges_per_second: 1000, body_bytes_per_second: 1 << 30, ..TapTerms::default() }
}

/// Also returns how many were missed.
async fn drain(mut tap: Tap) -> (Vec<Exchange>, u64) {
    tap.finish();
    let (mut exchanges, mut missed) = (Vec::new(), 0);
    while let Some(batch) = tap.next().await.unwrap() {
        exchanges.extend(batch.exchanges);
        missed += batch.missed;
    }
    (exchanges, missed)
}

async fn echo(rig: &Rig, version: Version, target: &str, text: &str) {
    let request = Request::post(format!("http://archive{target}")).version(version);
    let request = request.header("Cookie", "session=7").body(body(text.to_owned())).unwrap();
    let reply = send(rig.address, request).await.into_body().collect().await.unwrap();
    assert!(reply.to_bytes() == text);
}

#[tokio::test]
async fn a_tap_has_whole_exchanges_and_an_outline_only_what_a_summary_needs() {
    let rig = Rig::start().await;
    let whole = rig.control.tap(terms()).await.unwrap();
    let outline = rig
        .control
        .tap(TapTerms { outline: true, fields: vec!["grpc-status".into()], ..terms() })
        .await
        .unwrap();
    let large = format!("[{}1]", "1,".repeat(1 << 19));
    for (version, text) in
        [(Version::HTTP_11, r#"{"a":1}"#), (Version::HTTP_2, "text"), (Version::HTTP_11, &large)]
    {
        echo(&rig, version, "/echo?key=secret", text).await;
    }

    let (whole, _) = drain(whole).await;
    assert_eq!(whole.len(), 3);
    for (exchange, text) in whole.iter().zip([Some(&br#"{"a":1}"#[..]), Some(b"text"), None]) {
        assert!(exchange.target.ends_with(b"/echo?key=secret"));
        assert_eq!((exchange.status, exchange.ending()), (200, Ending::Complete));
        assert_eq!(exchange.request().header("cookie"), Some(&b"session=7"[..]));
        assert_eq!([exchange.request(), exchange.reply()].map(|it| it.whole_body()), [text; 2]);
    }
    let (outline, _) = drain(outline).await;
    let kept: Vec<_> = outline.iter().map(|exchange| exchange.reply().kept()).collect();
    assert_eq!(kept, [Kept::Whole, Kept::Unwanted, Kept::None]);
    for exchange in outline {
        assert!(exchange.target.ends_with(b"/echo") && exchange.caller.is_empty());
        assert!(exchange.request.is_none() && exchange.reply().headers.is_empty());
    }
}

#[tokio::test]
async fn only_the_business_requests_that_were_asked_for_are_copied() {
    let rig = Rig::start().await;
    let only = vec![RequestFilter { method: "POST".into(), path_prefix: b"/write/".into() }];
    let tap = rig.control.tap(TapTerms { only, ..terms() }).await.unwrap();
    let _registration = rig.control.register(TOKEN, Route::Pass.into()).await.unwrap();
    for (path, token) in [("/write/test", Some(TOKEN)), ("/other", None), ("/write/real", None)] {
        assert_eq!(rig.post(path, token).await, 200);
    }
    let probe = Request::post("/write/probe").header("host", "a").header("user-agent", "insitu");
    assert_eq!(send(rig.address, probe.body(body("")).unwrap()).await.status(), 200);
    let (exchanges, missed) = drain(tap).await;
    let targets: Vec<_> = exchanges.iter().map(|exchange| &exchange.target[..]).collect();
    assert_eq!((targets, missed), (vec![&b"/write/real"[..]], 0));
}

#[tokio::test]
async fn a_copy_says_how_its_exchange_ended() {
    let rig = Rig::start().await;
    let tap = rig.control.tap(terms()).await.unwrap();
    let mut lease = rig.hold(rig.terms()).await.unwrap();
    let held = rig.begin_post("/write/held", None).await;
    lease.snapshot().await.unwrap();
    drop(lease);
    expect_ok(held).await;
    let slow = rig.begin_post("/slow/open", None).await;
    rig.component.slow_request_arrived().await;
    let (exchanges, _) = drain(tap).await;
    let seen: Vec<_> = exchanges.iter().map(|it| (it.status, it.ending(), it.held)).collect();
    assert_eq!(seen, [(200, Ending::Complete, true), (0, Ending::Open, false)]);
    rig.component.allow_slow_request();
    expect_ok(slow).await;

    let tap = rig.control.tap(terms()).await.unwrap();
    let head = "POST /redirect HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\nhalf";
    let mut unread = begin(rig.address, head).await;
    unread.read_exact(&mut [0; 12]).await.unwrap();
    let (exchanges, _) = drain(tap).await;
    assert_eq!((exchanges[0].status, exchanges[0].request().whole_body()), (307, None));

    let down = Rig::start_with(|config| config.upstream = url(free_address())).await;
    let tap = down.control.tap(terms()).await.unwrap();
    assert_eq!(down.post("/", None).await, 502);
    let (exchanges, _) = drain(tap).await;
    assert_eq!((exchanges[0].status, exchanges[0].ending()), (502, Ending::Failed));
}

#[tokio::test]
async fn a_tap_that_is_not_read_or_is_past_its_rate_misses_requests_and_delays_none() {
    let rig = Rig::start().await;
    let unread = rig.control.tap(terms()).await.unwrap();
    let slow = rig.control.tap(TapTerms { exchanges_per_second: 1, ..terms() }).await.unwrap();
    let (mut client, text) = (http2(rig.address).await, "x".repeat(500_000));
    for _ in 0..40 {
        let request = Request::post("http://archive/echo").body(body(text.clone())).unwrap();
        let reply = client.send_request(request).await.unwrap().into_body().collect().await;
        assert_eq!(reply.unwrap().to_bytes().len(), text.len());
    }
    let (exchanges, missed) = drain(unread).await;
    let kept: usize =
        exchanges.iter().map(|it| it.request().body.len() + it.reply().body.len()).sum();
    assert!(exchanges.len() as u64 + missed == 40 && kept < 24 << 20, "{kept} bytes");
    let (exchanges, missed) = drain(slow).await;
    assert!(exchanges.len() as u64 + missed == 40 && exchanges.len() >= 5 && missed > 0);
}
