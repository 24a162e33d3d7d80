//! Plans that are held for review, written to a file, or printed for a pull request.

use serde_json::{Value, json};

use crate::support::{Api, World, assert_mentions, notes_at};

/// Each test appends its name to the file `ran`.
fn system(world: &World, heading: &str, version: u32) {
    let test = |name: &str, covers: &str| {
        format!(
            "  {name}: {{ covers: {covers}, read_only: true, steps: {{ exec: {{ command: [sh, -c, 'echo {name} >> $HERE/ran'] }} }} }}\n"
        )
    };
    world.system(format!(
        "{heading}\nmerge_window: 1ms\ncomponents: {{ web: {{ version: {version} }}, db: {{}} }}\ntests:\n{}",
        [test("first", "web"), test("second", "web"), test("third", "db")].concat()
    ));
}

#[test]
fn a_held_plan_outlasts_a_restart_and_runs_only_as_approved() {
    let mut world = World::new();
    let mut coordinator = world.coordinator();
    let _agent = world.agent("only", "");
    let api = Api::of(&world);
    system(&world, "review: always", 1);
    let applying = world.start("apply --wait --json");
    api.run_with(1, "/review");
    assert_eq!(api.post("/runs/1/revise", json!({ "leave_out": ["secnod"] })).0, 400);
    assert_eq!(api.post("/runs/1/revise", json!({ "leave_out": ["second"] })).0, 200);
    coordinator.kill();
    let _coordinator = world.coordinator();
    assert_mentions(
        world.insitu("approve 1 --show").exits(0).stdout,
        &["Left out: second", "revision 1"],
    );
    assert_eq!(api.read("/runs?verdict=review")[0]["id"], "1");
    assert_mentions(world.insitu("approve 1 --revision 0").exits(2).stderr, &["was edited"]);
    assert!(!world.path("ran").exists());

    let mut approve = world.command("approve 1 --revision 1 -m fine --wait");
    world.start_command(approve.env("INSITU_USER", "reviewer")).finish().exits(0);
    let applied = applying.finish().exits(0);
    let decision = &applied.json()["review"]["decision"];
    assert_eq!([&decision["by"], &decision["comment"]], ["reviewer", "fine"]);
    assert_mentions(applied.stderr, &["insitu approve 1"]);
    assert_eq!(world.read("ran").len(), "first\nthird\n".len());
    assert_mentions(world.insitu("approve 1").exits(2).stderr, &["approved by reviewer"]);
}

#[test]
fn a_plan_that_is_rejected_stopped_or_outdated_starts_no_test() {
    let mut world = World::storing_in(None);
    system(&world, "review: always", 1);
    assert_mentions(world.insitu("apply").exits(3).stdout, &["needs a running coordinator"]);
    let _coordinator = world.coordinator();
    let _agent = world.agent("only", "");
    let api = Api::of(&world);
    let hold = |id| {
        system(&world, "review: always", id);
        world.insitu("apply").exits(0);
        api.run_with(id, "/review");
    };
    let reason = |id| {
        let run = api.run_with(id, "/verdict");
        assert_eq!(run["verdict"], "inconc");
        run["reason"].clone()
    };
    hold(2);
    assert_eq!(api.post("/runs/2/reject", json!({ "comment": "not now" })).0, 200);
    assert_mentions(reason(2), &["rejected by robot: not now"]);
    hold(3);
    hold(4);
    assert_mentions(reason(3), &["a newer file was applied"]);
    assert_eq!(api.post("/runs/3/approve", json!({})).0, 409);
    world.insitu("stop 4").exits(0);
    assert_mentions(reason(4), &["stopped"]);
    assert!(!world.path("ran").exists());

    // Neither a run by hand nor, under `blocking`, one that holds no traffic has to wait.
    assert_eq!(world.insitu("run --json").exits(0).json()["review"], Value::Null);
    system(&world, "review: blocking", 5);
    assert_eq!(world.insitu("apply --wait --json").exits(0).json()["review"], Value::Null);
}

