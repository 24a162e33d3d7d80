//! A gate without an agent is an ordinary proxy.

use bytes::Bytes;
use http::{HeaderMap, Request, Version};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper_util::rt::TokioIo;
use insitu_gate::{Config, Error, Gate, Protocol, tag};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::{component::body, rig::*};

#[tokio::test]
async fn hop_by_hop_headers_stay_behind_and_all_others_pass() {
    let rig = Rig::start().await;
    let request = Request::put("/echo?q=%20")
        .header("host", "archive.example")
        .header("connection", "secret, content-length, host")
        .header("secret", "1")
        .header("keep-alive", "timeout=5")
        .header("te", "gzip, trailers")
        .header("twice", "a")
        .header("twice", "b");
    let (head, rest) = send(rig.address, request.body(body("hello")).unwrap()).await.into_parts();
    assert_eq!(head.headers["saw"], "PUT /echo?q=%20 HTTP/1.1");
    assert_eq!(head.headers["saw-host"], "archive.example");
    assert_eq!(head.headers["saw-te"], "trailers");
    assert_eq!(head.headers.get_all("saw-twice").iter().collect::<Vec<_>>(), ["a", "b"]);
    for name in ["saw-secret", "saw-connection", "saw-keep-alive", "private"] {
        assert!(!head.headers.contains_key(name), "{name}");
    }
    assert_eq!(rest.collect().await.unwrap().to_bytes(), "hello");
}

#[tokio::test]
async fn a_request_with_two_lengths_is_not_forwarded_with_both() {
    let rig = Rig::start().await;
    let (length, chunked) = ("content-length: 3\r\n", "transfer-encoding: chunked\r\n");
    for framing in [[length, chunked].concat(), [chunked, length].concat()] {
        let head = format!("POST /echo HTTP/1.1\r\nhost: a\r\nconnection: close\r\n{framing}");
        let request = format!("{head}\r\n5\r\nhello\r\n0\r\n\r\n");
        let response = read_all(begin(rig.address, &request).await).await;
        assert!(!response.contains("saw-content-length"), "{response}");
        assert!(response.contains("hello") || response.starts_with("HTTP/1.1 400"), "{response}");
    }
}

#[tokio::test]
async fn bodies_stream_both_ways_and_keep_their_trailers() {
    let rig = Rig::start().await;
    let cases = [
        (Version::HTTP_11, "text/plain", "POST /echo HTTP/1.1"),
        (Version::HTTP_2, "text/plain", "POST /echo HTTP/1.1"),
        (Version::HTTP_2, "application/grpc+proto", "POST http://archive/echo HTTP/2.0"),
    ];
    for (version, kind, onward) in cases {
        let (frames, outgoing) = tokio::sync::mpsc::unbounded_channel();
        let request = Request::post("http://archive/echo")
            .version(version)
            .header("content-type", kind)
            .header("te", "trailers")
            .header("trailer", "checksum")
            .body(StreamBody::new(UnboundedReceiverStream::new(outgoing)).boxed_unsync());
        let mut response = send(rig.address, request.unwrap()).await;
        assert_eq!(response.headers()["saw"], onward);
        for word in ["one", "two"] {
            frames.send(Ok(Frame::data(Bytes::from(word)))).unwrap();
            assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), word);
        }
        let trailers = HeaderMap::from_iter([("checksum".parse().unwrap(), 7.into())]);
        frames.send(Ok(Frame::trailers(trailers.clone()))).unwrap();
        drop(frames);
        assert_eq!(response.collect().await.unwrap().trailers(), Some(&trailers), "{onward}");
    }
}

#[tokio::test]
async fn a_large_body_arrives_whole() {
    let rig = Rig::start().await;
    let large: Bytes = (0..8_000_000u32).map(|index| (index % 251) as u8).collect();
    let request = Request::post("/echo").body(body(large.clone())).unwrap();
    assert!(send(rig.address, request).await.collect().await.unwrap().to_bytes() == large);
}

