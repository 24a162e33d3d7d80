//! The commands as a new user meets them: exit codes, messages and reports.

use serde_json::json;

use crate::support::{World, assert_mentions};

fn one_test(world: &World, address: &str, step: &str) {
    world.system(format!(
        "components:\n  web: {{ address: '{address}', test_aware: true }}\n\
         tests:\n  only:\n    covers: web\n    steps:\n      - {step}\n"
    ));
}

#[test]
fn the_starter_file_passes_against_a_server_and_fails_without_one() {
    let world = World::new();
    let mut web = world.notes("web", "");
    let refused = world.insitu("init --address redis://127.0.0.1").exits(2);
    assert_mentions(refused.stderr, &["needs a web server"]);
    world.insitu(&format!("init --address {}", web.url)).exits(0);
    assert_mentions(world.insitu("check").exits(0).stdout, &["1 component, 1 test"]);
    assert_mentions(world.insitu("run").exits(0).stdout, &["pass", "web-answers", "read-only"]);
    web.kill();
    world.insitu("run").exits(1);

    let before = world.read("insitu.yaml");
    assert_mentions(world.insitu("init").exits(2).stderr, &["exists"]);
    assert_eq!(world.read("insitu.yaml"), before);
    let runs = world.insitu("runs --json").exits(0).json();
    assert_eq!([&runs[0]["verdict"], &runs[1]["verdict"]], ["fail", "pass"]);
}

#[test]
fn a_failure_exits_1_and_shows_expected_beside_actual() {
    let world = World::new();
    let web = world.notes("web", "--aware");
    one_test(
        &world,
        &web.url,
        "{ http: { method: post, path: /notes, body: \"<&]]>\\uFFFF\" }, expect: { json: { $.note: other } } }",
    );
    let ran = world.insitu("run --junit out/report.xml").exits(1);
    assert_mentions(
        &ran.stdout,
        &["step 1", "POST", "/notes", "$.note", "expected:", "other", "actual:", "point to: web"],
    );
    assert_mentions(world.read("out/report.xml"), &["failures=\"1\"", "&lt;&amp;]]&gt;"]);
    assert!(!world.read("out/report.xml").contains('\u{ffff}'), "XML has no such character");
    assert_eq!(world.insitu("runs 1").exits(0).stdout, ran.stdout);
}

#[test]
fn bad_input_exits_2_and_names_the_line() {
    let world = World::new();
    assert_mentions(world.insitu("run").exits(2).stderr, &["insitu.yaml", "insitu init"]);
    world.system("components:\n  web:\n    adress: http://127.0.0.1:1\n");
    assert_mentions(
        world.insitu("run").exits(2).stderr,
        &["insitu.yaml:3:5", "unknown key `adress`", "did you mean `address`?"],
    );
    one_test(&world, "http://127.0.0.1:1", "http: { path: / }");
    assert_mentions(world.insitu("plan --changed wbe").exits(2).stderr, &["did you mean `web`?"]);
    assert_mentions(world.insitu("run --test nope").exits(2).stderr, &["no test is named `nope`"]);
    assert_mentions(world.insitu("stop 7").exits(2).stderr, &["no run 7"]);
    one_test(
        &world,
        "http://127.0.0.1:1",
        "{ exec: { command: [sh, check.sh], files: [check.sh] }, read_only: true }",
    );
    assert_mentions(world.insitu("run").exits(2).stderr, &["insitu.yaml:4", "check.sh"]);
    assert_eq!(world.insitu("runs --json").exits(0).json(), json!([]));
}

#[test]
fn a_run_without_evidence_exits_3() {
    let world = World::new();
    let web = world.notes("web", "");
    let components = format!(
        "components:\n  web: {{ address: '{}', calls: db }}\n  db: {{}}\n  admin: {{ calls: web }}\n",
        web.url
    );
    world.system(&components);
    assert_eq!(world.insitu("run --json").exits(3).json()["verdict"], "none");

    world
        .system(components + "tests:\n  up: { covers: web, steps: { http: { path: /health } } }\n");
    let uncovered = world.insitu("run --json --changed db --junit report.xml").exits(3);
    assert_eq!(uncovered.test("up")["verdict"], "pass");
    assert_mentions(&uncovered.json()["reason"], &["no test covers db"]);
    assert_mentions(world.read("report.xml"), &["errors=\"1\""]);
    assert_eq!(
        world.insitu("run --json --changed web").exits(0).json()["untested"],
        json!(["admin"])
    );
    world.insitu("run --changed web --strict").exits(3);
}

