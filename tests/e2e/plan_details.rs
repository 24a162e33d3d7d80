//! What each form of a plan tells a reviewer about a test's steps, reach, claims and changes.

use serde_json::{Value, json};

use crate::{
    probe::MARKED,
    support::{Api, Puppet, World, assert_mentions},
    techniques::{COPY, block},
};

const TRUNCATE: &str = r#"exec sh -c "echo truncate orders""#;

/// `wipe` aims a program at the live `db`, and `sneak` does so under `read_only`.
fn shop(puppet: &Puppet) -> String {
    "merge_window: 1ms
components:
  web: { address: $URL/web, test_aware: true, calls: pay, reads: prices, stores: disk }
  pay: { address: $URL/pay, duplicate: { stub: [] } }
  db: { address: $URL/db, test_aware: true }
  disk: {}
  prices: { built_in_test: { command: 'true' } }
tests:
  look: { covers: web, steps: { http: /health } }
  order:
    covers: web
    never_reaches: pay
    steps: { http: { method: POST, path: /orders, json: { item: tea } } }
    finally: { http: { method: DELETE, path: /orders } }
    cleanup: { at: disk, exec: { command: [rm, '{{ test.token }}'] } }
  charge: { covers: pay, steps: { http: { method: POST, path: /charges } } }
  wipe: { covers: db, steps: { exec: { command: [sh, -c, echo truncate orders] } } }
  sneak: { covers: db, steps: { exec: { command: [sh, -c, echo truncate orders] }, read_only: true } }
"
    .replace("$URL", &puppet.url)
}

#[test]
fn every_form_of_a_plan_shows_steps_reach_and_claims() {
    let (mut world, puppet) = (World::new(), Puppet::start());
    let _coordinator = world.coordinator();
    let _agent = world.agent("only", "");
    let api = Api::of(&world);
    world.system(shop(&puppet) + "review: always");
    world.insitu("apply").exits(0);
    api.run_with(1, "/review");
    world.insitu("plan -o plan.json").exits(0);
    let page = |path| api.get(path).1.replace("&#34;", "\"").replace("&#39;", "'");
    for form in [
        world.insitu("plan -o plan.yaml").exits(0).stdout,
        world.read("plan.yaml"),
        world.read("plan.json").replace('\\', ""),
        world.insitu("plan --markdown").exits(0).stdout.replace('\\', ""),
        world.insitu("approve 1 --show").exits(0).stdout,
        world.insitu("runs 1").exits(0).stdout,
        page("/console/runs/1/plan"),
        page("/console/plan?system=default"),
    ] {
        assert_mentions(
            form,
            &[
                "step 1 reads live web: GET /health",
                "step 1 writes to live web: POST /orders { json: { item: tea } }",
                "finally 1 writes to live web: DELETE /orders",
                "step 1 writes to a stub of pay: POST /charges",
                &format!("step 1 writes to live db: {TRUNCATE}"),
                &format!("step 1 is declared read_only, but could write to live db: {TRUNCATE}"),
                "cleanup 1 cleans up, without isolation, at live disk: exec rm",
                "web, disk",
                "Proved by a probe",
                "the tag is read by web",
                "Declared, not proved",
                "nothing is written by step 1 (read_only)",
                "tagged data is kept apart by web (test_aware)",
                "nothing is written over web → prices (reads)",
                "it does not get to pay (never_reaches)",
                "the component's own responsibility",
                "a new test",
            ],
        );
    }

    let details = world.insitu("plan --json").exits(0).json()["details"].take();
    assert_eq!(api.read("/runs/1/plan")["details"], details);
    assert_eq!(api.post("/systems/default/plan", json!({})).1["details"], details);
    assert_eq!(
        details["wipe"]["steps"][0]["target"],
        json!({ "component": "db", "on": "live", "effect": "writes" })
    );
    assert_eq!(
        details["sneak"]["declared"][0],
        json!({ "kind": "read_only", "about": ["step 1"] })
    );
    assert_eq!(details["look"]["declared"], Value::Null);
    assert_eq!(details["look"]["reach"]["live_reads"], json!(["web", "pay", "prices", "disk"]));
    assert_eq!(
        details["order"]["reach"],
        json!({ "live_writes": ["web", "disk"], "live_reads": ["prices"] })
    );
    assert_eq!(details["charge"]["reach"], json!({ "stubs": ["pay"] }));
}

