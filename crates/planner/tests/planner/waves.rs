use insitu_model::Learned;
use insitu_model::{NodeStatus, Plan, Selection};
use insitu_planner::Snapshot;

use crate::{names, node, plan, system};

fn waves(plan: &Plan) -> Vec<u32> {
    plan.tests.iter().map(|test| test.wave).collect()
}

#[test]
fn under_overload_the_tests_of_changed_components_come_first() {
    let system = system(
        "components: { ui: { address: ui, calls: db }, db: { address: db } }
tests:
  small-1: { covers: ui, needs: { cpu: 500m }, GET }
  small-2: { covers: ui, needs: { cpu: 500m }, GET }
  large: { covers: db, needs: { cpu: 1 }, GET }",
    );
    let plan = plan(&system, &["db"], vec![node("n", "cpu=1", &[])]);
    assert_eq!((names(&plan), waves(&plan)), (vec!["large", "small-1", "small-2"], vec![1, 2, 2]));
}

#[test]
fn tests_known_to_be_long_start_first_and_share_a_wave() {
    let tests: String = (0..4)
        .map(|index| format!("  t{index}: {{ covers: a, needs: {{ cpu: 1 }}, GET }}\n"))
        .collect();
    let system = system(&format!("components: {{ a: {{ address: a }} }}\ntests:\n{tests}"));
    let learned = [10, 9_000, 20, 8_000].into_iter().zip(0..).map(|(duration_ms, index)| {
        (format!("t{index}"), Learned { duration_ms, ..Learned::default() })
    });
    let snapshot = Snapshot {
        nodes: vec![node("n", "cpu=2", &[])],
        learned: learned.collect(),
        ..Snapshot::default()
    };
    let plan = insitu_planner::plan(&system, &Selection::default(), &snapshot).unwrap();
    assert_eq!((names(&plan), waves(&plan)), (vec!["t1", "t3", "t2", "t0"], vec![1, 1, 2, 2]));
}

#[test]
fn writers_take_turns_unless_each_has_its_own_copies() {
    let with = |technique: &str| {
        let tests = "tests: { one: { covers: a, POST }, two: { covers: a, POST }, read: { covers: a, GET } }";
        let plan = plan(
            &system(&format!("components: {{ a: {{ address: a, {technique} }} }}\n{tests}")),
            &[],
            vec![node("n", "cpu=4", &["a"])],
        );
        ["one", "two", "read"]
            .map(|name| plan.tests.iter().find(|test| test.name == name).unwrap().wave)
    };
    assert_eq!(
        [with("COPY"), with("test_aware: true"), with("BLOCK")],
        [[1, 1, 1], [1, 2, 1], [1, 2, 3]]
    );
}

#[test]
fn a_test_and_its_copies_are_placed_together_or_not_at_all() {
    let system = system(
        "components: { a: { address: a, duplicate: { command: [copy, '{{ port }}'], needs: { memory: 60 } } } }
tests: { t: { covers: a, needs: { memory: 50 }, POST } }",
    );
    let alone = plan(&system, &[], vec![node("n", "cpu=1,memory=100", &[])]);
    assert!(alone.skipped[0].reason.contains("not together"), "{alone:?}");
    let parts = &plan(
        &system,
        &[],
        vec![node("n", "cpu=1,memory=100", &[]), node("m", "cpu=1,memory=50", &[])],
    )
    .tests[0]
        .parts;
    assert_eq!([&parts[0].node, &parts[1].node], ["m", "n"]);
}

#[test]
fn a_loopback_address_keeps_its_tester_on_that_machine() {
    let nodes = || {
        let on = |host: &str, node| NodeStatus { host: host.into(), ..node };
        vec![
            on("first", node("home", "cpu=1,memory=1", &[])),
            on("second", node("far", "cpu=1", &[])),
        ]
    };
    let at = |address: &str| {
        plan(
            &system(&format!(
                "components: {{ a: {{ node: home, address: '{address}' }} }}\ntests: {{ t: {{ covers: a, GET }} }}"
            )),
            &[],
            nodes(),
        )
    };
    assert_eq!(at("home.test:80").tests[0].node, "far");
    assert!(at("localhost:80").skipped[0].reason.contains("far is not on the machine of home"));
}

#[test]
fn in_a_large_fleet_a_tester_stays_on_its_machine_and_shares_it_out() {
    let system = system(
        "components: { a: { node: n4, address: '127.0.0.1:80' }, b: { node: n4, address: b } }
tests:
  first: { covers: a, needs: { cpu: 1 }, GET }
  second: { covers: a, needs: { cpu: 1 }, GET }
  third: { covers: a, needs: { cpu: 1 }, GET }
  pinned: { covers: b, needs: { cpu: 1 }, GET }",
    );
    // Four agents to a machine. Of n4's, one is drained and one too small.
    let agent = |index: usize| NodeStatus {
        host: format!("machine-{}", index / 4),
        drained: index == 5,
        ..node(&format!("n{index}"), if index == 6 { "cpu=500m" } else { "cpu=1" }, &[])
    };
    let snapshot = Snapshot { nodes: (0..64).map(agent).collect(), ..Snapshot::default() };
    let selection =
        Selection { pins: [("pinned".into(), "n40".into())].into(), ..Selection::default() };
    let plan = insitu_planner::plan(&system, &selection, &snapshot).unwrap();
    let mut places: Vec<_> = plan.tests.iter().map(|test| (test.wave, &*test.node)).collect();
    places.sort_unstable();
    assert_eq!(places, [(1, "n4"), (1, "n40"), (1, "n7"), (2, "n4")]);
}

#[test]
fn good_lp_finds_a_tight_fit_and_refuses_a_problem_past_its_size() {
    let plan_with = |solver: &str, millicores: &[u64], nodes: usize| {
        let test =
            |(index, cpu)| format!("  t{index}: {{ covers: a, needs: {{ cpu: {cpu}m }}, GET }}\n");
        let tests: String = millicores.iter().enumerate().map(test).collect();
        let file = format!(
            "solver: {solver}\ncomponents: {{ a: {{ address: a, node: n0 }} }}\ntests:\n{tests}"
        );
        let nodes = (0..nodes).map(|index| node(&format!("n{index}"), "cpu=1", &[])).collect();
        let snapshot = Snapshot { nodes, ..Snapshot::default() };
        insitu_planner::plan(&system(&file), &Selection::default(), &snapshot)
    };
    // Only 500 + 300 + 200 and 400 + 350 + 250 fit on two nodes.
    let tight = plan_with("milp", &[500, 400, 350, 300, 250, 200], 2).unwrap();
    assert_eq!((waves(&tight), tight.gap), (vec![1; 6], Some(0.0)));

    let many = Vec::from_iter(300..700);
    assert_eq!(plan_with("search", &many, 200).unwrap().tests.len(), 400);
    let refusal = plan_with("milp", &many, 200).unwrap_err().to_string();
    assert!(refusal.contains("use the search solver"), "{refusal}");
}
