//! Each condition of the isolation table, met and just missed.

use crate::{node, plan, system};

/// The isolation of a writing test that enters at `a`, or why it cannot run.
fn isolation(components: &str, gates: &[&str]) -> Result<String, String> {
    let with_address = |line: &str| {
        line.replacen('{', if line.contains("address") { "{" } else { "{ address: h," }, 1)
    };
    let components: String =
        components.split(" | ").map(|line| format!("  {}\n", with_address(line))).collect();
    let system = system(&format!("components:\n{components}tests: {{ t: {{ covers: a, POST }} }}"));
    let plan = plan(&system, &[], vec![node("n", "cpu=4", gates)]);
    match plan.tests.first() {
        Some(test) => Ok(test
            .isolation
            .iter()
            .map(|(name, technique)| format!("{name}:{technique}"))
            .collect::<Vec<_>>()
            .join(" ")),
        None => Err(plan.skipped[0].reason.clone()),
    }
}

#[test]
fn each_component_in_reach_gets_the_first_technique_that_holds() {
    for (components, gates, expected) in [
        ("a: { test_aware: true, BLOCK, COPY }", &["a"][..], "a:tag"),
        ("a: { BLOCK, COPY }", &["a"], "a:block"),
        ("a: { BLOCK, COPY }", &[], "a:duplicate"),
        ("a: { test_aware: true, COPY, isolation: duplicate }", &[], "a:duplicate"),
        ("a: { test_aware: true, reads: b, stores: c } | b: { } | c: { }", &[], "a:tag"),
        ("a: { COPY, calls: b } | b: { COPY }", &[], "a:duplicate b:duplicate"),
        ("a: { test_aware: true, calls: b } | b: { COPY }", &["b"], "a:tag b:duplicate"),
        ("a: { COPY, stores: b } | b: { test_aware: true, COPY }", &[], "a:duplicate b:duplicate"),
        (
            "a: { BLOCK, forwards_tag: true, calls: b } | b: { test_aware: true }",
            &["a"],
            "a:block b:tag",
        ),
        (
            "a: { COPY, calls: b } | b: { duplicate: { stub: { path: / } }, calls: c } | c: { }",
            &[],
            "a:duplicate b:duplicate",
        ),
    ] {
        assert_eq!(isolation(components, gates).as_deref(), Ok(expected), "{components}");
    }
}

#[test]
fn a_missed_condition_is_named() {
    for (components, gates, named) in [
        (
            "a: { test_aware: true, calls: b } | b: { test_aware: true, calls: c } | c: { }",
            &[][..],
            "reach c",
        ),
        (
            "a: { block: { sole_writer: true, snapshot: s, restore: r } }",
            &["a"],
            "state: { files: [PATH] }",
        ),
        ("a: { block: { snapshot: s, restore: r } }", &["a"], "sole_writer: true"),
        (
            "a: { BLOCK, stores: db } | db: { address: 'localhost:1' } | b: { stores: same } | same: { address: '127.0.0.1:1' }",
            &["a"],
            "others use too as same",
        ),
        (
            "a: { block: { sole_writer: true, snapshot: s, restore: r, state: { command: c }, max_hold: 11m } }",
            &["a"],
            "10m or less",
        ),
        ("a: { BLOCK, time_critical: true }", &["a"], "time_critical"),
        (
            "a: { BLOCK } | b: { reads: a } | c: { calls: b, time_critical: true }",
            &["a"],
            "make c wait",
        ),
        ("a: { BLOCK, stores: db } | db: { } | other: { reads: db }", &["a"], "other uses too"),
        (
            "a: { BLOCK, forwards_tag: true, calls: b } | b: { test_aware: true, calls: a }",
            &["a"],
            "call cycle",
        ),
        ("a: { BLOCK, calls: b } | b: { test_aware: true }", &["a"], "forwards_tag: true"),
        (
            "a: { BLOCK, instances: [{ address: x }, { address: y }] }",
            &["a"],
            "gate at every instance",
        ),
        ("a: { COPY, stores: db } | db: { test_aware: true }", &[], "db must be a copy"),
        (
            "a: { COPY, calls: b } | b: { address: 'tcp://b:1', test_aware: true }",
            &[],
            "b must be a copy",
        ),
        (
            "a: { COPY, calls: [b, c] } | b: { test_aware: true, calls: c } | c: { COPY }",
            &[],
            "the live b calls it",
        ),
        ("a: { COPY, isolation: tag }", &[], "test_aware: true"),
    ] {
        let reason = isolation(components, gates).unwrap_err();
        assert!(reason.contains(named), "{components}: {reason}");
    }
}

#[test]
fn a_replica_that_is_not_listed_rules_out_a_hold() {
    let refused = isolation("a: { BLOCK }", &["a", "a"]).unwrap_err();
    assert!(refused.contains("more gates than instances"), "{refused}");
    let listed = "a: { instances: [{ address: h }, { address: i }], BLOCK }";
    assert_eq!(isolation(listed, &["a", "a"]).unwrap(), "a:block");

    // The gate on `other` is that of some other system's `a`.
    let system = system(
        "components: { a: { node: n, address: h, BLOCK } }\ntests: { t: { covers: a, POST } }",
    );
    let nodes = vec![node("n", "cpu=4", &["a"]), node("other", "cpu=4", &["a"])];
    assert_eq!(plan(&system, &[], nodes).tests[0].gates[0].node, "n");
}
