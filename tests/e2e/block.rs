//! What a user sees of `block`: the checks of the file, refusals, alerts and the rest between holds.

use std::{
    io::{BufRead, BufReader},
    net::TcpListener,
};

use serde_json::json;

use crate::{
    support::{Traffic, World, assert_mentions, post},
    techniques::{block, writing_test},
};

fn two_users_of(first: &str, second: &str) -> String {
    format!(
        "components:
  web: {{ address: 'localhost:8001', stores: db, {} }}
  jobs: {{ stores: other }}
  db: {{ {first} }}
  other: {{ {second} }}",
        block("web")
    )
}

#[test]
fn check_finds_one_store_under_two_names() {
    let world = World::new();
    let db = "address: 'postgres://127.0.0.1:5432/shop', node: a";
    for (other, is_the_same) in [
        ("address: 'postgres://127.0.0.1:5432/shop'", true),
        ("address: 'postgresql://LOCALHOST/shop/'", true),
        ("address: 'tcp://[::1]:5432'", true),
        ("address: 'postgres://db.example/shop', also_at: ['postgres://localhost/shop']", true),
        ("address: 'postgres://127.0.0.1:5432/jobs'", false),
        ("address: 'postgres://127.0.0.1:5433/shop'", false),
        ("address: 'postgres://127.0.0.1:5432/shop', node: b", false),
    ] {
        world.system(two_users_of(db, other));
        let checked = world.insitu("check").exits(if is_the_same { 2 } else { 0 });
        assert_eq!(checked.stderr.contains("have one address"), is_the_same, "{other}");
    }
}

#[test]
fn a_hold_past_the_limit_fails_the_check_yet_a_stored_system_still_loads() {
    let world = World::new();
    let with = |max_hold| {
        format!(
            "components: {{ web: {{ address: a, {} }} }}",
            block("web").replace("60s", max_hold)
        )
    };
    world.system(with("10m"));
    world.insitu("check").exits(0);
    world.system(with("11m"));
    assert_mentions(world.insitu("check").exits(2).stderr, &["at most 10 minutes"]);

    let block = json!({ "sole_writer": true, "snapshot": ["a"], "restore": ["b"], "hold": null, "release": null, "max_hold": "11m" });
    let stored = json!({ "components": { "web": { "address": "http://a", "block": block } } });
    let system: insitu_model::System = serde_json::from_value(stored).unwrap();
    assert_eq!(serde_json::to_value(system).unwrap()["components"]["web"]["block"], block);
}

#[test]
fn without_state_the_test_is_refused_with_the_line_to_add() {
    let world = World::new();
    let web = world.notes("web", "");
    let gate = world.gate("web", &web.url);
    let block = block("web").replace(", state: { files: [web.txt] }", "");
    world.system(format!(
        "components: {{ web: {{ address: '{}', {block} }} }}{}",
        gate.url,
        writing_test("web", "web")
    ));
    world.insitu("check").exits(0);
    assert_mentions(world.insitu("run").exits(3).stdout, &["state: { files: [PATH] }"]);
}

#[test]
fn a_restore_past_max_hold_alerts_the_webhooks_while_it_runs() {
    let world = World::new();
    let (web, hook) = (world.notes("web", ""), TcpListener::bind("127.0.0.1:0").unwrap());
    let gate = world.gate("web", &web.url);
    let slow =
        "[sh, -c, ': > web.txt; until [ -e go ]; do sleep 0.02; done; cp web.saved web.txt']";
    let block = block("web").replace("60s", "8s").replace("[cp, web.saved, web.txt]", slow);
    world.system(format!(
        "notify: ['http://{}']\ncomponents: {{ web: {{ address: '{}', {block} }} }}{}",
        hook.local_addr().unwrap(),
        gate.url,
        writing_test("web", "web")
    ));
    let (traffic, mut run) = (Traffic::start(&gate.url), world.start("run --json"));
    hook.set_nonblocking(true).unwrap();
    let (call, _) = crate::support::wait_for("the alert", || hook.accept().ok());
    let mut posted = Vec::new();
    BufReader::new(call).read_until(b'}', &mut posted).unwrap();
    assert_mentions(String::from_utf8(posted).unwrap(), &["\"alert\":", "web", "max_hold"]);
    assert!(!run.has_ended());

    world.write("go", "");
    let ran = run.finish().exits(0);
    assert_mentions(&ran.stderr, &["alert: "]);
    assert!(ran.test("write")["held_ms"]["web"].as_f64().unwrap() > 8000.0);
    assert_eq!(world.insitu("run --json").exits(3).test("write")["verdict"], "inconc");
    traffic.assert_unharmed(&[&web.url]);
}

#[test]
fn by_default_a_write_that_outlasts_the_hold_is_waited_for_and_undone() {
    let world = World::new();
    let web = world.notes("web", "");
    let gate = world.gate("web", &web.url);
    world.system(format!(
        "components: {{ web: {{ address: '{}', {} }} }}
tests: {{ write: {{ covers: web, steps: {{ http: {{ method: POST, path: '/notes?delay_ms=2500', body: late }} }} }} }}",
        gate.url,
        block("web").replace("max_hold: 60s,", "")
    ));
    post(&format!("{}/notes", gate.url), "business");
    assert_mentions(world.insitu("plan").exits(0).stdout, &["2s (10s if a write is slow)"]);
    assert_mentions(world.insitu("run").exits(3).stdout, &["max_hold"]);
    assert_mentions(world.insitu("clear web").exits(0).stdout, &["no mark"]);
    assert_eq!(std::fs::read_to_string(world.path("web.txt")).unwrap(), "business\n");
}

#[test]
fn clear_says_that_the_mark_stays_over_unrepaired_damage() {
    let world = World::new();
    let web = world.notes("web", "");
    let gate = world.gate("web", &web.url);
    let block = block("web").replace("[cp, web.saved, web.txt]", "[sh, -c, 'echo half >web.txt']");
    world.system(format!(
        "components: {{ web: {{ address: '{}', {block} }} }}{}",
        gate.url,
        writing_test("web", "web")
    ));
    post(&format!("{}/notes", gate.url), "business");
    world.insitu("run").exits(4);
    assert_mentions(world.insitu("clear web").exits(2).stderr, &["stays dirty", "good snapshot"]);
    assert_eq!(post(&format!("{}/notes", gate.url), "business").0, 200);
    assert_mentions(world.insitu("clear web").exits(0).stdout, &["Lifted the dirty mark"]);
    assert_mentions(world.insitu("clear web").exits(0).stdout, &["no mark"]);
}
