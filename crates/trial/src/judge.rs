//! Weighs what the testers found against what the gates and copies saw.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use insitu_model::{
    Component, Mark, MarkKind, Outcome, Resources, Role, System, Technique, Test, TrafficCounts,
    Verdict,
};

use crate::{Evidence, HoldReport, Trial};

#[derive(Debug, Default)]
pub struct Findings {
    pub outcome: Outcome,
    pub marks: Vec<Mark>,
    /// The gates and copies that saw the test's traffic.
    pub witnessed: Vec<String>,
    /// Those that would have seen it, and saw none.
    pub silent: Vec<String>,
    /// Those that it could have got past.
    pub unproven: Vec<String>,
    pub held_ms: IndexMap<String, f64>,
    pub peaks: Vec<(Role, Resources)>,
    /// The node that ran short and made the test give way.
    pub yielded_on: Option<String>,
    /// No tester started, for a reason that will pass, so another trial is safe.
    pub may_retry: bool,
}

/// `evidence` is in the order of [`Trial::nodes`].
pub fn judge(
    system: &System,
    trial: &Trial,
    outcome: Outcome,
    may_have_tested: bool,
    evidence: &[Evidence],
) -> Findings {
    let mut traffic = IndexMap::<&str, TrafficCounts>::new();
    for (component, counts) in evidence.iter().flat_map(|node| &node.traffic) {
        *traffic.entry(component).or_default() += *counts;
    }
    let witnessed = traffic.iter().filter(|(_, counts)| counts.tagged > 0);
    let yielded = trial.nodes().into_iter().zip(evidence).find(|(_, node)| node.yielded);
    let peaks = evidence
        .iter()
        .flat_map(|node| &node.peaks)
        .filter_map(|(&part, peak)| Some((trial.test.parts.get(part)?.role.clone(), peak.clone())));
    let mut findings = Findings {
        outcome,
        witnessed: witnessed.map(|(&name, _)| name.into()).collect(),
        yielded_on: yielded.map(|(node, _)| node.into()),
        peaks: peaks.collect(),
        ..Findings::default()
    };
    for hold in evidence.iter().flat_map(|node| &node.holds) {
        let longest = findings.held_ms.entry(hold.component.clone()).or_default();
        *longest = longest.max(hold.held.as_micros() as f64 / 1000.0);
    }

    if let Some(broken) = evidence.iter().flat_map(|node| &node.broken).next() {
        // A lost gate or copy took its counts with it.
        distrust(&mut findings.outcome, broken.clone());
    } else if let Some(test) = system.test(&trial.test.name).filter(|_| may_have_tested) {
        let observed = Observed { system, trial, test, evidence, traffic };
        (findings.silent, findings.unproven) = observed.silent_and_unproven();
        if let Some(reason) = observed.interference() {
            distrust(&mut findings.outcome, reason);
        }
        if test.writes() && !system.is_built_in(&trial.test.name) {
            observed.require_witnesses(&mut findings);
        }
    }
    for (component, reason) in evidence.iter().flat_map(|node| &node.dirty) {
        let kind = MarkKind::Dirty { reason: reason.clone() };
        let mark = Mark { component: component.clone(), kind };
        (findings.outcome.verdict, findings.outcome.reason) =
            (Verdict::Error, Some(mark.to_string()));
        findings.marks.push(mark);
    }
    findings
}

/// A pass or a failure under broken isolation says nothing about the system.
fn distrust(outcome: &mut Outcome, reason: String) {
    if outcome.verdict != Verdict::Error {
        (outcome.verdict, outcome.reason) = (Verdict::Inconc, Some(reason));
        outcome.failures.clear();
    }
}

struct Observed<'a> {
    system: &'a System,
    trial: &'a Trial,
    test: &'a Test,
    evidence: &'a [Evidence],
    /// Summed over the nodes.
    traffic: IndexMap<&'a str, TrafficCounts>,
}

