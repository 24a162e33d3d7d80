//! New pod templates, and the pods that come and go with them.

use serde_json::{Value, json};

use super::{Shop, instances, path_of};
use crate::{
    support::{APPS, Cluster, assert_mentions, has_own_network, tests_of, wait_for},
    triggers::crashes::{ON_FAIL, assert_rolled_back},
};

#[test]
#[ignore = "needs etcd, kube-apiserver, kube-controller-manager, kubectl, unshare and ip"]
fn a_rollout_is_tested_when_only_its_pods_serve() {
    if !has_own_network() {
        return;
    }
    let mut shop = Shop::start(Cluster::start(), "for-this-test");
    let first = shop.site.run(1);
    assert_eq!(instances(&first).len(), 2);
    assert_eq!(shop.pods.hosts(), ["stock.invalid"]);

    // The old pods are ready all along, and one goes on serving while it terminates.
    let slow = path_of(&shop.pods_of("stock")[0]);
    shop.cluster.patch(&slow, json!({ "metadata": { "finalizers": ["example.com/slow"] } }));
    shop.release("deployments/stock", 2);
    shop.site.wait_for_note("pods have the new template");
    shop.work_for("the terminating pod", |shop| {
        shop.site.get("triggers")[0]["note"].as_str()?.contains("still serves").then_some(())
    });
    shop.cluster.patch(&slow, json!({ "metadata": { "finalizers": null } }));
    let rollout = shop.passed(2);
    assert_eq!(tests_of(&rollout), ["shop-works", "stock-works", "stock-works"]);
    assert!(instances(&rollout).iter().all(|address| !instances(&first).contains(address)));

    shop.cluster.patch(&format!("{APPS}/deployments/stock"), json!({ "spec": { "replicas": 3 } }));
    let scaled = shop.passed(3);
    assert_eq!(tests_of(&scaled), ["stock-works"]);
    assert!(!instances(&rollout).contains(&instances(&scaled)[0]));

    shop.release("daemonsets/logs", 2);
    assert_eq!(tests_of(&shop.passed(4)), ["logs-works"]);

    let partition = |shop: &Shop, partition: u32| {
        let strategy = json!({ "rollingUpdate": { "partition": partition } });
        let patch = json!({ "spec": { "updateStrategy": strategy } });
        shop.cluster.patch(&format!("{APPS}/statefulsets/db"), patch);
    };
    let updated = |shop: &Shop| {
        let is_new = |pod: &&Value| pod["metadata"]["annotations"]["release"] == "2";
        shop.pods_of("db").iter().filter(is_new).count()
    };
    partition(&shop, 2);
    shop.release("statefulsets/db", 2);
    wait_for("the controller", || {
        let status = shop.cluster.get(&format!("{APPS}/statefulsets/db"))["status"].take();
        (status["updateRevision"] != status["currentRevision"]).then_some(())
    });
    shop.assert_call_waits("db", "keeps every pod on the old template", 4);
    partition(&shop, 1);
    assert_mentions(&shop.passed(5)["trigger"], &["the pod template changed"]);
    assert_eq!(updated(&shop), 1);
    partition(&shop, 0);
    assert_mentions(&shop.passed(6)["trigger"], &["from number 0 up"]);
    assert_eq!(updated(&shop), 2);
    shop.site.assert_rests_after(6);
}

/// Gives the pod that a rollout has just made this state.
fn start_badly(shop: &Shop, state: &Value) {
    let pod = wait_for("a new pod", || {
        shop.pods_of("stock").into_iter().find(|pod| pod["status"]["podIP"].is_null())
    });
    let mut container = json!({ "name": "stock", "image": "first", "imageID": "", "ready": false, "restartCount": 0 });
    container.as_object_mut().unwrap().extend(state.as_object().unwrap().clone());
    shop.cluster.report(&pod, json!({ "containerStatuses": [container] }));
}

#[test]
#[ignore = "needs etcd, kube-apiserver, kube-controller-manager, kubectl, unshare and ip"]
fn a_rollout_whose_pods_crash_is_rolled_back_and_a_slow_one_is_not() {
    if !has_own_network() {
        return;
    }
    let mut shop = Shop::start(Cluster::start(), "for-this-test");
    shop.site.write(&format!("{}{ON_FAIL}ready_within: 5s", super::SYSTEM));
    shop.site.assert_rests_after(1);
    let waiting = |reason: &str| json!({ "state": { "waiting": { "reason": reason } } });
    let undo = |shop: &mut Shop, id| {
        let patch = json!({ "spec": { "template": { "metadata": { "annotations": null } } } });
        shop.cluster.patch(&format!("{APPS}/deployments/stock"), patch);
        assert_eq!(shop.site.run(id)["verdict"], "pass");
    };

    shop.release("deployments/stock", 2);
    start_badly(&shop, &waiting("CrashLoopBackOff"));
    assert_rolled_back(&shop.site, 2, "CrashLoopBackOff");
    undo(&mut shop, 3);

    shop.release("deployments/stock", 3);
    let running = json!({ "running": { "startedAt": "2020-01-01T00:00:00Z" } });
    start_badly(&shop, &json!({ "state": running, "started": true }));
    assert_rolled_back(&shop.site, 4, "fails its readiness probe");
    undo(&mut shop, 5);

    // A slow pull is no failure, but the crash that follows it is.
    shop.release("deployments/stock", 4);
    start_badly(&shop, &waiting("ContainerCreating"));
    let slow = shop.site.run(6);
    assert_eq!(
        (&slow["verdict"], &slow["trigger"]["notifications"]),
        (&json!("inconc"), &json!([]))
    );
    start_badly(&shop, &waiting("CrashLoopBackOff"));
    assert_rolled_back(&shop.site, 7, "CrashLoopBackOff");
}
