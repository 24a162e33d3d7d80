//! Two gates before one state.

use insitu_gate::{Config, Error, Lease, Terms};

use crate::rig::*;

async fn in_test(terms: impl Fn(&Rig) -> Terms) -> ([Rig; 2], [Lease; 2]) {
    let first = Rig::start().await;
    let second = first.twin().await;
    first.component.write("before");
    let leases = test_both([&first, &second], terms(&first)).await;
    ([first, second], leases)
}

/// Both gates hold and have snapshots, and a test has written through the first.
async fn test_both([first, second]: [&Rig; 2], terms: Terms) -> [Lease; 2] {
    let terms = Terms { siblings: true, ..terms };
    let [mut a, mut b] = loop {
        let (a, b) = tokio::join!(first.hold(terms.clone()), second.hold(terms.clone()));
        let (mut a, mut b) = (a.unwrap(), b.unwrap());
        match tokio::join!(a.settle(), b.settle()) {
            (Ok(()), Ok(())) => break [a, b],
            // The first hold may go into watching the state.
            (Err(Error::Busy(_)), _) | (_, Err(Error::Busy(_))) => {
                for mut lease in [a, b] {
                    lease.restore().await.unwrap();
                    lease.release().await.unwrap();
                }
            }
            failed => panic!("{failed:?}"),
        }
    };
    a.snapshot().await.unwrap();
    b.snapshot().await.unwrap();
    assert_eq!(first.post("/write/test", Some(TOKEN)).await, 200);
    [a, b]
}

#[tokio::test]
async fn in_lockstep_nobody_waits_for_the_schedule() {
    let ([first, second], mut leases) = in_test(Rig::terms).await;
    let held = second.begin_post("/write/business", None).await;
    for lease in &mut leases {
        lease.restore().await.unwrap();
    }
    for lease in leases {
        let report = lease.release().await.unwrap();
        assert!(report.dirty.is_none() && report.held < first.terms().max_hold / 2);
    }
    expect_ok(held).await;
    assert_eq!(first.component.lines(), ["before", "business"]);
}

#[tokio::test]
async fn a_gate_left_alone_holds_until_its_sibling_has_restored() {
    let ([first, second], [silent, lost]) =
        in_test(|rig| Terms { max_hold: SHORT_HOLD, ..rig.terms() }).await;
    drop(lost);
    assert_eq!(second.post("/write/business", None).await, 200);
    assert_eq!(silent.wait_out().await.unwrap().dirty, None);
    assert_eq!(first.component.lines(), ["before", "business"]);
}

#[tokio::test]
async fn a_gate_that_came_too_late_does_not_wipe_what_its_sibling_released() {
    let early = Rig::start().await;
    let late = early.twin().await;
    let terms = Terms { siblings: true, max_hold: SHORT_HOLD, ..early.terms() };
    let mut expired = early.control.hold(TOKEN, terms.clone()).await.unwrap();
    assert_eq!(early.post("/write/a", None).await, 200);

    let mut lease = late.hold(Terms { max_hold: late.terms().max_hold, ..terms }).await.unwrap();
    lease.snapshot().await.unwrap();
    assert!(matches!(expired.snapshot().await, Err(Error::Expired(_))));
    assert_eq!(early.post("/write/b", None).await, 200);
    lease.restore().await.unwrap();
    lease.release().await.unwrap();
    assert_eq!(early.component.lines(), ["a", "b"]);
}

#[tokio::test]
async fn no_gate_releases_while_its_sibling_restores_however_long_that_takes() {
    let slow = ": > state; touch begun; until [ -e go ]; do sleep 0.02; done; cp saved state";
    let scene = async |remote_siblings| {
        let first = Rig::start().await;
        let elsewhere = |config: &mut Config| config.folder = first.path("other-node");
        let second =
            if remote_siblings { first.twin_with(elsewhere).await } else { first.twin().await };
        first.component.write("before");
        let terms =
            Terms { restore: shell(slow), max_hold: SHORT_HOLD, remote_siblings, ..first.terms() };
        drop(test_both([&first, &second], terms).await);
        let held = second.begin_post("/write/business", None).await;
        until(async || first.path("begun").exists().then_some(())).await;
        // Past the time at which the second gate would release by its schedule.
        tokio::time::sleep(SHORT_HOLD * 3 / 4).await;
        std::fs::write(first.path("go"), "").unwrap();
        expect_ok(held).await;
        assert_eq!(first.component.lines(), ["before", "business"]);
    };
    tokio::join!(scene(false), scene(true));
}

#[tokio::test]
async fn state_that_one_gate_damaged_closes_its_sibling_too() {
    let restore = shell("echo half > state; exit 1");
    let ([_first, second], [mut restoring, waiting]) =
        in_test(|rig| Terms { restore: restore.clone(), max_hold: SHORT_HOLD, ..rig.terms() })
            .await;
    restoring.restore().await.unwrap_err();
    assert!(waiting.wait_out().await.unwrap().dirty.unwrap().contains("damaged"));
    assert_eq!(second.post("/write/business", None).await, 503);
}
