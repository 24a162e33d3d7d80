//! The Helm chart, installed on a real API server that enforces RBAC and Pod Security.

use std::{collections::BTreeSet, process::Command};

use serde_json::{Value, json};

use crate::{
    DEPLOY, items,
    kubelet::{Kubelet, relay},
    online,
    support::{CORE, Cluster, Ran, Signal, World, assert_mentions, postgres::Postgres, wait_for},
    text,
};

const SYSTEM: &str = "
merge_window: 200ms
components:
  archive:
    address: http://archive.shop.svc:8000
    folder: /data
    watch: { kubernetes: { namespace: shop, deployment: archive, service: archive } }
    block: { sole_writer: true, snapshot: [cp, archive.records, saved], restore: [cp, saved, archive.records], state: { files: [archive.records] }, max_hold: 10s }
  settings: { watch: { kubernetes: { namespace: shop, statefulset: absent } } }
  logs: { watch: { kubernetes: { namespace: shop, daemonset: absent } } }
tests:
  keeps: { covers: archive, steps: { http: { method: POST, path: /records, json: { id: test } } } }
";

const NODES: [&str; 2] = ["other", "worker"];

fn cluster() -> Kubelet {
    let kubelet = Kubelet::start();
    kubelet.cluster.create("api/v1/nodes", json!({ "metadata": { "name": "other" } }));
    for command in [
        "label nodes --all kubernetes.io/os=linux",
        "create namespace insitu",
        "create namespace shop",
    ] {
        kubelet.admin(&format!("kubectl {command}")).exits(0);
    }
    kubelet
}

#[track_caller]
fn install(kubelet: &Kubelet, values: &str) {
    let chart = format!("'{DEPLOY}/helm/insitu'");
    kubelet
        .admin(&format!("helm upgrade --install insitu {chart} -n insitu --set {values}"))
        .exits(0);
}

/// As by `kubectl exec`.
fn insitu(kubelet: &Kubelet, pod: &str, arguments: &str) -> Ran {
    kubelet.engine.run(&format!("docker exec @{pod}.coordinator insitu {arguments} --json"))
}

/// Returns the coordinators' pods, once each knows an agent on every node.
#[track_caller]
fn joined(kubelet: &mut Kubelet, replicas: usize) -> Vec<String> {
    kubelet.work_until("the agents to join", |kubelet| {
        let pods = kubelet.pod_names("insitu-coordinator");
        let mut answers = pods.iter().map(|pod| insitu(kubelet, pod, "nodes"));
        pods.len() == replicas
            && answers.all(|nodes| nodes.code == Some(0) && online(&nodes.json()) == NODES)
    });
    kubelet.pod_names("insitu-coordinator")
}

/// Deletes pods, and waits until they are gone.
fn replace_pods(kubelet: &mut Kubelet, pods: &[String]) {
    kubelet
        .admin(&format!("kubectl -n insitu delete pod --wait=false {}", pods.join(" ")))
        .exits(0);
    kubelet.work_until("the pods to end", |kubelet| {
        pods.iter().all(|pod| kubelet.pod_names(pod).is_empty())
    });
}

/// What the API server lets this account do in a namespace, beyond what it lets any account.
fn rights(kubelet: &Kubelet, account: &str, namespace: &str) -> Vec<String> {
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview", "spec": { "namespace": namespace },
    });
    kubelet.engine.world.write("review.json", review.to_string());
    let of = |account: &str| {
        let ask = "kubectl create -f review.json --validate=false -o json --as system:serviceaccount:insitu";
        let status = kubelet.admin(&format!("{ask}:{account}")).exits(0).json()["status"].take();
        let mut rights = BTreeSet::new();
        for rule in items(&status["resourceRules"]).iter().chain(items(&status["nonResourceRules"]))
        {
            let names: String = items(&rule["resourceNames"])
                .iter()
                .map(|name| format!("/{}", text(name)))
                .collect();
            for what in items(&rule["resources"]).iter().chain(items(&rule["nonResourceURLs"])) {
                rights.extend(
                    items(&rule["verbs"])
                        .iter()
                        .map(|verb| format!("{} {}{names}", text(verb), text(what))),
                );
            }
        }
        rights
    };
    of(account).difference(&of("anyone")).cloned().collect()
}

