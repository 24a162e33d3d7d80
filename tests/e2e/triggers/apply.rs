//! `insitu apply`: what counts as a difference, and waiting for the new version.

use serde_json::{Value, json};

use crate::support::{Puppet, Site, World, assert_mentions, shop, tests_of};

const ALL: [&str; 3] = ["mail-works", "shop-works", "stock-works"];
const STOCK_AND_CALLER: [&str; 2] = ["shop-works", "stock-works"];

#[test]
fn each_kind_of_reconfiguration_retests_exactly_what_it_affects() {
    let site = Site::start();
    let mut yaml = shop("version: 1");
    assert_eq!(tests_of(&site.apply(&yaml, 0)), ALL);
    site.assert_rests_after(1);

    let pay =
        "  pay: { address: $URL/pay }\ntests:\n  pay-works: { covers: pay, steps: { http: / } }";
    let steps: [(&str, &str, &str, &[&str]); 6] = [
        ("version: 1", "version: 2", "replaced: version 1 → 2", &STOCK_AND_CALLER),
        ("$URL/mail", "$URL/post", "moved to", &["mail-works"]),
        ("tests:", pay, "added", &["pay-works"]),
        ("calls: stock", "calls: [stock, pay]", "reconnected: now calls pay", &["shop-works"]),
        (
            "stock, steps: { http: /check",
            "stock, steps: { http: /more",
            "test changed",
            &["stock-works"],
        ),
        ("version: 2", "version: 2, test_aware: true", "settings of stock", &["stock-works"]),
    ];
    for (old, new, what, tests) in steps {
        yaml = yaml.replacen(old, new, 1);
        let run = site.apply(&yaml, 0);
        assert_eq!(tests_of(&run), tests, "{what}");
        assert_mentions(&run["trigger"]["changes"], &[what]);
    }
    let run = site.apply(&yaml.replace(pay, "tests:").replace("[stock, pay]", "stock"), 0);
    assert_eq!((tests_of(&run), &run["changed"]), (vec!["shop-works"], &json!(["shop", "pay"])));
    site.assert_rests_after(8);
}

#[test]
fn embedded_apply_compares_with_the_last_state_that_passed() {
    let (world, puppet) = (World::new(), Puppet::start());
    let apply = |version: &str, exit: i32| {
        world.system(shop(&format!("version: {version}")).replace("$URL", &puppet.url));
        world.insitu("apply --json").exits(exit).json()
    };
    assert_eq!(tests_of(&apply("1", 0)), ALL);
    assert_eq!(apply("1", 0)["id"], Value::Null);

    puppet.set("/stock/check", 500, "");
    for _ in 0..2 {
        assert_eq!(tests_of(&apply("2", 1)), STOCK_AND_CALLER);
    }
    assert_eq!(apply("1", 0)["id"], Value::Null);
    puppet.set("/stock/check", 200, "");
    assert_eq!(apply("2", 0)["changed"], json!(["stock"]));
    assert_mentions(world.insitu("apply").exits(0).stdout, &["No run"]);
    assert_eq!(world.insitu("runs --json").json().as_array().unwrap().len(), 4);
}

#[test]
fn a_changed_suite_is_a_difference_and_another_checkout_is_none() {
    let world = World::new();
    let apply = |folder: &str, script: &str| {
        world.write(&format!("{folder}/check.sh"), script);
        world.write(
            &format!("{folder}/insitu.yaml"),
            "components: { web: {} }
tests: { suite: { covers: web, read_only: true, steps: { exec: { command: [sh, check.sh], files: check.sh } } } }",
        );
        world.insitu(&format!("apply --json -f {folder}/insitu.yaml")).exits(0).json()
    };
    apply("one", "true");
    assert_eq!(apply("two", "true")["id"], Value::Null);
    assert_eq!(tests_of(&apply("two", "true; true")), ["suite"]);
}

#[test]
fn one_more_replica_is_checked_alone() {
    let site = Site::start();
    let replicas = |names: &[&str]| {
        let listed: Vec<_> =
            names.iter().map(|name| format!("{{ address: $URL/{name} }}")).collect();
        shop("").replace("address: $URL/stock", &format!("instances: [{}]", listed.join(", ")))
    };
    site.apply(&replicas(&["a", "b"]), 0);
    let run = site.apply(&replicas(&["c", "a", "b"]), 0);
    assert_eq!(tests_of(&run), ["stock-works"]);
    assert_eq!(
        ["a", "b", "c"].map(|name| site.puppet.heard(&format!("/{name}/check")).len()),
        [1; 3]
    );
    assert_eq!(site.apply(&replicas(&["c"]), 0)["id"], Value::Null);
}

#[test]
fn a_run_waits_until_every_instance_is_ready_with_the_new_version() {
    let site = Site::start();
    let yaml = |version: u32, top: &str| {
        let keys = format!("version: {version}, ready: /ready, watch: {{ version: /version }}");
        let instances = "instances: [{ address: $URL/a }, { address: $URL/b }]";
        shop(&keys).replace("address: $URL/stock", instances) + top
    };
    site.puppet.set("/a/version", 200, "1\n");
    site.puppet.set("/b/version", 200, "1");
    site.apply(&yaml(1, ""), 0);
    site.wait_for_baselines(2);

    site.write(&yaml(2, ""));
    let applying = site.world.start("apply --wait --json");
    site.wait_for_note("/a reports version 1, not 2");
    site.puppet.set("/a/version", 200, "2");
    site.wait_for_note("/b reports version 1, not 2");
    site.puppet.set("/b/ready", 503, "");
    site.wait_for_note("503");
    site.puppet.set("/b/version", 200, "2");
    assert_eq!(site.puppet.heard("/a/check").len(), 1);
    site.puppet.set("/b/ready", 200, "");
    assert_eq!(applying.finish().exits(0).json()["id"], "2");
    site.assert_rests_after(2);

    let late = site.apply(&yaml(3, "ready_within: 200ms"), 3);
    assert_mentions(&late["tests"][0]["reason"], &["after 200ms", "reports version 2, not 3"]);
    assert_eq!(site.puppet.heard("/a/check").len(), 2);
}

#[test]
fn a_schedule_retests_everything() {
    let site = Site::start();
    site.apply(&(shop("") + "schedule: 1s"), 0);
    let run = site.run(3);
    assert_eq!((tests_of(&run), &run["trigger"]["sources"]), (ALL.into(), &json!(["schedule"])));
}

#[test]
fn mistaken_trigger_settings_are_explained() {
    let world = World::new();
    let cases = [
        (shop("watch: { kubernetes: { service: stock } }"), "exactly one of `deployment`"),
        (shop("watch: { version: version }"), "is not a path"),
        (shop("watch: { file: a }"), "did you mean `files`"),
        (shop("") + "notify: hooks.example/x", "not an http or https URL"),
        (shop("") + "notify: { url: '{{ token }}' }", "secret.NAME"),
        (shop("") + "on_fail: { command: [] }", "names no program"),
        (shop("") + "schedule: 5ms", "1s or more"),
    ];
    for (yaml, complaint) in cases {
        world.system(yaml.replace("$URL", "http://127.0.0.1:1"));
        assert_mentions(world.insitu("apply").exits(2).stderr, &["insitu.yaml:", complaint]);
    }
}
