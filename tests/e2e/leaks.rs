//! A version that passes the probe and still loses the tag, and what a test may leave behind.

use std::process::Command;

use crate::{
    probe::{MARKED, Pair},
    support::{Signal, Traffic, World, assert_mentions, notes_at, post, wait_until},
};

const UNMARKED: &str = "{ http: { method: POST, path: /notes, body: test } }";

fn is_barred(pair: &Pair) -> bool {
    pair.world.insitu("plan --json").json()["skipped"].to_string().contains("front → back")
}

#[test]
fn marked_data_is_stopped_when_the_tag_is_dropped_now_and_then_or_later() {
    for fault in ["--drops-tag-every 3", "--audits-after-ms 100"] {
        let pair = Pair::start(&format!("--aware {fault}"));
        let traffic = Traffic::start(&pair.gate.url);
        let result = pair.run(&[MARKED; 5].join(", ")).exits(3).test("write");
        assert_mentions(&result["reason"], &["front → back", "stopped"]);
        assert!(is_barred(&pair));
        traffic.assert_unharmed(&[&pair.back.url]);
        assert_eq!(pair.leaks(), 0);
    }
}

#[test]
fn marked_data_that_comes_after_the_run_is_stopped_and_bars_the_hop_until_a_new_version() {
    let pair = Pair::start("--aware");
    let test = format!("  write: {{ covers: [front, back], linger: 1ms, steps: {MARKED} }}");
    pair.write(1, &format!("{test}\n  tell: {{ covers: [front, back], shared: ., linger: 1ms, steps: [{MARKED}, {{ exec: {{ command: [sh, -c, 'echo $INSITU_TAG >token'] }} }}] }}"));
    pair.world.insitu("run").exits(0);
    assert_eq!(
        post(&format!("{}/notes", pair.gate.url), &format!("test {}", pair.world.read("token"))).0,
        403
    );
    assert!(is_barred(&pair));
    pair.write(2, &test);
    pair.world.insitu("run").exits(0);
    assert_eq!(pair.leaks(), 0);
}

#[test]
fn unmarked_data_leaks_once_and_no_second_fault_loses_the_mark() {
    let steps = "{ repeat: 200, http: { method: POST, path: /notes, body: test } }, { wait: 20s }";
    let pair = Pair::start("--aware --drops-tag-every 1");
    let result = pair.run(steps).exits(3).test("write");
    assert_mentions(&result["reason"], &["front → back", "may have reached the live back"]);
    pair.run(steps).exits(3);
    assert_eq!(pair.leaks(), 1);

    // It lingers, and so cannot end before it is killed.
    let pair = Pair::start("--aware --drops-tag-every 1");
    pair.write(1, &format!("  write: {{ covers: [front, back], linger: 5m, steps: [{steps}] }}"));
    let run = pair.world.start("run");
    wait_until("the mark", || is_barred(&pair));
    run.signal(Signal::KILL);
    run.finish();
    pair.world.insitu("run").exits(3);
    assert_eq!(pair.leaks(), 1);
}

#[test]
fn unmarked_data_that_a_job_sends_again_never_passes() {
    let run = |pair: &Pair| {
        pair.write(1, &format!("  write: {{ covers: front, linger: 3s, steps: {UNMARKED} }}"));
        pair.world.insitu("run --json").exits(3).test("write")["reason"].take()
    };
    let idle = Pair::start("--aware --audits-after-ms 100");
    assert_mentions(run(&idle), &["may have reached the live back"]);
    assert!(is_barred(&idle));

    // Here the write could be business, so it bars nothing.
    let busy = Pair::start("--aware --audits-after-ms 100");
    let traffic = Traffic::start(&busy.gate.url);
    traffic.wait_to_go_on();
    assert_mentions(run(&busy), &["the values that the test sends", "test.token"]);
    assert!(!is_barred(&busy));
}

#[test]
fn a_business_write_at_an_idle_gate_during_an_unmarked_write_sets_no_mark() {
    let world = World::new();
    let front = format!("--aware --watched-in {}", world.path("").display());
    let pair = Pair::start_in(world, &front);
    assert!(Command::new("mkfifo").arg(pair.world.path("go")).status().unwrap().success());
    let step = "{ http: { method: POST, path: /notes, body: local test @front } }";
    pair.write(1, &format!("  write: {{ covers: front, steps: {step} }}"));
    let run = pair.world.start("run");
    pair.world.wait_for_file("reached");
    assert_eq!(post(&format!("{}/notes", pair.gate.url), "business").0, 200);
    std::fs::write(pair.world.path("go"), "!").unwrap();
    run.finish();
    assert_mentions(pair.world.insitu("clear front").stdout, &["no mark"]);
}

#[test]
fn a_leak_that_has_none_of_the_tests_values_bars_the_test_when_it_happens_again() {
    let pair = Pair::start("--aware --drops-tag-every 1 --shouts");
    let steps = "{ repeat: 200, http: { method: POST, path: /notes, body: test } }";
    for expected in [false, true, true] {
        pair.run(steps).exits(3);
        assert_eq!(is_barred(&pair), expected);
    }
    assert_eq!(notes_at(&pair.back.url), ["TEST", "TEST"]);
}