#[test]
fn a_plan_file_can_leave_out_and_pin_but_not_waive() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    let _agents = [("a", "64Mi"), ("b", "64Mi"), ("tiny", "1Mi")]
        .map(|(name, memory)| world.agent(name, &format!("--capacity memory={memory}")));
    let web = world.notes("web", "--aware");
    world.system(format!(
        "components: {{ web: {{ node: a, address: '{}', test_aware: true }} }}
tests:
  write: {{ covers: web, steps: {{ http: {{ method: POST, path: /notes, body: x }} }} }}
  broken: {{ covers: web, steps: {{ http: {{ path: /nowhere }} }} }}",
        web.url
    ));
    world.insitu("plan --changed web -o plan.json").exits(0);
    let written: Value = serde_json::from_str(&world.read("plan.json")).unwrap();
    let run = |tests: Value| {
        let mut edited = written.clone();
        edited["tests"] = tests;
        world.write("plan.json", edited.to_string());
        world.insitu("run --json --plan plan.json")
    };
    let write = |node, technique| json!({ "name": "write", "node": node, "isolation": { "web": technique } });
    for (tests, cause) in [
        (json!([write("a", "read-only")]), "needs the isolation {web: tag}"),
        (json!([{ "name": "write" }]), "needs the isolation {web: tag}"),
        (json!([write("tiny", "tag")]), "tiny offers 1Mi memory"),
        (json!([write("nowhere", "tag")]), "is not nowhere"),
        (json!([write("a", "tag"), write("b", "tag")]), "twice"),
        (json!([{ "name": "write", "needs": {} }]), "needs"),
    ] {
        assert_mentions(run(tests).exits(2).stderr, &[cause]);
    }
    assert_eq!(world.insitu("runs --json").json(), json!([]));
    assert_eq!(run(json!([write("b", "tag")])).exits(0).test("write")["node"], "b");
    assert_mentions(&run(json!([])).exits(3).json()["reason"], &["the tests of web were left out"]);
    assert!(notes_at(&web.url).is_empty());
}

#[test]
fn embedded_a_plan_file_runs_until_what_it_was_made_from_changes() {
    let world = World::new();
    world.write("check.sh", "true");
    let yaml = "components: { web: {}, db: {} }
tests: { 'a: #b': { covers: web, read_only: true, steps: { exec: { command: [sh, check.sh], files: check.sh } } } }";
    world.system(yaml);
    world.insitu("plan --changed web -o plan.yaml").exits(0);
    let written = world.read("plan.yaml");
    assert_mentions(
        &written,
        &["# Wave 1: covers web, which changed. It only reads (declared, not proved)."],
    );
    world.insitu("run --plan plan.yaml").exits(0);
    world.insitu("run --plan plan.yaml --changed db").exits(2);
    world.write("moved.yaml", written.replace("node: local", "node: home"));
    assert_mentions(world.insitu("run --plan moved.yaml").exits(2).stderr, &["local is not home"]);
    world.write("checkout/insitu.yaml", yaml);
    world.write("checkout/check.sh", "true");
    world.insitu("run -f checkout/insitu.yaml --plan plan.yaml").exits(0);

    for (file, content) in [
        ("plan.yaml", written.replace("- web", "- db")),
        ("check.sh", "true # edited".into()),
        ("insitu.yaml", yaml.replace("web: {}", "web: { version: 2 }")),
    ] {
        let before = world.read(file);
        world.write(file, content);
        assert_mentions(world.insitu("run --plan plan.yaml").exits(2).stderr, &["is stale"]);
        world.write(file, before);
    }
}

#[test]
fn markdown_and_the_html_report_keep_names_and_output_as_text() {
    let world = World::new();
    world.write("output", "\x1b[31m<script>alert(1)</script>");
    world.system(
        "components: { web: {} }
tests: { '<b>|x': { covers: web, read_only: true,
                    steps: { exec: { command: [cat, $HERE/output] }, expect: { stdout: fine } } } }",
    );
    let markdown = world.insitu("plan --markdown").exits(0).stdout;
    assert_mentions(
        markdown,
        &[r"| 1 | \<b\>\|x | local | read-only | only reads (declared, not proved) |"],
    );
    world.insitu("run --report out/report.html").exits(1);
    let page = world.read("out/report.html");
    assert_mentions(&page, &["&#60;b&#62;|x", "&#60;script&#62;alert(1)", "Expected", "<style>"]);
    for needless in ["<script", "\x1b", "/console", "<form", "http://"] {
        assert!(!page.contains(needless), "{needless:?} is in:\n{page}");
    }
}
