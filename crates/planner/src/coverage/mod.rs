//! Coverage of call paths: which ones tests declare, and which ones gates and copies witnessed.
//!
//! Paths are followed up to a length, and all that lies deeper is one step that is covered when any
//! call there is. That is the abstraction of Papailiopoulou, Rajan and Parissis (FMICS 2011).

mod declared;
mod paths;
mod threshold;
mod witness;

use std::collections::{BTreeMap, HashSet};

pub use declared::declared_calls;
use insitu_model::{CallPath, Coverage, CoverageGoal};
use paths::{Calls, DEEPER};
pub use witness::{crossed, witnessed};

use crate::{graph::Graph, reach::IsolationPlanner, select::Selected};

/// The paths of the affected part, before any test has run.
pub(crate) fn plan(
    graph: &Graph,
    selected: &Selected,
    isolator: &IsolationPlanner,
    goal: CoverageGoal,
) -> Option<Coverage> {
    let asked = goal.path_length.unwrap_or_default().calls();
    let fitting =
        (1..=asked).rev().map(|length| Scope::new(graph, selected, length)).find(Scope::fits);
    let mut coverage = Coverage { goal, ..Coverage::default() };
    if let Some(scope) = fitting {
        let watch = ObservableCalls::new(graph, isolator);
        scope.walk(|path, declared_by| {
            coverage.paths.push(CallPath {
                path: paths::text(graph, path),
                declared_by: declared_by.map(String::from),
                unwatched_at: watch.first_gap(path).map(|step| paths::name(graph, step).into()),
                ..CallPath::default()
            });
            true
        });
        if coverage.paths.is_empty() {
            return None;
        }
        coverage.path_length = scope.length;
        coverage.declared = coverage.paths.iter().filter(|path| path.declared_by.is_some()).count();
    }
    coverage.shortfall = threshold::shortfall(&coverage);
    Some(coverage)
}

/// The paths that count at one length.
struct Scope<'s> {
    graph: &'s Graph<'s>,
    selected: &'s Selected<'s>,
    length: usize,
    /// By their start, each with the first test that declares it.
    declared: Vec<BTreeMap<Vec<usize>, &'s str>>,
}

impl<'s> Scope<'s> {
    fn new(graph: &'s Graph<'s>, selected: &'s Selected<'s>, length: usize) -> Self {
        let mut declared = vec![BTreeMap::new(); graph.len()];
        for choice in &selected.tests {
            let calls = declared::calls(graph, choice.test);
            for &start in calls.keys() {
                calls.walk(start, length, &mut |path| {
                    declared[start].entry(path.to_vec()).or_insert(choice.name);
                    true
                });
            }
        }
        Self { graph, selected, length, declared }
    }

    /// A component that is affected only through a named or edited test has its other tests left
    /// unselected, so only the paths that the selected ones declare count there.
    fn walk(&self, mut visit: impl FnMut(&[usize], Option<&str>) -> bool) {
        for (rank, &start) in self.selected.affected.iter().enumerate() {
            let all_count = rank < self.selected.selecting;
            self.graph.dependencies.walk(start, self.length, &mut |path| {
                let declared_by = self.declared[start].get(path).copied();
                (all_count || declared_by.is_some()) && visit(path, declared_by)
            });
        }
    }

    /// It stops going deeper at the limit, so its work is bounded by that and the number of calls.
    fn fits(&self) -> bool {
        let mut count = 0;
        self.walk(|_, _| {
            count += 1;
            count <= Coverage::MAX_PATHS
        });
        count <= Coverage::MAX_PATHS
    }
}

/// The calls whose arrival a gate or a planned copy can see.
struct ObservableCalls {
    gated: Vec<bool>,
    into_copies: HashSet<(usize, usize)>,
    calls: Vec<Vec<usize>>,
}

impl ObservableCalls {
    fn new(graph: &Graph, isolator: &IsolationPlanner) -> Self {
        let mut watch = Self {
            gated: isolator.policy.gates.iter().map(|gates| !gates.drivers.is_empty()).collect(),
            into_copies: isolator.calls_into_copies(),
            calls: Vec::new(),
        };
        let watched = |(caller, all): (usize, &Vec<usize>)| {
            all.iter().copied().filter(|&called| watch.sees(caller, called)).collect()
        };
        watch.calls = graph.dependencies.iter().enumerate().map(watched).collect();
        watch
    }

    fn sees(&self, caller: usize, called: usize) -> bool {
        self.gated[called] || self.into_copies.contains(&(caller, called))
    }

    fn first_gap(&self, path: &[usize]) -> Option<usize> {
        let is_watched = |at: usize| match path[at] {
            DEEPER => self.calls.goes_on(&path[..at]),
            called => self.sees(path[at - 1], called),
        };
        (1..path.len()).find(|&at| !is_watched(at)).map(|at| path[at])
    }
}
