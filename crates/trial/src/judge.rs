//! Weighs what the testers found against what the gates and copies saw.

use std::{collections::BTreeSet, time::Duration};

use indexmap::IndexMap;
use insitu_model::{
    Component, Loss, Mark, MarkKind, Outcome, Resources, Role, System, Technique, Test,
    TrafficCounts, Verdict, some_of,
};

use crate::{Evidence, HoldReport, TagLoss, Trial};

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
    /// The covered components behind the test's entries at which nothing could have seen it.
    pub assumed: Vec<String>,
    pub held_ms: IndexMap<String, f64>,
    pub peaks: Vec<(Role, Resources)>,
    /// The node that ran short and made the test give way.
    pub yielded_on: Option<String>,
    /// No tester started, for a reason that will pass, so another trial is safe.
    pub may_retry: bool,
    /// How long it waited for its traffic to be quiet.
    pub lingered: Duration,
}

impl Findings {
    /// The testers' verdict says nothing about the system, for this reason.
    pub fn distrust(&mut self, reason: String) {
        if self.outcome.verdict != Verdict::Error {
            (self.outcome.verdict, self.outcome.reason) = (Verdict::Inconc, Some(reason));
            self.outcome.failures.clear();
        }
    }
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

    let counted = traffic.iter().flat_map(|(&at, counts)| {
        let losses = [(counts.stopped, Loss::Stopped), (counts.leaked, Loss::Leaked)].into_iter();
        losses.filter(|(count, _)| *count > 0).map(|(_, loss)| TagLoss { at: at.into(), loss })
    });
    let mut losses: Vec<_> =
        evidence.iter().flat_map(|node| node.losses.clone()).chain(counted).collect();
    // The worse loss on a hop must be the one that is told, and the one that is stored last.
    losses.sort_by_key(|it| it.loss == Loss::Leaked);
    if let Some(worst) = losses.last() {
        findings.marks.extend(losses.iter().flat_map(|it| marks_for(system, trial, it)));
        let reason = findings.marks.last().map_or_else(|| worst.to_string(), Mark::to_string);
        // Whatever the steps made of it, they did not meet the system as planned.
        findings.outcome.verdict = Verdict::None;
        findings.distrust(reason);
    } else if let Some(at) = evidence.iter().flat_map(|node| &node.coincidences).next() {
        if traffic.get(at.as_str()).is_some_and(|counts| counts.suspected > 0) {
            let loss = Loss::SuspectedOf(trial.test.name.clone());
            findings.marks.extend(marks_for(system, trial, &TagLoss { at: at.clone(), loss }));
        }
        let unmarked = || may_have_leaked(at, "just during one of the test's");
        findings.distrust(findings.marks.last().map_or_else(unmarked, Mark::to_string));
    } else if let Some(broken) = evidence.iter().flat_map(|node| &node.broken).next() {
        // A lost gate or copy took its counts with it.
        findings.distrust(broken.clone());
    } else if let Some(test) = system.test(&trial.test.name).filter(|_| may_have_tested) {
        let observed = Observed { system, trial, test, evidence, traffic };
        (findings.silent, findings.unproven) = observed.silent_and_unproven();
        if let Some(reason) = observed.interference(&findings.outcome) {
            findings.distrust(reason);
        }
        if test.writes() && !system.is_built_in(&trial.test.name) {
            observed.require_witnesses(&mut findings);
        }
        let alike = observed.traffic.iter().find(|(_, counts)| counts.alike > 0);
        if let Some((at, _)) = alike.filter(|_| findings.outcome.verdict == Verdict::Pass) {
            findings.distrust(may_have_leaked(at, "with the values that the test sends"));
        }
    }
    if let Some(test) = system.test(&trial.test.name).filter(|_| may_have_tested) {
        let entries = test.entries();
        let is_known = |name: &String| {
            entries.iter().any(|entry| entry.is_tested && entry.component == name)
                || findings.witnessed.contains(name)
                || findings.silent.contains(name)
        };
        findings.assumed = test.covers.iter().filter(|name| !is_known(name)).cloned().collect();
    }
    if let Some(last) = trial.last_step.filter(|_| findings.outcome.verdict <= Verdict::Pass) {
        findings.distrust(format!(
            "step {last} held live, but not in the rehearsal, so the later steps were not rehearsed and did \
             not run: give each component in its reach a `duplicate` that answers as it does"
        ));
    }
    if let Some(doubt) = evidence.iter().flat_map(|node| &node.doubts).next()
        && let (Verdict::Fail | Verdict::Error, Some(own)) =
            (findings.outcome.verdict, &findings.outcome.reason)
    {
        let reason = format!("{own}. Also, {doubt}");
        findings.outcome.reason = Some(reason.clone());
        findings.distrust(reason);
    }
    if let (Verdict::Fail, Some(reason)) = (findings.outcome.verdict, &mut findings.outcome.reason)
    {
        reason.extend(evidence.iter().flat_map(|node| &node.omissions).map(|it| format!("; {it}")));
    }
    let mut dirty: Vec<_> = evidence.iter().flat_map(|node| node.dirty.clone()).collect();
    for at in findings.outcome.residue.clone() {
        // What a copy stood in for can have got the data only past its gate.
        if trial.test.isolation.get(&at) == Some(&Technique::Duplicate) {
            findings.marks.extend(marks_for(
                system,
                trial,
                &TagLoss { at: at.clone(), loss: Loss::Leaked },
            ));
        }
        dirty.push((
            at,
            format!(
                "the test {} left data with the token {}",
                trial.test.name,
                trial.token.as_str()
            ),
        ));
    }
    for (component, reason) in dirty {
        let mark = Mark { component, kind: MarkKind::Dirty { reason } };
        (findings.outcome.verdict, findings.outcome.reason) =
            (Verdict::Error, Some(mark.to_string()));
        findings.marks.push(mark);
    }
    findings
}

