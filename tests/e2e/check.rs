//! `insitu check`, and what its findings mean for a run.

use std::{fs, path::Path};

use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::support::{World, assert_mentions, notes_at};

const WEB: &str = "components: { web: { address: 'http://127.0.0.1:1' }, db: {} }\n";

fn findings(world: &World, code: i32) -> Vec<Value> {
    world.insitu("check --json").exits(code).json()["findings"].as_array().unwrap().clone()
}

#[test]
fn findings_name_rule_test_file_and_line_and_only_errors_exit_2() {
    let world = World::new();
    world.write(
        "more/tests.yaml",
        "\u{feff}tests:\r\n  é:\r\n    covers: web\r\n    steps:\r\n      - { http: /é, capture: { id: $.id } }\r\n",
    );
    world.system(format!("{WEB}include: more/tests.yaml\n"));
    assert_eq!(
        findings(&world, 0),
        [json!({
            "rule": "unused-variable", "severity": "warning", "test": "é",
            "file": "more/tests.yaml", "line": 5, "column": 32,
            "message": "no later step uses this value of `id`",
            "remedy": "use it, or only check that it is there: `exists: true` under `expect`",
        })]
    );
    let text = world.insitu("check").exits(0).stdout;
    let (found, advice) = text.split_once("\nAdvice\n").unwrap();
    assert_mentions(found, &["more/tests.yaml:5:32: warning[unused-variable] in `é`", "1 warning"]);
    assert_mentions(advice, &["techniques that hold", "No test covers", ": db"]);

    world.system(format!(
        "{WEB}include: more/tests.yaml
tests:
  late: {{ covers: web, timeout: 1s, steps: {{ http: /a, expect: {{ within: 2s }} }} }}
  unset: {{ covers: web, steps: {{ http: '/{{{{ id }}}}' }} }}"
    ));
    let brief =
        |it: &Value| format!("{} {} {} {}", it["rule"], it["severity"], it["test"], it["line"]);
    assert_eq!(
        findings(&world, 2).iter().map(brief).collect::<Vec<_>>(),
        [
            r#""impossible-limit" "error" "late" 4"#,
            r#""undefined-variable" "error" "unset" 5"#,
            r#""unused-variable" "warning" "é" 5"#,
        ]
    );
    assert_mentions(world.insitu("check").exits(2).stdout, &["2 errors and 1 warning"]);
    assert_mentions(world.insitu("run").exits(2).stderr, &["insitu.yaml:5", "undefined-variable"]);
}

#[test]
fn a_rule_that_does_not_exist_cannot_be_silenced() {
    let world = World::new();
    world.system(format!(
        "{WEB}tests:\n  t: {{ covers: web, silence: [unused-varaible], steps: {{ http: / }} }}"
    ));
    assert_mentions(world.insitu("check").exits(2).stderr, &[":3:", "mean `unused-variable`?"]);
    let found = &findings(&world, 2)[0];
    assert_eq!([&found["rule"], &found["line"]], [&json!("invalid-file"), &json!(3)]);
}

#[test]
fn a_write_that_is_declared_read_only_is_never_sent() {
    let world = World::new();
    let web = world.notes("web", "");
    let system = |step: &str| {
        world.system(format!(
            "components: {{ web: {{ address: '{}' }} }}\ntests: {{ t: {{ covers: web, read_only: true, steps: {step} }} }}",
            web.url
        ));
    };
    system("{ http: { method: POST, path: /notes, body: leak }, expect: { status: 201 } }");
    for command in ["plan", "run", "apply --wait"] {
        assert_mentions(world.insitu(command).exits(2).stderr, &["yaml:2", "read-only-writes"]);
    }
    assert!(notes_at(&web.url).is_empty());

    // An error that can do no harm keeps no test from running.
    system("{ http: /health, expect: { within: 1h } }");
    world.insitu("check").exits(2);
    world.insitu("run").exits(0);
}

/// Random parts that send, receive and meet. The tester itself says which of them get stuck.
#[test]
fn the_review_finds_just_the_deadlocks_that_runs_have() {
    let (world, mut random) = (World::new(), fastrand::Rng::with_seed(9));
    let web = world.notes("web", "");
    let mut script = || {
        let mut steps = vec!["{ http: /health }", "{ sync: a }", "{ send: { x: 1 } }"];
        let more = ["{ sync: a }", "{ receive: x }", "{ receive: x }", "{ send: { x: 1 } }"];
        steps.extend((0..random.usize(..2)).map(|_| more[random.usize(..more.len())]));
        random.shuffle(&mut steps);
        let finally = if random.u8(..4) == 0 { steps.pop() } else { None };
        format!("steps: [{}], finally: [{}]", steps.join(", "), finally.unwrap_or_default())
    };
    let tests: Vec<_> = (0..40)
        .map(|_| {
            format!("{}, parallel: {{ p: {{ {} }}, q: {{ {} }} }}", script(), script(), script())
        })
        .collect();
    let write = |stuck: &[bool]| {
        let tests = tests.iter().zip(stuck).enumerate().map(|(index, (test, is_stuck))| {
            let timeout = if *is_stuck { "1s" } else { "60s" };
            format!(
                "  t{index}: {{ covers: web, needs: {{ cpu: 1m }}, timeout: {timeout}, {test} }}\n"
            )
        });
        let tests: String = tests.collect();
        world.system(format!(
            "components: {{ web: {{ address: '{}' }} }}\ntests:\n{tests}",
            web.url
        ));
    };
    write(&[false; 40]);
    let found = findings(&world, 2);
    let is_reported = |index| {
        found.iter().any(|it| it["rule"] == "deadlock" && it["test"] == format!("t{index}"))
    };
    let stuck: Vec<bool> = (0..40).map(is_reported).collect();
    assert!((5..35).contains(&stuck.iter().filter(|it| **it).count()), "{stuck:?}");
    write(&stuck);
    let ran = world.insitu("run --json");
    for (index, (test, is_stuck)) in tests.iter().zip(stuck).enumerate() {
        let result = ran.test(&format!("t{index}"));
        assert_eq!(result["verdict"] != "pass", is_stuck, "{test}\n{result}");
    }
}

#[test]
fn the_starter_the_examples_and_the_manual_have_no_findings() {
    let world = World::new();
    world.insitu("init").exits(0);
    assert_eq!(findings(&world, 0), [] as [Value; 0]);

    let (root, mut checked) = (Path::new(env!("CARGO_MANIFEST_DIR")), 0);
    let folders = ["examples", "docs", "README.md"].map(|name| WalkDir::new(root.join(name)));
    for path in folders.into_iter().flatten().map(|found| found.unwrap().into_path()) {
        let Ok(text) = fs::read_to_string(&path) else { continue };
        let is_yaml = path.extension().is_some_and(|extension| extension == "yaml");
        let snippets = text.split("```yaml\n").skip(1).filter_map(|it| it.split("```").next());
        for yaml in snippets.chain(is_yaml.then_some(&*text)) {
            if !["components:", "tests:"].iter().all(|key| yaml.lines().any(|line| line == *key)) {
                continue;
            }
            let file = if is_yaml { path.clone() } else { world.write("insitu.yaml", yaml) };
            let read = insitu_config::read_definition(&file, &|_| Some("localhost:1".into()));
            let reviewed = read.and_then(|(all, sources)| insitu_lint::review(&all, &sources));
            let reviewed = reviewed.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            assert_eq!(reviewed.findings, [], "{}", path.display());
            checked += 1;
        }
    }
    assert!(checked >= 2);
}
