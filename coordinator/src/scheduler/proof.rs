//! Has each live instance that a test would write to pass the tag probe first.

use std::{collections::HashMap, time::Duration};

use futures_util::{StreamExt, future::try_join_all, stream};
use insitu_model::{
    Address, Component, Outcome, PlannedTest, Proof, Role, Technique, TestResult, Verdict,
    tag::{self, Carrier},
};
use insitu_trial::{Answer, Broken, Evidence, Order, Probe, Shown};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{context::RunContext, unregistered};
use crate::Error;

/// A long run probes again, as an instance may have been replaced meanwhile.
const VALID_FOR: Duration = Duration::from_secs(30);
const AT_ONCE: usize = 16;

/// What instances have shown in this run.
#[derive(Default)]
pub(super) struct Proofs(Mutex<HashMap<Probed, (Instant, Shown)>>);

/// A component, its instance, and the one header that had the token, if only one did.
type Probed = (String, Address, Option<Carrier>);

pub(super) enum Unproved {
    Refused(Outcome),
    /// A read-only test that has not ended may yet prove a hop.
    AwaitsReader,
}

/// Absent if all is proved. Otherwise it is about the first claim on the way of the test's writes.
pub(super) async fn require(
    context: &RunContext,
    test: &PlannedTest,
) -> Result<Option<Unproved>, Error> {
    let system = &context.submission.system;
    let proofs = test.proofs(system);
    let mut instances = Vec::new();
    for proof in &proofs {
        let Some(component) = system.components.get(&proof.component) else { continue };
        let probed = component.probed_instances();
        if probed.is_empty() {
            return Ok(Some(refusal(Verdict::Inconc, Broken::NoAddress(proof.component.clone()))));
        }
        let instance =
            |(node, address)| Instance { context, test, proof, component, node, address };
        instances.extend(probed.into_iter().map(instance));
    }
    let checks: Vec<_> = instances.iter().map(Instance::check).collect();
    let mut checks = stream::iter(checks).buffered(AT_ONCE);
    while let Some(checked) = checks.next().await {
        if let Some(unproved) = checked? {
            return Ok(Some(unproved));
        }
    }
    Ok(None)
}

fn refusal(verdict: Verdict, why: impl std::fmt::Display) -> Unproved {
    Unproved::Refused(Outcome::new(verdict, format!("nothing was written, as {why}")))
}

struct Instance<'a> {
    context: &'a RunContext,
    test: &'a PlannedTest,
    proof: &'a Proof,
    component: &'a Component,
    node: Option<&'a str>,
    address: Address,
}