fn watching(kinds: &str) -> Vec<String> {
    let with = |verb| kinds.split(' ').map(move |kind| format!("{verb} {kind}"));
    with("list").chain(with("watch")).collect()
}

#[track_caller]
fn ended_run(kubelet: &mut Kubelet, pod: &str, id: u32) -> Value {
    let read = |kubelet: &Kubelet| insitu(kubelet, pod, &format!("runs {id}"));
    kubelet.work_until("a run", |kubelet| {
        let run = read(kubelet);
        !run.stdout.is_empty() && run.json()["verdict"].is_string()
    });
    read(kubelet).json()
}

#[test]
#[ignore = "needs docker, helm, etcd and Kubernetes"]
fn one_install_gives_joined_agents_that_retest_a_rollout_with_the_least_rights() {
    let mut kubelet = cluster();
    install(&kubelet, "watch.namespaces={shop}");
    assert_eq!(
        rights(&kubelet, "insitu-coordinator", "shop"),
        watching(
            "configmaps daemonsets deployments endpointslices pods replicasets services statefulsets"
        )
    );
    assert_eq!(rights(&kubelet, "insitu-coordinator", "insitu"), ["patch secrets/insitu-join"]);
    for (account, namespace) in [("coordinator", "default"), ("agent", "insitu"), ("agent", "shop")]
    {
        assert_eq!(rights(&kubelet, &format!("insitu-{account}"), namespace), [""; 0]);
    }

    kubelet.admin(&format!("kubectl -n shop apply -f '{DEPLOY}/helm/gate-sidecar.yaml'")).exits(0);
    let pod = &joined(&mut kubelet, 1)[0];
    kubelet
        .work_until("the gate", |kubelet| insitu(kubelet, pod, "nodes").stdout.contains("archive"));
    let mut write = kubelet.engine.command(&format!("docker exec @{pod}.coordinator sh -c"));
    write.args([r#"echo "$0" >/tmp/insitu.yaml"#, SYSTEM]);
    kubelet.engine.world.start_command(&mut write).finish().exits(0);
    insitu(&kubelet, pod, "run -f /tmp/insitu.yaml").exits(0);
    insitu(&kubelet, pod, "apply -f /tmp/insitu.yaml").exits(0);
    assert_eq!(ended_run(&mut kubelet, pod, 2)["verdict"], "pass");

    kubelet.admin("kubectl -n shop set env deployment/archive RELEASE=2").exits(0);
    let run = ended_run(&mut kubelet, pod, 3);
    assert!(
        run["verdict"] == "pass" && run["tests"][0]["isolation"]["archive"] == "block",
        "{run:#}"
    );
    let archive = &kubelet.pod_names("archive")[0];
    assert_mentions(&run["trigger"], &["the pod template changed"]);
    assert_eq!(kubelet.engine.docker(&format!("exec @{archive}.archive cat archive.records")), "");
    let log = kubelet.engine.run(&format!("docker logs @{pod}.coordinator")).stderr;
    let refused: Vec<_> = log.lines().filter(|line| line.contains("go unnoticed")).collect();
    assert!(refused.len() == 1 && refused[0].contains("Secrets"), "{log}");

    // An upgrade leaves the token, and new pods have the history and the certificates.
    let token = kubelet.secret("insitu", "insitu-join", "token").unwrap();
    let members = insitu(&kubelet, pod, "members").exits(0).json();
    install(&kubelet, "watch.namespaces={shop},watch.secrets=true");
    assert_eq!(kubelet.secret("insitu", "insitu-join", "token"), Some(token));
    assert_eq!(
        rights(&kubelet, "insitu-coordinator", "shop"),
        watching(
            "configmaps daemonsets deployments endpointslices pods replicasets secrets services statefulsets"
        )
    );
    let pods = kubelet.pod_names("insitu-");
    replace_pods(&mut kubelet, &pods);
    let pod = &joined(&mut kubelet, 1)[0];
    assert_eq!(insitu(&kubelet, pod, "members").exits(0).json(), members);
    assert_eq!(items(&insitu(&kubelet, pod, "runs").json()).len(), 3);
}

#[test]
#[ignore = "needs docker, helm, etcd, Kubernetes and PostgreSQL"]
fn replicas_on_postgres_serve_agents_under_the_restricted_pod_security_standard() {
    let (mut kubelet, postgres) = (cluster(), Postgres::start());
    let port = postgres.url().rsplit(':').next().unwrap().parse().unwrap();
    let url =
        format!("postgres://insitu@{}:{}/postgres", kubelet.gateway, relay(&kubelet.gateway, port));
    kubelet
        .admin("kubectl label namespace insitu pod-security.kubernetes.io/enforce=restricted")
        .exits(0);
    kubelet
        .admin("kubectl -n insitu create secret generic database --from-literal password=unused")
        .exits(0);
    let store =
        format!("postgres.url={url},postgres.passwordSecret.name=database,coordinator.replicas=2");
    install(&kubelet, &format!("{store},agent.hostPath=,join.replace=true"));
    let pods = joined(&mut kubelet, 2);
    insitu(&kubelet, &pods[0], "token create kept --role viewer").exits(0);

    let log = |pod: &String| kubelet.engine.run(&format!("docker logs @{pod}.coordinator")).stderr;
    let leader = pods.iter().find(|pod| log(pod).contains("this coordinator leads")).unwrap();
    let doomed = [leader.clone(), kubelet.pod_names("insitu-agent").remove(0)];
    replace_pods(&mut kubelet, &doomed);
    for pod in joined(&mut kubelet, 2) {
        assert_mentions(insitu(&kubelet, &pod, "token list").exits(0).stdout, &["kept"]);
    }
}

#[test]
#[ignore = "needs etcd and Kubernetes"]
fn a_join_token_in_a_secret_is_renewed_and_outlasts_outages() {
    let (mut world, cluster) = (World::new(), Cluster::start());
    world.coordinator().kill();
    let mut keeper = world.command("token join --keep-in-secret join --expires 3s");
    let mut keeper =
        world.daemon("keeper", keeper.env("KUBECONFIG", cluster.world.path("kubeconfig")));
    keeper.wait_for_line("cannot make a join token");
    let _coordinator = world.coordinator();
    keeper.wait_for_line("cannot write the Secret");

    let secrets = format!("{CORE}/secrets");
    cluster.create(&secrets, json!({ "metadata": { "name": "join" } }));
    let other_than = |old: &Value| {
        let token = || cluster.get(&format!("{secrets}/join"))["data"]["token"].take();
        wait_for("a new token", || Some(token()).filter(|token| token != old))
    };
    other_than(&other_than(&Value::Null));
    keeper.signal(Signal::TERM);
    assert!(keeper.wait().success() && !keeper.log().contains("insitu_"));
    let too_short = world.insitu("token join --keep-in-secret join --expires 0s");
    assert_mentions(too_short.exits(2).stderr, &["at least 3s"]);
}

#[test]
#[ignore = "needs helm"]
fn values_that_would_lose_data_or_leak_a_password_are_refused() {
    let (world, chart) = (World::new(), format!("{DEPLOY}/helm/insitu"));
    let helm = |verb: &str, values: &str| {
        world.start_command(Command::new("helm").args([verb, &chart, "--set", values])).finish()
    };
    helm("lint", "coordinator.ipv6=true").exits(0);
    for (values, reason) in [
        ("coordinator.replicas=2", "needs postgres.url"),
        ("postgres.url=postgres://insitu:hunter2@db/insitu", "has a password"),
        ("agent.hostPath=", "join.replace"),
        ("watch.namespace=shop", "namespace"),
    ] {
        assert_mentions(helm("template", values).exits(1).stderr, &[reason]);
    }
}
