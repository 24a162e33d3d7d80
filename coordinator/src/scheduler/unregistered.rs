//! Finds the gates that stand in a test's way without knowing its token: those whose agent is away,
//! and those behind a call that the file leaves out. Their refusals are no fault of the system.

use std::collections::{HashSet, VecDeque};

use indexmap::IndexSet;
use insitu_model::{Component, GateView, PlannedTest, Technique, Token, tag};
use insitu_trial::{Answer, Order, Share, Trial};

use super::context::RunContext;
use crate::Error;

const MAX_ASKED: usize = 256;

pub(super) fn no_agent(component: &str) -> String {
    format!("no connected agent drives the gate of {component}: start the agent on its node")
}

pub(super) async fn has_gate(
    context: &RunContext,
    test: &PlannedTest,
    name: &str,
) -> Result<bool, Error> {
    if test.gates.iter().any(|gate| gate.component == name) {
        return Ok(false);
    }
    let token = tag::new_token(&insitu_state::random_token()?, false);
    let asker =
        PlannedTest { parts: test.parts.iter().take(1).cloned().collect(), ..Default::default() };
    let registry = &context.services.registry;
    let enrolment = registry.enrol(Trial::new(token, asker, |_| Vec::new()).into(), |_| ());
    registry.open_share(&test.node, &enrolment.trial.token, &Share::default())?;
    Ok(!ask(context, test, &enrolment.trial.token, [name]).await?.is_empty())
}

/// Why a failure of this trial says nothing about the system, if such a gate refused it.
pub(super) async fn refusal(context: &RunContext, trial: &Trial) -> Result<Option<String>, Error> {
    let (system, test) = (&context.submission.system, &trial.test);
    let live = test.isolation.iter().filter(|(_, technique)| technique.writes_live());
    let mut waiting: VecDeque<&str> = live.map(|(name, _)| name.as_str()).collect();
    if waiting.is_empty() {
        return Ok(None);
    }
    let mut declared = IndexSet::new();
    while let Some(name) = waiting.pop_front() {
        if test.isolation.get(name) != Some(&Technique::Duplicate) && declared.insert(name) {
            let next = system.components.get(name).into_iter().flat_map(Component::dependencies);
            waiting.extend(next.map(String::as_str));
        }
    }
    let registry = &context.services.registry;
    let nodes = registry.shortlist(system).unwrap_or_else(|| registry.statuses_for(system));
    let gated = nodes.iter().flat_map(|node| &node.gates).map(|gate| gate.component.as_str());
    let registered: HashSet<_> = test.gates.iter().map(|gate| gate.component.as_str()).collect();
    let candidates =
        declared.iter().copied().chain(gated).filter(|name| !registered.contains(name));
    let views = ask(context, test, &trial.token, candidates.collect::<IndexSet<_>>()).await?;
    Ok(views.into_iter().find(|(_, view)| view.counts.refused > 0).map(|(name, _)| {
        let why = if declared.contains(name) {
            no_agent(name)
        } else {
            format!("a component calls {name}, and the file does not say so: add it to that one's `calls`")
        };
        format!("the gate of {name} refused the test's request, as {why}")
    }))
}

/// One for each instance of these components at which a gate answers.
async fn ask<'a>(
    context: &RunContext,
    test: &PlannedTest,
    token: &Token,
    components: impl IntoIterator<Item = &'a str>,
) -> Result<Vec<(&'a str, GateView)>, Error> {
    let system = &context.submission.system;
    let mut instances = Vec::new();
    for name in components {
        let all = system.components.get(name).into_iter().flat_map(Component::instances);
        instances.extend(all.filter(|(_, at)| at.is_http()).map(|(_, at)| (name, at.clone())));
    }
    let instances = instances.into_iter().take(MAX_ASKED);
    let (names, gates): (Vec<_>, _) = instances.map(|(name, at)| (name, (name.into(), at))).unzip();
    let answer = context.services.registry.order(&test.node, token, &Order::AskGates(gates))?;
    let Answer::Views(views) = answer.await else { return Ok(Vec::new()) };
    Ok(names.into_iter().zip(views).filter_map(|(name, view)| Some((name, view?))).collect())
}
