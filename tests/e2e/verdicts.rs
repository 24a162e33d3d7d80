//! No pass without evidence, and no `fail` for insitu's own trouble.

use serde_json::json;

use crate::{
    probe::{MARKED, Pair},
    support::{Signal, World, assert_mentions},
    techniques::COPY,
};

#[test]
fn a_pass_on_a_copy_is_no_pass_while_the_live_component_is_down() {
    let mut pair = Pair::start("--aware");
    pair.write(1, &format!("  write: {{ covers: back, steps: {MARKED} }}\n  read: {{ covers: front, steps: {{ http: /health }} }}"));
    let ran = pair.world.insitu("run --changed back --junit out.xml").exits(0);
    assert_mentions(ran.stdout, &["ON", "copy", "live"]);
    assert_mentions(pair.world.read("out.xml"), &[r#"name="evidence.back" value="copy""#]);

    pair.back.kill();
    let run = pair.world.insitu("run --changed back --json").exits(1).json();
    assert_mentions(&run["reason"], &["the live back is down", "502"]);
    assert_eq!((&run["suspects"], &run["untested"]), (&json!(["back"]), &json!(["back"])));
    let unchanged = pair.world.insitu("run --json").exits(3).json();
    assert_mentions(&unchanged["reason"], &["the live back is down"]);
    assert_eq!(unchanged["untested"], json!(["back"]));
    pair.world.insitu("run --strict").exits(3);
}

#[test]
fn each_instance_of_a_changed_component_must_answer() {
    let world = World::new();
    let (one, mut two, back) =
        (world.notes("one", ""), world.notes("two", ""), world.notes("back", ""));
    world.system(format!(
        "components:
  web: {{ instances: [{{ address: '{}' }}, {{ address: '{}' }}], calls: back, ready: /health }}
  back: {{ address: '{}' }}
tests: {{ read: {{ covers: [web, back], steps: {{ http: /health }} }} }}",
        one.url, two.url, back.url
    ));
    world.insitu("run --changed web").exits(0);
    two.kill();
    assert_mentions(
        &world.insitu("run --changed web --json").exits(1).json()["reason"],
        &[two.authority()],
    );
}

#[test]
fn a_component_that_nothing_watches_is_never_said_to_be_seen_and_must_answer() {
    let world = World::new();
    let (front, mut back) = (world.notes("front", ""), world.notes("back", ""));
    let with = |steps: &str| {
        world.system(format!(
            "components: {{ front: {{ address: '{}', calls: back }}, back: {{ address: '{}' }} }}
tests: {{ read: {{ covers: [front, back], steps: [{steps}] }} }}",
            front.url, back.url
        ));
    };
    with("{ http: /health }, { at: back, http: /health }");
    assert!(world.insitu("run --strict --json").exits(0).test("read")["assumed"].is_null());

    with("{ http: /health }");
    assert_eq!(world.insitu("run --json").exits(0).test("read")["assumed"], json!(["back"]));
    assert_mentions(
        world.insitu("run --junit out.xml").exits(0).stdout,
        &["live back (not seen)", "nothing could see it: back"],
    );
    assert_mentions(world.read("out.xml"), &[r#"name="seen.back" value="false""#]);
    assert_mentions(world.insitu("run --strict").exits(3).stdout, &["`at: back`"]);
    back.kill();
    assert_mentions(world.insitu("run").exits(3).stdout, &["the live back is down"]);
}

#[test]
fn a_file_can_demand_live_evidence() {
    let world = World::new();
    let web = world.notes("web", "");
    let run = |more: &str| {
        world.system(format!(
            "components: {{ web: {{ address: '{}', require_live: true, {COPY} }} }}
tests: {{ write: {{ covers: web, steps: {MARKED} }}, {more} }}",
            web.url
        ));
        world.insitu("run --json")
    };
    assert_mentions(&run("").exits(3).json()["reason"], &["require_live"]);
    run("read: { covers: web, steps: { http: /health } }").exits(0);
}

#[test]
fn what_a_gate_or_a_tagging_proxy_did_not_see_is_not_covered() {
    let pair = Pair::start("--aware");
    let run = |test: &str, changed: &str| {
        pair.write(1, &format!("  one: {{ {test} }}"));
        pair.world.insitu(&format!("run --json --changed {changed}"))
    };
    let unseen = run("covers: [front, back], steps: { http: /health }", "back").exits(3).json();
    assert_mentions(&unseen["reason"], &["no test that covers back was seen to get there"]);
    assert_eq!(unseen["untested"], json!(["back"]));
    run("covers: [front, back], steps: { http: /deep-health }", "back").exits(0);

    for read_only in [true, false] {
        let exec = |command: &str| {
            format!(
                "covers: front, read_only: {read_only}, steps: {{ exec: {{ command: {command} }} }}"
            )
        };
        assert_mentions(
            &run(&exec("['true']"), "front").exits(3).test("one")["silent"],
            &["front"],
        );
        let asks = r#"[bash, -c, 'exec 3<>/dev/tcp/$INSITU_HOST/$INSITU_PORT; printf "GET /health HTTP/1.0\r\n\r\n" >&3; grep ok <&3']"#;
        run(&exec(asks), "front").exits(0);
    }
}

#[test]
fn a_gate_that_no_agent_drives_causes_no_failure() {
    let (world, elsewhere) = (World::new(), World::new());
    let back = world.notes("back", "--aware");
    let gate = elsewhere.gate("back", &back.url);
    let front = world.notes("front", &format!("--aware --calls {}", gate.url));
    let run = |uses: &str, step: &str| {
        world.system(format!(
            "components:
  front: {{ address: '{}', {uses}: back, test_aware: true }}
  back: {{ address: '{}', test_aware: true }}
tests: {{ one: {{ covers: front, steps: {step} }} }}",
            front.url, gate.url
        ));
        world.insitu("run --json")
    };
    run("calls", "{ http: /deep-health }").exits(0);
    for uses in ["calls", "reads"] {
        assert_mentions(
            &run(uses, MARKED).exits(3).test("one")["reason"],
            &["gate of back", "start the agent"],
        );
    }
}

#[test]
fn a_call_that_the_file_leaves_out_is_refused_at_its_gate_and_named() {
    // By way of a proxy that the file lacks too, so that the caller's connections do not show it.
    let pair = Pair::start("--aware");
    let front =
        pair.world.notes("entry", &format!("--aware --shallow-probe --calls {}", pair.front.url));
    pair.world.system(format!(
        "components: {{ front: {{ address: '{}', test_aware: true }}, back: {{ address: '{}' }} }}
tests:
  write: {{ covers: front, steps: {MARKED} }}
  wrong: {{ covers: front, steps: {{ http: {{ method: POST, path: /notes, body: local }}, expect: {{ status: 201 }} }} }}",
        front.url, pair.gate.url
    ));
    let ran = pair.world.insitu("run --json");
    assert_eq!(
        (&ran.test("write")["verdict"], &ran.test("wrong")["verdict"]),
        (&json!("inconc"), &json!("fail"))
    );
    assert_mentions(&ran.test("write")["reason"], &["gate of back refused", "`calls`"]);
    assert_eq!(pair.leaks(), 0);
}

#[test]
fn a_timeout_is_a_failure_unless_the_tester_was_paused() {
    let world = World::new();
    let web = world.notes("web", "");
    let reason_after = |signal: &str, code| {
        world.system(format!(
            "components: {{ web: {{ address: '{}' }} }}
tests:
  one:
    covers: web
    read_only: true
    steps: {{ exec: {{ command: [sh, -c, '{signal}; sleep 60'] }}, timeout: 2s }}",
            web.url
        ));
        let run = world.start("run --json");
        if signal.starts_with("touch") {
            world.wait_for_file("began");
            run.signal(Signal::STOP);
            std::thread::sleep(std::time::Duration::from_secs(2));
            run.signal(Signal::CONT);
        }
        run.finish().exits(code).test("one")["reason"].take()
    };
    reason_after("true", 1);
    assert_mentions(reason_after("kill -STOP $$", 3), &["paused or got no CPU"]);
    assert_mentions(reason_after("touch $HERE/began", 3), &["paused or got no CPU"]);
}
