//! The calls that a test's `covers` stands for.

use std::collections::{BTreeMap, HashSet};

use insitu_model::{System, Test};

use super::paths::FewCalls;
use crate::graph::Graph;

/// Each covered component after the first is called by one other: the nearest before it in the list
/// that depends on it, or else the nearest after it. So `[a, b, c]` is a chain if it can be, and
/// claims no shortcut from `a` to `c` beside it.
pub(super) fn calls(graph: &Graph, test: &Test) -> FewCalls {
    let mut calls = FewCalls::new();
    if test.covers.len() < 2 {
        return calls;
    }
    let covered: Vec<_> = test.covers.iter().filter_map(|name| graph.index(name)).collect();
    let positions: BTreeMap<usize, usize> = covered.iter().copied().zip(0..).collect();
    for (own, &called) in covered.iter().enumerate().skip(1) {
        let callers = graph.dependents[called].iter().filter_map(|caller| positions.get(caller));
        let nearest =
            callers.filter(|&&at| at != own).min_by_key(|&&at| (at > own, at.abs_diff(own)));
        if let Some(&at) = nearest {
            calls.entry(covered[at]).or_default().push(called);
        }
    }
    calls
}

/// Each (caller, called) that any of the system's tests declares.
pub fn declared_calls(system: &System) -> HashSet<(&str, &str)> {
    let graph = Graph::new(system);
    let mut declared = HashSet::new();
    for (caller, called) in system.tests.values().flat_map(|test| calls(&graph, test)) {
        declared.extend(called.iter().map(|&called| (graph.names[caller], graph.names[called])));
    }
    declared
}