impl Observed<'_> {
    fn counts(&self, component: &str) -> TrafficCounts {
        self.traffic.get(component).copied().unwrap_or_default()
    }

    /// Whether a copy, or proven gates, must have seen the test's traffic if it got there.
    fn is_watched(&self, name: &str) -> bool {
        let is_unproven =
            || self.evidence.iter().flat_map(|node| &node.unproven).any(|it| it == name);
        self.trial.copies().any(|(_, copied, _)| copied == name)
            || (self.trial.test.gates.iter().any(|gate| gate.component == name) && !is_unproven())
    }

    fn expired_holds(&self) -> impl Iterator<Item = &HoldReport> {
        self.evidence.iter().flat_map(|node| &node.holds).filter(|hold| hold.expired)
    }

    fn silent_and_unproven(&self) -> (Vec<String>, Vec<String>) {
        let planned = &self.trial.test;
        let misses_nothing = |name: &String| {
            let component = self.system.components.get(name);
            let mut instances = component.into_iter().flat_map(Component::instances);
            self.is_watched(name)
                && (planned.isolation.get(name) == Some(&Technique::Duplicate)
                    || instances.all(|(_, address)| address.is_http()))
        };
        let gated = planned.gates.iter().map(|gate| gate.component.as_str());
        let all: BTreeSet<_> = self.trial.copies().map(|(_, name, _)| name).chain(gated).collect();
        let (mut silent, unproven): (Vec<_>, _) =
            all.into_iter().map(String::from).partition(misses_nothing);
        silent.retain(|name| self.traffic.get(name.as_str()).is_some_and(|it| it.tagged == 0));
        (silent, unproven)
    }

    /// How a gate kept the testers from meeting the system as planned, if one did.
    fn interference(&self) -> Option<String> {
        if let Some(HoldReport { component, .. }) = self.expired_holds().next() {
            return Some(format!(
                "the test would outlast the hold on {component}: shorten the test, or raise `max_hold`"
            ));
        }
        let reached = self.test.never_reaches.iter().find(|name| self.counts(name).refused > 0)?;
        Some(format!(
            "its traffic got to {reached}, whose gate refused it because of `never_reaches`"
        ))
    }

    /// Every covered gate and copy must have seen the token of a writing test. So must a gate whose
    /// hold expired: a write that lost its tag waits there until then.
    fn require_witnesses(&self, findings: &mut Findings) {
        let Self { system, trial, test, .. } = self;
        let mut expected = test.covers.iter().chain(self.expired_holds().map(|it| &it.component));
        let Some(unseen) =
            expected.find(|name| self.is_watched(name) && self.counts(name).tagged == 0)
        else {
            return;
        };
        let is_live_caller = |name: &&String| {
            system.components.get(*name).is_some_and(|caller| caller.calls.contains(unseen))
                && matches!(
                    trial.test.isolation.get(*name),
                    Some(Technique::Tag | Technique::Block)
                )
        };
        // Testers and tagging proxies always tag, so only a live caller can lose the tag.
        let is_entered = test.entries().iter().any(|entry| entry.component == unseen);
        let caller = test.covers.iter().chain(trial.test.isolation.keys()).find(is_live_caller);

        let outcome = &mut findings.outcome;
        let passed = outcome.verdict == Verdict::Pass;
        // A test that ended early may not have got there. That is certain only if nothing untagged did.
        let may_have_leaked = outcome.wrote && self.counts(unseen).untagged > 0;
        let reason = match caller.filter(|_| !is_entered && (passed || may_have_leaked)) {
            Some(caller) => {
                let mark = Mark::lost_tag(system, caller, unseen);
                let reason = mark.to_string();
                findings.marks.push(mark);
                reason
            }
            None if passed => format!("it covers {unseen}, but none of its traffic got there"),
            None => return,
        };
        outcome.reason = Some(match outcome.reason.take().filter(|_| !passed) {
            Some(own) => format!("{own}. Also, {reason}"),
            None => reason,
        });
        outcome.verdict = outcome.verdict.max(Verdict::Inconc);
    }
}
