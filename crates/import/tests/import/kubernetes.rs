use serde_json::json;

use crate::project::*;

/// A Deployment whose pods have the label `app: NAME`.
pub fn deployment(name: &str, namespace: &str, container: &str) -> String {
    format!(
        "---
apiVersion: apps/v1
kind: Deployment
metadata: {{ name: {name}, namespace: {namespace} }}
spec:
  template:
    metadata: {{ labels: {{ app: {name}, tier: any }} }}
    spec:
      containers: [{{ name: main, {container} }}]
"
    )
}

pub fn object(kind: &str, name: &str, namespace: &str, rest: &str) -> String {
    format!(
        "---\n{{ apiVersion: v1, kind: {kind}, metadata: {{ name: {name}, namespace: {namespace} }}, {rest} }}\n"
    )
}

fn served(name: &str, namespace: &str, container: &str, ports: &str) -> String {
    let spec = format!("spec: {{ selector: {{ app: {name} }}, {ports} }}");
    deployment(name, namespace, container) + &object("Service", name, namespace, &spec)
}

fn manifests(parts: &[String]) -> Derived {
    derive(&[("all.yaml", &parts.concat())])
}

fn calls_of(container: &str) -> String {
    let derived = manifests(&[
        deployment("app", "shop", container),
        served("db", "shop", "", "clusterIP: None, ports: [{ port: 5432 }]"),
        served("cache", "shop", "", "ports: [{ port: 6379 }]"),
        served("cache", "other", "", "clusterIP: 10.96.0.9, ports: [{ port: 6379 }]"),
        object("ConfigMap", "one", "shop", "data: { HOST: db, RAW: '$(HOST)' }"),
        object("ConfigMap", "two", "shop", "data: { HOST: cache }"),
        // postgres://u:p@db/x
        object("Secret", "login", "shop", "data: { url: cG9zdGdyZXM6Ly91OnBAZGIveA== }"),
    ]);
    derived.calls("app")
}

#[test]
fn names_resolve_as_in_a_pod() {
    for (host, expected) in [
        ("cache", "cache.shop"),
        ("cache.other", "cache.other"),
        ("cache.other.svc", "cache.other"),
        ("cache.other.svc.cluster.local.", "cache.other"),
        ("db-0.db", "db"),
        ("db-0.db.shop.svc.cluster.local", "db"),
        ("10.96.0.9", "cache.other"),
        ("www.cache", ""),
        ("db.other", ""),
        ("cache.other.example.com", ""),
    ] {
        assert_eq!(calls_of(&format!("args: ['--peer=tcp://{host}:1']")), expected, "{host}");
    }
}

#[test]
fn variables_come_from_all_their_sources_in_order() {
    let (one, two) = ("{ configMapRef: { name: one } }", "{ configMapRef: { name: two } }");
    let user = |name: &str, value: &str| format!("{{ name: {name}_USER, value: '{value}' }}");
    let namespace = "{ name: NS_NAME, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }";
    for (container, expected) in [
        (format!("envFrom: [{one}]"), "db"),
        (format!("envFrom: [{one}, {two}]"), "cache.shop"),
        (
            format!("envFrom: [{one}, {{ prefix: B_, configMapRef: {{ name: two }} }}]"),
            "cache.shop db",
        ),
        (format!("envFrom: [{one}], env: [{{ name: HOST, value: cache }}]"), "cache.shop"),
        (
            "env: [{ name: X, valueFrom: { configMapKeyRef: { name: one, key: HOST } } }]".into(),
            "db",
        ),
        ("env: [{ name: X, valueFrom: { secretKeyRef: { name: login, key: url } } }]".into(), "db"),
        ("envFrom: [{ secretRef: { name: login } }]".into(), "db"),
        (format!("env: [{}, {}]", user("A", "db"), user("B", "x://$(A_USER)")), "db"),
        (format!("env: [{}, {}]", user("B", "x://$(A_USER)"), user("A", "db")), ""),
        (format!("env: [{}], args: ['$(A_USER):1']", user("A", "db")), "db"),
        (format!("env: [{}], args: ['$$(A_USER):1']", user("A", "db")), ""),
        (format!("env: [{namespace}], command: ['cache.$(NS_NAME):1']"), "cache.shop"),
        ("args: ['$(CACHE_SERVICE_HOST):$(CACHE_SERVICE_PORT)']".into(), "cache.shop"),
    ] {
        assert_eq!(calls_of(&container), expected, "{container}");
    }
}

