//! Two gates before one state.

use insitu_gate::{Error, Lease, Terms};

use crate::rig::*;

/// Both gates hold and have snapshots, and a test has written through the first.
async fn in_test(terms: impl Fn(&Rig) -> Terms) -> ([Rig; 2], [Lease; 2]) {
    let first = Rig::start().await;
    let second = first.twin().await;
    let terms = Terms { siblings: true, ..terms(&first) };
    let (a, b) =
        tokio::join!(first.control.hold(TOKEN, terms.clone()), second.control.hold(TOKEN, terms));
    let mut leases = [a.unwrap(), b.unwrap()];
    for lease in &mut leases {
        lease.snapshot().await.unwrap();
    }
    assert_eq!(first.post("/write/test", Some(TOKEN)).await, 200);
    ([first, second], leases)
}

#[tokio::test]
async fn in_lockstep_nobody_waits_for_the_timetable() {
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
    assert_eq!(first.component.lines(), ["business"]);
}

#[tokio::test]
async fn a_gate_left_alone_holds_until_its_sibling_has_restored() {
    let ([first, second], [silent, lost]) =
        in_test(|rig| Terms { max_hold: SHORT_HOLD * 2, ..rig.terms() }).await;
    drop(lost);
    assert_eq!(second.post("/write/business", None).await, 200);
    assert_eq!(silent.wait_out().await.unwrap().dirty, None);
    assert_eq!(first.component.lines(), ["business"]);
}

#[tokio::test]
async fn a_gate_that_came_too_late_does_not_wipe_what_its_sibling_released() {
    let early = Rig::start().await;
    let late = early.twin().await;
    let terms = Terms { siblings: true, max_hold: SHORT_HOLD, ..early.terms() };
    let mut expired = early.control.hold(TOKEN, terms.clone()).await.unwrap();
    assert_eq!(early.post("/write/a", None).await, 200);

    let mut lease = late.control.hold(TOKEN, terms).await.unwrap();
    lease.snapshot().await.unwrap();
    assert!(matches!(expired.snapshot().await, Err(Error::Expired(_))));
    assert_eq!(early.post("/write/b", None).await, 200);
    lease.restore().await.unwrap();
    lease.release().await.unwrap();
    assert_eq!(early.component.lines(), ["a", "b"]);
}
