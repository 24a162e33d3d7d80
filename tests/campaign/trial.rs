//! Plays one scenario, and collects the facts for the ledger.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    path::Path,
    thread::{self, JoinHandle, sleep},
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::{
    business::{Request, Sender},
    ledger::{Facts, Outage},
    scenario::{Blow, Mishap, Phase, Scenario, Strike, Victim},
    site::Site,
    support::{Signal, Started, http, wait_for, wait_until},
    system::hook_point,
};

const BRIEF_OUTAGE: Duration = Duration::from_millis(300);
/// On top of `max_hold`. By then a silent agent, coordinator or gate has been given up.
const LONG_OUTAGE: Duration = Duration::from_secs(6);
/// For what insitu does by itself after a process of its own is back.
const AFTERMATH: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(10);

struct Trial<'a> {
    scenario: &'a Scenario,
    max_hold: Duration,
    runs: Vec<Started>,
    senders: Vec<Sender>,
    site: Site<'a>,
}

pub fn play(scenario: &Scenario, max_hold: Duration) -> Facts {
    let site = Site::build(scenario, max_hold);
    let mut trial = Trial { scenario, max_hold, runs: Vec::new(), senders: Vec::new(), site };
    let mut facts = Facts::default();
    trial.start_business();
    trial.set_the_hook();
    let stream = (scenario.mishap() == Some(Mishap::OpenStream)).then(|| trial.open_stream());
    let upload = scenario.has(Mishap::StalledUpload).then(|| trial.stall_an_upload());
    let slow = (scenario.phase() == Some(Phase::Drain)).then(|| trial.send_slow_requests());

    trial.runs = (0..scenario.runs).map(|_| trial.site.world.start("run")).collect();
    facts.fault_occurred = scenario.phase().is_none_or(|phase| trial.reach(phase));
    if facts.fault_occurred {
        trial.site.image.iter_mut().for_each(|image| image.note_networks());
        trial.step_in(&mut facts);
    }
    for ran in std::mem::take(&mut trial.runs).into_iter().map(Started::finish) {
        facts.exit_codes.push(ran.code);
        facts.logs += &format!("--- run\n{}{}", ran.stdout, ran.stderr);
    }
    let must_be_clean = scenario
        .strike()
        .is_none_or(|strike| matches!(strike.victim, Victim::Tester | Victim::Copy));
    // A starved agent is given up like a paused one, and tidies only after the run has ended.
    let must_be_clean = must_be_clean && !facts.logs.contains("its agent fell silent");
    facts.leftovers = if must_be_clean { trial.site.leftovers() } else { Vec::new() };
    trial.site.open_checkpoint();
    trial.site.world.write("holding", "");
    drop(upload);
    facts.stream = stream.map(|reader| reader.join().unwrap());
    facts.slow_requests = slow.map(|sender| sender.join().unwrap()).unwrap_or_default();
    trial.conclude(facts)
}

/// Opens the checkpoint once `max_hold` is well over, and tells when.
fn overrun(go: &Path, max_hold: Duration) -> Instant {
    sleep(max_hold * 3 / 2);
    fs::write(go, [b'\n'; 64]).unwrap();
    Instant::now()
}

/// Asks until the answer is empty or the time for the aftermath is over.
fn until_none<T>(mut ask: impl FnMut() -> Vec<T>) -> Vec<T> {
    let began = Instant::now();
    loop {
        let answer = ask();
        if answer.is_empty() || began.elapsed() > AFTERMATH {
            return answer;
        }
        sleep(POLL * 20);
    }
}

