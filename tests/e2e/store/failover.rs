//! Several coordinators on one PostgreSQL database, each with a home of its own.

use serde_json::json;

use crate::{
    cluster::node,
    outages::{mid_test, wait_for_the_tester_to_go},
    support::{
        Api, Daemon, Puppet, Signal, World, assert_mentions, get,
        postgres::{Postgres, sql},
        wait_until,
    },
};

const LEADS: &str = "this coordinator leads";

struct Pair {
    leader: Daemon,
    standby: Daemon,
    world: World,
    postgres: Postgres,
}

impl Pair {
    /// Commands and agents are given both addresses.
    fn start() -> Self {
        let postgres = Postgres::start();
        let mut world = World::storing_in(Some(postgres.url()));
        let mut leader = world.coordinator();
        leader.wait_for_line(LEADS);
        let mut command = world.command("coordinator --listen 127.0.0.1:0");
        let mut standby =
            world.daemon("standby", command.env("INSITU_HOME", world.path("second"))).listening();
        standby.wait_for_line("standing by for the leader");
        world.coordinator = Some(format!("{},{}", leader.url, standby.url));
        Self { leader, standby, world, postgres }
    }

    fn api_of(&self, coordinator: &Daemon) -> Api {
        Api { url: coordinator.url.clone(), token: self.world.read("home/coordinator/token") }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn killing_the_leader_mid_run_loses_nothing_and_repeats_no_write() {
    let mut pair = Pair::start();
    let _agent = pair.world.agent("one", "");
    let (_web, run) = mid_test(&pair.world);
    pair.leader.kill();
    pair.standby.wait_for_line(LEADS);
    pair.world.write("go", "");
    assert_eq!(run.finish().exits(0).test("slow")["verdict"], "pass");
    assert_eq!(pair.world.read("started"), "\n");
    assert_eq!(pair.world.insitu("runs --json").exits(0).json().as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_frozen_leader_is_replaced_and_does_nothing_when_it_wakes() {
    let mut pair = Pair::start();
    let _agent = pair.world.agent("one", "");
    let (_web, run) = mid_test(&pair.world);
    pair.leader.signal(Signal::STOP);
    pair.standby.wait_for_line(LEADS);
    pair.world.write("go", "");
    let ended = run.finish().exits(0).json();

    pair.leader.signal(Signal::CONT);
    pair.leader.wait_for_line("standing by for the leader");
    assert!(!pair.leader.log().contains("a run ended"));
    assert_eq!(pair.api_of(&pair.leader).read("/runs"), json!([ended]));
    assert_eq!(pair.world.read("started"), "\n");

    pair.standby.kill();
    wait_until("the first to lead again", || pair.leader.log().matches(LEADS).count() == 2);
    wait_until("the agent", || node(&pair.world, "one")["online"] == true);
    pair.world.insitu("run").exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_leader_whose_lock_was_taken_stores_nothing_more() {
    let mut pair = Pair::start();
    let store = pair.world.store.clone().unwrap();
    pair.leader.signal(Signal::STOP);
    sql(&store, "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory'");
    pair.standby.wait_for_line(LEADS);
    pair.world.coordinator = Some(pair.leader.url.clone());
    let asking = pair.world.start("token create late --role viewer");
    pair.leader.signal(Signal::CONT);
    // The request meets the old leader or the new standby. Either way only the new leader may store it.
    let was_passed_on = asking.finish().code == Some(0);
    pair.leader.wait_for_line("standing by for the leader");
    let stored = sql(&store, "SELECT COUNT(*) FROM access WHERE name = 'late'");
    assert_eq!(stored, if was_passed_on { "1" } else { "0" });
    assert_eq!(sql(&store, "SELECT address FROM leader"), pair.standby.authority());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_outlasts_a_crash_of_the_database() {
    let mut pair = Pair::start();
    let _agent = pair.world.agent("one", "");
    let (_web, run) = mid_test(&pair.world);
    pair.postgres.crash();
    pair.world.write("go", "");
    wait_for_the_tester_to_go(&pair.world);
    pair.leader.wait_for_line("no longer leads");
    pair.postgres.restart();
    assert_eq!(run.finish().exits(0).test("slow")["verdict"], "pass");
    assert_eq!(pair.world.read("started"), "\n");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_next_leader_has_the_applied_system_its_files_and_each_acknowledged_trigger() {
    let mut pair = Pair::start();
    let (world, puppet) = (&pair.world, Puppet::start());
    world.write("check.sh", "echo >> $1");
    world.system(format!(
        "components: {{ web: {{ address: '{}', ready: /ready }} }}
tests: {{ script: {{ covers: web, read_only: true, steps: [{{ http: /ready }}, {{ exec: {{ command: [sh, check.sh, $HERE/ran], files: check.sh }} }}] }} }}",
        puppet.url
    ));
    puppet.set("/ready", 503, "");
    world.insitu("apply").exits(0);
    let through_standby = pair.api_of(&pair.standby);
    assert_eq!(through_standby.post("/triggers", json!({ "changed": ["web"] })).0, 202);
    pair.leader.kill();
    pair.standby.wait_for_line(LEADS);

    // With the standby's own token, on a node that has never seen the file.
    let mut agent = world.command("agent --name far");
    agent
        .env("INSITU_HOME", world.path("far"))
        .env("INSITU_TOKEN", world.read("second/coordinator/token"));
    let _agent = world.agent_from(&mut agent);
    puppet.set("/ready", 200, "");
    let run = through_standby.run_with(1, "/verdict");
    assert_eq!((&run["verdict"], &run["trigger"]["last"]), (&json!("pass"), &json!(2)), "{run:#}");
    assert_eq!(world.read("ran"), "\n");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_agent_joins_through_a_standby_and_stays_when_that_takes_over() {
    let mut pair = Pair::start();
    let token = pair.world.insitu("token join").exits(0).stdout;
    pair.world.coordinator = Some(format!("https://{}", pair.standby.authority()));
    let mut agent = pair.world.command(&format!("agent --name far --join {token}"));
    let _agent = pair.world.agent_from(agent.env("INSITU_HOME", pair.world.path("far")));
    assert_eq!(get(&format!("{}/healthz", pair.standby.url)).0, 200);
    assert_mentions(pair.leader.log(), &["an agent connected"]);
    pair.leader.signal(Signal::TERM);
    pair.standby.wait_for_line("an agent connected");
    assert_eq!(node(&pair.world, "far")["online"], true);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_standby_passes_nothing_on_to_itself() {
    let pair = Pair::start();
    let (store, mut standby) = (pair.world.store.clone().unwrap(), pair.standby);
    let own = standby.authority().replace("127.0.0.1", "localhost");
    sql(&store, &format!("UPDATE leader SET term = term + 1, address = '{own}'"));
    standby.wait_for_line("leads here; give each coordinator --advertise");
}
