//! The coordinator's side of a trial: store, isolate, test, undo, judge.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use insitu_model::{Outcome, Route, System, Verdict};

use crate::{Answer, Evidence, Findings, Order, Refusal, RefusalKind, Trial, judge};

/// An order to one agent. `node` is a position in [`Trial::nodes`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub node: usize,
    pub order: Order,
}

#[derive(Debug)]
pub enum Event {
    Stored,
    /// Each call gets at least one. Repeats and late answers are ignored.
    Answered(Call, Answer),
    /// An operator or a lost tag has ended the test, for this reason.
    Interrupted(String),
}

#[derive(Debug)]
pub enum Command {
    /// Write the trial to the store, and report [`Event::Stored`].
    Store,
    /// Give this node its share. It needs no answer, as a node's orders arrive in order.
    Open(usize),
    Send(Call),
    /// The test is over at the live components, so the next may start there while this one lingers.
    Unlock,
    /// Once these are stored, the agents may forget the trial.
    Finish(Box<Findings>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Storing,
    Isolating,
    Testing,
    Revoking,
    Restoring,
    Checking,
    Lingering,
    Undoing,
    Finished,
}

pub struct Machine {
    trial: Arc<Trial>,
    system: Arc<System>,
    phase: Phase,
    /// What is left of the set-up. Each stage begins when the one before has been answered.
    stages: VecDeque<Vec<Call>>,
    unanswered: Vec<Call>,
    commands: Vec<Command>,
    /// When the shortest hold leaves no more time for the test.
    deadline: Option<Duration>,
    outcome: Outcome,
    has_halted: bool,
    /// A tester has started, or nobody can tell that none has.
    may_have_tested: bool,
    /// Whatever kept the testers from starting will pass.
    is_worth_retrying: bool,
    /// Why a tester's end is unknown.
    cut_short: Option<String>,
    all_restored: bool,
    /// When the wait for quiet began.
    lingers_since: Option<Duration>,
    /// By node.
    evidence: Vec<Evidence>,
}

impl Machine {
    pub fn start(trial: Arc<Trial>, system: Arc<System>) -> (Self, Vec<Command>) {
        (Self::new(trial, system), vec![Command::Store])
    }

    /// For a stored trial whose coordinator has ended. It starts nothing, so nothing happens twice.
    pub fn resume(trial: Arc<Trial>, system: Arc<System>) -> (Self, Vec<Command>) {
        let mut machine = Self { is_worth_retrying: true, ..Self::new(trial, system) };
        machine.enter(Phase::Testing, machine.for_testers(Order::Collect));
        let commands = std::mem::take(&mut machine.commands);
        (machine, commands)
    }

    fn new(trial: Arc<Trial>, system: Arc<System>) -> Self {
        Self {
            evidence: vec![Evidence::default(); trial.nodes().len()],
            trial,
            system,
            phase: Phase::Storing,
            stages: VecDeque::new(),
            unanswered: Vec::new(),
            commands: Vec::new(),
            deadline: None,
            outcome: Outcome::default(),
            has_halted: false,
            may_have_tested: false,
            is_worth_retrying: false,
            cut_short: None,
            all_restored: false,
            lingers_since: None,
        }
    }

    /// `now` is the time since any fixed moment.
    pub fn handle(&mut self, event: Event, now: Duration) -> Vec<Command> {
        match (event, self.phase) {
            (Event::Stored, Phase::Storing) => {
                self.commands.extend((0..self.evidence.len()).map(Command::Open));
                (self.phase, self.stages) = (Phase::Isolating, self.set_up());
            }
            (Event::Interrupted(reason), Phase::Storing) => {
                self.outcome = Refusal::inconc(reason).into();
                self.finish(now);
            }
            (Event::Interrupted(reason), Phase::Isolating) => self.abort(Refusal::inconc(reason)),
            (Event::Interrupted(reason), Phase::Testing) => self.halt(reason),
            (Event::Answered(call, answer), _) => {
                if let Some(position) = self.unanswered.iter().position(|sent| *sent == call) {
                    self.unanswered.swap_remove(position);
                    self.take_answer(call, answer, now);
                }
            }
            (Event::Stored | Event::Interrupted(_), _) => {}
        }
        while self.unanswered.is_empty() && !matches!(self.phase, Phase::Storing | Phase::Finished)
        {
            self.advance(now);
        }
        std::mem::take(&mut self.commands)
    }

