//! A coordinator with agents: credentials, readings, placement and reservations.

use serde_json::{Value, json};

use crate::{
    support::{Traffic, World, assert_mentions, get, http, wait_until},
    techniques::{COPY, writing_test},
};

pub fn node(world: &World, name: &str) -> Value {
    let nodes = world.insitu("nodes --json").exits(0).json();
    nodes.as_array().unwrap().iter().find(|node| node["name"] == name).cloned().unwrap_or_default()
}

/// A step that says when it has started, and ends when the file `go` appears.
pub const WAITS: &str = "exec: { command: [sh, -c, 'echo >> $HERE/started; until [ -e $HERE/go ]; do sleep 0.02; done'] }";

#[test]
fn nobody_gets_in_without_the_token() {
    let mut world = World::new();
    let coordinator = world.coordinator();
    assert_eq!(get(&format!("{}/healthz", coordinator.url)).0, 200);
    let token = world.read("home/coordinator/token");
    for path in ["runs", "nodes"] {
        let url = format!("{}/api/v1/{path}", coordinator.url);
        let status = |token: &str| {
            http()
                .get(&url)
                .header("authorization", format!("Bearer {token}"))
                .call()
                .unwrap()
                .status()
                .as_u16()
        };
        assert_eq!(
            [get(&url).0, status("wrong"), status(""), status(&token)],
            [401, 401, 401, 200]
        );
    }
    for command in ["nodes", "agent --name stranger"] {
        let ran = world.start_command(world.command(command).env("INSITU_TOKEN", "wrong")).finish();
        assert_mentions(ran.exits(2).stderr, &["does not accept this token"]);
    }
    assert_eq!(world.insitu("nodes --json").exits(0).json(), json!([]));
}

#[test]
fn beyond_loopback_the_coordinator_speaks_only_tls() {
    let mut world = World::new();
    let coordinator = world
        .daemon("coordinator", &mut world.command("coordinator --listen 0.0.0.0:0"))
        .listening();
    let url = coordinator.url.replace("0.0.0.0", "127.0.0.1");
    assert!(http().get(format!("{}/healthz", url.replace("https", "http"))).call().is_err());
    world.coordinator = Some(url);
    let mut elsewhere = world.command("agent --name far");
    elsewhere
        .env("INSITU_HOME", world.path("far"))
        .env("INSITU_CA", world.path("home/coordinator/ca.pem"));
    let _agent =
        world.agent_from(elsewhere.env("INSITU_TOKEN_FILE", world.path("home/coordinator/token")));

    // The agent shares no folder with the client, so the script must travel.
    world.write("suite/check.sh", "echo travelled");
    world.system(
        "components: { web: {} }
tests: { far: { covers: web, read_only: true,
                steps: { exec: { command: [sh, suite/check.sh], files: suite }, expect: { stdout: { contains: travelled } } } } }",
    );
    assert_eq!(world.insitu("run --json").exits(0).test("far")["node"], "far");
}

#[test]
fn agents_report_what_they_measure_within_their_capacity() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    for (property, value) in [("type", "Battery"), ("status", "Discharging"), ("capacity", "60")] {
        world.write(&format!("power/BAT0/{property}"), value);
    }
    let mut agent =
        world.agent("home", "--capacity cpu=50m,memory=64Mi,gpu=2 --power-supply power");
    let home = node(&world, "home");
    assert_eq!(
        [&home["free"]["cpu"], &home["free"]["memory"], &home["free"]["gpu"]],
        [50, 64 << 20, 2]
    );
    assert_eq!(home["measured"]["battery"], 60);
    assert!(home["measured"]["disk"].as_u64().unwrap() > 0);
    world.write("power/BAT0/capacity", "59");
    wait_until("the next reading", || node(&world, "home")["measured"]["battery"] == 59);
    assert_mentions(world.insitu("nodes").stdout, &["home", "online", "64Mi", "59%"]);
    agent.kill();
    wait_until("the node to be offline", || node(&world, "home")["online"] == false);
}