#[tokio::test]
async fn messages_take_the_form_of_the_next_hop() {
    let rig = Rig::start().await;
    let request = Request::get("http://archive:81/echo").version(Version::HTTP_2);
    let request = request.header("cookie", "a=1").header("cookie", "b=2");
    let response = send(rig.address, request.body(body("")).unwrap()).await;
    assert_eq!(response.headers()["saw-host"], "archive:81");
    assert_eq!(response.headers()["saw-cookie"], "a=1; b=2");
    assert!(!response.headers().contains_key("saw-transfer-encoding"));

    let old = read_all(begin(rig.address, "GET /stream/a HTTP/1.0\r\n\r\n").await);
    rig.component.allow_slow_request();
    let old = old.await;
    assert!(old.ends_with("\r\n\r\nwritten") && !old.contains("chunked"), "{old}");

    let head = send(rig.address, Request::head("/write/a").body(body("")).unwrap()).await;
    assert_eq!(head.headers()["content-length"], "7");

    let rig = Rig::start_with(|config| {
        config.upstream_protocol = Protocol::Http2;
        config.upstream = format!("{}base/", config.upstream).parse().unwrap();
    });
    let response = send(rig.await.address, post("/echo?a", None)).await;
    assert_eq!(response.headers()["saw"], "POST http://archive/base/echo?a HTTP/2.0");
}

#[tokio::test]
async fn an_upgrade_becomes_a_tunnel_unless_it_would_hide_requests() {
    let rig = Rig::start().await;
    let upgrade = |path, protocol| {
        let request = Request::get(path).header("connection", "keep-alive, Upgrade");
        send(rig.address, request.header("upgrade", protocol).body(body("")).unwrap())
    };
    let response = upgrade("/socket", "websocket").await;
    assert_eq!(response.headers()["upgrade"], "websocket");
    let mut tunnel = TokioIo::new(hyper::upgrade::on(response).await.unwrap());
    tunnel.write_u64(42).await.unwrap();
    assert_eq!(tunnel.read_u64().await.unwrap(), 42);

    assert!(!upgrade("/echo", "h2c").await.headers().contains_key("saw-upgrade"));
}

#[tokio::test]
async fn what_cannot_be_forwarded_gets_a_status_of_its_own() {
    let rig = Rig::start_with(|config| config.upstream = url(free_address())).await;
    let response = send(rig.address, post("/", None)).await;
    assert_eq!(response.status(), 502);
    assert!(response.headers()[tag::FAILED].to_str().unwrap().contains("cannot connect"));

    let tunnel = "CONNECT archive:80 HTTP/1.1\r\nconnection: close\r\n\r\n";
    assert!(read_all(begin(rig.address, tunnel).await).await.starts_with("HTTP/1.1 501"));
    assert!(
        read_all(begin(rig.address, "not http\r\n\r\n").await).await.starts_with("HTTP/1.1 400")
    );
}

#[tokio::test]
async fn clients_past_the_limit_wait_and_are_then_served() {
    let rig = Rig::start_with(|config| config.max_connections = 1).await;
    let first = begin_post(rig.address, "/slow/first", None).await;
    rig.component.slow_request_arrived().await;
    let second = begin_post(rig.address, "/write/second", None).await;
    rig.dirty().await;
    rig.component.allow_slow_request();
    expect_ok(first).await;
    expect_ok(second).await;
    assert_eq!(rig.component.lines(), ["first", "second"]);
}

#[tokio::test]
async fn shutdown_lets_requests_finish_and_its_successor_waits_for_them() {
    let rig = Rig::start().await;
    let _idle = TcpStream::connect(rig.address).await.unwrap();
    let open = rig.begin_post("/slow/business", None).await;
    rig.component.slow_request_arrived().await;
    rig.shutdown.cancel();
    until(async || insitu_gate::discover(&rig.config.folder).await.is_empty().then_some(())).await;

    let successor = rig.twin().await;
    assert_eq!(successor.control.info().id, rig.control.info().id);
    assert!(matches!(successor.control.hold(TOKEN, rig.terms()).await, Err(Error::Busy(_))));
    rig.component.allow_slow_request();
    expect_ok(open).await;
    rig.serving.await.unwrap();
    until(async || successor.control.hold(TOKEN, successor.terms()).await.ok()).await;
}

#[tokio::test]
async fn unusable_settings_are_refused_at_start() {
    let rig = Rig::start().await;
    for upstream in ["archive:80", "ftp://archive", "http://a:99999", "http://me@a", "http://a/?b"]
    {
        let config = Config { upstream: upstream.parse().unwrap(), ..rig.config.clone() };
        assert!(matches!(Gate::start(config).await, Err(Error::Invalid(_))), "{upstream}");
    }
    let taken = Gate::start(Config { listen: rig.address, ..rig.config.clone() }).await;
    assert!(taken.err().unwrap().to_string().starts_with("cannot listen on"));
}
