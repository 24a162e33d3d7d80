//! The shipped HAProxy example: business traffic never touches the gate.

use insitu_gate::{Error, Terms};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::*;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/haproxy");

#[tokio::test]
#[ignore = "needs haproxy and curl"]
async fn haproxy_holds_drains_and_releases_under_the_lease() {
    let rig = Rig::start().await;
    let (front, socket) = (free_address(), rig.home.path().join("haproxy.sock"));
    let _haproxy = tokio::process::Command::new("haproxy")
        .args(["-db", "-f", "haproxy.cfg"])
        .current_dir(EXAMPLE)
        .env("LISTEN", front.to_string())
        .env("UPSTREAM", rig.component.address.to_string())
        .env("GATE", rig.address.to_string())
        .env("CONTROL", &socket)
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    assert!(until(async || rig.control.answers_at(&url(front)).await.ok()).await);
    let control = |verb: &str| {
        Some(vec![format!("{EXAMPLE}/control"), verb.into(), socket.display().to_string()])
    };
    let terms = Terms { hold: control("hold"), release: control("release"), ..rig.terms() };

    let slow = begin_post(front, "/slow/a", None).await;
    rig.component.slow_request_arrived().await;
    let brief = Terms { max_hold: SHORT_HOLD / 4, ..terms.clone() };
    assert!(matches!(rig.control.hold(TOKEN, brief).await, Err(Error::NotDrained(_))));
    let mut kept_alive = begin(front, "POST /write/b HTTP/1.1\r\nhost: a\r\n\r\n").await;
    let mut response = Vec::new();
    while !response.ends_with(b"written") {
        response.push(kept_alive.read_u8().await.unwrap());
    }
    rig.component.allow_slow_request();
    expect_ok(slow).await;

    let mut lease = rig.hold(terms).await.unwrap();
    lease.snapshot().await.unwrap();
    let held = b"POST /write/c HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n";
    kept_alive.write_all(held).await.unwrap();
    expect_ok(begin_post(front, "/write/test", Some(TOKEN)).await).await;
    let mut by_baggage = post("/write/test", None);
    by_baggage.headers_mut().insert("baggage", "a=1, insitu-test=run-1".parse().unwrap());
    assert_eq!(send(front, by_baggage).await.status(), 200);
    assert_eq!(rig.component.lines(), ["b", "a", "test", "test"]);

    let report = lease.release().await.unwrap();
    assert_eq!((report.traffic.tagged, report.traffic.untagged, report.dirty), (2, 0, None));
    expect_ok(kept_alive).await;
    assert_eq!(rig.component.lines(), ["b", "a", "c"]);
}