fn may_have_leaked(at: &str, sign: &str) -> String {
    format!(
        "the gate of {at} got an untagged write {sign}, which may be business or a leak. Put \
         `{{{{ test.token }}}}` in the test's data, so that the gate can tell them apart"
    )
}

/// One for each live caller that may have sent the request. Testers and tagging proxies always tag.
pub fn marks_for(system: &System, trial: &Trial, TagLoss { at, loss }: &TagLoss) -> Vec<Mark> {
    let callers = trial.test.live_callers(system, at);
    callers.map(|caller| Mark::lost_tag(system, caller, at, loss.clone())).collect()
}

impl std::fmt::Display for TagLoss {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "a request of the test got to the gate of {} without its tag: a component makes a call that \
             `calls` leaves out, or a program has the live address built in",
            self.at
        )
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
        let unused: Vec<_> =
            self.unused_by_programs().filter(|name| !silent.contains(name)).collect();
        silent.extend(unused);
        (silent, unproven)
    }

    /// The components that only programs talk to, if those sent nothing. If that is so wherever the
    /// test enters, it got to nothing that it covers.
    fn unused_by_programs(&self) -> impl Iterator<Item = String> {
        let Self { test, evidence, .. } = self;
        let mut used = BTreeSet::new();
        test.walk_tested(|step| used.extend(test.target_of(step).filter(|_| !step.runs_program())));
        let is_unused = |name: &str| {
            let mut requests = evidence.iter().filter_map(|node| node.proxied.get(name)).peekable();
            !used.contains(name) && requests.peek().is_some() && requests.all(|&count| count == 0)
        };
        let entered: Vec<_> = test.entries().into_iter().filter(|entry| entry.is_tested).collect();
        let sent_nothing = entered.iter().all(|entry| is_unused(entry.component));
        let is_built_in = self.system.is_built_in(&self.trial.test.name);
        let unused =
            test.covers.iter().filter(|name| !is_built_in && (sent_nothing || is_unused(name)));
        unused.filter(|name| self.counts(name).tagged == 0).cloned().collect::<Vec<_>>().into_iter()
    }

    /// A wrong reply is a failure however slow the tester was, unless time is part of an expectation.
    fn may_have_run_out_of_time(&self, outcome: &Outcome) -> bool {
        let mut is_about_time = outcome.failures.iter().all(|it| it.mismatches.is_empty());
        self.test.walk(|step| {
            is_about_time |= step.eventually.or(step.after).is_some()
                || step.latency.is_some()
                || step.expect.as_ref().is_some_and(|expect| expect.within.is_some());
        });
        outcome.verdict == Verdict::Fail && is_about_time
    }

    /// How a gate or a node kept the testers from meeting the system as planned, if one did.
    fn interference(&self, outcome: &Outcome) -> Option<String> {
        if let Some((at, _)) = self.traffic.iter().find(|(_, counts)| counts.unsaved > 0) {
            return Some(format!(
                "the gate of {at} refused a write that may have been business, as it could not save it: see its log"
            ));
        }
        if let Some(at) = self.evidence.iter().flat_map(|node| &node.never_quiet).next() {
            let callers = some_of(self.trial.test.live_callers(self.system, at), 4);
            return Some(format!(
                "its tag did not stop coming from {callers} to {at}. If a task there has kept the tag for business \
                 requests, run `insitu clear {at} --as-business`, and replay the writes that the gate's log names. \
                 If the test only needs longer, raise its `linger`"
            ));
        }
        let mut refusing = self.traffic.iter().filter(|(_, counts)| counts.others_refused > 0);
        if let Some((at, _)) = refusing.next().filter(|_| outcome.verdict == Verdict::Fail) {
            return Some(format!(
                "meanwhile the gate of {at} refused requests with the tag of an earlier test: see `insitu nodes`"
            ));
        }
        if let Some(HoldReport { component, .. }) = self.expired_holds().next() {
            return Some(format!(
                "the test would outlast the hold on {component}: shorten the test, or raise `max_hold`"
            ));
        }
        let stalled = self.evidence.iter().filter_map(|node| node.stalled).max();
        if let Some(lost) = stalled.filter(|_| self.may_have_run_out_of_time(outcome)) {
            return Some(format!(
                "a tester was paused or got no CPU for {lost:.1?}, so this may be no fault of the system: {}",
                outcome.reason.as_deref().unwrap_or_default()
            ));
        }
        // A copy may call at any time, but a live component has the tag only from the test.
        let came_late = |name: &str| {
            self.counts(name).refused > 0 && self.trial.test.has_live_caller(self.system, name)
        };
        if let Some((_, gate)) = self.trial.holds().find(|(_, gate)| came_late(&gate.component)) {
            return Some(format!(
                "its traffic got to {} after the hold there had ended: end the test with a step that waits for that",
                gate.component
            ));
        }
        let reached = self.test.never_reaches.iter().find(|name| self.counts(name).refused > 0)?;
        Some(if self.test.writes() {
            format!(
                "its traffic got to {reached}, whose gate refused it because of `never_reaches`"
            )
        } else {
            format!("its traffic got to {reached}, which is under its `never_reaches`")
        })
    }

    /// Every covered gate and copy must have seen the token of a writing test. So must a gate whose
    /// hold expired: a write that lost its tag waits there until then.
    fn require_witnesses(&self, findings: &mut Findings) {
        let Self { system, trial, test, .. } = self;
        let expired = || self.expired_holds().map(|it| &it.component);
        let is_unseen = |name: &&String| {
            findings.silent.contains(name)
                || (self.is_watched(name) && self.counts(name).tagged == 0)
        };
        let Some(unseen) = test.covers.iter().chain(expired()).find(is_unseen) else { return };
        let outcome = &mut findings.outcome;
        let passed = outcome.verdict == Verdict::Pass;
        // A test that ended early may not have got there, and a gate would have stopped marked data.
        let is_suspect = (passed || expired().any(|name| name == unseen))
            && outcome.wrote
            && self.counts(unseen).untagged > 0
            && !test.marks_its_writes();
        if is_suspect {
            let loss = Loss::SuspectedOf(trial.test.name.clone());
            findings.marks.extend(marks_for(system, trial, &TagLoss { at: unseen.clone(), loss }));
        }
        let reason = match findings.marks.last() {
            Some(mark) => mark.to_string(),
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