#[test]
fn a_plan_says_what_differs_from_the_last_pass() {
    let world = World::new();
    let web = world.notes("web", "");
    let before = &"components: { web: { address: '$URL', duplicate: { stub: [] } } }
tests:
  check:
    covers: web
    read_only: true
    timeout: 20s
    parameters: { word: one }
    steps:
      - exec: { command: [sh, check.sh], files: check.sh }
      - exec: { command: [echo, '{{ word }}'] }
"
    .replace("$URL", &web.url);
    let differences = |yaml: &str| {
        world.system(yaml);
        world.insitu("plan --json").exits(0).json()["details"]["check"]["differences"].take()
    };
    world.write("check.sh", "true");
    assert_eq!(differences(before), json!([{ "kind": "new" }]));
    world.insitu("run").exits(0);
    assert_eq!(differences(before), Value::Null);

    let steps = |changed: &[&str], removed| json!({ "kind": "steps", "changed": changed, "removed": removed });
    let copied = json!({ "kind": "isolation", "component": "web", "before": "read-only", "now": "duplicate" });
    for (old, new, found) in [
        ("echo,", "rm,", json!([steps(&["step 2"], 0)])),
        ("steps:", "steps:\n      - exec: { command: id }", json!([steps(&["step 1"], 0)])),
        ("- exec: { command: [echo", "# ", json!([steps(&[], 1)])),
        ("word: one", "word: two", json!([{ "kind": "parameters" }])),
        ("20s", "21s", json!([{ "kind": "settings" }])),
        ("read_only: true", "", json!([steps(&["step 1", "step 2"], 0), copied])),
    ] {
        assert_eq!(differences(&before.replace(old, new)), found, "{old}");
    }
    assert_mentions(
        world.insitu("plan").exits(0).stdout,
        &[
            "the isolation of web was read-only, and is now duplicate",
            "since the last pass: check.",
        ],
    );

    // A run that fails is nothing to compare with.
    world.write("check.sh", "false");
    assert_eq!(differences(before), json!([{ "kind": "files" }]));
    world.insitu("run").exits(1);
    assert_eq!(differences(before), json!([{ "kind": "files" }]));
}

#[test]
fn a_plan_file_runs_only_the_steps_that_it_shows() {
    let world = World::new();
    let plan_for = |word: &str| {
        world.system(format!(
            "components: {{ web: {{}} }}
tests: {{ one: {{ covers: web, read_only: true, steps: {{ exec: {{ command: [touch, {word}] }} }} }} }}"
        ));
        world.insitu("plan -o plan.yaml").exits(0);
        world.read("plan.yaml")
    };
    let (approved, other) = (plan_for("approved"), plan_for("other"));
    world.write("plan.yaml", &approved);
    assert_mentions(world.insitu("run --plan plan.yaml").exits(2).stderr, &["is stale"]);
    world.write("plan.yaml", other.replace("touch other", "touch approved"));
    assert_mentions(
        world.insitu("run --plan plan.yaml").exits(2).stderr,
        &["touch other` where the file has", "touch approved`"],
    );
    assert!(!world.path("other").exists());
    world.write("plan.yaml", other);
    world.insitu("run --plan plan.yaml").exits(0);
    assert!(world.path("other").exists());
}

#[test]
fn markdown_that_cannot_hold_all_tests_keeps_the_risky_ones_and_names_the_rest() {
    let world = World::new();
    let path = "x".repeat(500);
    let reads =
        (0..200).map(|n| format!("  t{n}: {{ covers: web, steps: {{ http: /{path} }} }}\n"));
    let reads: String = reads.collect();
    let sneak = "  sneak: { covers: web, read_only: true, steps: { exec: { command: wipe } } }";
    let puppet = Puppet::start();
    puppet.set(&format!("/{path}"), 200, "");
    let system = format!("components: {{ web: {{ address: {} }} }}\ntests:\n{reads}", puppet.url);
    world.system(&system);
    world.insitu("run").exits(0);
    world.system(system + sneak);
    let markdown = world.insitu("plan --markdown").exits(0).stdout;
    assert_mentions(&markdown, &["does\n\n##### sneak", "exec wipe", "Too long to show here: t"]);
    assert!(markdown.len() < 65_536);
}

