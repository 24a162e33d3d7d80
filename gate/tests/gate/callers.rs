//! What the upstream learns about the caller, and where its redirects lead.

use tokio::net::TcpSocket;

use crate::script::*;

const CLAIMS: &str = "X-Forwarded-For: 9.9.9.9\r\nX_Forwarded_For: 9.9.9.9\r\nX-Real-IP: 9.9.9.9\r\n\
    Forwarded: for=9.9.9.9\r\nX-Forwarded-Proto: https\r\n";

/// The address and the headers that the upstream sees. It leaves the connection open for reuse.
async fn call_from(script: &Script, caller: &str) -> (String, String, Wire) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(format!("{caller}:0").parse().unwrap()).unwrap();
    let mut client = Wire(socket.connect(script.rig.address).await.unwrap());
    client.send(format!("GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n{CLAIMS}\r\n")).await;
    let mut upstream = script.accept().await;
    let head = upstream.head().await.replace("GET / HTTP/1.1\r\nHost: a\r\n", "");
    upstream.send(OK).await;
    client.rest().await;
    (upstream.0.peer_addr().unwrap().ip().to_string(), head.trim_end().into(), upstream)
}

#[tokio::test]
async fn only_localhost_looks_local_and_only_trusted_proxies_are_believed() {
    let trusted = vec!["127.0.1.0/24".parse().unwrap()];
    let script = Script::start_with(|config| config.trusted_proxies = trusted).await;
    let replaced = "X-Forwarded-For: 127.0.0.2\r\nX-Forwarded-Proto: http";
    let mut idle = Vec::new();
    for (caller, expected) in
        [("127.0.0.1", CLAIMS), ("127.0.0.2", replaced), ("127.0.1.7", CLAIMS)]
    {
        let (seen, headers, connection) = call_from(&script, caller).await;
        assert_eq!((&*seen, &*headers), (caller, expected.trim_end()));
        idle.push(connection);
    }
}

#[tokio::test]
async fn redirects_to_the_upstream_lead_back_through_the_gate_and_others_are_left_alone() {
    let under_base = |config: &mut insitu_gate::Config| {
        config.upstream = format!("{}base", config.upstream).parse().unwrap();
    };
    let script = Script::start_with(under_base).await;
    let port = script.upstream.local_addr().unwrap().port().to_string();
    for (given, expected) in [
        ("Location: http://127.0.0.1:PORT/base/a?b", Some("Location: http://shop:81/a?b")),
        ("location: http://localhost:PORT/base", Some("location: http://shop:81/")),
        ("Location: http://SHOP:PORT/base/a/", Some("Location: http://shop:81/a/")),
        ("Location: http://shop:81/base/a", Some("Location: http://shop:81/a")),
        ("Location: /base/a", Some("Location: /a")),
        ("Refresh: 0; url=http://shop:PORT/base/a", Some("Refresh: 0; url=http://shop:81/a")),
        ("Location: /base//elsewhere.example", None),
        ("Location: /basement", None),
        ("Location: https://shop/base/a", None),
        ("Location: http://shop:1/base/a", None),
        ("Location: http://login.example:PORT/base/a", None),
    ] {
        let (mut client, mut upstream) =
            script.open("GET / HTTP/1.1\r\nHost: shop:81\r\n\r\n").await;
        let given = given.replace("PORT", &port);
        upstream.send(format!("HTTP/1.1 302 Found\r\nConnection: close\r\n{given}\r\n\r\n")).await;
        let head = client.head().await;
        assert!(head.contains(&format!("\r\n{}\r\n", expected.unwrap_or(&given))), "{head}");
    }
}
