//! What machines and terminals get: the HTTP API, metrics, gRPC's standard services, logs and bars.

use std::{fs::File, process::Command};

use boon::{Compiler, Schemas};
use serde_json::{Value, json};

use crate::{
    cluster::{WAITS, node},
    support::{Api, Daemon, Signal, World, assert_mentions, wait_for},
};

/// A system whose test `check` passes while the file `well` exists. It has passed once.
fn cluster() -> (World, Api, [Daemon; 2]) {
    let mut world = World::new();
    let daemons = [world.coordinator(), world.agent("only", "")];
    world.system(
        "name: shop\ncomponents: { web: { calls: db }, db: {} }
tests: { check: { covers: web, read_only: true, steps: { exec: { command: [test, -e, $HERE/well] } } } }",
    );
    world.write("well", "");
    world.insitu("run --changed web").exits(0);
    let api = Api::of(&world);
    (world, api, daemons)
}

#[test]
fn runs_are_started_followed_and_found_as_the_openapi_description_says() {
    let (world, api, _daemons) = cluster();
    std::fs::remove_file(world.path("well")).unwrap();
    assert_eq!(api.post("/systems/shop/runs", json!({})).1["id"], "2");
    let events = api.get("/api/v1/runs/2/events").1;
    assert_mentions(events.trim().lines().last().unwrap(), &["data: ", r#""verdict":"fail""#]);
    world.write("well", "");
    assert_eq!(api.post("/runs/2/rerun", json!({})).1["id"], "3");
    assert_eq!(api.run_with(3, "/verdict")["verdict"], "pass");

    for (filter, ids) in [
        ("verdict=pass", "31"),
        ("name=check", "2"),
        ("name=web&node=only&system=shop", "21"),
        ("before=3&limit=1", "2"),
        ("system=other", ""),
    ] {
        let runs = api.read(&format!("/runs?{filter}"));
        let found: String =
            runs.as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap()).collect();
        assert_eq!(found, ids, "{filter}");
    }
    assert_eq!(api.read("/flaky")[0]["recent"], json!(["pass", "fail", "pass"]));
    let (status, plan) = api.post("/systems/shop/plan", json!({ "changed": ["db"] }));
    assert_eq!((status, &plan["affected"]), (200, &json!(["db", "web"])));
    for (path, body, status) in [
        ("/systems/shop/runs", json!({ "chnaged": ["db"] }), 400),
        ("/systems/shpo/runs", json!({}), 404),
        ("/runs/3/rerun", json!({}), 409),
        ("/systems/shop/runs", json!([]), 400),
        ("/triggers", json!([]), 400),
        ("/triggers?wait=perhaps", json!({}), 400),
        ("/components/wbe/clear", json!({}), 404),
        ("/runs/%ff/stop", json!({}), 400),
    ] {
        let (answered, complaint) = api.post(path, body);
        assert_eq!((answered, complaint["error"].is_string()), (status, true), "{path}");
    }
    for path in ["runs?verdict=green", "runs?limit=x", "triggers?limit=x", "triggers/argo"] {
        let (status, complaint) = api.get(&format!("/api/v1/{path}"));
        assert_eq!((status, &complaint[..9]), (400, r#"{"error":"#), "{path}");
    }
    assert_eq!(api.post("/components/web/clear", json!({})), (200, json!([])));
    assert_mentions(world.insitu("clear wbe").exits(2).stderr, &["did you mean `web`?"]);

    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    compiler.add_resource("api.json", api.read("/openapi.json")).unwrap();
    for path in [
        "/runs",
        "/runs/{id}",
        "/runs/{id}/plan",
        "/nodes",
        "/nodes/{name}/history",
        "/flaky",
        "/systems",
    ] {
        let key =
            format!("/api/v1{path}").replace('/', "~1").replace('{', "%7B").replace('}', "%7D");
        let place =
            format!("api.json#/paths/{key}/get/responses/2XX/content/application~1json/schema");
        let schema = compiler.compile(&place, &mut schemas).unwrap();
        let answer = api.read(&path.replace("{id}", "2").replace("{name}", "only"));
        schemas.validate(&answer, schema).unwrap_or_else(|error| panic!("{path}: {error:#}"));
        assert!(schemas.validate(&json!([7]), schema).is_err());
    }
}

#[test]
fn a_drained_node_ends_its_tests_and_keeps_its_history_through_a_restart() {
    let mut world = World::new();
    let mut coordinator = world.coordinator();
    let (mut near, _far) = (world.agent("near", ""), world.agent("far", ""));
    let api = Api::of(&world);
    world.system(format!(
        "components: {{ web: {{ node: near }} }}
tests: {{ waits: {{ covers: web, read_only: true, timeout: 90s, steps: {{ {WAITS} }} }} }}"
    ));
    let run = world.start("run --json");
    world.wait_for_file("started");
    assert_mentions(world.insitu("drain naer").exits(2).stderr, &["near"]);
    world.insitu("drain near").exits(0);
    assert_mentions(&run.finish().exits(3).test("waits")["reason"], &["near was drained"]);
    world.write("go", "");
    assert_eq!(world.insitu("run --json").exits(0).test("waits")["node"], "far");
    world.insitu("drain near --undo").exits(0);
    assert_eq!(world.insitu("plan --json").exits(0).test("waits")["node"], "near");

    // A sample is on disk before the next one is taken.
    let with_a_test = || {
        let (_, history) = api.get("/api/v1/nodes/near/history");
        let moments: Vec<Value> = serde_json::from_str(&history).ok()?;
        let is_busy =
            |moment: &Value| moment["resources"]["memory"]["reserved"].as_f64() > Some(0.0);
        let position = moments.iter().position(is_busy)?;
        Some((moments[position].clone(), moments.len() - position))
    };
    let before = wait_for("a stored sample", || with_a_test().filter(|(_, since)| *since > 1)).0;
    near.kill();
    coordinator.kill();
    let _coordinator = world.coordinator();
    assert_eq!(wait_for("the history", with_a_test).0, before);
    assert_eq!(node(&world, "near")["state"], "lost");
    assert_mentions(api.get("/console/node?name=near").1, &["lost"]);
}

#[test]
#[ignore = "needs promtool"]
fn metrics_pass_promtool() {
    let (world, api, _daemons) = cluster();
    let metrics = api.get("/metrics").1;
    let lines = [
        r#"insitu_runs_total{system="shop",verdict="pass"} 1"#,
        r#"insitu_node_online{node="only"} 1"#,
        r#"insitu_node_memory_bytes{node="only",use="reserved"} 0"#,
    ];
    assert_mentions(&metrics, &lines);
    let scraped = File::open(world.write("metrics", metrics)).unwrap();
    let checked =
        Command::new("promtool").args(["check", "metrics"]).stdin(scraped).output().unwrap();
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
}

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_finds_the_services_by_reflection_and_only_with_the_token() {
    let (world, api, [coordinator, _agent]) = cluster();
    let grpcurl = |token: &str, what: &str| {
        let mut command = Command::new("grpcurl");
        command.args(["-plaintext", "-H", &format!("authorization: Bearer {token}")]);
        world.start_command(command.args([coordinator.authority(), what])).finish()
    };
    assert_mentions(grpcurl(&api.token, "list").exits(0).stdout, &["insitu.v1.Control"]);
    assert_mentions(
        grpcurl(&api.token, "grpc.health.v1.Health/Check").exits(0).stdout,
        &["SERVING"],
    );
    grpcurl(&api.token, "insitu.v1.Control/ListNodes").exits(0);
    assert_mentions(grpcurl("wrong", "list").exits(1).stderr, &["Unauthenticated"]);
}

#[test]
fn logs_can_be_json() {
    let world = World::new();
    let mut command = world.command("coordinator --listen 127.0.0.1:0");
    let mut coordinator = world.daemon("coordinator", command.env("INSITU_LOG_FORMAT", "json"));
    coordinator.wait_for_line("listening on");
    let line: Value = serde_json::from_str(coordinator.log().lines().next().unwrap()).unwrap();
    assert_eq!(line["level"], "INFO");
    assert_mentions(&line["token_file"], &["coordinator/token"]);
}

#[test]
fn nodes_can_be_watched_and_commands_completed() {
    let world = World::new();
    let mut watching = world.daemon("watch", &mut world.command("nodes --watch"));
    wait_for("a second drawing", || watching.log().matches("kept free").nth(1).map(drop));
    watching.signal(Signal::INT);
    assert!(watching.wait().success());
    assert_mentions(watching.log(), &["local", "online", "memory", "free for tests, of"]);

    world.write("completions", world.insitu("completions bash").exits(0).stdout);
    let script = "source $0; COMP_WORDS=(insitu appr) COMP_CWORD=1; _insitu insitu appr insitu; echo ${COMPREPLY[*]}";
    let mut bash = Command::new("bash");
    bash.args(["-c", script]).arg(world.path("completions"));
    assert_eq!(world.start_command(&mut bash).finish().stdout, "approve\n");
}
