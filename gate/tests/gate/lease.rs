//! Hold, snapshot, test, restore and release at one gate.

use std::{cell::Cell, time::Duration};

use futures_util::future::join_all;
use http::{Request, Version};
use insitu_gate::{Error, Terms};
use insitu_model::{Route, TrafficCounts};

use crate::{component::body, rig::*};

#[tokio::test]
async fn business_writes_wait_and_test_writes_vanish() {
    let rig = Rig::start().await;
    let _reader = rig.control.register("reader", Route::Pass.into()).await.unwrap();
    let mut kept_alive = http2(rig.address).await;
    let write = |line| {
        let request = Request::post(format!("http://archive/write/{line}"));
        request.version(Version::HTTP_2).body(body("")).unwrap()
    };
    kept_alive.send_request(write("a")).await.unwrap();

    let mut lease = rig.control.hold(TOKEN, rig.terms()).await.unwrap();
    assert_eq!(rig.post("/write/early", Some(TOKEN)).await, 403);
    assert!(lease.snapshot().await.unwrap() < rig.terms().max_hold);
    let on_old_connection = tokio::spawn(kept_alive.send_request(write("b")));
    // Streams arrive in order, so once this one is refused the gate has seen the write before it.
    let mut behind_it = write("never");
    behind_it.headers_mut().insert("x-insitu-test", "unknown".parse().unwrap());
    assert_eq!(kept_alive.send_request(behind_it).await.unwrap().status(), 403);
    let passing = rig.begin_post("/write/c", Some("reader")).await;
    drop(rig.begin_post("/write/d", None).await);
    assert_eq!(rig.post("/write/test", Some(TOKEN)).await, 200);
    assert_eq!(rig.component.lines(), ["a", "test"]);

    lease.revoke().await.unwrap();
    assert_eq!(rig.post("/write/late", Some(TOKEN)).await, 403);
    lease.restore().await.unwrap();
    assert_eq!(rig.component.lines(), ["a"]);
    let report = lease.release().await.unwrap();
    assert_eq!(
        report.traffic,
        TrafficCounts { tagged: 1, untagged: 2, refused: 2, ..Default::default() }
    );
    assert_eq!((report.expired, report.dirty), (false, None));

    assert_eq!(on_old_connection.await.unwrap().unwrap().status(), 200);
    expect_ok(passing).await;
    let mut lines = until(async || Some(rig.component.lines()).filter(|all| all.len() == 4)).await;
    lines.sort();
    assert_eq!(lines, ["a", "b", "c", "d"]);
}

