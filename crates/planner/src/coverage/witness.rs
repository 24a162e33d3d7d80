//! What the traffic seen by gates and copies proves about call paths.
//!
//! A sighting says that a test's traffic arrived, and not who sent it. So a call is witnessed only if
//! no other sender is left: of all that the traffic may have got to, one alone calls there.

use std::collections::{HashMap, HashSet};

use insitu_model::{Coverage, PathEvidence, System, Technique, TestResult};
use petgraph::{
    Direction::Incoming,
    algo::dominators::simple_fast,
    graph::{DiGraph, NodeIndex},
};

use super::{
    paths::{self, Calls, FewCalls},
    threshold,
};
use crate::graph::Graph;

/// The plan's coverage, with what the run's gates and copies saw.
pub fn witnessed(system: &System, planned: &Coverage, results: &[TestResult]) -> Coverage {
    let graph = Graph::new(system);
    let positions: HashMap<&str, usize> =
        planned.paths.iter().map(|path| path.path.as_str()).zip(0..).collect();
    let mut found = vec![None; planned.paths.len()];
    for result in results.iter().filter(|result| !result.witnessed.is_empty()) {
        let (certain, possible) = Traffic::new(&graph, result).calls();
        for (calls, evidence) in
            [(certain, PathEvidence::Witnessed), (possible, PathEvidence::Ambiguous)]
        {
            for &start in calls.keys() {
                calls.walk(start, planned.path_length, &mut |path| {
                    let Some(&at) = positions.get(&*paths::text(&graph, path)) else {
                        return false;
                    };
                    if found[at].is_none_or(|(before, _)| before < evidence) {
                        found[at] = Some((evidence, &result.name));
                    }
                    true
                });
            }
        }
    }

    let unproven: HashSet<&str> =
        results.iter().flat_map(|result| &result.unproven).map(String::as_str).collect();
    let mut coverage = planned.clone();
    for (path, found) in coverage.paths.iter_mut().zip(found) {
        if let Some((evidence, test)) = found {
            path.witnessed_by = (evidence == PathEvidence::Witnessed).then(|| test.clone());
            (path.evidence, path.unwatched_at) = (Some(evidence), None);
            continue;
        }
        let is_unwatched =
            |step: &&str| unproven.contains(step) || path.unwatched_at.as_deref() == Some(step);
        let unwatched_at = path.steps().skip(1).find(is_unwatched).map(String::from);
        path.evidence = Some(if unwatched_at.is_some() {
            PathEvidence::Unwatched
        } else {
            PathEvidence::Unseen
        });
        path.unwatched_at = unwatched_at;
    }
    coverage.witnessed =
        Some(coverage.paths.iter().filter(|path| path.witnessed_by.is_some()).count());
    coverage.shortfall = threshold::shortfall(&coverage);
    coverage
}

/// Whether the test's tag is certain to have gone from `caller` to `callee`.
pub fn crossed(system: &System, result: &TestResult, caller: &str, callee: &str) -> bool {
    let graph = Graph::new(system);
    let (certain, _) = Traffic::new(&graph, result).calls();
    let called = graph.index(caller).and_then(|caller| certain.get(&caller));
    called.zip(graph.index(callee)).is_some_and(|(called, callee)| called.contains(&callee))
}

/// What is known of one test's traffic.
struct Traffic<'t> {
    graph: &'t Graph<'t>,
    result: &'t TestResult,
    entered: Vec<usize>,
    seen: Vec<usize>,
}

/// Every way that the traffic may have gone. The first vertex, which has no component, is the tester.
struct TrafficGraph {
    graph: DiGraph<Option<usize>, ()>,
    vertices: HashMap<usize, NodeIndex>,
}

impl TrafficGraph {
    fn tester() -> NodeIndex {
        NodeIndex::new(0)
    }

    fn add(&mut self, from: NodeIndex, to: usize) {
        let to = *self.vertices.entry(to).or_insert_with(|| self.graph.add_node(Some(to)));
        self.graph.add_edge(from, to, ());
    }
}