#[test]
fn a_service_leads_to_every_workload_that_has_all_its_labels() {
    let service = |name, selector| {
        object(
            "Service",
            name,
            "shop",
            &format!("spec: {{ selector: {selector}, ports: [{{ port: 1 }}] }}"),
        )
    };
    let derived = manifests(&[
        deployment("caller", "other", "args: ['all.shop:1']"),
        deployment("one", "shop", ""),
        deployment("two", "shop", "args: ['only-one:1', 'nobody:1', 'external:1']"),
        service("all", "{ tier: any }"),
        service("only-one", "{ tier: any, app: one }"),
        service("nobody", "{ tier: other, app: one }"),
        service("external", "{}"),
    ]);
    assert_eq!(derived.names(), "caller one two nobody external");
    assert_eq!(derived.calls("caller"), "one two");
    assert_eq!(derived.calls("two"), "external nobody one");
    assert_eq!(derived.address("one"), "tcp://only-one.shop.svc:1");
    assert_mentions(derived.warnings(), &["Service nobody selects pods that nothing defines"]);
    assert!(
        derived
            .action("caller")
            .starts_with("exec kubectl rollout status deployment/caller -n other")
    );
}

#[test]
fn a_probe_becomes_a_test_through_the_service_port_that_leads_to_it() {
    let ports = "ports: [{ name: admin, port: 1, targetPort: 9000 }, { name: main, port: 2, targetPort: web }]";
    for (probe, address, action) in [
        (
            "readinessProbe: { httpGet: { path: /ready, port: web } }",
            "http://app.shop.svc:2",
            "GET /ready",
        ),
        (
            "livenessProbe: { httpGet: { path: alive, port: 8000 } }",
            "http://app.shop.svc:2",
            "GET /alive",
        ),
        (
            "readinessProbe: { grpc: { port: 9000, service: a.B } }",
            "grpc://app.shop.svc:1",
            "grpc health",
        ),
        (
            "readinessProbe: { exec: { command: [grpc_health_probe, -addr, ':8000'] } }",
            "grpc://app.shop.svc:2",
            "grpc health",
        ),
        (
            "readinessProbe: { httpGet: { port: web, scheme: HTTPS } }",
            "https://app.shop.svc:2",
            "tcp",
        ),
        ("readinessProbe: { tcpSocket: { port: web } }", "http://app.shop.svc:2", "tcp"),
        ("readinessProbe: { httpGet: { port: 7 } }", "tcp://app.shop.svc:1", "tcp"),
        ("readinessProbe: { exec: { command: [pg_isready] } }", "tcp://app.shop.svc:1", "tcp"),
    ] {
        let container = format!("ports: [{{ name: web, containerPort: 8000 }}], {probe}");
        let derived = manifests(&[served("app", "shop", &container, ports)]);
        assert_eq!(
            (&*derived.address("app"), &*derived.action("app")),
            (address, action),
            "{probe}"
        );
        let watch = &serde_json::to_value(&derived.system).unwrap()["components"]["app"]["watch"];
        let keys =
            ["namespace", "deployment", "service", "port"].map(|key| &watch["kubernetes"][key]);
        assert_eq!(json!(keys), json!(["shop", "app", "app", address[address.len() - 1..]]));
    }
}

#[test]
fn a_folder_is_read_at_any_depth_with_lists_and_json() {
    let pod = json!({ "metadata": { "labels": { "app": "db" } }, "spec": { "containers": [{}] } });
    let list = json!({ "kind": "List", "items": [
        { "kind": "StatefulSet", "metadata": { "name": "db" }, "spec": { "template": pod } },
        { "kind": "Service", "metadata": { "name": "db" }, "spec": { "selector": { "app": "db" } } },
        { "kind": "CronJob", "metadata": { "name": "nightly" } },
        { "kind": "ConfigMap", "metadata": { "name": "site" }, "data": { "site.conf": "proxy_pass http://db;" } },
    ]});
    let app = deployment("app", "default", "envFrom: [{ secretRef: { name: absent } }]")
        + "      volumes: [{ configMap: { name: site } }]\n---\n";
    let derived = derive(&[
        ("app.yml", &app),
        ("deep/er/list.json", &list.to_string()),
        ("kustomization.yaml", "resources: [app.yml]"),
        (".git/broken.yaml", "{"),
        ("notes.txt", "{"),
    ]);
    assert_eq!((&*derived.names(), &*derived.calls("app")), ("app db", "db"));
    assert_mentions(&derived.imported.system, &["statefulset: db", "- db # site.conf"]);
    assert_mentions(derived.warnings(), &["kubectl kustomize", "CronJob nightly", "Secret absent"]);
}

#[test]
fn bad_manifests_are_refused_with_their_place() {
    for (file, text, expected) in [
        ("Chart.yaml", "name: x".into(), "helm template"),
        (
            "a.yaml",
            "kind: deployment".into(),
            "a.yaml:1: this kind is misspelt; write `Deployment`",
        ),
        ("a.yaml", "kind: Service\nmetadata:\n  name: {{ .Release.Name }}".into(), "helm template"),
        ("a.yaml", deployment("App_1", "shop", ""), "a.yaml:2: this Deployment has no valid name"),
        (
            "a.yaml",
            served("app", "shop", "", "ports: [{ port: 70000 }]"),
            "a.yaml:11: this is not a port",
        ),
        ("a.yaml", object("ConfigMap", "a", "shop", ""), "no Kubernetes workload"),
    ] {
        assert_mentions(Project::new(&[(file, &text)]).error(), &[expected]);
    }
}
