#![allow(clippy::unwrap_used, clippy::panic)]

mod connections;
mod coverage;
mod details;
mod policy;
mod random;
mod selection;
mod waves;

use insitu_model::{GateStatus, Needs, NodeStatus, Plan, Selection, System};
use insitu_planner::Snapshot;

/// `GET` and `POST` stand for a test's steps, `COPY` and `BLOCK` for those declarations.
fn system(yaml: &str) -> System {
    let yaml = yaml
        .replace("GET", "steps: { http: { path: / } }")
        .replace("POST", "steps: { http: { method: post, path: / } }")
        .replace("COPY", "duplicate: { command: [copy, '{{ port }}'] }")
        .replace(
            "BLOCK",
            "block: { sole_writer: true, snapshot: save, restore: load, state: { files: [data] } }",
        );
    System::new(insitu_config::yaml::from_str(&yaml).unwrap()).unwrap()
}

fn node(name: &str, room: &str, gates: &[&str]) -> NodeStatus {
    let room = room.parse::<Needs>().unwrap().0;
    let gate = |(index, component): (usize, &&str)| GateStatus {
        marks: Vec::new(),
        system: None,
        id: format!("{name}{index}"),
        component: (*component).into(),
        port: 80,
        dirty: None,
    };
    NodeStatus {
        abilities: vec![insitu_model::SEALED_PROGRAMS.into()],
        name: name.into(),
        online: true,
        offered: room.clone(),
        free: room,
        gates: gates.iter().enumerate().map(gate).collect(),
        ..NodeStatus::default()
    }
}

fn plan(system: &System, changed: &[&str], nodes: Vec<NodeStatus>) -> Plan {
    let selection = Selection {
        changed: changed.iter().map(|&name| name.into()).collect(),
        ..Selection::default()
    };
    insitu_planner::plan(system, &selection, &Snapshot { nodes, ..Snapshot::default() }).unwrap()
}

fn names(plan: &Plan) -> Vec<&str> {
    plan.tests.iter().map(|test| test.name.as_str()).collect()
}
