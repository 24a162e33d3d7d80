//! Agents in containers, which are really cut off from the coordinator or from a component.
//!
//! The coordinator is on the network `control`, the service and its gate on `site`, and the agents
//! `near` and `far` on both. `near` drives the gate.

use serde_json::Value;

use crate::{
    engine::{Engine, images, mount},
    items, online,
    support::{Ran, Started, Traffic, assert_mentions, notes_at, wait_until},
};

/// The hold would outlast the test's patience, so only the partition can end it.
const SYSTEM: &str = r#"
components:
  web:
    node: NODE
    address: http://gate:8000
    block:
      sole_writer: true
      snapshot: [cp, /data/notes, /data/saved]
      restore: [cp, /data/saved, /data/notes]
      state: { files: [/data/notes] }
      max_hold: 10m
tests:
  reads: { covers: web, steps: { http: /health } }
  writes-once: { covers: web, steps: { http: { method: POST, path: /notes, body: test } } }
  keeps-writing:
    covers: web
    timeout: 5m
    steps: { exec: { command: [sh, -c, 'while :; do wget -qO- --post-data test $INSITU_ADDRESS/notes; sleep 0.2; done'] } }
"#;

struct Site {
    engine: Engine,
    gate: String,
    service: String,
}

impl Site {
    /// Tests go to `preferred` if they can.
    fn start(preferred: &str) -> Self {
        let (engine, image) = (Engine::new(), &images().telemedicine);
        engine.network("control");
        engine.network("site");
        let start = |name: &str, networks: &[&str], rest: &str| {
            // With this resolver, a name that is out of reach is asked of nobody outside.
            let place =
                format!("--network @{} --network-alias {name} --dns 127.0.0.1", networks[0]);
            engine.docker(&format!("create --name @{name} {place} {rest}"));
            for network in &networks[1..] {
                engine.docker(&format!("network connect @{network} @{name}"));
            }
            engine.docker(&format!("start @{name}"));
        };
        let program = mount(&std::env::current_exe().unwrap(), "/notes");
        let notes = "notes --host 0.0.0.0 --port 8000 --state /data/notes";
        start(
            "web",
            &["site"],
            &format!("{program} -v @data:/data --entrypoint /notes {image} {notes}"),
        );
        engine.docker("exec @web touch /data/notes");
        let gates = "-v @gates:/var/lib/insitu/gates";
        let gate = "gate web --listen 0.0.0.0:8000 --upstream http://web:8000";
        start("gate", &["site"], &format!("{gates} -v @data:/data {image} {gate}"));

        let system = engine.file("/insitu.yaml", &SYSTEM.replace("NODE", preferred));
        let to_coordinator = "-e INSITU_COORDINATOR=https://coordinator:7470";
        let serve = format!("{system} {to_coordinator} {image} coordinator --listen 0.0.0.0:7470");
        start("coordinator", &["control"], &serve);
        wait_until("the coordinator", || {
            engine.run("docker exec @coordinator insitu token check").code == Some(0)
        });
        let token = engine.docker("exec @coordinator insitu token join");
        for (name, volume) in [("near", gates), ("far", "")] {
            let agent =
                format!("{volume} {to_coordinator} {image} agent --name {name} --join {token}");
            start(name, &["site", "control"], &agent);
        }
        let [gate, service] =
            ["gate", "web"].map(|name| format!("http://{}:8000", engine.address(name)));
        let site = Self { engine, gate, service };
        site.wait_for_both();
        site
    }

    fn start_insitu(&self, arguments: &str) -> Started {
        self.engine.start(&format!("docker exec @coordinator insitu {arguments}"))
    }

    #[track_caller]
    fn insitu(&self, arguments: &str) -> Ran {
        self.start_insitu(arguments).finish()
    }

    fn nodes(&self) -> Value {
        self.insitu("nodes --json").exits(0).json()
    }

    fn wait_for_both(&self) {
        wait_until("both agents and the gate", || {
            let nodes = self.nodes();
            online(&nodes).len() == 2
                && items(&nodes).iter().any(|node| node["gates"][0].is_object())
        });
    }

    fn reserved_memory(&self) -> u64 {
        items(&self.nodes()).iter().filter_map(|node| node["reserved"]["memory"].as_u64()).sum()
    }

    /// Null if the test gets no place.
    fn planned_node(&self) -> Value {
        self.insitu("plan --test reads --json").json()["tests"][0]["node"].clone()
    }
}

fn cut_off_in_a_hold(cut: &str, other: &str) {
    let site = Site::start(cut);
    let traffic = Traffic::start(&site.gate);
    assert_eq!(site.planned_node(), cut);
    let run = site.start_insitu("run --test keeps-writing --json");
    wait_until("a test write in live state", || notes_at(&site.service).contains(&"test".into()));
    assert!(site.reserved_memory() > 0);

    site.engine.docker(&format!("network disconnect @control @{cut}"));
    let test = run.finish().exits(3).test("keeps-writing");
    assert!(test["verdict"] == "inconc" && test["node"] == cut, "{test}");
    assert_mentions(&test["reason"], &[&format!("{cut} was lost")]);
    assert_eq!(site.reserved_memory(), 0);
    assert_eq!(online(&site.nodes()), [other]);
    traffic.wait_to_go_on();
    let read = site.insitu("run --test reads --json").test("reads");
    assert!(read["node"] == other && read["verdict"] == "pass", "{read}");

    site.engine.docker(&format!("network connect @control @{cut}"));
    site.wait_for_both();
    wait_until("plans to use the node again", || site.planned_node() == cut);
    site.insitu("run --test writes-once").exits(0);
    wait_until("the tester to be gone", || {
        !site.engine.docker(&format!("exec @{cut} ps")).contains("post-data")
    });
    traffic.assert_unharmed(&[&site.service]);
}

#[test]
#[ignore = "needs docker"]
fn a_node_that_is_cut_off_with_its_gate_restores_and_releases_alone() {
    cut_off_in_a_hold("near", "far");
}

#[test]
#[ignore = "needs docker"]
fn a_tester_that_is_cut_off_writes_nothing_after_the_restore() {
    cut_off_in_a_hold("far", "near");
}

#[test]
#[ignore = "needs docker"]
fn a_node_that_cannot_reach_a_component_gets_none_of_its_tests() {
    let site = Site::start("far");
    assert_eq!(site.insitu("run --test reads --json").exits(0).test("reads")["node"], "far");

    site.engine.docker("network disconnect @site @far");
    wait_until("plans to avoid the node", || site.planned_node() == "near");
    assert_eq!(online(&site.nodes()), ["far", "near"]);
    let run = site.insitu("run --test reads --test writes-once --json").exits(0);
    assert!(
        items(&run.json()["tests"]).iter().all(|test| test["node"] == "near"),
        "{}",
        run.stdout
    );

    site.insitu("drain near").exits(0);
    let unplaced = site.insitu("run --test reads --json").exits(3).test("reads");
    assert_mentions(&unplaced["reason"], &["far cannot connect to gate:8000"]);

    site.engine.docker("network connect @site @far");
    wait_until("plans to use the node again", || site.planned_node() == "far");
}
