//! What a reviewer needs to know of each planned test: its steps, its reach, and its claims.

mod addresses;
mod claims;
mod commands;
mod reach;
mod spelling;

use std::{collections::HashMap, sync::Arc};

use indexmap::IndexMap;
use insitu_model::{
    Claim, ClaimKind, Difference, Plan, PlannedStep, PlannedTest, Reach, Role, SealKind,
    StepEffect, StepTarget, System, TargetKind, Technique, Test, TestDetails, step::PlacedStep,
};

pub use self::commands::commands;
use self::{addresses::LiveAddresses, claims::Claims};
use crate::graph::Graph;

/// By test name. The caller has the history, and replaces each test's `differences`.
pub fn details(system: &System, plan: &Plan) -> IndexMap<String, TestDetails> {
    let (graph, addresses) = (Graph::new(system), LiveAddresses::new(system));
    let mut shared = HashMap::<_, (Arc<Reach>, Claims, Arc<[String]>)>::new();
    let mut all = IndexMap::with_capacity(plan.tests.len());
    for planned in &plan.tests {
        let Some(test) = system.test(&planned.name) else { continue };
        if all.contains_key(&planned.name) {
            continue;
        }
        let entries = test.entries().into_iter().filter_map(|entry| graph.index(entry.component));
        // Tests that write in the same way share one isolation. That of a reader adds nothing.
        let only_reads = planned.isolation.values().all(|used| *used == Technique::ReadOnly);
        let isolation = (!only_reads).then_some(Arc::as_ptr(&planned.isolation));
        let key = (Vec::from_iter(entries), &test.never_reaches, isolation);
        let (reach, claims, commands) =
            shared.entry(key).or_insert_with_key(|(entries, barred, _)| {
                let reach = reach::follow(&graph, entries, barred, &planned.isolation);
                let commands = commands(system, planned).into();
                (reach.into(), claims::of_isolation(&graph, planned, barred), commands)
            });
        let (mut reach, Claims { proved, enforced, declared }) = (reach.clone(), claims.clone());
        let (mut steps, mut programs, mut sealed) = (Vec::new(), Vec::new(), Vec::new());
        let mut testers = planned.parts.iter().filter(|part| !matches!(part.role, Role::Copy(_)));
        let has_seal = testers.all(|part| part.seal.is_some_and(|it| it != SealKind::Unconfined));
        for placed in test.placed_steps() {
            let target = target(system, planned, test, &placed);
            let PlacedStep { place, section, step } = placed;
            let Some(action) = step.action() else { continue };
            let place = spelling::visible(place);
            let is_sealed = has_seal && !["cleanup", "residue"].contains(&section);
            if step.runs_program() && !system.is_built_in(&planned.name) {
                if is_sealed { &mut sealed } else { &mut programs }.push(place.clone());
            }
            if let Some(StepTarget { component, .. }) =
                target.as_ref().filter(|_| section == "residue")
                && !reach.live_reads.contains(component)
                && (reach.copies.contains(component) || reach.stubs.contains(component))
            {
                Arc::make_mut(&mut reach).live_reads.insert(0, component.clone());
            }
            steps.push(PlannedStep {
                place,
                action: spelling::action(action, step.repeat),
                target,
                names_live: if is_sealed { Vec::new() } else { addresses.named_by(step) },
            });
        }
        let rehearsal = planned.rehearsal.as_ref();
        let details = TestDetails {
            rehearsed_on: rehearsal.map(|it| it.twins.clone()).unwrap_or_default(),
            stubbed_in_rehearsal: rehearsal.map(|it| it.stubbed.clone()).unwrap_or_default(),
            parameters: test.parameters.iter().map(spelling::row).collect(),
            commands: commands.clone(),
            reach,
            proved,
            enforced: enforced
                .into_iter()
                .chain(Claim::about(ClaimKind::ProgramAddress, sealed))
                .collect(),
            declared: [claims::of_steps(&steps, &programs), declared].concat(),
            differences: vec![Difference::Unknown],
            steps,
        };
        all.insert(planned.name.clone(), details);
    }
    all
}

fn target(
    system: &System,
    planned: &PlannedTest,
    test: &Test,
    &PlacedStep { section, step, .. }: &PlacedStep<'_>,
) -> Option<StepTarget> {
    let component = test.target_of(step)?;
    let technique = planned.isolation.get(component);
    let duplicate = system.components.get(component)?.duplicate.as_ref();
    // Residue is sought in the live component, even if the test ran on a copy.
    let is_copied = technique == Some(&Technique::Duplicate) && section != "residue";
    let on = match duplicate.filter(|_| is_copied) {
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
    } else if section == "cleanup" {
        StepEffect::Cleans
    } else {
        StepEffect::Writes
    };
    Some(StepTarget { component: component.into(), on, effect })
}
