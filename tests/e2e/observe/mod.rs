//! Runs that judge business traffic.

mod baselines;
mod monitors;
mod shop;

use crate::support::{Ran, World};

/// A crowded machine may leave a short observation with too little traffic, which decides nothing.
#[track_caller]
fn run_with_traffic(world: &World, arguments: &str) -> Ran {
    crate::support::wait_for("a run with enough traffic", || {
        let ran = world.insitu(arguments);
        let is_quiet =
            ["too little traffic", "enough traffic"].iter().any(|it| ran.stdout.contains(it));
        (!is_quiet).then_some(ran)
    })
}

/// All that insitu has stored in this world.
fn stored(world: &World) -> String {
    let files = walkdir::WalkDir::new(world.path("home")).into_iter().flatten();
    let contents =
        files.filter(|it| it.file_type().is_file()).flat_map(|it| std::fs::read(it.path()));
    contents.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
}
