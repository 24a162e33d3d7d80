//! The claims of the system file that a test rests on, apart from those that a probe proves.

use insitu_model::{
    Claim, ClaimKind, PlannedStep, PlannedTest, Route, StepEffect, System, Technique, Test,
};

fn claims<const N: usize>(all: [(ClaimKind, Vec<String>); N]) -> Vec<Claim> {
    let made = all.into_iter().filter(|(_, about)| !about.is_empty());
    made.map(|(kind, about)| Claim { kind, about }).collect()
}

/// Those of `never_reaches` that have a gate to refuse the test's tag, or those that have none.
fn barred(planned: &PlannedTest, test: &Test, by_gate: bool) -> Vec<String> {
    let has_gate = |name: &String| {
        planned.gates.iter().any(|gate| gate.role == Route::Refuse && gate.component == *name)
    };
    test.never_reaches.iter().filter(|name| has_gate(name) == by_gate).cloned().collect()
}

pub(super) fn enforced(planned: &PlannedTest, test: &Test) -> Vec<Claim> {
    claims([(ClaimKind::NeverReaches, barred(planned, test, true))])
}

/// `programs` are the places of the steps that run one.
pub(super) fn declared(
    system: &System,
    planned: &PlannedTest,
    test: &Test,
    steps: &[PlannedStep],
    mut programs: Vec<String>,
) -> Vec<Claim> {
    let (mut built_in, mut aware, mut blocked, mut reads) = (vec![], vec![], vec![], vec![]);
    for (name, technique) in planned.isolation.iter() {
        let Some(component) = system.components.get(name) else { continue };
        match technique {
            Technique::ReadOnly => continue,
            Technique::Duplicate if component.duplicate.iter().any(|it| it.is_stub()) => continue,
            Technique::BuiltIn => {
                programs.clear();
                built_in.push(name.clone());
                continue;
            }
            Technique::Block => blocked.push(name.clone()),
            Technique::Tag if component.test_aware => aware.push(name.clone()),
            _ => {}
        }
        reads.extend(component.reads.iter().map(|read| format!("{name} → {read}")));
    }
    let is_exempt = |step: &&PlannedStep| {
        step.target.as_ref().is_some_and(|target| target.effect == StepEffect::DeclaredReadOnly)
    };
    let exempt = steps.iter().filter(is_exempt).map(|step| step.place.clone());
    claims([
        (ClaimKind::BuiltIn, built_in),
        (ClaimKind::ReadOnly, exempt.collect()),
        (ClaimKind::ProgramAddress, programs),
        (ClaimKind::TestAware, aware),
        (ClaimKind::SoleWriter, blocked),
        (ClaimKind::Reads, reads),
        (ClaimKind::NeverReaches, barred(planned, test, false)),
    ])
}
