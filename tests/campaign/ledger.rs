//! Judges a trial by what the clients and services saw, and by what is left on the machine.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::{
    business::Request,
    scenario::{Blow, Mishap, Phase, Scenario, Victim},
    shape::{Place, Technique},
};

#[derive(Default)]
pub struct Facts {
    /// False if the run ended before the phase that the fault was meant for.
    pub fault_occurred: bool,
    pub outage: Option<Outage>,
    pub requests: Vec<Request>,
    /// Those that the service itself kept waiting.
    pub slow_requests: Vec<Request>,
    /// When a restore that had outlasted `max_hold` was let go on.
    pub restore_resumed: Option<Instant>,
    /// When an operator had mended damaged state and cleared its mark.
    pub repaired: Option<Instant>,
    pub stream: Option<String>,
    /// By stage, the notes in the live state.
    pub states: Vec<Vec<String>>,
    /// `SERVICE NOTE`, for live services and copies, in order.
    pub arrivals: Vec<String>,
    pub leftovers: Vec<String>,
    pub exit_codes: Vec<Option<i32>>,
    /// What insitu claims: its history, and the components that it calls dirty.
    pub runs: Vec<Value>,
    pub dirty: Vec<String>,
    pub logs: String,
}

/// The time in which a gate was dead or paused.
pub struct Outage {
    pub gate: Place,
    pub blow: Blow,
    pub began: Instant,
    pub ended: Instant,
}

impl Facts {
    /// The stages whose live state holds a test write.
    pub fn soiled(&self) -> impl Iterator<Item = usize> {
        let is_soiled =
            |stage: &usize| self.states[*stage].iter().any(|note| note.starts_with("test "));
        (0..self.states.len()).filter(is_soiled)
    }

    fn run_output(&self) -> String {
        let first_run = self.logs.split("--- ").nth(1).unwrap_or_default();
        first_run.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn verdicts(&self) -> impl Iterator<Item = &str> {
        self.runs.iter().filter_map(|run| run["verdict"].as_str())
    }

    /// (Service, token, which of the two writes).
    fn test_writes(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        self.arrivals.iter().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [service, "test", token, which, ..] => Some((service, token, which)),
            _ => None,
        })
    }
}

#[derive(Default)]
pub struct Audit {
    pub violations: Vec<String>,
    /// What a starved machine can cause too. It is a violation if every replay shows it.
    pub doubts: Vec<String>,
    pub acknowledged: usize,
    pub failed_in_killed_gates: usize,
    pub refused_over_damage: usize,
    /// A test write was left for a cause that the rules name, and insitu reported it.
    pub dirty_as_reported: bool,
    /// As a share of what `max_hold` allows, with nothing deducted for the machine.
    pub longest_wait: f64,
    /// The waits past `max_hold` that the machine explains.
    pub excused_waits: Vec<String>,
}

struct Ledger<'a> {
    scenario: &'a Scenario,
    facts: &'a Facts,
    audit: Audit,
}

pub fn audit(scenario: &Scenario, max_hold: Duration, facts: &Facts) -> Audit {
    let mut ledger = Ledger { scenario, facts, audit: Audit::default() };
    ledger.check_business();
    facts.requests.iter().for_each(|request| ledger.check_wait(request, max_hold));
    ledger.check_residue();
    ledger.check_repeats_and_overlaps();
    ledger.check_passes();
    if facts.fault_occurred {
        ledger.check_response();
    } else {
        ledger
            .audit
            .doubts
            .push(format!("the run ended before the fault could occur: {}", facts.run_output()));
    }
    let left = facts.leftovers.iter().map(|leftover| format!("left behind: {leftover}"));
    ledger.audit.violations.extend(left);
    ledger.audit
}

impl<'a> Ledger<'a> {
    fn require(&mut self, holds: bool, otherwise: impl FnOnce() -> String) {
        self.audit.violations.extend((!holds).then(otherwise));
    }

