//! Attributes failures to the components and compositions that explain them.

use std::collections::HashSet;

use indexmap::IndexSet;
use insitu_model::{System, TestResult, Verdict};

use crate::graph::Graph;

/// A component whose own test fails explains the failures of everything that depends on it or
/// includes it. A failing composition is named only when no smaller failure explains it.
pub fn suspects<'a>(
    system: &System,
    results: impl IntoIterator<Item = &'a TestResult>,
) -> Vec<String> {
    let failed: IndexSet<&[String]> = results
        .into_iter()
        .filter(|result| result.outcome.verdict == Verdict::Fail)
        .map(|result| &result.covers[..])
        .collect();
    if failed.is_empty() {
        return Vec::new();
    }
    let graph = Graph::new(system);
    let failed_alone = failed
        .iter()
        .filter(|covers| covers.len() == 1)
        .filter_map(|covers| graph.index(&covers[0]));
    let mut explained = HashSet::new();
    for culprit in failed_alone {
        // Components on one cycle would otherwise explain each other away.
        if !explained.contains(graph.names[culprit]) {
            let dependents = graph
                .dependents_of(&[culprit])
                .into_iter()
                .filter(|&(dependent, _)| dependent != culprit);
            explained.extend(dependents.map(|(dependent, _)| graph.names[dependent]));
        }
    }
    let is_explained = |covers: &[String]| match covers {
        [component] => explained.contains(component.as_str()),
        _ => (1..covers.len())
            .flat_map(|length| covers.windows(length))
            .any(|part| failed.contains(part)),
    };
    failed.iter().filter(|covers| !is_explained(covers)).map(|covers| covers.join(" → ")).collect()
}