#[tokio::test]
async fn no_write_is_lost_or_doubled_over_many_holds() {
    let rig = Rig::start().await;
    let (written, is_over) = (Cell::new(0), Cell::new(false));
    let writers = join_all((0..8).map(async |_| {
        while !is_over.get() {
            let number = written.replace(written.get() + 1);
            assert_eq!(rig.post(&format!("/write/{number}"), None).await, 200);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }));
    let tests = async {
        rig.control.prepare(rig.terms()).await.unwrap();
        for _ in 0..4 {
            assert_eq!(rig.test_written(rig.terms()).await.release().await.unwrap().dirty, None);
        }
        is_over.set(true);
    };
    tokio::join!(writers, tests);
    let mut lines = rig.component.lines();
    assert_eq!(lines.len(), written.get());
    lines.sort();
    lines.dedup();
    assert!(lines.len() == written.get() && !lines.contains(&"test".into()));
}

#[tokio::test]
async fn the_lease_is_exclusive() {
    let rig = Rig::start().await;
    let lease = rig.test_written(rig.terms()).await;
    assert!(matches!(rig.control.hold("other", rig.terms()).await, Err(Error::Busy(_))));
    assert_eq!(rig.post("/write/other", Some("other")).await, 403);
    lease.release().await.unwrap();
    rig.control.hold("other", rig.terms()).await.unwrap();
}

#[tokio::test]
async fn an_open_business_request_prevents_the_test_and_is_not_cut() {
    for (path, client_leaves) in [("/stream/a", false), ("/slow/a", false), ("/slow/a", true)] {
        let rig = Rig::start().await;
        let open = rig.begin_post(path, None).await;
        rig.component.slow_request_arrived().await;
        let open = (!client_leaves).then_some(open);
        let terms = Terms { max_hold: SHORT_HOLD / 8, ..rig.terms() };
        assert!(matches!(rig.control.hold(TOKEN, terms).await, Err(Error::NotDrained(_))));
        assert_eq!(rig.post("/write/b", None).await, 200);

        rig.component.allow_slow_request();
        rig.hold(rig.terms()).await.unwrap().release().await.unwrap();
        assert_eq!(rig.component.lines(), ["b", "a"]);
        if let Some(open) = open {
            assert!(read_all(open).await.contains("written"));
        }
    }
}

#[tokio::test]
async fn a_silent_stream_whose_reader_left_is_no_longer_in_flight() {
    let rig = Rig::start().await;
    drop(send(rig.address, Request::get("/stream/a").body(body("")).unwrap()).await);
    rig.control.hold(TOKEN, rig.terms()).await.unwrap();
}

#[tokio::test]
async fn a_lost_client_is_undone() {
    let rig = Rig::start().await;
    drop(rig.test_written(rig.terms()).await);
    assert_eq!(rig.post("/write/business", None).await, 200);
    assert_eq!(rig.component.lines(), ["business"]);
}

#[tokio::test]
async fn a_silent_client_expires_and_can_still_fetch_the_report() {
    let rig = Rig::start().await;
    let mut lease = rig.test_written(Terms { max_hold: SHORT_HOLD, ..rig.terms() }).await;
    assert_eq!(rig.post("/write/business", None).await, 200);
    lease.restore().await.unwrap();
    let report = lease.release().await.unwrap();
    assert_eq!((report.expired, report.dirty), (true, None));
    assert_eq!(rig.component.lines(), ["business"]);
}

#[tokio::test]
async fn shutdown_undoes_the_lease_and_answers_the_held() {
    let rig = Rig::start().await;
    let _lease = rig.test_written(rig.terms()).await;
    let held = rig.begin_post("/write/business", None).await;
    rig.shutdown.cancel();
    expect_ok(held).await;
    assert_eq!(rig.component.lines(), ["business"]);
}

#[tokio::test]
async fn the_restore_waits_for_a_test_request_whose_client_left() {
    for path in ["/slow/late", "/stream/late"] {
        let rig = Rig::start().await;
        let mut lease = rig.test_written(rig.terms()).await;
        let request = rig.begin_post(path, Some(TOKEN)).await;
        rig.component.slow_request_arrived().await;
        drop(request);
        let allow_once_revoked = async {
            until(async || (rig.post("/echo", Some(TOKEN)).await == 403).then_some(())).await;
            rig.component.allow_slow_request();
        };
        tokio::join!(lease.restore(), allow_once_revoked).0.unwrap();
        assert_eq!(lease.release().await.unwrap().dirty, None);
        assert!(rig.component.lines().is_empty());
    }
}

#[tokio::test]
async fn in_overtime_business_waits_for_a_slow_write_which_is_then_undone() {
    let rig = Rig::start().await;
    let terms = Terms { max_hold: SHORT_HOLD, overtime: Duration::from_secs(60), ..rig.terms() };
    let mut lease = rig.test_written(terms).await;
    let slow = rig.begin_post("/slow/late", Some(TOKEN)).await;
    rig.component.slow_request_arrived().await;
    let business = rig.begin_post("/write/business", None).await;
    assert!(tokio::time::timeout(SHORT_HOLD, lease.revoke()).await.is_err());
    rig.component.allow_slow_request();

    let report = lease.release().await.unwrap();
    assert!(report.held > SHORT_HOLD && report.dirty.is_none(), "{report:?}");
    assert!(read_all(slow).await.starts_with("HTTP/1.1 200"));
    assert!(read_all(business).await.starts_with("HTTP/1.1 200"));
    assert_eq!(rig.component.lines(), ["business"]);
}

#[tokio::test]
async fn a_test_request_that_stays_inside_marks_the_component_until_cleared() {
    let rig = Rig::start().await;
    let terms = Terms { max_hold: SHORT_HOLD, overtime: SHORT_HOLD / 4, ..rig.terms() };
    let mut lease = rig.test_written(terms).await;
    let stuck = rig.begin_post("/slow/late", Some(TOKEN)).await;
    rig.component.slow_request_arrived().await;
    assert!(matches!(lease.revoke().await, Err(Error::NotDrained(_))));
    let reason = lease.release().await.unwrap().dirty.unwrap();
    assert!(read_all(stuck).await.starts_with("HTTP/1.1 504"));
    assert!(rig.component.lines().is_empty());

    let id = rig.control.info().id.clone();
    let rig = rig.restart().await;
    assert_eq!((&rig.control.info().id, &rig.control.info().dirty), (&id, &Some(reason.clone())));
    assert_eq!(rig.control.hold(TOKEN, rig.terms()).await.err(), Some(Error::Dirty(reason)));
    rig.control.clear().await.unwrap();
    assert_eq!(rig.restart().await.dirty().await, None);
}

#[tokio::test]
async fn a_failed_or_hung_snapshot_releases_without_a_restore() {
    for (script, why) in [("echo no room >&2; exit 3", "code 3: no room"), ("sleep 600", "killed")]
    {
        let rig = Rig::start().await;
        let (snapshot, restore) = (shell(script), shell("echo restored > state"));
        let terms = Terms { snapshot, restore, max_hold: SHORT_HOLD, ..rig.terms() };
        let mut lease = rig.control.hold(TOKEN, terms).await.unwrap();
        let error = lease.snapshot().await.unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
        assert_eq!(rig.post("/write/test", Some(TOKEN)).await, 403);
        assert_eq!(rig.post("/write/business", None).await, 200);
        assert_eq!(lease.release().await.unwrap().dirty, None);
        assert_eq!(rig.component.lines(), ["business"]);
    }
}

#[tokio::test]
async fn release_runs_even_if_hold_fails() {
    let rig = Rig::start().await;
    let (hold, release) = (Some(shell("false")), Some(shell("echo $INSITU_COMPONENT > state")));
    let outcome = rig.control.hold(TOKEN, Terms { hold, release, ..rig.terms() }).await;
    assert!(matches!(outcome, Err(Error::Command(_))));
    assert_eq!(rig.component.lines(), ["archive"]);
}

#[tokio::test]
async fn impossible_terms_hold_nothing() {
    let rig = Rig::start().await;
    let impossible = [
        Terms { max_hold: Duration::MAX, ..rig.terms() },
        Terms { max_hold: Duration::ZERO, ..rig.terms() },
        Terms { state: Default::default(), ..rig.terms() },
        Terms { restore: Vec::new(), ..rig.terms() },
        Terms { hold: Some(shell("true")), ..rig.terms() },
    ];
    for terms in impossible {
        assert!(matches!(rig.control.hold(TOKEN, terms).await, Err(Error::Invalid(_))));
    }
    assert_eq!(rig.post("/write/business", None).await, 200);
}