    fn outage_in_the_way(&self, request: &Request) -> Option<&'a Outage> {
        self.facts.outage.as_ref().filter(|outage| {
            self.scenario.shape.path(request.entry).any(|place| place == outage.gate)
                && request.sent < outage.ended
                && request.ended > outage.began
        })
    }

    fn check_business(&mut self) {
        let facts = self.facts;
        for request in facts.requests.iter().chain(&facts.slow_requests) {
            let note = &request.note;
            if let Some(failure) = &request.failure {
                let met_a_dead_gate =
                    self.outage_in_the_way(request).is_some_and(|outage| outage.blow == Blow::Kill);
                let met_damage = failure.contains("insitu clear")
                    && facts.repaired.is_some_and(|repaired| request.sent < repaired);
                self.require(met_a_dead_gate || met_damage, || {
                    format!("{note:?} failed: {failure}")
                });
                self.audit.failed_in_killed_gates += usize::from(!met_damage);
                self.audit.refused_over_damage += usize::from(met_damage);
            } else {
                self.audit.acknowledged += 1;
            }
            for (stage, _) in self.scenario.shape.path(request.entry) {
                let times = facts.states[stage].iter().filter(|stored| *stored == note).count();
                let (fate, least) =
                    if request.failure.is_some() { ("failed", 0) } else { ("was acknowledged", 1) };
                let name = self.scenario.shape.stages[stage].name;
                self.require((least..=1).contains(&times), || {
                    format!("{note:?} {fate}, and {name} holds it {times} times")
                });
            }
        }
        // A gate that was away too long may not try again.
        let may_damage = self.scenario.has(Mishap::RestoreDamages)
            || self.scenario.has(Mishap::RestoreFailsOnce) && facts.outage.is_some();
        self.require(may_damage || facts.repaired.is_none(), || {
            "a gate closed without a cause".into()
        });
        let is_whole = facts.stream.as_ref().is_none_or(|text| text == "first\nlast\n");
        self.require(is_whole, || format!("a stream was cut: {:?}", facts.stream));
    }

    fn check_wait(&mut self, request: &Request, max_hold: Duration) {
        let shape = self.scenario.shape;
        let holds = shape.path(request.entry).filter(|&(stage, _)| shape.is_blocked(stage)).count();
        let allowed = max_hold * holds.max(1) as u32;
        // A gate that is dead or paused can release nothing.
        let since = self.outage_in_the_way(request).map_or(request.sent, |outage| outage.ended);
        // Nor may one whose restore is running.
        let since = self.facts.restore_resumed.map_or(since, |resumed| since.max(resumed));
        let waited = request.ended.saturating_duration_since(since);
        self.audit.longest_wait = self.audit.longest_wait.max(waited.div_duration_f64(allowed));
        if waited > allowed {
            let is_excused = waited <= allowed + request.starved;
            let list =
                if is_excused { &mut self.audit.excused_waits } else { &mut self.audit.doubts };
            list.push(format!(
                "{:?} waited {:?} past max_hold, of which the machine explains {:?}",
                request.note,
                waited - allowed,
                request.starved
            ));
        }
    }

    fn check_residue(&mut self) {
        let (scenario, facts) = (self.scenario, self.facts);
        let is_named_by_the_rules = facts.outage.is_some()
            || matches!(
                scenario.mishap(),
                Some(
                    Mishap::RestoreFails
                        | Mishap::RestoreDoesNothing
                        | Mishap::WriteOutlastsRun
                        | Mishap::HangUpThenWrite
                )
            );
        for name in facts.soiled().map(|stage| scenario.shape.stages[stage].name) {
            let is_reported = facts.dirty.iter().any(|dirty| dirty == name);
            self.require(is_reported, || {
                format!("a test write is left in {name}, which is not marked dirty")
            });
            self.audit.dirty_as_reported |= is_reported;
            if is_reported && !is_named_by_the_rules {
                self.audit
                    .doubts
                    .push(format!("{name} was left dirty without a cause: {}", facts.run_output()));
            }
        }
    }

    fn check_repeats_and_overlaps(&mut self) {
        let writes: Vec<_> = self.facts.test_writes().collect();
        let tokens: HashSet<_> = writes.iter().map(|(_, token, _)| token).collect();
        let is_each_once = writes.iter().collect::<HashSet<_>>().len() == writes.len();
        self.require(is_each_once && tokens.len() <= self.scenario.runs, || {
            format!("a test was repeated: {writes:?}")
        });
        // By live service, the tests in the order in which they wrote.
        let mut turns = HashMap::<&str, Vec<&str>>::new();
        for &(service, token, _) in
            writes.iter().filter(|(service, ..)| !service.starts_with("copy-of-"))
        {
            turns.entry(service).or_default().push(token);
        }
        turns.values_mut().for_each(Vec::dedup);
        let take_turns = turns.values().all(|turns| turns.len() <= tokens.len());
        self.require(take_turns, || format!("two tests wrote at once: {writes:?}"));
    }

    fn check_passes(&mut self) {
        let (scenario, facts) = (self.scenario, self.facts);
        // A container cannot write to the list of arrivals, but the service that it calls does.
        let watched =
            scenario.shape.stages.iter().filter(|stage| stage.technique != Technique::Container);
        let mut arrived = HashMap::<&str, usize>::new();
        for (service, token, _) in facts.test_writes() {
            *arrived.entry(token).or_default() +=
                usize::from(watched.clone().any(|stage| stage.tested_name() == service));
        }
        let whole =
            arrived.values().filter(|&&writes| writes == 2 * watched.clone().count()).count();
        let was_cut_short = facts.fault_occurred
            && (scenario.phase() == Some(Phase::TestDrain)
                || scenario.strike().is_some_and(|strike| strike.victim == Victim::Tester));
        let deserved = if scenario.expects_wrongly {
            0
        } else {
            whole.min(scenario.runs - usize::from(was_cut_short))
        };
        let passes = facts.verdicts().filter(|&verdict| verdict == "pass").count();
        let claimed = passes.max(facts.exit_codes.iter().filter(|&&code| code == Some(0)).count());
        self.require(claimed <= deserved, || {
            format!("a false pass: {claimed} claimed, {deserved} deserved")
        });
    }

    /// Doing nothing would be safe too, so insitu must also answer each mishap as the rules say.
    fn check_response(&mut self) {
        use Mishap::*;
        let (scenario, facts) = (self.scenario, self.facts);
        let is_blocked = scenario.shape.is_blocked(scenario.target);
        let Some(mishap) = scenario.mishap() else { return };
        let all_are = |wanted: &str| {
            facts.verdicts().filter(|&verdict| verdict == wanted).count() == scenario.runs
        };
        let verdicts: Vec<_> = facts.verdicts().collect();
        match mishap {
            Nothing | TwoRuns | SlowRequest | SlowRestore | RestoreFailsOnce | RestoreOverruns
            | WriteBehind => {
                self.require(mishap != RestoreOverruns || facts.logs.contains("alert: "), || {
                    "the restore outlasted max_hold, and the run showed no alert".into()
                });
                let deserved = if scenario.expects_wrongly { "fail" } else { "pass" };
                if !all_are(deserved) {
                    self.audit.doubts.push(format!(
                        "nothing stood in the test's way, yet it ended {verdicts:?}: {}",
                        facts.run_output()
                    ));
                }
            }
            SnapshotFails | SnapshotHangs | StuckRequest | OpenStream | StalledUpload
            | OtherWriter => {
                self.require(
                    !matches!(mishap, OpenStream | StalledUpload)
                        || facts.logs.contains("no hold was begun"),
                    || "business was held for a drain that could not end".into(),
                );
                self.require(facts.test_writes().next().is_none(), || {
                    "the test ran without a drain and a snapshot".into()
                });
            }
            DropsTag | DropsTagSometimes | DropsTagLater | StopsBeingAware => {
                let is_seen_by_probe = matches!(mishap, DropsTag | StopsBeingAware);
                self.require(!is_seen_by_probe || facts.test_writes().next().is_none(), || {
                    "the test wrote without proof".into()
                });
                let is_named = facts.logs.contains(if mishap == StopsBeingAware {
                    "reads the tag"
                } else {
                    "the call front →"
                });
                if !all_are("inconc") || !is_named {
                    self.audit.doubts.push(format!(
                        "a promise was broken, and the run ended {verdicts:?}: {}",
                        facts.run_output()
                    ));
                }
            }
            RestoreFails | RestoreDamages | RestoreDoesNothing | WriteOutlastsRun
            | HangUpThenWrite
                if is_blocked =>
            {
                self.require(all_are("error"), || {
                    format!("the state may be unclean, yet the run ended {verdicts:?}")
                });
            }
            _ => {}
        }
    }
}