#[test]
fn a_broken_test_system_exits_4() {
    let mut world = World::new();
    let web = world.notes("web", "--aware");
    one_test(&world, &web.url, "exec: { command: [no-such-program] }");
    assert_mentions(world.insitu("run").exits(4).stdout, &["error", "no-such-program"]);

    world.coordinator().kill();
    assert_mentions(
        world.insitu("run --connect-timeout 100ms").exits(4).stderr,
        &["cannot reach the coordinator"],
    );
}

#[test]
fn a_plan_explains_itself_and_touches_nothing() {
    let world = World::new();
    world.system(
        "components:
  ui: { address: 'http://127.0.0.1:1', calls: api }
  api: { address: 'http://127.0.0.1:1', calls: db, test_aware: true }
  db: { address: 'http://127.0.0.1:1' }
  other: { address: 'http://127.0.0.1:1' }
tests:
  page: { covers: ui, steps: { exec: { command: [touch, $HERE/ran] } }, read_only: true }
  order: { covers: api, steps: { http: { method: POST, path: / } } }
  apart: { covers: other, steps: { http: { path: / } } }",
    );
    let plan = world.insitu("plan --changed db --json").exits(0).json();
    assert_eq!(
        [&plan["affected"], &plan["untested"]],
        [&json!(["db", "api", "ui"]), &json!(["db"])]
    );
    assert_eq!(plan["tests"].as_array().unwrap().len(), 1);
    assert_mentions(&plan["tests"][0]["why"], &["ui → api → db"]);
    assert_mentions(&plan["skipped"][0]["reason"], &["reach db", "test_aware: true", "duplicate:"]);
    assert_mentions(
        world.insitu("plan --changed db").exits(0).stdout,
        &["page", "Cannot run order", "no test covers db"],
    );
    assert!(!world.path("ran").exists());
}

#[test]
fn measured_peaks_become_the_next_plans_needs() {
    let world = World::new();
    let web = world.notes("web", "--aware");
    // The shell keeps 60 MB in a variable for long enough to be sampled.
    one_test(
        &world,
        &web.url,
        r#"{ exec: { command: [sh, -c, 'x=$(head -c 60000000 /dev/zero | tr "\0" x); sleep 1'] }, read_only: true }"#,
    );
    let tester = || world.insitu("plan --json").exits(0).test("only")["parts"][0].clone();
    assert_eq!(tester()["learned"], json!([]));
    world.insitu("run").exits(0);
    assert_mentions(&tester()["learned"], &["memory"]);
    assert!(tester()["needs"]["memory"].as_u64().unwrap() > 55_000_000, "{}", tester());
    assert_mentions(world.insitu("plan").stdout, &["* learned"]);
}

#[test]
fn junit_says_why_nothing_ran() {
    let world = World::new();
    world.system("components:\n  web:\n    adress: http://127.0.0.1:1\n");
    for command in ["run", "apply"] {
        world.write("report.xml", "an older report");
        world.insitu(&format!("{command} --junit report.xml")).exits(2);
        assert_mentions(world.read("report.xml"), &["errors=\"1\"", "unknown key `adress`"]);
    }
}

#[test]
fn junit_marks_a_flaky_pass() {
    let world = World::new();
    let web = world.notes("web", "");
    world.system(
        "components: { web: { address: '$URL' } }
tests:
  second-try:
    covers: web
    read_only: true
    retries: 1
    steps: { exec: { command: [sh, -c, 'test -e $HERE/tried || ! touch $HERE/tried'] } }"
            .replace("$URL", &web.url),
    );
    world.insitu("run --junit report.xml").exits(0);
    assert_mentions(world.read("report.xml"), &["failures=\"0\"", "<flakyFailure", "on try 2"]);
    world.insitu("run --junit report.xml").exits(0);
    assert!(!world.read("report.xml").contains("flaky"));
}

#[test]
fn a_client_waits_for_a_coordinator_that_is_starting() {
    let mut world = World::new();
    world.coordinator = Some(format!("http://127.0.0.1:{}", crate::support::free_port()));
    let mut client = world.daemon("client", &mut world.command("nodes --connect-timeout 1m"));
    client.wait_for_line("waiting up to 1m");
    let _coordinator = world.coordinator();
    assert!(client.wait().success(), "{}", client.log());
}
