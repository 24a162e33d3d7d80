//! A real API server with real controllers. The test plays the kubelet.

use std::{net::TcpListener, process::Command};

use serde_json::{Value, json};

use super::{Daemon, Signal, World, http, wait_until};

pub const CORE: &str = "api/v1/namespaces/default";
pub const APPS: &str = "apis/apps/v1/namespaces/default";

pub struct Cluster {
    _controllers: Daemon,
    /// Lets the test speak plain HTTP.
    proxy: Daemon,
    server: Daemon,
    _etcd: Daemon,
    server_arguments: String,
    pods_started: u32,
    /// The API server's, on loopback.
    pub port: u16,
    pub world: World,
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A pod cannot have a loopback address. So this runs the calling test again in a network namespace
/// that has 192.0.2.0/24 to itself and no way out, and returns true only in there.
pub fn has_own_network() -> bool {
    const INSIDE: &str = "TEST_HAS_OWN_NETWORK";
    const SET_UP: &str =
        r#"ip link set lo up && ip route add local 192.0.2.0/24 dev lo && exec "$@""#;
    if std::env::var_os(INSIDE).is_some() {
        return true;
    }
    let mut command = Command::new("unshare");
    command.args(["-Urn", "sh", "-c", SET_UP, "sh"]).arg(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", std::thread::current().name().unwrap()]);
    let ran = command.env(INSIDE, "1").env_remove(super::POSTGRES_SERVER).output().unwrap();
    let [stdout, stderr] = [&ran.stdout, &ran.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(ran.status.success() && stdout.contains("1 passed"), "{stdout}{stderr}");
    false
}

fn start(world: &World, program: &str, arguments: &str) -> Daemon {
    let mut command = Command::new(program);
    world.daemon(program, command.args(arguments.split_whitespace()).current_dir(world.path("")))
}

impl Cluster {
    pub fn start() -> Self {
        let world = World::new();
        let [store, peers, port] = [free_port(), free_port(), free_port()];
        let store = format!("http://127.0.0.1:{store}");
        let urls = format!("--listen-client-urls {store} --advertise-client-urls {store}");
        let etcd =
            start(&world, "etcd", &format!("{urls} --listen-peer-urls http://127.0.0.1:{peers}"));
        world.write("tokens", "for-this-test,admin,1,system:masters\nfor-a-reader,reader,2\n");
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "it",
            "clusters": [{ "name": "it", "cluster": {
                "server": format!("https://127.0.0.1:{port}"), "certificate-authority": "apiserver.crt" } }],
            "users": [{ "name": "it", "user": { "token": "for-this-test" } }],
            "contexts": [{ "name": "it", "context": { "cluster": "it", "user": "it" } }],
        });
        world.write("kubeconfig", config.to_string());
        let server_arguments = format!(
            "--etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
             --secure-port={port} --endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens
             --service-account-key-file=apiserver.key --service-account-signing-key-file=apiserver.key
             --service-account-issuer=https://127.0.0.1 --service-cluster-ip-range=10.96.0.0/24
             --authorization-mode=RBAC --disable-admission-plugins=ServiceAccount,TaintNodesByCondition
             --shutdown-watch-termination-grace-period=5s"
        );
        let mut server = start(&world, "kube-apiserver", &server_arguments);
        server.wait_for_line("Serving securely");
        let mut proxy = start(&world, "kubectl", "--kubeconfig kubeconfig proxy --port 0");
        proxy.url = format!("http://{}", proxy.wait_for_line("Starting to serve on "));
        let controllers = "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false
            --controllers=deployment,replicaset,statefulset,daemonset,endpointslice";
        let cluster = Self {
            _controllers: start(&world, "kube-controller-manager", controllers),
            _etcd: etcd,
            pods_started: 0,
            port,
            proxy,
            server,
            server_arguments,
            world,
        };
        cluster.wait_until_ready();
        cluster.create("api/v1/nodes", json!({ "metadata": { "name": "worker" } }));
        cluster
    }

    fn wait_until_ready(&self) {
        wait_until("the API server", || self.try_call("GET", "readyz", Value::Null).is_ok());
        wait_until("its namespace", || self.try_call("GET", CORE, Value::Null).is_ok());
    }

    pub fn restart_server(&mut self, signal: Signal) {
        self.server.signal(signal);
        self.server.wait();
        self.server = start(&self.world, "kube-apiserver", &self.server_arguments);
        self.wait_until_ready();
    }

    fn try_call(&self, method: &str, path: &str, body: Value) -> Result<Value, String> {
        let kind =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let url = format!("{}/{path}", self.proxy.url);
        let request =
            ureq::http::Request::builder().method(method).uri(url).header("content-type", kind);
        let reply = match body {
            Value::Null => http().run(request.body(()).unwrap()),
            body => http().run(request.body(body.to_string()).unwrap()),
        };
        let mut reply = reply.map_err(|error| error.to_string())?;
        let text = reply.body_mut().read_to_string().map_err(|error| error.to_string())?;
        if reply.status().is_success() {
            Ok(serde_json::from_str(&text).unwrap_or_default())
        } else {
            Err(text)
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.try_call("GET", path, Value::Null).unwrap()
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: Value) {
        self.try_call("POST", path, object).unwrap();
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) {
        self.try_call("PATCH", path, patch).unwrap();
    }

    pub fn delete(&self, path: &str) {
        // It may be gone already.
        let _ = self.try_call("DELETE", path, Value::Null);
    }

    pub fn pods(&self) -> Vec<Value> {
        self.get(&format!("{CORE}/pods"))["items"].as_array().unwrap().clone()
    }

    /// Makes new pods ready. It needs [`has_own_network`], where their addresses are this machine's.
    pub fn start_pods(&mut self) {
        for pod in self.pods().iter().filter(|pod| pod["status"]["podIP"].is_null()) {
            self.pods_started += 1;
            self.report_ready(pod, &format!("192.0.2.{}", self.pods_started));
        }
    }

    pub fn report_ready(&self, pod: &Value, address: &str) {
        self.report(
            pod,
            json!({
                "phase": "Running", "podIP": address, "podIPs": [{ "ip": address }],
                "conditions": [{ "type": "Ready", "status": "True" }],
            }),
        );
    }

    pub fn report(&self, pod: &Value, status: Value) {
        let status = json!({ "status": status });
        let [namespace, name] =
            ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap());
        // Its controller may have deleted it meanwhile.
        let path = format!("api/v1/namespaces/{namespace}/pods/{name}/status");
        let _ = self.try_call("PATCH", &path, status);
    }
}
