//! A passing test counts for a component only if it was seen to get there, and if the component's
//! live instances answer.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use indexmap::IndexMap;
use insitu_model::{Address, Component, Plan, Run, Subject, System, TestResult, Verdict};
use tokio::time::sleep;

use super::context::RunContext;
use crate::registry::ProbeError;

const AT_ONCE: usize = 32;
/// One bad answer must not start a rollback.
const TRIES: u32 = 4;
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Confirmation {
    /// The covered components that do not count as tested, and why.
    pub unconfirmed: IndexMap<String, String>,
    /// The changed components that are down.
    pub down: Vec<String>,
    /// The first reason for which the run cannot pass.
    pub shortfall: Option<String>,
}

pub(super) async fn confirm(context: &RunContext, run: &Run, plan: &Plan) -> Confirmation {
    let (system, selection) = (&*context.submission.system, &context.submission.selection);
    let mut passing = HashMap::<&str, Vec<&TestResult>>::new();
    for test in run.results().filter(|test| test.outcome.verdict == Verdict::Pass) {
        test.covers.iter().for_each(|name| passing.entry(name).or_default().push(test));
    }
    let changed: HashSet<_> = plan.changed.iter().chain(selection.new_instances.keys()).collect();
    let untested: HashSet<_> = plan.untested.iter().collect();
    let mut unobserved = unobserved(run, plan);

    let mut checks = Vec::new();
    for name in &plan.affected {
        let Some(component) = system.components.get(name) else { continue };
        let (is_changed, tests) =
            (changed.contains(name), passing.remove(name.as_str()).unwrap_or_default());
        let is_covered = !tests.is_empty() && !untested.contains(name);
        let unobserved = unobserved.remove(name).filter(|_| tests.is_empty());
        let is_silent = tests.iter().all(|test| test.silent.contains(name));
        let seen: Vec<_> = tests.into_iter().filter(|test| !test.is_unseen_at(name)).collect();
        let is_live = |test: &&TestResult| test.evidence.get(name) == Some(&Subject::Live);
        let live: Vec<_> = seen.iter().copied().filter(is_live).collect();
        let needs_sighting = selection.strict || component.require_live;
        let gap = if unobserved.is_some() {
            unobserved
        } else if is_covered && is_silent {
            Some(format!("no test that covers {name} was seen to get there"))
        } else if is_covered && seen.is_empty() && needs_sighting {
            Some(format!(
                "nothing could see whether a test got to {name}: start a gate there, or add a step with `at: {name}`"
            ))
        } else if component.require_live
            && live.is_empty()
            && (is_covered || untested.contains(name))
        {
            Some(format!("{name} says `require_live`, and no test passed on it live"))
        } else {
            None
        };
        let mut unanswered: Vec<_> = component.instances().collect();
        unanswered
            .retain(|(_, address)| !live.iter().any(|it| has_answered(system, it, name, address)));
        if !is_changed && (!is_covered || !live.is_empty()) {
            unanswered.clear();
        }
        if gap.is_some() || !unanswered.is_empty() {
            checks.push(async move {
                let probed = first_silent(context, component, unanswered).await;
                (
                    name,
                    is_changed || component.require_live || selection.strict,
                    is_changed,
                    gap,
                    probed,
                )
            });
        }
    }

    let (mut checks, mut confirmation) =
        (stream::iter(checks).buffered(AT_ONCE), Confirmation::default());
    while let Some((name, is_required, is_changed, gap, probed)) = checks.next().await {
        // An unchanged one that is down rules out a pass too, but gives no cause for a rollback.
        let is_required = is_required || matches!(probed, Some(ProbeError::Down(_)));
        let is_down = is_changed && matches!(probed, Some(ProbeError::Down(_)));
        let why = match probed {
            Some(ProbeError::Down(why)) => Some(format!("the live {name} is down ({why})")),
            Some(ProbeError::Unknown(why)) => {
                Some(format!("the live {name} was not seen to answer ({why})"))
            }
            None => gap,
        };
        let Some(why) = why else { continue };
        if (is_down && confirmation.down.is_empty())
            || (is_required && confirmation.shortfall.is_none())
        {
            confirmation.shortfall = Some(why.clone());
        }
        confirmation.down.extend(is_down.then(|| name.clone()));
        confirmation.unconfirmed.insert(name.clone(), why);
    }
    confirmation
}

/// For each component that only business traffic could cover, why that has shown nothing.
fn unobserved<'a>(run: &Run, plan: &'a Plan) -> HashMap<&'a String, String> {
    let mut reasons = HashMap::new();
    let results = || plan.observations.iter().zip(&run.observations);
    for (planned, result) in results().filter(|(_, it)| it.outcome.verdict == Verdict::None) {
        let reason = result.outcome.reason.as_deref().unwrap_or_default();
        for name in &planned.relied_on_by {
            let why =
                || format!("no test covers {name}, and `{}` showed nothing: {reason}", result.name);
            reasons.entry(name).or_insert_with(why);
        }
    }
    for (planned, _) in results().filter(|(_, it)| it.outcome.verdict == Verdict::Fail) {
        planned.covers.iter().for_each(|name| drop(reasons.remove(name)));
    }
    reasons
}

/// Whether a test that passed on the live component had an answer from this very instance.
fn has_answered(system: &System, result: &TestResult, name: &str, address: &Address) -> bool {
    let Some(test) = system.test(&result.name) else { return false };
    let instance =
        result.instance.as_ref().filter(|_| test.covers.first().is_some_and(|it| it == name));
    let entered = instance.or_else(|| system.components.get(name)?.first_address());
    let mut asks = false;
    test.walk_tested(|step| asks |= test.target_of(step) == Some(name) && !step.runs_program());
    asks && entered == Some(address)
}

/// An instance that is down counts before one that no agent can judge.
async fn first_silent(
    context: &RunContext,
    component: &Component,
    instances: Vec<(Option<&str>, &Address)>,
) -> Option<ProbeError> {
    let mut probes = Vec::new();
    for (node, address) in instances {
        probes.push(async move {
            let probe = || context.services.registry.probe_instance(component, node, address);
            for _ in 1..TRIES {
                match probe().await {
                    Err(ProbeError::Down(_)) => sleep(PAUSE).await,
                    other => return other.err(),
                }
            }
            probe().await.err()
        });
    }
    let errors: Vec<_> = stream::iter(probes).buffered(AT_ONCE).collect().await;
    errors.into_iter().flatten().min_by_key(|error| matches!(error, ProbeError::Unknown(_)))
}
