//! Components that write after they have answered, other writers, and holds that cannot drain.

use std::time::Duration;

use insitu_gate::{Error, State, Terms};
use tokio::time::sleep;

use crate::rig::*;

/// Runs `work` beside `repeated`, which is called every 20 ms.
async fn beside<T>(mut repeated: impl AsyncFnMut(), work: impl Future<Output = T>) -> T {
    let forever = async {
        loop {
            repeated().await;
            sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! { done = work => done, () = forever => unreachable!() }
}

async fn test_behind(rig: &Rig, terms: Terms) {
    let mut lease = rig.hold(terms).await.unwrap();
    lease.snapshot().await.unwrap();
    assert_eq!(rig.post("/behind/test", Some(TOKEN)).await, 200);
    let report = lease.release().await.unwrap();
    assert_eq!((report.dirty, report.unverified), (None, None));
}

#[tokio::test]
async fn a_lag_seen_before_the_hold_protects_the_last_business_write() {
    let rig = Rig::start().await;
    let sparse = async {
        assert_eq!(rig.post("/behind/a", None).await, 200);
        until(async || (!rig.component.lines().is_empty()).then_some(())).await;
    };
    tokio::join!(rig.control.prepare(rig.terms()), sparse).0.unwrap();
    assert_eq!(rig.post("/behind/b", None).await, 200);
    test_behind(&rig, rig.terms()).await;
    assert_eq!(rig.component.lines(), ["a", "b"]);

    let refusal =
        rig.control.prepare(Terms { max_hold: Duration::from_secs(1), ..rig.terms() }).await;
    assert!(refusal.unwrap_err().to_string().contains("set `max_hold: "));
}

#[tokio::test]
async fn a_lag_that_traffic_hides_is_learned_in_a_hold_of_its_own() {
    let rig = Rig::start().await;
    let terms = Terms { max_hold: SHORT_HOLD, ..rig.terms() };
    let business = async || assert_eq!(rig.post("/behind/a", None).await, 200);
    business().await;
    beside(business, rig.control.prepare(terms.clone())).await.unwrap();
    let mut lease = rig.hold(terms.clone()).await.unwrap();
    assert!(matches!(lease.settle().await, Err(Error::Busy(_))));
    assert!(lease.release().await.unwrap().held > Duration::from_secs(1));
    assert!(!rig.path("saved").exists());

    assert_eq!(rig.post("/behind/last", None).await, 200);
    test_behind(&rig, rig.terms()).await;
    assert_eq!(rig.component.lines().last().unwrap(), "last");
}

#[tokio::test]
async fn a_late_test_write_is_awaited_at_an_idle_component_and_under_a_declared_settle() {
    let (idle, busy) = (Rig::start().await, Rig::start().await);
    let at_idle = async {
        idle.control.prepare(idle.terms()).await.unwrap();
        test_behind(&idle, idle.terms()).await;
    };
    let declared = async {
        assert_eq!(busy.post("/behind/a", None).await, 200);
        test_behind(&busy, Terms { settle: Duration::from_secs(2), ..busy.terms() }).await;
    };
    tokio::join!(at_idle, declared);
    assert_eq!((idle.component.lines(), busy.component.lines()), (vec![], vec!["a".into()]));
}

#[tokio::test]
async fn a_write_that_lands_late_in_the_test_is_never_restored_over() {
    let rig = Rig::start().await;
    let lease = rig.test_written(rig.terms()).await;
    sleep(Duration::from_secs(1)).await;
    rig.component.write("job");
    assert!(lease.release().await.unwrap().dirty.unwrap().contains("may be business data"));
    assert_eq!(rig.component.lines(), ["test", "job"]);
}

#[tokio::test]
async fn a_lag_explains_one_late_change_for_each_write_of_the_test() {
    let played = async |second_writer: &str| {
        let rig = Rig::start().await;
        let stored = async |line: &str| {
            let is_stored = || rig.component.lines().iter().any(|it| it == line);
            until(async || is_stored().then_some(())).await;
        };
        let sparse = async {
            assert_eq!(rig.post("/behind/a", None).await, 200);
            stored("a").await;
        };
        tokio::join!(rig.control.prepare(rig.terms()), sparse).0.unwrap();
        let mut lease = rig.hold(rig.terms()).await.unwrap();
        lease.snapshot().await.unwrap();
        assert_eq!(rig.post("/behind/first", Some(TOKEN)).await, 200);
        stored("first").await;
        if second_writer == "test" {
            assert_eq!(rig.post("/behind/test", Some(TOKEN)).await, 200);
        } else {
            // Past the burst of the first write, and within the wait that the lag asks for.
            sleep(Duration::from_millis(700)).await;
            rig.component.write(second_writer);
        }
        (lease.release().await.unwrap().dirty.is_some(), rig.component.lines().join(" "))
    };
    let (own, foreign) = tokio::join!(played("test"), played("job"));
    assert_eq!((own, foreign), ((false, "a".into()), (true, "a first job".into())));
}

#[tokio::test]
async fn another_writer_rules_out_the_test_for_as_long_as_it_writes() {
    let rig = Rig::start().await;
    let terms = Terms { settle: Duration::from_secs(2), ..rig.terms() };
    let job = async || rig.component.write("job");
    let before_a_hold = beside(job, rig.control.prepare(terms.clone())).await;
    assert_eq!(rig.post("/write/a", None).await, 200);
    let in_a_hold = beside(job, async { rig.hold(terms.clone()).await?.snapshot().await }).await;
    for refusal in [before_a_hold.unwrap_err(), in_a_hold.unwrap_err()] {
        assert!(
            matches!(&refusal, Error::Refused(why) if why.contains("another writer")),
            "{refusal}"
        );
    }
    assert!(!rig.path("saved").exists());
    rig.hold(rig.terms()).await.unwrap().snapshot().await.unwrap();
}

#[tokio::test]
async fn a_snapshot_among_the_state_is_refused() {
    let rig = Rig::start().await;
    let state = State { files: vec!["state".into(), "saved".into()], ..State::default() };
    let refusal = rig.hold(Terms { state, ..rig.terms() }).await.unwrap().snapshot().await;
    assert!(refusal.unwrap_err().to_string().contains("during the snapshot"));
}

#[tokio::test]
async fn no_hold_begins_while_an_old_request_is_open_but_short_ones_are_no_obstacle() {
    let played = async |request: &str| {
        let rig = Rig::start().await;
        let terms = Terms { max_hold: SHORT_HOLD / 4, ..rig.terms() };
        let open = begin(rig.address, request).await;
        let business = async || assert_eq!(rig.post("/write/a", None).await, 200);
        business().await;
        for _ in 0..2 {
            let refusal = beside(business, rig.control.prepare(terms.clone())).await;
            assert!(
                matches!(refusal, Err(Error::NotDrained(why)) if why.contains("no hold was begun"))
            );
        }
        drop(open);
        until(async || beside(business, rig.control.prepare(terms.clone())).await.ok()).await;
    };
    tokio::join!(
        played("GET /stream/a HTTP/1.1\r\nhost: a\r\n\r\n"),
        played("GET /socket HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: echo\r\n\r\n"),
        played("POST /echo HTTP/1.1\r\nhost: a\r\ncontent-length: 100\r\n\r\n{"),
    );
}

#[tokio::test]
async fn a_hold_that_did_not_drain_reports_its_wait() {
    let rig = Rig::start().await;
    let _open = rig.begin_post("/slow/a", None).await;
    rig.component.slow_request_arrived().await;
    let terms = Terms { max_hold: Duration::from_secs(1), ..rig.terms() };
    let mut lease = rig.control.lease(TOKEN, terms).await.unwrap();
    assert!(matches!(lease.hold().await, Err(Error::NotDrained(_))));
    assert!(lease.release().await.unwrap().held >= Duration::from_millis(500));
}
