//! Times the planner alone: `cargo bench -p insitu-planner`.

#[path = "../../../benches/latency/systems.rs"]
mod systems;

use std::time::Instant;

use insitu_model::{NodeStatus, Resources, Selection, System};
use insitu_planner::{Snapshot, plan};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("components  tests  writing  cpu/node  waves  median of 5 seeds");
    for (components, tests, writing, cpu) in [
        (1_000, 5_000, 0, 4_000),
        (1_000, 5_000, 0, 500),
        (1_000, 5_000, 30, 4_000),
        (1_000, 5_000, 100, 500),
        (10_000, 50_000, 30, 4_000),
    ] {
        let room = Resources::from_iter([("cpu", cpu), ("memory", 8 << 30)]);
        let node = |index| NodeStatus {
            abilities: vec![insitu_model::SEALED_PROGRAMS.into()],
            name: format!("n{index}"),
            online: true,
            offered: room.clone(),
            free: room.clone(),
            ..NodeStatus::default()
        };
        let snapshot =
            Snapshot { nodes: (0..systems::NODES).map(node).collect(), ..Snapshot::default() };
        let mut results = Vec::new();
        for seed in 1..=5 {
            let yaml = systems::layered(components, tests, writing, seed);
            let system = System::new(insitu_config::yaml::from_str(&yaml)?)
                .map_err(|problems| format!("{problems:?}"))?;
            let began = Instant::now();
            let plan = plan(&system, &Selection::default(), &snapshot)?;
            let took = began.elapsed();
            assert_eq!(plan.tests.len(), tests);
            results.push((took, plan.tests.last().map_or(0, |test| test.wave)));
        }
        results.sort();
        let (took, waves) = results[2];
        println!("{components:10} {tests:6} {writing:7}% {cpu:8}m {waves:6}  {took:.0?}");
    }
    Ok(())
}