#[test]
fn no_form_shows_a_credential_or_takes_a_step_for_markup() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    let _agent = world.agent_from(world.command("agent --name only").env("KEY", "hush-secret"));
    world.system(
        r#"review: always
merge_window: 1ms
components: { web: { address: 'http://127.0.0.1:1' }, db: { address: 'postgres://db.test:5432' } }
tests:
  odd:
    covers: web
    read_only: true
    steps:
      - http: { path: '/?key={{ secret.KEY }}', headers: { authorization: hush-written } }
      - exec: { command: [psql, '{{ env.DATABASE }}', "<img src=x>\e[2K\r\u202e\n# `[a](b)` @all"] }"#,
    );
    let insitu = |arguments| {
        let mut command = world.command(arguments);
        command.env("KEY", "hush-secret").env("DATABASE", "postgres://me:hush-env@db.test/shop");
        world.start_command(&mut command).finish().exits(0).stdout
    };
    insitu("apply");
    let api = Api::of(&world);
    api.run_with(1, "/review");
    let (terminal, markdown) = (insitu("plan -o plan.yaml"), insitu("plan --markdown"));
    let page = api.get("/console/runs/1/plan").1;
    for form in [&terminal, &markdown, &page, &insitu("plan --json"), &world.read("plan.yaml")] {
        assert_mentions(form, &["{{ secret.KEY }}", "{{ … }}", "u001b", "u202e"]);
        assert!(!form.contains("hush") && !form.contains(['\x1b', '\r', '\u{202e}']), "{form}");
    }
    assert_mentions(terminal, &["and names the address of live db: exec psql"]);
    assert_mentions(markdown, &[r"\<img src=x\>", r"\# \`\[a\](b)\` @&#8203;all"]);
    assert_mentions(page, &["&#60;img src=x&#62;"]);
}

#[test]
fn a_plan_shows_the_commands_of_blocks_and_copies_and_that_they_changed() {
    let world = World::new();
    let (web, db) = (world.notes("web", ""), world.notes("db", ""));
    let gate = world.gate("db", &db.url);
    let system = |seed: &str| {
        world.system(format!(
            "components:
  web: {{ address: '{}', {} }}
  db: {{ address: '{}', {} }}
tests:
  copied: {{ covers: web, steps: {MARKED} }}
  blocked: {{ covers: db, steps: {MARKED} }}",
            web.url,
            COPY.replace("{ command", &format!("{{ seed: [echo, {seed}], command")),
            gate.url,
            block("db").replace(
                "[cp, db.txt",
                "[env, 'URL=pg://me:hush@db/a', PGPASSWORD=hush, cp, db.txt"
            )
        ));
    };
    system("one");
    for form in [
        world.insitu("plan -o plan.yaml").exits(0).stdout,
        world.read("plan.yaml"),
        world.insitu("plan --markdown").exits(0).stdout,
        world.insitu("plan --json").exits(0).stdout,
    ] {
        let block = ["snapshot of live db: env", "restore of live db: cp db.saved db.txt"];
        assert_mentions(&form, &block);
        assert_mentions(&form, &["start of a copy of web: ", "seed of a copy of web: echo one"]);
        assert!(!form.contains("hush"), "{form}");
    }
    world.insitu("run --test copied").exits(0);
    let differences =
        || world.insitu("plan --json").json()["details"]["copied"]["differences"].take();
    assert_eq!(differences(), Value::Null);
    system("two");
    assert_eq!(differences(), json!([{ "kind": "commands" }]));
}

#[test]
fn a_long_reach_is_counted_in_the_outline_and_whole_in_json() {
    let world = World::new();
    let component = |n| {
        format!("  c{n}: {{ address: 'localhost:9', test_aware: true, calls: [c{}] }}\n", n + 1)
    };
    world.system(format!(
        "components:\n{}  c59: {{ address: 'localhost:9', test_aware: true }}
tests: {{ t: {{ covers: c0, steps: {{ http: {{ method: POST, path: / }} }} }} }}",
        (0..59).map(component).collect::<String>()
    ));
    let outline = world.insitu("plan").exits(0).stdout;
    assert_mentions(outline, &["c5: tag and 54 more", "c9 and 50 more", "c9 → c10 and 49 more"]);
    let test = world.insitu("plan --json").exits(0).test("t");
    assert_eq!(test["isolation"].as_object().unwrap().len(), 60);
    assert_eq!(test["locks"][59], json!({ "component": "c59", "mode": "write" }));
}
