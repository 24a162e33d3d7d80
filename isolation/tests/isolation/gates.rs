use std::{fs, net::SocketAddr, path::Path, time::Duration};

use insitu_isolation::{Error, HoldOrder, Isolation};
use insitu_model::{Address, Block, Route, Verdict};
use insitu_trial::{Refusal, RefusalKind};

use crate::node::*;

async fn tagging_proxy(trial: &Isolation, address: &Address) -> SocketAddr {
    socket_of(
        &trial.tagging_proxy(address, insitu_isolation::Purpose::Program, None).await.unwrap(),
    )
}

/// Holds a `shelf` service whose state is the file `a` in `folder`.
async fn hold(
    trial: &Isolation,
    gate: &LiveGate,
    folder: &Path,
    restore: &str,
) -> Result<(), Error> {
    let block = format!(
        "{{ snapshot: [cp, a, saved], restore: {restore}, state: {{ files: [a] }}, max_hold: 60s }}"
    );
    let block: Block = serde_yaml::from_str(&block).unwrap();
    let (component, address, folder) = ("app".into(), gate.address.clone(), folder.into());
    trial
        .hold(
            HoldOrder {
                system: "shop".into(),
                component,
                address,
                block,
                folder,
                version: None,
                instances: 1,
                unmarked: Vec::new(),
            },
            drop,
        )
        .await
}

async fn blockable(node: &Node) -> (Isolation, LiveGate, std::path::PathBuf) {
    let keeper = node.isolator.isolation(&"keeper".into());
    let order = order(&keeper, "live", SHELF_COPY);
    let folder = order.folder.clone();
    fs::write(folder.join("a"), "business").unwrap();
    let gate = node.gate("app", start(&keeper, order).await).await;
    (keeper, gate, folder)
}

#[tokio::test]
async fn a_gate_diverts_the_test_and_nothing_else() {
    let node = Node::new().await;
    let (keeper, live) = node.live().await;
    let gate = node.gate("app", live).await;
    let listener = node.start(node.order("app", SHELF_COPY)).await;
    node.trial
        .register(
            "app",
            &gate.address,
            insitu_isolation::Routing { copy: Some(listener), ..Route::Divert.into() },
        )
        .await
        .unwrap();

    let tagged = tagging_proxy(&node.trial, &gate.address).await;
    assert_eq!(tagging_proxy(&node.trial, &gate.address).await, tagged);
    assert_eq!(send(tagged, "PUT /shelf/a", "test").await.0, 200);
    assert_eq!(get(gate.socket, "/shelf/a").await.0, 404);
    assert_eq!(send(gate.socket, "PUT /shelf/b", "business").await.0, 200);

    let evidence = node.trial.undo().await;
    assert_eq!((evidence.traffic["app"].tagged, evidence.traffic["app"].untagged), (1, 1));
    assert!(evidence.traffic.len() == 1 && evidence.unproven.is_empty());
    assert_eq!(get(tagged, "/health").await.0, 0);
    keeper.undo().await;
}

#[tokio::test]
async fn a_gate_must_prove_that_it_answers_at_the_address() {
    let node = Node::new().await;
    let (keeper, live) = node.live().await;
    let bypass = Address::local(live);
    node.trial.register("app", &bypass, Route::Pass.into()).await.unwrap();
    assert_eq!(node.trial.undo().await.unproven, ["app"]);

    let gate = node.gate("app", live).await;
    let trial = node.isolator.isolation(&"second".into());
    let error = trial
        .register(
            "app",
            &bypass,
            insitu_isolation::Routing { copy: Some(live), ..Route::Divert.into() },
        )
        .await
        .unwrap_err();
    assert_eq!(error.verdict(), Verdict::Inconc);
    assert_says(error, &format!("the gate listens on {}", gate.socket));

    let tagged = tagging_proxy(&trial, &gate.address).await;
    assert_ne!(get(tagged, "/health").await.0, 200);
    trial.register("app", &bypass, Route::Pass.into()).await.unwrap();
    assert_eq!(get(tagged, "/health").await.0, 200);
    let evidence = trial.undo().await;
    assert!(evidence.traffic.is_empty() && evidence.unproven == ["app"]);
    keeper.undo().await;
}

#[tokio::test]
async fn a_lost_gate_breaks_the_test() {
    let node = Node::new().await;
    let (keeper, live) = node.live().await;
    let gate = node.gate("app", live).await;
    node.trial.register("app", &gate.address, Route::Pass.into()).await.unwrap();
    drop(gate);
    until(async || node.isolator.gates().await.is_empty()).await;
    assert_says(node.trial.undo().await.broken.concat(), "the gate of `app` was lost");
    keeper.undo().await;
}

#[tokio::test]
async fn undo_restores_before_business_goes_on() {
    let node = Node::new().await;
    let (keeper, gate, folder) = blockable(&node).await;
    hold(&node.trial, &gate, &folder, "[cp, saved, a]").await.unwrap();
    let rival = hold(&node.isolator.isolation(&"rival".into()), &gate, &folder, "['true']").await;
    assert_eq!(Refusal::from(rival.unwrap_err()).kind, RefusalKind::Busy);

    assert!(node.trial.snapshot(&gate.address).await.unwrap() > Duration::ZERO);
    let tagged = tagging_proxy(&node.trial, &gate.address).await;
    assert_eq!(send(tagged, "PUT /shelf/a", "test").await.0, 200);
    let business = tokio::spawn(get(gate.socket, "/shelf/a"));
    assert_eq!(get(tagged, "/shelf/a").await.1, "test");

    let evidence = node.trial.undo().await;
    assert_eq!(business.await.unwrap().1, "business");
    assert_eq!((evidence.traffic[0].tagged, evidence.holds[0].expired), (2, false));
    assert!(evidence.dirty.is_empty() && evidence.broken.is_empty());
    keeper.undo().await;
}

#[tokio::test]
async fn a_failed_restore_is_dirty_until_cleared() {
    let node = Node::new().await;
    let (keeper, gate, folder) = blockable(&node).await;
    hold(&node.trial, &gate, &folder, "['false']").await.unwrap();
    node.trial.snapshot(&gate.address).await.unwrap();
    send(tagging_proxy(&node.trial, &gate.address).await, "PUT /shelf/a", "test").await;
    node.trial.revoke(&gate.address).await.unwrap();
    node.trial.restore(&gate.address).await.unwrap();
    assert_eq!(node.trial.undo().await.dirty[0].0, "app");

    assert!(node.isolator.gates().await[0].dirty.is_some());
    node.isolator.clear(&node.isolator.gates().await[0].id).await.unwrap();
    assert_eq!(node.isolator.gates().await[0].dirty, None);
    keeper.undo().await;
}