impl Trial<'_> {
    /// At the first stage, and straight at each gate that holds.
    fn start_business(&mut self) {
        let (shape, site) = (self.scenario.shape, &self.site);
        for entry in shape.places().filter(|&(stage, _)| stage == 0 || shape.is_blocked(stage)) {
            let bypasses =
                self.scenario.has(Mishap::OtherWriter) && entry == (self.scenario.target, 0);
            let url =
                if bypasses { site.services[&entry].url.clone() } else { site.address(entry) };
            self.senders.push(Sender::start(url, entry, site.carriers.clone()));
        }
        self.await_business();
    }

    fn await_business(&self) {
        let now = Instant::now();
        self.senders.iter().for_each(|sender| sender.await_success_after(now));
    }

    fn set_the_hook(&self) {
        let (scenario, name) = (self.scenario, self.target().0);
        let faults = [
            (Mishap::SnapshotFails, "snapshot.fails"),
            (Mishap::RestoreFails, "restore.fails"),
            (Mishap::RestoreDoesNothing, "restore.skips"),
            (Mishap::RestoreFailsOnce, "restoring.fails-once"),
            (Mishap::RestoreDamages, "restoring.fails"),
        ];
        let fault = faults.iter().find(|(mishap, _)| scenario.has(*mishap));
        if let Some((_, file)) = fault {
            self.site.world.write(&format!("{name}-{file}"), "");
        }
        if let Some(point) =
            hook_point(scenario).filter(|_| fault.is_none() || scenario.also.is_some())
        {
            self.site.world.write(&format!("{point}.parks"), "");
        }
    }

    fn target(&self) -> (&'static str, String) {
        let stage = self.scenario.target;
        (self.scenario.shape.stages[stage].name, self.site.address((stage, 0)))
    }

    fn open_stream(&self) -> JoinHandle<String> {
        let reply = http().get(format!("{}/stream", self.target().1)).call().unwrap();
        self.site.world.wait_for_file("reached");
        thread::spawn(move || {
            let mut text = String::new();
            let read = reply.into_body().into_reader().read_to_string(&mut text);
            read.map_or_else(|error| error.to_string(), |_| text)
        })
    }

    fn stall_an_upload(&self) -> TcpStream {
        let mut stream = TcpStream::connect(self.target().1.trim_start_matches("http://")).unwrap();
        stream
            .write_all(b"POST /notes HTTP/1.1\r\nhost: a\r\ncontent-length: 99\r\n\r\nhalf")
            .unwrap();
        stream
    }

    /// Each is short enough for a hold to begin. The one that is open then stops at the checkpoint.
    fn send_slow_requests(&self) -> JoinHandle<Vec<Request>> {
        let ((name, url), entry) = (self.target(), (self.scenario.target, 0));
        let holding = self.site.world.path("holding");
        thread::spawn(move || {
            let client = http();
            let send = |number| {
                Request::send(&client, &url, entry, format!("business slow {number} @{name}?"))
            };
            (0..).take_while(|_| !holding.exists()).map(send).collect()
        })
    }

    /// False if the runs ended first.
    fn until(&mut self, holds: impl Fn(&Site) -> bool) -> bool {
        wait_for("a phase", || {
            let have_ended = self.runs.iter_mut().all(Started::has_ended);
            let holds = holds(&self.site);
            (holds || have_ended).then_some(holds)
        })
    }

    /// Returns whether the run got to the phase.
    fn reach(&mut self, phase: Phase) -> bool {
        let (name, url) = self.target();
        let is_holding = |site: &Site| {
            let is_targets = |journal: &&String| journal.contains(&format!("{name}-snapshot"));
            let journals = site.journals();
            journals
                .iter()
                .filter(is_targets)
                .any(|journal| journal.contains("holding") && !journal.contains("releasing"))
        };
        let is_token_refused = |site: &Site| {
            let arrivals = site.read("arrivals");
            let token = arrivals.split(" test ").nth(1).and_then(|rest| rest.split(' ').next());
            let probe = http().get(format!("{url}/health")).header("x-insitu-test", token.unwrap());
            sleep(POLL);
            probe.call().unwrap().status() == 403
        };
        match phase {
            Phase::Dispatch => self.until(|site| site.has_dispatched()),
            Phase::Drain => {
                self.until(is_holding) && {
                    self.site.world.write("holding", "");
                    self.until(|site| site.is_checkpoint_reached())
                }
            }
            _ if !self.until(|site| site.is_checkpoint_reached()) => false,
            Phase::TestDrain => self.until(is_token_refused) && is_holding(&self.site),
            Phase::Released => {
                self.site.open_checkpoint();
                self.until(|site| !is_holding(site))
            }
            _ => true,
        }
    }

    fn step_in(&mut self, facts: &mut Facts) {
        match (self.scenario.strike(), self.scenario.mishap()) {
            (Some(strike), _) => self.deliver(strike, facts),
            (_, Some(Mishap::SlowRequest | Mishap::WriteEndsInDrain)) => {
                self.open_checkpoint_late()
            }
            (_, Some(Mishap::TwoRuns)) => {
                wait_until("both runs", || self.ask("runs --json").len() == 2);
                self.open_checkpoint_late();
            }
            (_, Some(Mishap::RestoreOverruns)) => {
                facts.restore_resumed = Some(overrun(&self.site.world.path("go"), self.max_hold))
            }
            (_, Some(Mishap::SlowRestore)) => {
                sleep(self.max_hold / 4);
                self.site.open_checkpoint();
            }
            // The checkpoint stays shut until the run has ended.
            _ => {}
        }
    }

    /// Leaves time for a wrong move: a release before the restore, or a second writer.
    fn open_checkpoint_late(&self) {
        sleep(BRIEF_OUTAGE);
        self.site.open_checkpoint();
    }

    fn deliver(&mut self, Strike { blow, victim, long, phase }: Strike, facts: &mut Facts) {
        let began = Instant::now();
        facts.fault_occurred = match victim {
            Victim::EmbeddedRun if self.runs[0].has_ended() => false,
            Victim::EmbeddedRun => {
                self.runs[0].signal(blow.signal());
                true
            }
            _ => self.site.strike(victim, blow),
        };
        let overruns = self.scenario.has(Mishap::RestoreOverruns);
        if !overruns {
            self.open_checkpoint_late();
        }
        if self.scenario.has(Mishap::ServedBesideGate) {
            let (entry, note) = ((self.scenario.target, 0), "business beside the gate".into());
            facts.requests.push(Request::send(
                &http(),
                &self.site.services[&entry].url,
                entry,
                note,
            ));
        }
        thread::scope(|scope| {
            // A gate that comes back waits for the restore, so that must not wait for the gate.
            let (go, max_hold) = (self.site.world.path("go"), self.max_hold);
            let overrun = overruns.then(|| scope.spawn(move || overrun(&go, max_hold)));
            self.revive(Strike { blow, victim, long, phase }, began, facts);
            facts.restore_resumed = overrun.map(|resumed| resumed.join().unwrap());
        });
    }

    fn revive(
        &mut self,
        Strike { blow, victim, long, .. }: Strike,
        began: Instant,
        facts: &mut Facts,
    ) {
        let is_gone = (victim, blow) == (Victim::EmbeddedRun, Blow::Kill);
        if is_gone || !facts.fault_occurred || matches!(victim, Victim::Tester | Victim::Copy) {
            return;
        }
        sleep(if long { self.max_hold + LONG_OUTAGE } else { Duration::ZERO });
        match victim {
            Victim::EmbeddedRun => self.runs[0].signal(Signal::CONT),
            _ => self.site.revive(victim, blow),
        }
        if let Victim::Gate(gate) = victim {
            facts.outage = Some(Outage { gate, blow, began, ended: Instant::now() });
        }
    }

    fn ask(&self, command: &str) -> Vec<Value> {
        // A coordinator that has just come back may refuse a first attempt.
        let ran = wait_for(command, || {
            Some(self.site.world.insitu(command)).filter(|ran| ran.code == Some(0))
        });
        ran.json().as_array().unwrap().clone()
    }

    /// What the operator does about damaged state, as its mark says.
    fn repair(&self, facts: &mut Facts) {
        for name in self.site.damaged() {
            let world = &self.site.world;
            fs::copy(world.path(&format!("{name}.saved")), world.path(&format!("{name}.txt")))
                .unwrap();
            wait_until("the gates to reopen", || {
                world.insitu(&format!("clear {name}"));
                self.site.damaged().is_empty()
            });
            facts.repaired = Some(Instant::now());
        }
    }

    fn conclude(mut self, mut facts: Facts) -> Facts {
        let stages = self.scenario.shape.stages;
        // In embedded mode this is also the next start, which sweeps up after a killed run.
        facts.runs = wait_for("all runs to have verdicts", || {
            let runs = self.ask("runs --json");
            runs.iter().all(|run| !run["verdict"].is_null()).then_some(runs)
        });
        facts.leftovers.extend(until_none(|| self.site.leftovers()));
        let target = self.scenario.target;
        self.repair(&mut facts);
        if (self.scenario.has(Mishap::WriteOutlastsRun)
            || self.scenario.has(Mishap::HangUpThenWrite))
            && facts.fault_occurred
            && self.scenario.shape.is_blocked(target)
        {
            let state = format!("{}.txt", stages[target].name);
            wait_until("the late write", || self.site.read(&state).contains("test "));
        }
        self.await_business();
        facts
            .requests
            .extend(std::mem::take(&mut self.senders).into_iter().flat_map(Sender::finish));
        if self.scenario.has(Mishap::WriteBehind) {
            let state = format!("{}.txt", stages[target].name);
            let last = facts
                .requests
                .iter()
                .filter(|request| request.failure.is_none() && request.entry.0 <= target);
            let notes: Vec<_> = last.map(|request| &request.note).collect();
            until_none(|| {
                let stored = self.site.read(&state);
                notes
                    .iter()
                    .filter(|note| !stored.lines().any(|line| line == note.as_str()))
                    .collect()
            });
        }
        let lines = |name: &str| self.site.read(name).lines().map(String::from).collect::<Vec<_>>();
        facts.states = stages.iter().map(|stage| lines(&format!("{}.txt", stage.name))).collect();
        facts.arrivals = lines("arrivals");

        let soiled: Vec<_> =
            facts.soiled().filter(|&stage| self.scenario.shape.is_blocked(stage)).collect();
        if !soiled.is_empty() {
            // A gate's mark reaches the coordinator with its agent's next report.
            until_none(|| {
                let nodes = self.ask("nodes --json");
                let gates = nodes.iter().flat_map(|node| node["gates"].as_array().unwrap());
                let dirty = gates.filter(|gate| gate["dirty"].is_string());
                facts.dirty =
                    dirty.map(|gate| gate["component"].as_str().unwrap().into()).collect();
                soiled
                    .iter()
                    .filter(|&&stage| !facts.dirty.iter().any(|name| name == stages[stage].name))
                    .collect()
            });
        }
        facts.logs += &self.site.logs();
        facts
    }
}
