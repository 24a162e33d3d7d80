//! Which components' business traffic a run looks at, and which monitors apply.

use std::collections::HashSet;

use insitu_model::{ObservationKind, Plan, PlannedObservation, Selection};

use crate::{Snapshot, gates::Gates, graph::Graph};

/// What only these can cover is taken off the plan's untested components, until they have run.
pub(crate) fn add_to(
    plan: &mut Plan,
    graph: &Graph,
    gates: &[Gates],
    selection: &Selection,
    snapshot: &Snapshot,
) {
    let system = graph.system;
    let observes = graph.components.iter().any(|component| component.observe.is_some());
    if !selection.tests.is_empty() || !observes && system.monitors.is_empty() {
        return;
    }
    let affected: HashSet<&str> = plan.affected.iter().map(String::as_str).collect();
    let untested: HashSet<&String> = plan.untested.iter().collect();
    let planned = |kind, name: &String, duration, watched: &[&str], covers: Vec<String>| {
        let has_gate = |name| graph.index(name).is_some_and(|it| !gates[it].candidates.is_empty());
        let obstacle = watched
            .iter()
            .find(|name| !has_gate(name))
            .map(|name| format!("no agent reports a gate of {name}; start one with `insitu gate`"));
        let is_monitor = kind == ObservationKind::Monitor;
        let baseline = snapshot.baselines.get(name).copied().filter(|_| !is_monitor);
        let can_pass = obstacle.is_none() && (is_monitor || baseline.is_some());
        let relied_on_by =
            covers.iter().filter(|it| can_pass && untested.contains(it)).cloned().collect();
        PlannedObservation {
            kind,
            name: name.clone(),
            covers,
            relied_on_by,
            duration,
            baseline,
            obstacle,
        }
    };
    let components = system.components.iter().filter(|(name, _)| affected.contains(name.as_str()));
    let observed = components.filter_map(|(name, component)| {
        let duration = component.observe.as_ref()?.duration;
        Some(planned(ObservationKind::Observe, name, duration, &[name], vec![name.clone()]))
    });
    let monitors = system.monitors.iter().filter_map(|(name, monitor)| {
        let (watched, duration) = (monitor.components(), monitor.duration_in(system));
        let applies = watched.iter().any(|name| affected.contains(name));
        applies
            .then(|| planned(ObservationKind::Monitor, name, duration, &watched, monitor.covers()))
    });
    plan.observations = observed.chain(monitors).collect();
    let covered: HashSet<_> = plan.observations.iter().flat_map(|it| &it.relied_on_by).collect();
    plan.untested.retain(|name| !covered.contains(name));
    plan.must_be_tested.retain(|name| !covered.contains(name));
}
