//! What a reviewer needs to know of each planned test: its steps, its reach, and its claims.

mod addresses;
mod claims;
mod reach;
mod spelling;

use std::{collections::HashMap, sync::Arc};

use indexmap::IndexMap;
use insitu_model::{
    Difference, Plan, PlannedStep, PlannedTest, Reach, StepEffect, StepTarget, System, TargetKind,
    Technique, Test, TestDetails, step::Step,
};

use self::addresses::LiveAddresses;
use crate::graph::Graph;

/// By test name. The caller has the history, and replaces each test's `differences`.
pub fn details(system: &System, plan: &Plan) -> IndexMap<String, TestDetails> {
    let (graph, addresses) = (Graph::new(system), LiveAddresses::new(system));
    // Tests that enter in the same way share one isolation, and so one reach.
    let mut reaches = HashMap::<_, Arc<Reach>>::new();
    let mut all = IndexMap::with_capacity(plan.tests.len());
    for planned in &plan.tests {
        let Some(test) = system.test(&planned.name) else { continue };
        if all.contains_key(&planned.name) {
            continue;
        }
        let entries = test.entries().into_iter().filter_map(|entry| graph.index(entry.component));
        let key = (Vec::from_iter(entries), &test.never_reaches, Arc::as_ptr(&planned.isolation));
        let reach = reaches.entry(key).or_insert_with_key(|(entries, barred, _)| {
            reach::follow(&graph, entries, barred, &planned.isolation).into()
        });
        let (mut steps, mut programs) = (Vec::new(), Vec::new());
        for (place, step) in test.steps_by_place() {
            let place = spelling::visible(place);
            programs.extend(step.runs_program().then(|| place.clone()));
            let Some(action) = step.action() else { continue };
            steps.push(PlannedStep {
                place,
                action: spelling::action(action, step.repeat),
                target: target(system, planned, test, step),
                names_live: addresses.named_by(step),
            });
        }
        let details = TestDetails {
            parameters: test.parameters.iter().map(spelling::row).collect(),
            reach: reach.clone(),
            enforced: claims::enforced(planned, test),
            declared: claims::declared(system, planned, test, &steps, programs),
            differences: vec![Difference::Unknown],
            steps,
        };
        all.insert(planned.name.clone(), details);
    }
    all
}

fn target(system: &System, planned: &PlannedTest, test: &Test, step: &Step) -> Option<StepTarget> {
    let component = test.target_of(step)?;
    let technique = planned.isolation.get(component);
    let duplicate = system.components.get(component)?.duplicate.as_ref();
    let on = match duplicate.filter(|_| technique == Some(&Technique::Duplicate)) {
        Some(duplicate) if duplicate.is_stub() => TargetKind::Stub,
        Some(_) => TargetKind::Copy,
        None => TargetKind::Live,
    };
    let effect = if technique == Some(&Technique::BuiltIn) {
        StepEffect::BuiltIn
    } else if !step.could_write() {
        StepEffect::Reads
    } else if test.read_only || step.read_only {
        StepEffect::DeclaredReadOnly
    } else {
        StepEffect::Writes
    };
    Some(StepTarget { component: component.into(), on, effect })
}
