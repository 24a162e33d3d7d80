//! Decides which tests to run after a change, how to isolate each, and where and when it runs.
//!
//! Everything here is a pure function of a [`Snapshot`]: no clock, no network, no randomness.

mod connections;
mod coverage;
mod demand;
mod details;
mod diagnose;
mod edits;
mod explain;
mod fleet;
mod gates;
mod graph;
mod observations;
mod options;
mod policy;
mod reach;
mod refusal;
mod rehearsal;
mod select;
mod taps;
mod waves;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use insitu_model::{Learned, Mark, NodeStatus, Plan, RunId, Selection, Skipped, System};

pub use connections::{Attempts, Connection, connections};
pub use coverage::{crossed, declared_calls, witnessed};
pub use details::{commands, details};
pub use diagnose::suspects;
pub use explain::{Fit, alternatives};
pub use graph::bystanders;
pub use options::{IsolationOptions, isolation_options, techniques};
pub use policy::Obstacles;
pub use refusal::IsolationError;
pub use taps::{TapPoint, TapPoints, tap_points};

/// All that the planner knows of the system and its nodes.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub nodes: Vec<NodeStatus>,
    /// The one node stands for every node, and links are ignored.
    pub embedded: bool,
    pub marks: Vec<Mark>,
    /// By test name.
    pub learned: HashMap<String, Learned>,
    /// By component, the run whose business traffic `observe` compares with.
    pub baselines: HashMap<String, RunId>,
    /// By `host:port`. An address that is not here rules no node out.
    pub attempts: HashMap<String, Attempts>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no {kind} is named `{name}`; {remedy}")]
    Unknown { kind: &'static str, name: String, remedy: String },
    #[error("the plan file is refused: {0}")]
    Refused(String),
    #[error("the test cannot be isolated now: {0}")]
    Unisolable(#[from] IsolationError),
    #[error("the tests cannot be placed: {0}")]
    Placement(#[from] insitu_placement::Error),
}

pub fn plan(system: &System, selection: &Selection, snapshot: &Snapshot) -> Result<Plan, Error> {
    let plan = replan(system, selection, snapshot)?;
    edits::Edits::new(system, selection)?.check(&plan)?;
    Ok(plan)
}

/// For some of the tests of a run that has begun. A plan file's pins hold, but the result need
/// not match the whole file.
pub fn replan(system: &System, selection: &Selection, snapshot: &Snapshot) -> Result<Plan, Error> {
    let graph = graph::Graph::new(system);
    let edits = edits::Edits::new(system, selection)?;
    let widened = graph.widened(&snapshot.marks);
    let (mut plan, selected) =
        select::select(widened.as_ref().unwrap_or(&graph), selection, &edits)?;
    let fleet = fleet::Fleet::new(system, snapshot)?;
    let mut isolator = reach::IsolationPlanner::new(&graph, &fleet, &snapshot.marks);
    let mut demands = Vec::with_capacity(selected.tests.len());
    let mut covered = HashSet::new();
    for choice in &selected.tests {
        let isolated = isolator.isolate(choice);
        covered.extend(select::covered(&graph, choice.test, isolated.as_ref().ok()));
        let isolation = match isolated {
            Ok(isolation) => isolation,
            Err(error) => {
                let reason = error.to_string();
                plan.skipped.push(Skipped { name: choice.name.into(), instance: None, reason });
                continue;
            }
        };
        let learned = snapshot.learned.get(choice.name);
        for instance in demand::instances(system, choice, &isolation) {
            let pin = edits.pin(choice.name, instance.map(|(_, address)| address));
            match demand::Demand::new(system, &fleet, choice, &isolation, instance, learned, pin) {
                Ok(demand) => demands.push(demand),
                Err(skipped) => plan.skipped.push(*skipped),
            }
        }
    }
    plan.untested.retain(|name| !covered.contains(name));
    plan.must_be_tested.retain(|name| !covered.contains(name));
    observations::add_to(&mut plan, &graph, &isolator.policy.gates, selection, snapshot);
    plan.untested_by_choice = select::untested_by_choice(&graph, &plan, &selected);
    let goal = selection.coverage.or(system.coverage);
    plan.coverage = coverage::plan(&graph, &selected, &isolator, goal).map(Arc::new);
    waves::arrange(&graph, &fleet, demands, &mut plan)?;
    rehearsal::add_to(&mut plan, system, &edits, snapshot)?;
    Ok(plan)
}
