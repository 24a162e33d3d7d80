//! `insitu generate`, and a model's tests in the other commands.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{copies::live_etcd, support::*};

const DOOR: &str = "
components:
  door:
    address: $URL
    test_aware: true
    model:
      fresh: false
      length: 2
      states: [shut, open, broken]
      variables: { knocks: 2 }
      transitions:
        knock: { from: shut, steps: { http: '/knock/{{ knocks }}' } }
        ring: { from: shut, steps: { http: /ring } }
        open: { from: shut, to: open, steps: { http: { method: POST, path: /open } } }
        shut: { from: open, to: shut, steps: { http: { method: POST, path: /shut } } }
        kick: { from: shut, to: broken, steps: { http: { method: POST, path: /kick } } }
      purposes:
        rings-after-use: [{ after: shut }, { next: ring }]
tests:
  by-hand: { covers: door, steps: { http: /health } }
";

fn door() -> (World, Puppet, String) {
    let (world, puppet) = (World::new(), Puppet::start());
    let yaml = DOOR.replace("$URL", &puppet.url);
    world.system(&yaml);
    (world, puppet, yaml)
}

fn tests_through(world: &World, transition: &str) -> Vec<String> {
    let generated = world.insitu("generate door --json").exits(0).json();
    let tests = generated["tests"].as_array().unwrap().iter();
    let through =
        tests.filter(|test| test["path"].as_array().unwrap().contains(&json!(transition)));
    Vec::from_iter(BTreeSet::from_iter(through.map(|test| test["name"].as_str().unwrap().into())))
}

#[test]
fn apply_retests_just_the_tests_through_what_changed_in_a_model() {
    let (world, puppet, mut yaml) = door();
    let apply = |exit| world.insitu("apply --json").exits(exit).json();
    let all = apply(0);
    assert_eq!(tests_of(&all), tests_of(&world.insitu("plan --json").exits(0).json()));
    assert_eq!(tests_of(&all), tests_of(&world.insitu("run --json").exits(0).json()));
    assert_eq!(apply(0)["id"], Value::Null);

    let peek = "peek: { from: shut, steps: { http: /peek } }\n        knock:";
    for (old, new, transition) in
        [("/shut", "/close", "shut"), ("knocks: 2", "knocks: 3", "knock"), ("knock:", peek, "peek")]
    {
        yaml = yaml.replacen(old, new, 1);
        world.system(&yaml);
        let run = apply(0);
        // Only a new transition moves others into other tests of the tour.
        let has_a_new_way = |test: &&str| {
            let changes =
                run["trigger"]["changes"].as_array().unwrap().iter().map(Value::to_string);
            transition == "peek"
                && changes
                    .into_iter()
                    .any(|change| change.contains(test) && change.contains("a new way"))
        };
        let for_the_change: Vec<_> =
            tests_of(&run).into_iter().filter(|test| !has_a_new_way(test)).collect();
        assert_eq!(for_the_change, tests_through(&world, transition));
        assert!(tests_of(&run).len() < tests_of(&all).len());
        assert_mentions(
            &run["trigger"]["changes"],
            &[&format!("transition {transition} is new or changed")],
        );
    }
    assert!(!puppet.heard("/knock/3").is_empty());

    world.system(yaml.replace("next: ring", "next: kick"));
    puppet.set("/kick", 500, "");
    for _ in 0..2 {
        assert_eq!(tests_of(&apply(1)), ["door-rings-after-use"]);
    }
}

#[test]
fn apply_retests_a_way_that_a_removed_transition_has_changed() {
    let (world, puppet) = (World::new(), Puppet::start());
    let apply = |shortcut: &str| {
        world.system(format!(
            "components:
  queue:
    address: {}
    model:
      fresh: false
      states: [full, empty]
      transitions:
        {shortcut}
        clear: {{ from: full, to: empty, steps: {{ http: /clear }} }}
        size: {{ from: empty, steps: {{ http: /size }} }}",
            puppet.url
        ));
        world.insitu("apply --json").exits(0).json()
    };
    apply("take: { from: full, to: empty, steps: { http: /take } }");
    assert_mentions(&apply("")["trigger"]["changes"], &["a new way"]);
    assert_eq!(apply("")["id"], Value::Null);
}

#[test]
fn a_written_file_can_be_included_and_is_never_lost() {
    let (world, _puppet, yaml) = door();
    let printed = world.insitu("generate door").exits(0);
    assert_mentions(&printed.stderr, &["5 of 5 transitions, 1 of 1 purpose"]);
    world.insitu("generate door -o made/tests.yaml").exits(0);
    let written = world.read("made/tests.yaml");
    assert_eq!(written, printed.stdout);

    let before = world.insitu("plan --json").exits(0).json();
    world.system(format!("{yaml}include: made/tests.yaml"));
    let checked = world.insitu("check --json").exits(0);
    assert_eq!((&checked.json()["findings"], checked.stderr.as_str()), (&json!([]), ""));
    assert_eq!(tests_of(&world.insitu("plan --json").exits(0).json()), tests_of(&before));

    world.system(format!("{yaml}include: made/tests.yaml").replace("/ring", "/chime"));
    assert_mentions(
        world.insitu("plan").exits(0).stderr,
        &["made/tests.yaml:4", "not those that the model"],
    );
    world.write("made/tests.yaml", format!("\u{feff}{}", written.replace('\n', "\r\n")));
    world.insitu("generate door -o made/tests.yaml").exits(0);
    assert_mentions(world.read("made/tests.yaml"), &["/chime"]);

    world.write("made/tests.yaml", written.replace("/kick", "/mine"));
    for file in ["made/tests.yaml", "insitu.yaml"] {
        let before = world.read(file);
        assert_mentions(
            world.insitu(&format!("generate door -o {file}")).exits(2).stderr,
            &["is left as it is"],
        );
        assert_eq!(world.read(file), before);
    }
    std::fs::remove_file(world.path("made/tests.yaml")).unwrap();
    world.insitu("generate door -o made/tests.yaml").exits(0);
}