    /// Holds come last, so that business waits least. No snapshot is taken until all have drained.
    fn set_up(&self) -> VecDeque<Vec<Call>> {
        let (trial, system) = (&self.trial, &self.system);
        let compiles = system.test(&trial.test.name).is_some_and(|test| test.needs_compiling());
        let compilers = trial.testers().filter(|_| compiles).map(|(_, part)| &part.node);
        let gates = trial.test.gates.iter().filter(|gate| gate.role != Route::Admit);
        let preparing = compilers.chain(gates.map(|gate| &gate.node));
        let has_peers = |name: &str| {
            system.components.get(name).is_some_and(|it| it.dependencies().next().is_some())
        };
        let mut stages = VecDeque::from([
            self.once_at(preparing, &Order::Prepare),
            // A health check or a seed may call others, through gates that know the token by now.
            self.once_at(trial.copies().map(|(.., part)| &part.node), &Order::StartCopies),
        ]);
        if trial.copies().any(|(_, name, _)| has_peers(name)) {
            stages.push_back(self.everywhere(&Order::ResetCounts));
        }
        for (at_once, in_turn) in [
            (self.for_holds(Order::AwaitRest), self.for_holds(Order::Hold)),
            (self.for_holds(Order::Settle), self.for_holds(Order::Snapshot)),
        ] {
            stages.push_back(at_once);
            stages.extend(in_turn.into_iter().map(|call| vec![call]));
        }
        stages
    }

    /// Goes on from a phase or stage in which all calls have been answered.
    fn advance(&mut self, now: Duration) {
        match self.phase {
            Phase::Isolating => match self.stages.pop_front() {
                Some(stage) => self.enter(Phase::Isolating, stage),
                None => {
                    let time_limit = self.deadline.map(|deadline| deadline.saturating_sub(now));
                    let run = |tester| Order::Run { tester, time_limit };
                    self.enter(Phase::Testing, self.for_testers(run));
                }
            },
            // With several gates, none may release before all have drained the test and restored.
            Phase::Testing if self.trial.holds().nth(1).is_some() => {
                self.enter(Phase::Revoking, self.for_holds(Order::Revoke));
            }
            Phase::Revoking => {
                self.all_restored = true;
                self.enter(Phase::Restoring, self.restores_after(None));
            }
            // The next test must see any mark that this one leads to, or else wait for its end.
            Phase::Testing if self.may_send_more() && self.may_unlock() => {
                self.enter(Phase::Checking, self.at_gates(&Order::CheckGates));
            }
            Phase::Checking => {
                self.commands.extend(self.may_unlock().then_some(Command::Unlock));
                self.linger(now);
            }
            Phase::Testing | Phase::Restoring if self.may_send_more() => self.linger(now),
            Phase::Testing | Phase::Restoring | Phase::Lingering => {
                let (all_restored, cut_short) = (self.all_restored, self.cut_short.clone());
                self.enter(
                    Phase::Undoing,
                    self.everywhere(&Order::Undo { all_restored, cut_short }),
                );
            }
            Phase::Storing | Phase::Undoing | Phase::Finished => self.finish(now),
        }
    }

    /// A live component may call a gate after it has answered the tester, as from a queue. So may
    /// its twin in a rehearsal.
    fn may_send_more(&self) -> bool {
        let test = &self.trial.test;
        self.outcome.wrote
            && self.cut_short.is_none()
            && (test.is_rehearsal()
                || test
                    .gates
                    .iter()
                    .any(|gate| test.has_live_caller(&self.system, &gate.component)))
    }

    fn may_unlock(&self) -> bool {
        !self.has_halted && self.outcome.residue.is_empty() && self.trial.holds().next().is_none()
    }

    fn linger(&mut self, now: Duration) {
        let quiet = self.system.test(&self.trial.test.name).map(|test| test.linger());
        let order =
            Order::Linger { quiet: quiet.unwrap_or_default(), all_restored: self.all_restored };
        self.lingers_since = Some(now);
        let test = &self.trial.test;
        let watched = self.trial.copies().filter(|_| test.is_rehearsal()).map(|(.., it)| &it.node);
        let nodes = test.gates.iter().map(|gate| &gate.node).chain(watched);
        self.enter(Phase::Lingering, self.once_at(nodes, &order));
    }

    fn take_answer(&mut self, call: Call, answer: Answer, now: Duration) {
        match (call.order, answer) {
            (Order::Snapshot(_), Answer::TimeLeft(left)) => {
                let deadline = now.saturating_add(left);
                self.deadline = Some(self.deadline.map_or(deadline, |other| other.min(deadline)));
            }
            (Order::Run { .. } | Order::Collect(_), answer) => self.tester_ended(answer),
            // What went wrong at a gate is in the evidence.
            (Order::Revoke(_) | Order::Linger { .. }, _) => {}
            (Order::CheckGates, answer) => self.has_halted |= answer != Answer::Done,
            (Order::Restore(gate), answer) => {
                self.all_restored &= answer == Answer::Done;
                self.enter(Phase::Restoring, self.restores_after(Some(gate)));
            }
            (Order::Undo { .. }, Answer::Undone(evidence)) => self.evidence[call.node] = *evidence,
            (Order::Undo { .. }, other) => {
                self.evidence[call.node].broken.push(other.into_refusal().reason);
            }
            (order, Answer::Done) if !matches!(order, Order::Snapshot(_)) => {}
            // Each gate learns from watching the state to the end, so the others are not cut short.
            (Order::Settle(_), other) => self.refuse(other.into_refusal()),
            (_, other) => self.abort(other.into_refusal()),
        }
    }