impl Instance<'_> {
    async fn check(&self) -> Result<Option<Unproved>, Error> {
        let Self { context, proof, address, .. } = self;
        let shown = match self.shown(None).await? {
            Ok(shown) => shown,
            Err(failure) => return Ok(Some(self.unanswered(failure))),
        };
        let mut may_yet_cross = false;
        let is_crossed = |callee: &str| {
            let readers = self.readers_across(callee);
            may_yet_cross = readers.iter().any(|reader| !reader.has_ended());
            let system = &context.submission.system;
            readers.iter().any(|it| insitu_planner::crossed(system, it, &proof.component, callee))
        };
        let Some(broken) = shown.first_broken(proof, address, is_crossed) else {
            return self.check_carriers(&shown).await;
        };
        if may_yet_cross {
            return Ok(Some(Unproved::AwaitsReader));
        }
        // A gate that no agent drives takes the tag off, and so hides what the component would show.
        let at = match &broken {
            Broken::NotWatched { callee, .. } => callee,
            _ if shown.reads_tag => return Ok(Some(refusal(Verdict::Inconc, broken))),
            _ => &proof.component,
        };
        Ok(Some(match unregistered::has_gate(context, self.test, at).await? {
            true => refusal(Verdict::Inconc, unregistered::no_agent(at)),
            false => refusal(Verdict::Inconc, broken),
        }))
    }

    /// With no gate before it, the instance gets only the headers that a live caller sends. Whichever
    /// of them it reads the tag from, it must pass the tag on as it does with all three.
    async fn check_carriers(&self, with_all: &Shown) -> Result<Option<Unproved>, Error> {
        let Self { context, test, proof, address, .. } = self;
        let name = &proof.component;
        let mut callers = test.live_callers(&context.submission.system, name);
        let is_exposed = callers
            .any(|caller| test.isolation.get(caller) != Some(&Technique::Forward))
            && !test.gates.iter().any(|gate| gate.component == *name);
        if !is_exposed || !proof.reads_tag || proof.hops.is_empty() {
            return Ok(None);
        }
        for carrier in Carrier::ALL {
            let shown = match self.shown(Some(carrier)).await? {
                Ok(shown) => shown,
                Err(failure) => return Ok(Some(self.unanswered(failure))),
            };
            let is_lost =
                |hop: &&String| with_all.hops.contains(*hop) && !shown.hops.contains(*hop);
            if let Some(callee) = proof.hops.iter().find(is_lost).filter(|_| shown.reads_tag) {
                let (caller, callee, address) = (name.clone(), callee.clone(), address.clone());
                let broken = Broken::NotFromCarrier { caller, callee, address, carrier };
                return Ok(Some(refusal(Verdict::Inconc, broken)));
            }
        }
        Ok(None)
    }

    async fn shown(&self, carrier: Option<Carrier>) -> Result<Result<Shown, Outcome>, Error> {
        let Self { context, proof, address, .. } = self;
        let key = (proof.component.clone(), address.clone(), carrier);
        let known = context.proofs.0.lock().get(&key).cloned();
        if let Some((_, shown)) =
            known.filter(|(at, it)| at.elapsed() < VALID_FOR && it.settles(proof))
        {
            return Ok(Ok(shown));
        }
        let probed = self.probe(carrier).await?;
        if let Ok(shown) = &probed {
            context.proofs.0.lock().insert(key, (Instant::now(), shown.clone()));
        }
        Ok(probed)
    }

    /// Whether a test that enters at this component, and is planned for `instance`, comes here.
    fn is_entered_by(&self, instance: Option<&Address>) -> bool {
        instance.or(self.component.first_address()) == Some(&self.address)
    }

    /// Only where the test enters would its own first step have failed in the same way.
    fn unanswered(&self, Outcome { verdict, reason, .. }: Outcome) -> Unproved {
        let Self { context, test, proof, address, .. } = self;
        let entries = context.submission.system.test(&test.name).map(|test| test.entries());
        let is_entered = entries.iter().flatten().any(|entry| entry.component == proof.component)
            && self.is_entered_by(test.instance.as_ref())
            && self.prober() == test.node;
        let verdict =
            if verdict == Verdict::Fail && !is_entered { Verdict::Inconc } else { verdict };
        let (name, reason) = (&proof.component, reason.unwrap_or_default());
        refusal(verdict, format_args!("{name} at {address} did not answer the tag probe: {reason}"))
    }

    /// The run's read-only tests that cover this hop, and that can have crossed it only from here.
    fn readers_across(&self, callee: &str) -> Vec<TestResult> {
        let Self { context, proof, component, .. } = self;
        let is_from_here = |reader: &TestResult| {
            component.instances().count() <= 1
                || (reader.covers.first() == Some(&proof.component)
                    && self.is_entered_by(reader.instance.as_ref()))
        };
        context.live.results(|reader| {
            [proof.component.as_str(), callee]
                .iter()
                .all(|name| reader.covers.iter().any(|it| it == name))
                && !context.submission.may_write(&reader.name)
                && is_from_here(reader)
        })
    }

    /// The node nearest to the instance, unless the test's own TLS settings are needed.
    fn prober(&self) -> String {
        let Self { context, test, proof, address, .. } = self;
        let system = &context.submission.system;
        let has_tls = address.is_tls()
            && system.test(&test.name).is_some_and(|it| it.tls != Default::default());
        let is_entered =
            system.test(&test.name).is_some_and(|it| it.covers.first() == Some(&proof.component))
                && self.is_entered_by(test.instance.as_ref());
        let mut gates = test.gates.iter();
        let at_gate =
            gates.find(|gate| gate.component == proof.component && gate.address == *address);
        let own = || self.node.filter(|node| context.services.registry.is_online(node));
        let nearest = at_gate.map(|gate| gate.node.as_str()).or_else(own);
        nearest.filter(|_| !has_tls && !is_entered).unwrap_or(&test.node).into()
    }

    async fn probe(&self, carrier: Option<Carrier>) -> Result<Result<Shown, Outcome>, Error> {
        let Self { context, test, proof, component, address, .. } = self;
        let (registry, submission) = (&context.services.registry, &context.submission);
        let system = &*submission.system;
        let mut files = submission.wire.files_of(&test.name, &Role::Tester);
        let tls = system.test(&test.name).map(|test| &test.tls).filter(|_| address.is_tls());
        files
            .retain(|file| tls.is_some_and(|tls| tls.files().any(|it| names_same(it, &file.path))));
        let token = tag::new_token(&insitu_state::random_token()?, false);
        let probe = Probe::new(
            system,
            test,
            (&proof.component, component),
            address,
            &self.prober(),
            token,
            files,
        );

        // Dropping this undoes the shares, wherever the probe stands.
        let enrolment = registry.enrol(probe.trial.clone().into(), |_| ());
        let (token, nodes) = (&enrolment.trial.token, enrolment.trial.nodes());
        for node in &nodes {
            let share = probe.share(node, carrier).ok_or_else(|| context.misfit(&test.name))?;
            registry.open_share(node, token, &share)?;
        }
        let everywhere = async |order: Order| {
            let answers = nodes
                .iter()
                .map(async |node| Ok::<_, Error>(registry.order(node, token, &order)?.await));
            // Without gates there is nothing to register or to count.
            if probe.trial.test.gates.is_empty() {
                Ok(Vec::new())
            } else {
                try_join_all(answers).await
            }
        };
        let failure = |answer: Answer| Ok(Err(answer.into_refusal().into()));
        if let Some(refused) =
            everywhere(Order::Prepare).await?.into_iter().find(|it| *it != Answer::Done)
        {
            return failure(refused);
        }
        let echoes = match registry.order(&probe.trial.test.node, token, &Order::Probe)?.await {
            Answer::Probed(Ok(echoes)) => echoes,
            Answer::Probed(Err(outcome)) => return Ok(Err(*outcome)),
            other => return failure(other),
        };
        let mut evidence = Vec::<Evidence>::new();
        for answer in everywhere(Order::Undo { all_restored: false, cut_short: None }).await? {
            let Answer::Undone(of_node) = answer else { return failure(answer) };
            if let Some(broken) = of_node.broken.first() {
                return Ok(Err(Outcome::new(Verdict::Inconc, broken)));
            }
            evidence.push(*of_node);
        }
        Ok(Ok(probe.judge(&echoes, &evidence)))
    }
}

/// Whatever `./` either has.
fn names_same(path: &std::path::Path, other: &str) -> bool {
    let plain = |path: &std::path::Path| -> std::path::PathBuf {
        path.components().filter(|part| *part != std::path::Component::CurDir).collect()
    };
    plain(path) == plain(other.as_ref())
}
