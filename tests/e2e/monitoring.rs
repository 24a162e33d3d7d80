//! Nodes: what their components use, what limits them, and alerts.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    cluster::node,
    support::{Api, Site, World, assert_mentions, wait_for, wait_until},
};

fn used(world: &World, name: &str) -> Option<Value> {
    node(world, "here")["components"].as_array()?.iter().find(|it| it["name"] == name).cloned()
}

#[test]
fn each_components_cpu_and_memory_are_kept_through_restarts_and_shown_with_its_changes() {
    let mut site = Site::start();
    let web = site.world.notes("web", "");
    // Its work is done by children that come and go.
    let script = "echo $$ > busy.pid; while :; do sh -c 'i=0; while [ $i -lt 9999 ]; do i=$((i+1)); done'; done";
    let start = |world: &World| {
        world.daemon("busy", Command::new("sh").args(["-c", script]).current_dir(world.path("")))
    };
    let busy = start(&site.world);
    site.world.wait_for_file("busy.pid");
    let components = format!(
        "web: {{ address: '{}' }}, busy: {{ duplicate: {{ twin: {{ pid_file: busy.pid }} }} }}",
        web.url
    );
    site.apply(&format!("components: {{ {components} }}\ntests: {{ up: {{ covers: web, steps: {{ http: /health }} }} }}"), 0);
    site.world.insitu("run --changed web").exits(0);
    let is_busy = |world: &World| {
        let Some((busy, web)) = used(world, "busy").zip(used(world, "web")) else { return false };
        busy["cpu"].as_u64() > web["cpu"].as_u64()
            && web["memory"].as_u64() > busy["memory"].as_u64()
    };
    wait_until("both to be measured", || is_busy(&site.world));
    assert_mentions(site.world.insitu("nodes").stdout, &["COMPONENT", "busy", "web"]);
    let page = Api::of(&site.world).get("/console/node?name=here").1;
    assert!(
        page.contains("web changed, and run 2 began") && !page.contains("busy changed"),
        "{page}"
    );

    let moments =
        |world: &World| Api::of(world).read("/nodes/here/components")[0]["moments"].clone();
    let first = moments(&site.world)[0].clone();
    drop(busy);
    site.coordinator.kill();
    site.coordinator = site.world.coordinator();
    let (_busy, restarted) = (start(&site.world), insitu_state::now_ms());
    wait_until("the node", || Api::of(&site.world).get("/api/v1/nodes/here/components").0 == 200);
    wait_until("the new process", || {
        let moments = moments(&site.world);
        let is_new =
            |it: &Value| it["at"].as_u64() > Some(restarted) && it["cpu"].as_u64() > Some(0);
        moments[0] == first && moments.as_array().unwrap().iter().any(is_new)
    });
}

#[test]
fn a_node_that_is_short_or_lost_is_told_of_once_and_a_sound_one_is_not() {
    let mut site = Site::start();
    site.puppet.set("/hook", 200, "");
    site.puppet.set("/", 200, "");
    let _sound = site.world.agent("sound", "");
    let nodes = "{ here: { keep_free: { disk: 100% }, alert_after: 1s }, sound: { keep_free: { memory: 0 }, alert_after: 1s } }";
    let system =
        format!("nodes: {nodes}\nnotify: $URL/hook\ncomponents: {{ web: {{ address: $URL }} }}");
    site.apply(&system, 3);
    let alerts = |site: &Site, count: usize| {
        wait_for("an alert", || {
            let heard =
                site.puppet.heard("/hook").into_iter().filter(|it| it.contains("\"alert\""));
            Some(Vec::from_iter(heard)).filter(|all| all.len() >= count)
        })
    };
    assert_mentions(&alerts(&site, 1)[0], &["the node here stays below its keep_free", "disk"]);
    // The next coordinator knows a node by its history.
    let api = Api::of(&site.world);
    wait_until("a sample", || api.read("/nodes/here/history")[0].is_object());
    site.agent.kill();
    assert_mentions(&alerts(&site, 2)[1], &["the node here is lost"]);
    site.coordinator.kill();
    site.coordinator = site.world.coordinator();
    wait_until("the lost node", || site.world.insitu("nodes").stdout.contains("here"));
    site.agent = site.world.agent("here", "");
    let is_back = |all: &Vec<String>| all.concat().contains("the node here is back");
    let all = wait_for("its return", || Some(alerts(&site, 3)).filter(is_back));
    assert_eq!(
        all.concat().matches("\"alert\":\"default: the node here stays").count(),
        1,
        "{all:?}"
    );
    assert!(!all.concat().contains("sound stays"), "{all:?}");
}

#[test]
fn it_shows_where_capacity_is_the_limit() {
    let mut world = World::new();
    let _all = (world.coordinator(), world.agent("here", "--capacity memory=8Mi,disk=900T,gpu=1"));
    assert_eq!(node(&world, "here")["capped"], json!(["memory"]));
    assert_mentions(world.insitu("nodes").stdout, &["8Mi (--capacity)"]);
    assert_mentions(Api::of(&world).get("/console/nodes").1, &["(limited by --capacity)"]);
    let test = "{ covers: web, needs: { memory: 9Mi }, steps: { http: / } }";
    world.system(format!(
        "components: {{ web: {{ address: 'localhost:1' }} }}\ntests: {{ up: {test} }}"
    ));
    assert_mentions(world.insitu("plan").stdout, &["as its --capacity allows no more"]);
}
