//! Changed ConfigMaps and Secrets.

use serde_json::json;

use super::{Shop, path_of};
use crate::support::{CORE, Cluster, Signal, assert_mentions, has_own_network, tests_of};

fn set(shop: &Shop, config_map: &str, level: u32) {
    let patch = json!({ "data": { "level": level.to_string() } });
    shop.cluster.patch(&format!("{CORE}/configmaps/{config_map}"), patch);
}

#[test]
#[ignore = "needs etcd, kube-apiserver, kube-controller-manager, kubectl, unshare and ip"]
fn configuration_is_tested_when_the_pods_have_it_also_across_outages() {
    if !has_own_network() {
        return;
    }
    let mut shop = Shop::start(Cluster::start(), "for-this-test");

    // Variables change with a restart, which a restarted coordinator still waits for.
    let label = json!({ "metadata": { "labels": { "means": "nothing" } } });
    shop.cluster.patch(&format!("{CORE}/configmaps/stock"), label);
    let password = json!({ "stringData": { "password": "new" } });
    shop.cluster.patch(&format!("{CORE}/secrets/db"), password);
    shop.wait_for_log("Secret db changed, and is retested when a pod has it");
    shop.site.assert_rests_after(1);
    shop.restart_coordinator();
    shop.assert_call_waits("db", "2 of its containers started before Secret db changed", 1);
    shop.cluster.delete(&format!("{CORE}/pods/db-0"));
    shop.work_for("the first restart", |shop| {
        shop.site.get("triggers")[0]["note"].as_str()?.contains("1 of its containers").then_some(())
    });
    shop.cluster.delete(&format!("{CORE}/pods/db-1"));
    let run = shop.passed(2);
    assert_eq!(tests_of(&run), ["db-works"]);
    assert_mentions(&run["trigger"], &["Secret db changed"]);

    // A volume changes with time, and a program may read it only when it starts.
    let began = std::time::Instant::now();
    set(&shop, "stock-files", 1);
    assert_mentions(&shop.passed(3)["trigger"], &["ConfigMap stock-files changed"]);
    assert!(began.elapsed().as_secs() >= 2);
    shop.cluster.delete(&path_of(&shop.pods_of("stock")[0]));
    assert_mentions(
        &shop.passed(4)["trigger"],
        &["started with the changed ConfigMap stock-files"],
    );

    // A new server remembers no events from before its start, so the watches expire.
    shop.site.coordinator.signal(Signal::STOP);
    shop.cluster.create("api/v1/namespaces", json!({ "metadata": { "name": "later" } }));
    shop.cluster.restart_server(Signal::TERM);
    set(&shop, "stock-files", 2);
    shop.site.coordinator.signal(Signal::CONT);
    assert_mentions(&shop.passed(5)["trigger"], &["ConfigMap stock-files changed"]);
    assert_mentions(shop.site.coordinator.log(), &["has expired"]);

    shop.cluster.restart_server(Signal::KILL);
    set(&shop, "stock-files", 3);
    assert_mentions(&shop.passed(6)["trigger"], &["ConfigMap stock-files changed"]);
    shop.site.assert_rests_after(6);
}

#[test]
#[ignore = "needs etcd, kube-apiserver, kube-controller-manager, kubectl, unshare and ip"]
fn the_rights_of_an_earlier_chart_still_work_and_the_run_says_what_is_missing() {
    if !has_own_network() {
        return;
    }
    const RBAC: &str = "apis/rbac.authorization.k8s.io/v1/namespaces/default";
    let cluster = Cluster::start();
    let kinds =
        ["configmaps", "daemonsets", "deployments", "endpointslices", "services", "statefulsets"];
    let rule = json!({ "apiGroups": ["*"], "resources": kinds, "verbs": ["list", "watch"] });
    let metadata = json!({ "name": "reader" });
    cluster.create(&format!("{RBAC}/roles"), json!({ "metadata": metadata, "rules": [rule] }));
    let [role, user] = ["Role", "User"].map(|kind| json!({ "kind": kind, "name": "reader" }));
    let binding = json!({ "metadata": metadata, "roleRef": role, "subjects": [user] });
    cluster.create(&format!("{RBAC}/rolebindings"), binding);

    let mut shop = Shop::start(cluster, "for-a-reader");
    shop.wait_for_log("without `list` and `watch` on Pods");
    shop.release("deployments/stock", 2);
    shop.passed(2);
    set(&shop, "stock", 1);
    let told = [
        "ConfigMap stock changed",
        "may not have the new ConfigMap stock yet",
        "pods and replicasets",
    ];
    assert_mentions(&shop.passed(3)["trigger"], &told);
}