/// Tables 1 and 2 of Lahami et al. (2012), with one percent as 1 MiB or 1 millicore.
#[test]
fn the_knapsack_papers_example_keeps_the_tester_of_c5_on_the_cut_off_node() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    let _agents = [("N1", 50, 80), ("N2", 40, 70), ("N3", 35, 50), ("N4", 60, 40)].map(
        |(name, memory, cpu)| {
            world.agent(name, &format!("--capacity memory={memory}Mi,cpu={cpu}m"))
        },
    );
    let service = world.notes("all", "");
    let system = |t4_memory: u32| {
        let components = [1, 1, 2, 3, 4]
            .iter()
            .zip(1..)
            .map(|(node, c)| format!("  C{c}: {{ node: N{node}, address: '{}' }}\n", service.url));
        let tests = [(1, 10, 10), (2, 10, 5), (4, 15, 10), (5, t4_memory, 15)].into_iter().zip(1..).map(|((c, memory, cpu), t)| {
            format!("  T{t}: {{ covers: C{c}, needs: {{ memory: {memory}Mi, cpu: {cpu}m }}, steps: {{ http: {{ path: /health }} }} }}\n")
        });
        let links = "links: [{ between: [N1, N2] }, { between: [N2, N3] }, { between: [N1, N3] }]";
        world.system(format!(
            "{links}\ncomponents:\n{}tests:\n{}",
            components.collect::<String>(),
            tests.collect::<String>()
        ));
    };
    system(20);
    let ran = world.insitu("run --json").exits(0);
    assert_eq!(
        ["T1", "T2", "T3", "T4"].map(|test| ran.test(test)["node"].clone()),
        ["N1", "N1", "N3", "N4"]
    );
    system(61);
    let reason = world.insitu("run --json").exits(3).test("T4")["reason"].clone();
    assert_mentions(reason, &["N4 offers 60Mi memory of the 61Mi needed", "N1 has no link to N4"]);
}

#[test]
fn room_is_reserved_across_runs_and_returns_when_a_run_is_stopped() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    let _agent = world.agent("only", "--capacity memory=100Mi");
    world.system(format!(
        "components: {{ web: {{}} }}
tests: {{ big: {{ covers: web, read_only: true, needs: {{ memory: 70Mi }}, steps: {{ {WAITS} }} }} }}"
    ));
    let first = world.start("run --json");
    world.wait_for_file("started");
    assert_eq!(node(&world, "only")["reserved"]["memory"], 70 << 20);
    assert_eq!(world.insitu("plan --json").test("big")["wave"], 2);

    let second = world.start("run --json");
    wait_until("the second run", || {
        world.insitu("runs --json").json().as_array().unwrap().len() == 2
    });
    let waiting = world.insitu("runs 2 --json").json();
    assert_eq!([&waiting["verdict"], &waiting["tests"][0]["started_ms"]], [&Value::Null; 2]);
    assert_eq!(world.insitu("stop 1 --json").exits(0).json()["verdict"], "inconc");
    first.finish().exits(3);
    world.write("go", "");
    second.finish().exits(0);
    assert_eq!(node(&world, "only")["reserved"]["memory"], 0);
}

#[test]
fn a_copy_on_another_node_serves_its_callers_through_the_coordinator() {
    let mut world = World::new();
    let back = world.notes("back", "");
    let gate = world.gate("back", &back.url);
    let front = world.notes("front", &format!("--aware --calls {}", gate.url));
    let _coordinator = world.coordinator();
    let _agents = [world.agent("small", "--capacity memory=20Mi"), world.agent("large", "")];
    world.system(
        format!(
            "components:
  front: {{ node: small, address: '{}', calls: back, test_aware: true }}
  back: {{ node: small, address: '{}', {COPY} }}",
            front.url, gate.url
        ) + &writing_test("front, back", "front, copy"),
    );
    let planned = world.insitu("plan --json").exits(0).test("write");
    assert_eq!(
        [&planned["node"], &planned["gates"][0]["node"], &planned["parts"][1]["node"]],
        ["small", "small", "large"]
    );
    let traffic = Traffic::start(&front.url);
    world.insitu("run").exits(0);
    traffic.assert_unharmed(&[&front.url, &back.url]);
}

#[test]
fn tests_yield_below_keep_free_and_only_a_read_only_one_moves() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    for (property, value) in [("type", "Battery"), ("status", "Discharging"), ("capacity", "60")] {
        world.write(&format!("power/BAT0/{property}"), value);
    }
    let _agents = [world.agent("home", "--power-supply power"), world.agent("spare", "")];
    let web = world.notes("web", "--aware");
    world.system(format!(
        "nodes: {{ home: {{ keep_free: {{ battery: 20% }} }} }}
components: {{ web: {{ node: home, address: '{}', test_aware: true }} }}
tests:
  reads: {{ covers: web, timeout: 90s, read_only: true, steps: {{ {WAITS} }} }}
  writes: {{ covers: web, timeout: 90s, shared: ., steps: {{ {WAITS} }} }}",
        web.url
    ));
    let run = world.start("run --json");
    let started = |times| {
        wait_until("tests to start", || {
            world.path("started").exists() && world.read("started").len() == times
        })
    };
    started(2);
    world.write("power/BAT0/capacity", "15");
    started(3);
    world.write("go", "");
    let ran = run.finish().exits(3);
    assert_eq!([&ran.test("reads")["verdict"], &ran.test("reads")["node"]], ["pass", "spare"]);
    assert_mentions(&ran.test("writes")["reason"], &["home had 15% battery", "keep_free"]);
    assert_eq!(world.read("started").len(), 3);
}