#[test]
fn what_gets_no_test_is_reported_by_every_command() {
    let (world, _puppet, yaml) = door();
    world.system(yaml.replace("knock: {", "knock: { when: knocks > 2,"));
    let generated = world.insitu("generate door --json").exits(3);
    let gap = &generated.json()["gaps"][0];
    assert_eq!((&gap["transition"], &gap["proved"]), (&json!("knock"), &json!(true)));
    for ran in [generated, world.insitu("run").exits(0), world.insitu("run --strict").exits(3)] {
        assert_mentions(ran.stderr, &["insitu.yaml:12:", "`knock` can never fire"]);
    }
    assert_mentions(
        world.insitu("check").exits(0).stdout,
        &[
            "insitu.yaml:12:",
            "warning[untested-behaviour]",
            "`knock` can never fire",
            "help: correct",
        ],
    );
    let found = &world.insitu("check --json").exits(0).json()["findings"][0];
    assert_eq!((&found["rule"], &found["line"]), (&json!("untested-behaviour"), &json!(12)));
    world.system(silenced(&world.read("insitu.yaml"), "untested-behaviour"));
    assert_mentions(world.insitu("check").exits(0).stdout, &["no findings"]);
    world.insitu("run --strict").exits(3);

    world.system(yaml.replace("knock: {", "knock: { when: knoks > 2,"));
    for command in ["generate door", "check", "plan", "run", "apply"] {
        assert_mentions(
            world.insitu(command).exits(2).stderr,
            &["insitu.yaml:12:", "did you mean `knocks`"],
        );
    }
    assert_mentions(world.insitu("generate dor").exits(2).stderr, &["did you mean `door`"]);
}

#[test]
fn the_review_shows_a_defect_of_a_generated_test_at_its_transition() {
    let (world, _puppet, yaml) = door();
    world.system(yaml.replace("POST, path: /kick }", "DELETE, path: /kick }, read_only: true"));
    let finding = &world.insitu("check --json").exits(2).json()["findings"][0];
    assert_eq!((&finding["rule"], &finding["line"]), (&json!("read-only-writes"), &json!(16)));
    assert_mentions(world.insitu("run").exits(2).stderr, &["insitu.yaml:16:", "on the model"]);
    world.system(silenced(&world.read("insitu.yaml"), "read-only-writes"));
    assert_eq!(world.insitu("check --json").exits(0).json()["findings"], json!([]));
}

fn silenced(yaml: &str, rule: &str) -> String {
    yaml.replace("model:\n", &format!("model:\n      silence: {rule}\n"))
}

#[test]
fn a_models_start_is_that_of_a_copy_even_for_a_test_that_only_reads() {
    let world = World::new();
    let live = world.notes("live", "--aware");
    post(&format!("{}/notes", live.url), "business");
    let system = |duplicate: &str| {
        world.system(format!(
            "components:
  notes:
    address: {}
    test_aware: true
    {duplicate}
    model:
      transitions:
        list: {{ steps: {{ http: /notes, expect: {{ body: {{ not: {{ contains: business }} }} }} }} }}",
            live.url
        ));
    };
    system("");
    assert_mentions(
        world.insitu("generate notes").exits(0).stderr,
        &["until notes has a `duplicate`"],
    );
    assert_mentions(
        &world.insitu("run --json").exits(3).test("notes-tour-1")["reason"],
        &["is `fresh`"],
    );
    system("duplicate: { command: [$NOTES, --port, '{{ port }}'] }");
    assert_eq!(
        world.insitu("run --json").exits(0).test("notes-tour-1")["isolation"]["notes"],
        "duplicate"
    );
}

#[test]
fn the_models_of_the_manual_and_the_examples_give_no_finding() {
    let world = World::new();
    let shop = include_str!("../../examples/shop/insitu.yaml");
    let manual = include_str!("../../docs/reference/models.md").split("```").nth(1).unwrap();
    for yaml in [manual.trim_start_matches("yaml"), shop, ETCD] {
        world.system(yaml.replace("{{ env.SHOP }}", "shop:1").replace("{{ env.ETCD }}", "etcd:1"));
        let checked = world.insitu("check --json").exits(0);
        assert_eq!((&checked.json()["findings"], checked.stderr.as_str()), (&json!([]), ""));
    }
}

const ETCD: &str = include_str!("../../examples/etcd/insitu.yaml");

#[test]
#[ignore = "needs etcd"]
fn tests_from_a_model_of_keys_and_leases_pass_on_copies_of_etcd() {
    let world = World::new();
    let etcd = live_etcd(&world);
    let call = |method, body| post(&format!("{}/v3/kv/{method}", etcd.url), body).1;
    let everything = || call("range", r#"{"key": "AA==", "range_end": "AA=="}"#);
    call("put", r#"{"key": "YQ==", "value": "bGl2ZQ=="}"#);
    let before = everything();
    let yaml = ETCD.replace("{{ env.ETCD }}", &etcd.url);
    world.system(&yaml);
    let run = world.insitu("run --strict --json").exits(0).json();
    let tests = run["tests"].as_array().unwrap();
    assert!(tests.len() > 4 && tests.iter().all(|test| test["isolation"]["etcd"] == "duplicate"));
    assert_eq!(everything(), before);

    // A model in which a key outlives its lease is refuted.
    world.system(
        yaml.replace("if leased['Yg=='] then null", "if leased['Yg=='] then value['Yg==']"),
    );
    world.insitu("run --test etcd-revoking-deletes-all-its-keys").exits(1);
}
