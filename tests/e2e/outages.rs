//! Coordinators, agents and embedded runs that die or fall silent in the middle of a test.

use sqlx::{ConnectOptions, sqlite::SqliteConnectOptions};

use crate::{
    cluster::{WAITS, node},
    support::{Daemon, Signal, Started, World, assert_mentions, wait_until},
};

/// Starts a run, and returns once its one writing test is under way.
pub fn mid_test(world: &World) -> (Daemon, Started) {
    let web = world.notes("web", "--aware");
    world.system(format!(
        "components: {{ web: {{ address: '{}', test_aware: true }} }}
tests: {{ slow: {{ covers: web, timeout: 90s, shared: ., steps: [{{ http: /health }}, {{ {WAITS} }}] }} }}",
        web.url
    ));
    let run = world.start("run --json");
    world.wait_for_file("started");
    (web, run)
}

pub fn wait_for_the_tester_to_go(world: &World) {
    let marker = world.path("go").display().to_string();
    wait_until("the tester to be gone", || world.processes_naming(&marker).is_empty());
}

#[test]
fn a_restarted_coordinator_collects_the_result_and_repeats_nothing() {
    let mut world = World::new();
    let mut coordinator = world.coordinator();
    let _agent = world.agent("one", "");
    let (_web, run) = mid_test(&world);
    coordinator.kill();
    world.write("go", "");
    wait_for_the_tester_to_go(&world);
    let _coordinator = world.coordinator();
    assert_eq!(run.finish().exits(0).test("slow")["verdict"], "pass");
    assert_eq!(world.read("started"), "\n");
}

#[test]
fn a_result_waits_on_the_agents_disk_through_a_restart_of_both() {
    let mut world = World::new();
    let mut coordinator = world.coordinator();
    let mut agent = world.agent("one", "");
    let (_web, run) = mid_test(&world);
    coordinator.kill();
    world.write("go", "");
    agent.wait_for_line("a result waits on disk");
    agent.kill();
    let kept =
        || walkdir::WalkDir::new(world.path("home/results")).min_depth(2).into_iter().count();
    assert_eq!(kept(), 1);
    let listen = format!("coordinator --listen {}", coordinator.authority());
    let _restarted =
        (world.daemon("coordinator", &mut world.command(&listen)), world.agent("one", ""));
    assert_eq!(run.finish().exits(0).test("slow")["verdict"], "pass");
    assert_eq!(world.read("started"), "\n");
    wait_until("the collected result to be removed", || kept() == 0);
}

#[test]
fn after_a_long_absence_a_coordinator_collects_results_and_starts_no_more_tests() {
    let mut world = World::storing_in(None);
    let mut coordinator = world.coordinator();
    let _agent = world.agent("one", "");
    let web = world.notes("web", "--aware");
    world.system(format!(
        "components: {{ web: {{ address: '{}', test_aware: true }} }}
tests:
  first: {{ covers: web, timeout: 90s, shared: ., steps: [{{ http: /health }}, {{ {WAITS} }}] }}
  second: {{ covers: web, timeout: 90s, shared: ., steps: {{ {WAITS} }} }}",
        web.url
    ));
    let run = world.start("run --json");
    world.wait_for_file("started");
    coordinator.kill();
    world.write("go", "");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let file = SqliteConnectOptions::new().filename(world.path("home/history/history.db"));
        let an_hour_earlier =
            "UPDATE runs SET run = json_set(run, '$.started_at', (run ->> 'started_at') - 3600000)";
        sqlx::query(an_hour_earlier).execute(&mut file.connect().await.unwrap()).await.unwrap();
    });
    let _coordinator = world.coordinator();
    let ended = run.finish().exits(3);
    assert_eq!(
        ["first", "second"].map(|test| ended.test(test)["verdict"].clone()),
        ["pass", "inconc"]
    );
    assert_eq!(world.read("started"), "\n");
}

#[test]
fn when_the_agent_restarts_too_the_test_is_inconc_and_not_repeated() {
    let mut world = World::new();
    let mut coordinator = world.coordinator();
    let mut agent = world.agent("one", "");
    let (_web, run) = mid_test(&world);
    coordinator.kill();
    agent.kill();
    wait_for_the_tester_to_go(&world);
    let _restarted = (world.coordinator(), world.agent("one", ""));
    run.finish().exits(3);
    assert_eq!(world.read("started"), "\n");
}

#[test]
fn silence_from_a_node_is_inconc_and_the_agent_cleans_up_when_it_is_back() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    let agent = world.agent("one", "");
    let (_web, run) = mid_test(&world);
    agent.signal(Signal::STOP);
    assert_mentions(&run.finish().exits(3).test("slow")["reason"], &["one was lost"]);
    assert_eq!(node(&world, "one")["reserved"]["cpu"], 0);
    assert_mentions(
        &world.insitu("run --json").exits(3).test("slow")["reason"],
        &["one is offline"],
    );
    agent.signal(Signal::CONT);
    wait_for_the_tester_to_go(&world);
    wait_until("the agent to be back", || node(&world, "one")["online"] == true);
    assert_eq!(world.read("started"), "\n");
}

#[test]
fn no_other_test_writes_while_a_lost_nodes_tester_may_still_run() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    let lost = world.agent("one", "");
    let (_web, first) = mid_test(&world);
    let _other = world.agent("two", "");
    lost.signal(Signal::STOP);
    first.finish().exits(3);
    let second = world.start("run --json");
    wait_until("the second run", || world.insitu("runs 2").code == Some(0));
    assert!(world.insitu("runs 2 --json").test("slow")["started_ms"].is_null());
    lost.signal(Signal::CONT);
    world.write("go", "");
    second.finish().exits(0);
}

#[test]
fn an_agent_that_is_shut_down_ends_its_tests_inconc() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    let mut agent = world.agent("one", "");
    let (_web, run) = mid_test(&world);
    agent.signal(Signal::TERM);
    run.finish().exits(3);
    assert!(agent.wait().success());
    wait_for_the_tester_to_go(&world);
}

#[test]
fn an_embedded_run_can_be_stopped_from_another_process() {
    let world = World::new();
    let (_web, run) = mid_test(&world);
    assert!(world.insitu("runs --json").exits(0).json()[0]["verdict"].is_null());
    assert_mentions(world.insitu("stop 1").exits(0).stdout, &["inconc", "stopped"]);
    run.finish().exits(3);
}

#[test]
fn a_killed_embedded_run_does_not_stay_running() {
    let world = World::new();
    let (_web, run) = mid_test(&world);
    run.signal(Signal::KILL);
    run.finish();
    wait_for_the_tester_to_go(&world);
    assert_eq!(world.insitu("runs --json").exits(0).json()[0]["verdict"], "inconc");
}