#[test]
fn under_business_writes_a_test_that_is_not_seen_bars_only_itself() {
    let pair = Pair::start("--aware");
    let traffic = Traffic::start(&pair.front.url);
    let local = |status| {
        format!(
            "{{ http: {{ method: POST, path: /notes, body: local }}, expect: {{ status: {status} }} }}"
        )
    };
    pair.write(
        1,
        &format!(
            "  fails: {{ covers: [front, back], steps: {} }}
  marked: {{ covers: [front, back], steps: {} }}
  unmarked: {{ covers: [front, back], steps: {} }}
  sound: {{ covers: [front, back], steps: {UNMARKED} }}",
            local(201),
            local(200).replace("local", "'local {{ test.token }}'"),
            local(200)
        ),
    );
    let ran = pair.world.insitu("run --json").exits(1);
    assert_mentions(&ran.test("marked")["reason"], &["none of its traffic got there"]);
    assert_mentions(&ran.test("unmarked")["reason"], &["may have been lost", "test.token"]);
    let skipped = pair.world.insitu("plan --json").json()["skipped"].clone();
    assert_eq!((skipped.as_array().unwrap().len(), &skipped[0]["name"]), (1, &"unmarked".into()));
    pair.world.insitu("run --test sound").exits(0);
    traffic.assert_unharmed(&[&pair.back.url]);
}

#[test]
fn check_advises_marking_only_where_a_live_hop_is_crossed() {
    let pair = Pair::start("--aware");
    pair.write(
        1,
        &format!(
            "  bare: {{ covers: front, steps: {UNMARKED} }}
  marked: {{ covers: front, steps: {MARKED} }}
  on-a-copy: {{ covers: back, steps: {UNMARKED} }}"
        ),
    );
    assert_eq!(
        pair.world.insitu("check --json").exits(0).json()["data"]["unmarked"],
        serde_json::json!(["bare"])
    );
    assert_mentions(pair.world.insitu("check").stdout, &["to another: bare", "{{ test.token }}"]);
}

#[test]
fn residue_is_sought_without_the_tag_and_bars_further_writes() {
    let run = |service: &str, residue: &str| {
        let world = World::new();
        let web = world.notes("web", service);
        let gate = world.gate("web", &web.url);
        world.system(format!(
            "components: {{ web: {{ address: '{}', test_aware: true }} }}
tests: {{ write: {{ covers: web, steps: {MARKED}, residue: {residue} }} }}",
            gate.url
        ));
        let result = world.insitu("run --json").test("write");
        world.insitu("run");
        (result, notes_at(&web.url).len())
    };
    for residue in [
        r#"{ http: { path: "/notes?about={{ test.token }}" } }"#,
        r#"{ exec: { command: [grep, -q, "{{ test.token }}", web.txt] }, read_only: true, expect: { exit_code: 1 } }"#,
    ] {
        assert_eq!(run("--aware", residue).0["verdict"], "pass");
        let (result, leaks) = run("--only-echoes --behind-ms 100", residue);
        assert_eq!((&result["verdict"], leaks), (&"error".into(), 1));
        assert_mentions(&result["reason"], &["web is dirty", "left data"]);
    }
    let (result, _) = run("--aware", "{ http: /mistyped }");
    assert_eq!(result["verdict"], "inconc");
    assert_mentions(&result["reason"], &["cannot tell", "404"]);
}

#[test]
fn cleanup_removes_marked_data_from_a_live_store_and_may_do_nothing_else() {
    let world = World::new();
    let (db, other) = (world.notes("db", ""), world.notes("other", ""));
    let web = world.notes("web", &format!("--aware --calls {}", db.url));
    post(&format!("{}/notes", db.url), "business");
    let with = |at: &str, body: &str| {
        world.system(format!(
            "components:
  web: {{ address: '{}', test_aware: true, stores: db }}
  db: {{ address: '{}' }}
  other: {{ address: '{}', duplicate: {{ stub: [{{}}] }} }}
tests:
  write:
    covers: web
    steps: {MARKED}
    cleanup: {{ at: {at}, http: {{ method: DELETE, path: /notes, body: '{body}' }} }}
    residue: {{ at: db, http: /notes }}",
            web.url, db.url, other.url
        ))
    };
    with("db", "{{ test.token }}");
    assert_mentions(
        world.insitu("check").exits(0).stdout,
        &["not isolated", "write, at db: DELETE /notes"],
    );
    assert_mentions(world.insitu("plan").exits(0).stdout, &["cleanup 1", "live db", "residue 1"]);
    world.insitu("run").exits(0);
    assert_eq!(notes_at(&db.url), ["business"]);

    with("db", "");
    assert_mentions(world.insitu("run").exits(2).stderr, &["nothing limits it to the test's data"]);
    with("other", "{{ test.token }}");
    assert_mentions(
        &world.insitu("run --json").exits(3).test("write")["reason"],
        &["`cleanup` writes to other"],
    );
    with("db", "{{ test.token }}");
    world.system(
        world
            .read("insitu.yaml")
            .replace("DELETE, path: /notes", "DELETE, path: /mistyped")
            .replace("residue:", "#"),
    );
    assert_mentions(
        &world.insitu("run --json").exits(4).test("write")["reason"],
        &["cleanup 1", "404"],
    );
    with("db", "no {{ test.token }}");
    assert_mentions(&world.insitu("run --json").exits(4).test("write")["reason"], &["db is dirty"]);
    assert_mentions(&world.insitu("run --json").exits(3).test("write")["reason"], &["db is dirty"]);
}
