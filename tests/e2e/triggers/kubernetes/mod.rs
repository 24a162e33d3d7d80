//! The coordinator follows workloads in Kubernetes. The tests are long, as a cluster is slow to start.

mod configuration;
mod rollouts;

use serde_json::{Value, json};

use crate::support::{APPS, CORE, Cluster, Puppet, Site, World, wait_for, wait_until};

const SYSTEM: &str = "
merge_window: 500ms
components:
  shop: { address: $URL, calls: stock }
  stock:
    address: http://stock.invalid
    ready: /ready
    watch: { kubernetes: { deployment: stock, service: stock, port: 80, sync_within: 3s } }
  db: { watch: { kubernetes: { namespace: default, statefulset: db } } }
  logs: { watch: { kubernetes: { daemonset: logs } } }
x-test: &test { read_only: true, steps: { exec: { command: 'true' } } }
tests:
  shop-works: { covers: shop, steps: { http: /check } }
  stock-works: { covers: stock, steps: { http: /check } }
  db-works: { covers: db, <<: *test }
  logs-works: { covers: logs, <<: *test }
";

/// A cluster with three workloads, and a site that watches them.
struct Shop {
    site: Site,
    cluster: Cluster,
    /// Answers for every pod of `stock`.
    pods: Puppet,
}

/// Its variables come from the ConfigMap and the Secret of its name, and a volume from `NAME-files`.
fn workload(name: &str) -> Value {
    let labels = json!({ "app": name });
    let container = json!({
        "name": name, "image": "first", "volumeMounts": [{ "name": "files", "mountPath": "/files" }],
        "envFrom": [
            { "configMapRef": { "name": name, "optional": true } },
            { "secretRef": { "name": name, "optional": true } },
        ],
    });
    let files = json!({ "name": "files", "configMap": { "name": format!("{name}-files"), "optional": true } });
    let pod = json!({ "nodeName": "worker", "terminationGracePeriodSeconds": 0, "containers": [container], "volumes": [files] });
    json!({
        "metadata": { "name": name },
        "spec": { "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } },
    })
}

fn instances(run: &Value) -> Vec<&str> {
    run["tests"].as_array().unwrap().iter().filter_map(|test| test["instance"].as_str()).collect()
}

fn path_of(pod: &Value) -> String {
    format!("{CORE}/pods/{}", pod["metadata"]["name"].as_str().unwrap())
}

impl Shop {
    /// Returns when run 1 has passed. The coordinator has this token of the cluster's.
    fn start(cluster: Cluster, token: &str) -> Self {
        let pods = Puppet::start_on("0.0.0.0:0");
        let port: u16 = pods.url.rsplit(':').next().unwrap().parse().unwrap();
        for (kind, name) in
            [("configmaps", "stock"), ("configmaps", "stock-files"), ("secrets", "db")]
        {
            cluster.create(&format!("{CORE}/{kind}"), json!({ "metadata": { "name": name } }));
        }
        for (kind, name, replicas) in [("deployments", "stock", 2), ("statefulsets", "db", 2)] {
            let mut workload = workload(name);
            workload["spec"]["replicas"] = replicas.into();
            cluster.create(&format!("{APPS}/{kind}"), workload);
        }
        cluster.create(&format!("{APPS}/daemonsets"), workload("logs"));
        let ports = json!([{ "name": "admin", "port": 9 }, { "name": "web", "port": 80, "targetPort": port }]);
        let service = json!({ "metadata": { "name": "stock" }, "spec": { "selector": { "app": "stock" }, "ports": ports } });
        cluster.create(&format!("{CORE}/services"), service);

        let config = cluster.world.read("kubeconfig").replace("for-this-test", token);
        let config = cluster.world.write("coordinator-kubeconfig", config);
        let site = Site::start_with(World::new(), &[("KUBECONFIG", config.to_str().unwrap())]);
        site.write(SYSTEM);
        site.world.insitu("apply").exits(0);
        let mut shop = Self { site, cluster, pods };
        shop.passed(1);
        shop
    }

    fn restart_coordinator(&mut self) {
        self.site.coordinator.kill();
        let (world, at) = (&self.site.world, self.site.coordinator.authority());
        let mut command = world.command(&format!("coordinator --listen {at}"));
        command.env("KUBECONFIG", self.cluster.world.path("coordinator-kubeconfig"));
        self.site.coordinator = world.daemon("coordinator", &mut command).listening();
    }

    fn release(&self, workload: &str, release: u32) {
        let metadata = json!({ "annotations": { "release": release.to_string() } });
        let patch = json!({ "spec": { "template": { "metadata": metadata } } });
        self.cluster.patch(&format!("{APPS}/{workload}"), patch);
    }

    fn pods_of(&self, app: &str) -> Vec<Value> {
        let mut pods = self.cluster.pods();
        pods.retain(|pod| pod["metadata"]["labels"]["app"] == app);
        pods
    }

    /// Plays the kubelet until there is an answer.
    #[track_caller]
    fn work_for<T>(&mut self, what: &str, ask: impl Fn(&Self) -> Option<T>) -> T {
        wait_for(what, || {
            self.cluster.start_pods();
            std::thread::sleep(std::time::Duration::from_millis(50));
            ask(self)
        })
    }

    #[track_caller]
    fn passed(&mut self, id: u32) -> Value {
        let run = self.work_for("a run", |shop| {
            Some(shop.site.get(&format!("runs/{id}"))).filter(|run| run["verdict"].is_string())
        });
        assert_eq!(run["verdict"], "pass", "{run:#}");
        run
    }

    /// Reports a change, and returns when that waits for this reason, with no run after `last`.
    #[track_caller]
    fn assert_call_waits(&self, component: &str, why: &str, last: usize) {
        self.site.call("", "", json!({ "changed": [component] }));
        self.site.wait_for_note(why);
        assert_eq!(self.site.get("runs").as_array().unwrap().len(), last);
    }

    #[track_caller]
    fn wait_for_log(&self, text: &str) {
        wait_until(text, || self.site.coordinator.log().contains(text));
    }
}
