//! What released versions stored opens whole, and their processes are refused.
//!
//! `tests/released/record.sh` made the records with each released binary.

use std::{fs, path::Path};

use futures_util::stream;
use insitu_proto::v1::{FromAgent, Hello, from_agent::Message};
use serde_json::Value;
use sqlx::{ConnectOptions, sqlite::SqliteConnectOptions};

use crate::{
    cluster::node,
    support::{
        Api, Daemon, Site, World, assert_mentions,
        postgres::{Postgres, sql},
        wait_until,
    },
};

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/0.1.0");
/// With the component, it gives a recorded gate its id. Nothing connects to it.
const UPSTREAM: &str = "http://127.0.0.1:17471";

fn unpack(world: &World, store: &str) {
    let folder = Path::new(RELEASED).join(store);
    for entry in walkdir::WalkDir::new(&folder).into_iter().map(Result::unwrap) {
        if entry.file_type().is_file() {
            let name = entry.path().strip_prefix(&folder).unwrap().to_str().unwrap();
            world.write(name, fs::read(entry.path()).unwrap());
        }
    }
}

/// The records are older than any usual retention.
fn coordinator(world: &mut World) -> Daemon {
    let mut command = world.command("coordinator --listen 127.0.0.1:0 --keep-for 36500d");
    let coordinator = world.daemon("coordinator", &mut command).listening();
    world.coordinator = Some(coordinator.url.clone());
    coordinator
}

/// An answer may gain fields, and nothing else.
#[track_caller]
fn assert_contains(now: &Value, then: &Value, at: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(then)) => {
            then.iter()
                .for_each(|(key, then)| assert_contains(&now[key], then, &format!("{at}.{key}")));
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_contains(now, then, at));
        }
        (Value::Number(now), Value::Number(then)) => {
            assert_eq!(now.as_f64(), then.as_f64(), "{at}")
        }
        _ => assert_eq!(now, then, "{at}"),
    }
}

/// With a token that the released version made.
fn assert_same_answers(world: &World) {
    let api = Api { token: world.read("viewer-token").trim().into(), url: Api::of(world).url };
    let answers: Value = serde_json::from_str(&world.read("answers.json")).unwrap();
    for (path, then) in answers.as_object().unwrap() {
        // Run 4 began after the answers were recorded.
        let query = if path == "runs" { "?before=4" } else { "" };
        assert_contains(&api.read(&format!("/{path}{query}")), then, path);
    }
}

fn opens_whole(world: &mut World) -> [Daemon; 2] {
    let processes = [coordinator(world), world.agent("one", "")];
    assert_same_answers(world);

    // The run that was under way: its first test's result was on the agent's disk.
    let api = Api::of(world);
    assert_eq!(api.run_with(4, "/verdict")["tests"][0]["verdict"], "pass");

    // Its plan was stored without details.
    let plan = api.read("/runs/4/plan");
    let details = &plan["details"][plan["tests"][0]["name"].as_str().unwrap()];
    assert!(details["steps"][0]["action"].is_string(), "{plan}");
    assert_eq!(details["differences"][0]["kind"], "unknown");

    // The applied system still has its files.
    let (status, receipt) = api.post("/triggers?wait=true", serde_json::json!({}));
    assert_eq!((status, &receipt["verdict"]), (200, &"pass".into()), "{receipt}");
    processes
}

#[test]
fn a_state_folder_with_its_gates_and_a_plan_file() {
    let mut world = World::storing_in(None);
    unpack(&world, "sqlite");
    let _processes = opens_whole(&mut world);
    world.insitu("run --plan plan.yaml").exits(0);

    // One gate was dirty, and the other was killed in a hold that has long run out.
    let _gates = ["db", "cache"].map(|name| world.gate(name, UPSTREAM));
    wait_until("two dirty gates", || {
        let gates = node(&world, "one")["gates"].clone();
        gates.as_array().unwrap().iter().filter(|gate| gate["dirty"].is_string()).count() == 2
    });
    assert_mentions(
        world.insitu("clear db --system blocked").exits(0).stdout,
        &["dirty mark on db"],
    );
}

/// Restarts the coordinator with one piece of the applied system replaced by another as long.
fn restart_with(site: &mut Site, old: &str, new: &str) {
    site.coordinator.kill();
    let store = SqliteConnectOptions::new().filename(site.world.path("home/history/history.db"));
    let update = "UPDATE applied SET submission = CAST(replace(submission, $1, $2) AS BLOB)";
    let updating = async {
        sqlx::query(update).bind(old).bind(new).execute(&mut store.connect().await?).await
    };
    tokio::runtime::Runtime::new().unwrap().block_on(updating).unwrap();
    site.coordinator = site.world.coordinator();
}

#[test]
fn an_applied_system_with_a_json_path_that_a_file_may_no_longer_have() {
    let mut site = Site::start_with(World::storing_in(None), &[]);
    site.puppet.set("/list", 200, r#"{ "l": [{ "x": 1 }, { "x": 2 }] }"#);
    site.apply(
        "name: lists
components: { web: { address: $URL } }
tests: { second: { covers: web, steps: { http: /list, expect: { json: { '$.l[ 1].x': 2 } } } } }",
        0,
    );
    restart_with(&mut site, "[ 1]", "[01]");
    let (status, receipt) = site.call("?wait=true", "after", serde_json::json!({}));
    assert_eq!((status, &receipt["verdict"]), (200, &"pass".into()), "{receipt}");

    restart_with(&mut site, "[01]", "[0x]");
    site.coordinator.wait_for_line("the stored system lists must be applied again");
}

#[test]
fn a_backup() {
    let mut world = World::storing_in(None);
    unpack(&world, "sqlite");
    fs::remove_dir_all(world.path("home")).unwrap();
    world.insitu("restore backup").exits(0);
    let _coordinator = coordinator(&mut world);
    assert_same_answers(&world);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_postgresql_store() {
    let postgres = Postgres::start();
    let mut world = World::storing_in(Some(postgres.url()));
    unpack(&world, "postgres");
    sql(world.store.as_ref().unwrap(), &format!("\\i {}", world.path("dump.sql").display()));
    opens_whole(&mut world);
}

#[test]
fn an_agent_of_another_wire_version_is_refused() {
    let mut world = World::new();
    let mut coordinator = world.coordinator();
    let hello = Hello { node: "old".into(), ..Hello::default() };
    let hello = stream::iter([FromAgent { message: Some(Message::Hello(hello)) }]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let refusal = runtime.block_on(async { Api::of(&world).link().agents().attend(hello).await });
    assert_mentions(refusal.unwrap_err().message(), &["the agent old", "run one version"]);
    coordinator.wait_for_line("the agent old runs a version");
    assert!(node(&world, "old").is_null());
}
