//! `insitu place`.

use std::fs::File;

use serde_json::{Value, json};

use crate::support::{World, assert_mentions};

const PAPER: &str = include_str!("../../examples/placement/paper.yaml");

fn world_with(problem: impl AsRef<[u8]>) -> World {
    let world = World::new();
    world.write("problem", problem);
    world
}

/// 300 testers that all want the first few of 30 nodes in a row. No budget here can prove its optimum.
fn crowded() -> String {
    let nodes: Vec<_> = (0..30)
        .map(|n| json!({"name": format!("N{n}"), "capacity": {"cpu": 550, "disk": 550}}))
        .collect();
    let links: Vec<_> =
        (1..30).map(|n| json!({"between": [format!("N{}", n - 1), format!("N{n}")]})).collect();
    let tester = |t: u32| json!({"name": format!("T{t}"), "needs": {"cpu": 10 + t * 37 % 79, "disk": 10 + t * 53 % 83}, "targets": [format!("N{}", t % 7)]});
    json!({"max_profit": 100, "nodes": nodes, "links": links, "testers": (0..300).map(tester).collect::<Vec<_>>()}).to_string()
}

#[test]
fn every_solver_places_the_papers_example() {
    let world = world_with(PAPER);
    for options in
        ["", "--solver greedy", "--solver milp", "--feasible-only", "--time-limit 5s --threads 1"]
    {
        let answer = world.insitu(&format!("place problem --json {options}")).exits(0).json();
        assert_eq!(answer["assignment"], json!({"T1": "N1", "T2": "N1", "T3": "N3", "T4": "N4"}));
        assert_eq!(
            [&answer["status"], &answer["profit"], &answer["bound"]],
            [&json!("optimal"), &json!(400), &json!(400)]
        );
    }
}

#[test]
fn a_full_node_sends_a_tester_next_door_but_a_cut_off_one_cannot() {
    let world =
        world_with(PAPER.replace("memory: 50", "memory: 15").replace("memory: 60", "memory: 19"));
    for solver in ["search", "milp"] {
        let table = world
            .insitu(&format!("place problem --time-limit 60s --solver {solver}"))
            .exits(0)
            .stdout;
        assert_mentions(
            table,
            &[
                "N2\n",
                "T4      (unplaced)",
                "optimal: placed 3 of 4 testers, profit 299, bound 299, gap 0.000%",
            ],
        );
    }
}

#[test]
fn a_dash_reads_standard_input() {
    let world = world_with(PAPER);
    let output = world
        .command("place - --json")
        .stdin(File::open(world.path("problem")).unwrap())
        .output()
        .unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["profit"], 400);
}

#[test]
fn a_work_budget_repeats_its_answer_and_shows_the_gap() {
    let world = world_with(crowded());
    let place = |options: &str| {
        world.insitu(&format!("place problem --json --work 1000000 {options}")).exits(0).json()
    };
    let answer = place("--seed 1");
    assert_eq!(answer["status"], "feasible");
    assert!(
        answer["bound"].as_i64() > answer["profit"].as_i64() && answer["gap"].as_f64() > Some(0.0)
    );
    assert_eq!(place("--seed 1")["assignment"], answer["assignment"]);
    assert_ne!(place("--seed 2")["assignment"], answer["assignment"]);

    let feasible = place("--feasible-only");
    assert_eq!(feasible["unplaced"], json!([]));
    assert!(feasible["profit"].as_i64() < answer["profit"].as_i64());
}

#[test]
fn weights_choose_between_equally_good_nodes() {
    let world = world_with(
        "max_profit: 1
weights: { disk: 1 }
nodes: [{ name: fast, capacity: { cpu: 90, disk: 20 } }, { name: big, capacity: { cpu: 20, disk: 90 } }]
testers: [{ name: t, needs: { cpu: 10, disk: 10 } }]",
    );
    for (options, node) in [("", "big"), ("--weights cpu=3,disk=1", "fast")] {
        assert_eq!(
            world.insitu(&format!("place problem --json {options}")).exits(0).json()["assignment"]
                ["t"],
            node
        );
    }
    assert_mentions(world.insitu("place problem --weights ram=1").exits(2).stderr, &["\"ram\""]);
}

#[test]
fn bad_input_exits_2_and_names_the_place() {
    let world = world_with(PAPER.replace("cpu: 5 }", "cpu: -5 }"));
    assert_mentions(
        world.insitu("place problem").exits(2).stderr,
        &["problem: testers[1].needs.cpu", "line 15"],
    );
    assert_mentions(world.insitu("place missing").exits(2).stderr, &["missing: "]);
}

#[test]
fn a_misspelt_resource_is_refused_rather_than_unlimited() {
    let world = World::new();
    for slip in ["Memory", "memroy"] {
        let nodes = "max_profit: 1\nnodes: [{ name: N, capacity: { memory: 0 } }]";
        world.write(
            "problem.yaml",
            format!("{nodes}\ntesters: [{{ name: T, needs: {{ {slip}: 1 }} }}]"),
        );
        assert_mentions(
            world.insitu("place problem.yaml").exits(2).stderr,
            &["did you mean \"memory\"?"],
        );
    }
}