    fn tester_ended(&mut self, answer: Answer) {
        match answer {
            Answer::Tested(outcome) => {
                self.may_have_tested = true;
                if outcome.verdict == Verdict::Error {
                    self.halt("another part of the test broke".into());
                }
                self.outcome.merge(*outcome);
            }
            Answer::NotStarted(reason) => {
                self.halt(reason.clone());
                self.outcome.merge(Refusal::inconc(&reason).into());
                // The other parts have waited for this one in vain, which is no fault of the system.
                self.cut_short.get_or_insert(reason);
            }
            other => {
                let refusal = other.into_refusal();
                self.may_have_tested = true;
                self.halt(refusal.reason.clone());
                self.cut_short.get_or_insert_with(|| refusal.reason.clone());
                // Nobody knows how far a lost tester got.
                self.outcome.merge(Outcome { wrote: true, ..refusal.into() });
            }
        }
    }

    fn abort(&mut self, refusal: Refusal) {
        self.refuse(refusal);
        self.unanswered.clear();
    }

    /// No tester will start. Undoing begins when the open calls have been answered.
    fn refuse(&mut self, refusal: Refusal) {
        if self.phase == Phase::Isolating || self.is_worth_retrying {
            self.is_worth_retrying = refusal.kind == RefusalKind::Busy;
            self.outcome = refusal.into();
        }
        self.phase = Phase::Testing;
    }

    fn halt(&mut self, reason: String) {
        if !self.unanswered.is_empty() && !std::mem::replace(&mut self.has_halted, true) {
            let nodes = self.trial.testers().map(|(_, part)| &part.node);
            let halts = self.once_at(nodes, &Order::Halt(reason));
            self.commands.extend(halts.into_iter().map(Command::Send));
        }
    }

    fn finish(&mut self, now: Duration) {
        self.phase = Phase::Finished;
        let outcome = std::mem::take(&mut self.outcome);
        let mut findings =
            judge(&self.system, &self.trial, outcome, self.may_have_tested, &self.evidence);
        findings.may_retry =
            self.is_worth_retrying && !self.may_have_tested && findings.marks.is_empty();
        findings.lingered = now.saturating_sub(self.lingers_since.unwrap_or(now));
        self.commands.push(Command::Finish(findings.into()));
    }

    fn enter(&mut self, phase: Phase, calls: Vec<Call>) {
        self.phase = phase;
        self.unanswered.extend_from_slice(&calls);
        self.commands.extend(calls.into_iter().map(Command::Send));
    }

    /// Instances of one component may share what the command restores, so they go in turn.
    fn restores_after(&self, done: Option<usize>) -> Vec<Call> {
        let holds = || self.trial.holds();
        let next = holds().filter(|(position, gate)| {
            let earlier = holds().take_while(|(other, _)| other < position);
            let siblings = earlier.filter(|(_, other)| other.component == gate.component);
            siblings.last().map(|(before, _)| before) == done
        });
        next.map(|(position, gate)| self.call(&gate.node, Order::Restore(position))).collect()
    }

    fn call(&self, node: &str, order: Order) -> Call {
        Call { node: self.trial.nodes().get_index_of(node).unwrap_or_default(), order }
    }

    fn once_at<'a>(&self, nodes: impl Iterator<Item = &'a String>, order: &Order) -> Vec<Call> {
        let mut calls: Vec<_> = nodes.map(|node| self.call(node, order.clone())).collect();
        calls.sort_by_key(|call| call.node);
        calls.dedup();
        calls
    }

    fn at_gates(&self, order: &Order) -> Vec<Call> {
        self.once_at(self.trial.test.gates.iter().map(|gate| &gate.node), order)
    }

    fn everywhere(&self, order: &Order) -> Vec<Call> {
        (0..self.evidence.len()).map(|node| Call { node, order: order.clone() }).collect()
    }

    fn for_testers(&self, order: impl Fn(usize) -> Order) -> Vec<Call> {
        self.trial
            .testers()
            .map(|(position, part)| self.call(&part.node, order(position)))
            .collect()
    }

    fn for_holds(&self, order: fn(usize) -> Order) -> Vec<Call> {
        self.trial.holds().map(|(position, gate)| self.call(&gate.node, order(position))).collect()
    }
}