impl<'t> Traffic<'t> {
    fn new(graph: &'t Graph<'t>, result: &'t TestResult) -> Self {
        let entries = graph.system.test(&result.name).into_iter().flat_map(|test| test.entries());
        Self {
            graph,
            result,
            entered: entries
                .filter(|entry| entry.is_tested)
                .filter_map(|entry| graph.index(entry.component))
                .collect(),
            seen: graph.indices(&result.witnessed).collect(),
        }
    }

    fn technique(&self, component: usize) -> Option<Technique> {
        self.result.isolation.get(self.graph.names[component]).copied()
    }

    fn is_copy(&self, component: usize) -> bool {
        self.technique(component) == Some(Technique::Duplicate)
    }

    /// The calls that were certainly made, and all that may have been, to where it was seen.
    fn calls(&self) -> (FewCalls, FewCalls) {
        let ways = self.ways(self.copies_took_all());
        let dominators = simple_fast(&ways.graph, TrafficGraph::tester());
        let (mut certain, mut possible) = (FewCalls::new(), FewCalls::new());
        for &called in &self.seen {
            let Some(&vertex) = ways.vertices.get(&called) else { continue };
            let senders = || ways.graph.neighbors_directed(vertex, Incoming);
            for caller in senders().filter_map(|sender| ways.graph[sender]) {
                possible.entry(caller).or_default().push(called);
            }
            // On a cycle, one that gets the traffic only from here was not the first to send it.
            let mut first_senders = senders().filter(|&sender| {
                !dominators.dominators(sender).into_iter().flatten().any(|on| on == vertex)
            });
            if let (Some(only), None) = (first_senders.next(), first_senders.next())
                && let Some(caller) = ways.graph[only]
            {
                certain.entry(caller).or_default().push(called);
            }
        }
        (certain, possible)
    }

    /// A live component's writes are diverted to a copy, but its reads may go to the original, where
    /// nobody watches and from where the traffic can go on.
    fn copies_took_all(&self) -> bool {
        let ways = self.ways(true).graph;
        ways.node_weights().flatten().filter(|&&caller| !self.is_copy(caller)).all(|&caller| {
            let writes = self.technique(caller).is_some_and(Technique::writes_live);
            let mut copies = self.graph.dependencies[caller].iter().filter(|&&to| self.is_copy(to));
            copies.all(|copy| writes && self.graph.calls[caller].contains(copy))
        })
    }

    fn ways(&self, copies_took_all: bool) -> TrafficGraph {
        let silent: HashSet<usize> = (self.graph.indices(&self.result.silent))
            .filter(|&component| copies_took_all || !self.is_copy(component))
            .collect();
        let calls_on =
            |&from: &usize| !(copies_took_all && self.is_copy(from) && self.graph.is_stub(from));
        let mut ways = TrafficGraph { graph: DiGraph::new(), vertices: HashMap::new() };
        let mut next = ways.graph.add_node(None).index() + 1;
        let mut spread = |ways: &mut TrafficGraph, starts: &[usize]| {
            starts
                .iter()
                .filter(|to| !silent.contains(to))
                .for_each(|&to| ways.add(TrafficGraph::tester(), to));
            while let Some(&component) = ways.graph.node_weight(NodeIndex::new(next)) {
                let called = component.filter(calls_on).map(|from| &self.graph.dependencies[from]);
                for &to in called.into_iter().flatten().filter(|to| !silent.contains(to)) {
                    ways.add(NodeIndex::new(next), to);
                }
                next += 1;
            }
        };
        spread(&mut ways, &self.entered);
        // Where no declared call explains a sighting, its sender is as unknown as a tester.
        let unexplained: Vec<_> =
            self.seen.iter().copied().filter(|seen| !ways.vertices.contains_key(seen)).collect();
        spread(&mut ways, &unexplained);
        ways
    }
}
