//! The claims of the system file that a test rests on, by what stands behind each.

use insitu_model::{Claim, ClaimKind, PlannedStep, PlannedTest, Route, StepEffect, Technique};

use crate::graph::Graph;

/// The claims that follow from a test's isolation alone.
#[derive(Clone)]
pub(super) struct Claims {
    pub proved: Vec<Claim>,
    pub enforced: Vec<Claim>,
    pub declared: Vec<Claim>,
}

#[derive(derive_more::Display)]
#[display("{_0} → {_1}")]
struct Hop<'a>(&'a str, &'a str);

fn made<const N: usize>(claims: [Option<Claim>; N]) -> Vec<Claim> {
    claims.into_iter().flatten().collect()
}

pub(super) fn of_isolation(graph: &Graph<'_>, planned: &PlannedTest, barred: &[String]) -> Claims {
    let (system, names) = (graph.system, &graph.names);
    let (mut readers, mut hops) = (Vec::new(), Vec::new());
    planned.each_proof(system, |component, reads_tag, callees| {
        readers.extend(reads_tag.then_some(names[component]));
        hops.extend(callees.iter().map(|&callee| Hop(names[component], names[callee])));
    });
    let under = |wanted: Technique| {
        planned.isolation.iter().filter(move |(_, used)| **used == wanted).map(|(name, _)| name)
    };
    let reads = (planned.isolation.numbers(system))
        .filter(|&(index, technique)| {
            technique.writes_live() || technique.writes() && !graph.is_stub(index)
        })
        .flat_map(|(index, _)| {
            graph.components[index].reads.iter().map(move |read| Hop(names[index], read))
        });
    // A gate never refuses a read-only tag.
    let writes = planned.isolation.values().any(|technique| technique.writes());
    let has_gate = |name: &&String| {
        writes
            && planned
                .gates
                .iter()
                .any(|gate| gate.role == Route::Refuse && gate.component == **name)
    };
    let (gated, ungated): (Vec<_>, Vec<_>) = barred.iter().partition(has_gate);
    Claims {
        proved: made([
            Claim::about(ClaimKind::ReadsTag, readers),
            Claim::about(ClaimKind::PassesTag, hops),
        ]),
        enforced: made([Claim::about(ClaimKind::NeverReaches, gated)]),
        declared: made([
            Claim::about(ClaimKind::BuiltIn, under(Technique::BuiltIn)),
            Claim::about(ClaimKind::TestAware, under(Technique::Tag)),
            Claim::about(ClaimKind::SoleWriter, under(Technique::Block)),
            Claim::about(ClaimKind::Stateless, under(Technique::Forward)),
            Claim::about(ClaimKind::Reads, reads),
            Claim::about(ClaimKind::NeverReaches, ungated),
        ]),
    }
}

/// None of these is proved. `programs` are the places of the steps that run one.
pub(super) fn of_steps(steps: &[PlannedStep], programs: &[String]) -> Vec<Claim> {
    let with = |effect| {
        let has_it = move |step: &&PlannedStep| step.target.iter().any(|to| to.effect == effect);
        steps.iter().filter(has_it).map(|step| &step.place)
    };
    made([
        Claim::about(ClaimKind::ReadOnly, with(StepEffect::DeclaredReadOnly)),
        Claim::about(ClaimKind::Cleanup, with(StepEffect::Cleans)),
        Claim::about(ClaimKind::ProgramAddress, programs),
    ])
}
