//! A coordinator, its store and its agents on one thread, around the real `Machine` and `OrderLog`.
//!
//! The tested system is sound or faulty by the seed. A tester also fails whenever any isolation is
//! missing while it runs, as it would at a gate that does not know its token.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use insitu_model::{Outcome, Route, Verdict};
use insitu_trial::{
    Accepted, Answer, Call, Command, Event, Evidence, Machine, Order, OrderLog, Refusal, Report,
    Trial,
};

use crate::shapes::{SYSTEM, random_trial};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    CoordinatorCrashes,
    AgentCrashes,
    /// What is in flight is lost, and the agent reconnects.
    ConnectionBreaks,
    /// The coordinator gives the node up, while its agent goes on.
    NodeIsCutOff,
    MessageIsRepeated,
    OrderFails,
    OperatorStops,
}

pub const FAULTS: [Fault; 7] = {
    use Fault::*;
    [
        CoordinatorCrashes,
        AgentCrashes,
        ConnectionBreaks,
        NodeIsCutOff,
        MessageIsRepeated,
        OrderFails,
        OperatorStops,
    ]
};

/// `None` is the share itself.
type Message = Option<Order>;

#[derive(Default)]
struct Node {
    /// The coordinator's side: what it sends again after a reconnection.
    unanswered: Vec<Message>,
    is_cut_off: bool,
    inbox: VecDeque<Message>,
    outbox: VecDeque<(Message, Answer)>,
    share: Option<Share>,
    on_disk: Option<Report>,
}

#[derive(Default)]
struct Share {
    log: OrderLog<usize>,
    tasks: Vec<(Order, Option<Answer>)>,
    /// Orders that wait for the task at this position.
    waiting: Vec<(Order, usize)>,
    evidence: Option<Evidence>,
}

pub struct Played {
    pub verdict: Verdict,
    /// What the test finds when nothing goes wrong.
    pub truth: Verdict,
    pub steps: usize,
}

pub struct World {
    random: fastrand::Rng,
    trial: Arc<Trial>,
    truth: Verdict,
    machine: Machine,
    nodes: Vec<Node>,
    is_storing: bool,
    is_stored: bool,
    /// The verdict and whether to retry, until they are stored.
    finishing: Option<(Verdict, bool)>,
    next_order_fails: bool,
    /// By node, what it has done in this trial. Over all trials, which testers have started.
    done: Vec<(usize, Order)>,
    started: Vec<usize>,
    passed: usize,
}

impl World {
    /// Panics when a rule is broken.
    pub fn play(seed: u64, faults: &[(usize, Fault)]) -> Played {
        let _on_panic = Reproduction(seed, faults);
        let mut random = fastrand::Rng::with_seed(seed);
        let trial = Arc::new(random_trial(&mut random));
        let mut world = Self {
            truth: if random.u8(..4) == 0 { Verdict::Fail } else { Verdict::Pass },
            machine: Machine::start(trial.clone(), SYSTEM.clone()).0,
            nodes: trial.nodes().iter().map(|_| Node::default()).collect(),
            is_storing: true,
            is_stored: false,
            finishing: None,
            next_order_fails: false,
            done: Vec::new(),
            started: Vec::new(),
            passed: 0,
            random,
            trial,
        };
        for steps in 0..1000 {
            faults
                .iter()
                .filter(|(at, _)| *at == steps)
                .for_each(|&(_, fault)| world.inject(fault));
            if let Some(verdict) = world.step() {
                assert!(
                    [world.truth, Verdict::Inconc, Verdict::Error].contains(&verdict),
                    "a false {verdict}"
                );
                assert!(
                    verdict != Verdict::Pass || world.passed == world.trial.testers().count(),
                    "a pass without evidence"
                );
                return Played { verdict, truth: world.truth, steps };
            }
        }
        panic!("the trial does not end");
    }

    /// Does one of the things that can happen next. Returns the verdict once that is stored.
    fn step(&mut self) -> Option<Verdict> {
        let mut possible = Vec::new();
        possible.extend((self.is_storing || self.finishing.is_some()).then_some((usize::MAX, 0)));
        for (position, node) in self.nodes.iter().enumerate() {
            possible.extend((!node.inbox.is_empty()).then_some((position, 0)));
            possible.extend((!node.outbox.is_empty()).then_some((position, 1)));
            let tasks = node.share.iter().flat_map(|share| share.tasks.iter().enumerate());
            possible.extend(
                tasks.filter(|(_, task)| task.1.is_none()).map(|(task, _)| (position, 2 + task)),
            );
        }
        match self.random.choice(possible).expect("the trial is stuck") {
            (usize::MAX, _) => return self.commit(),
            (node, 0) => self.receive(node),
            (node, 1) => {
                let (message, answer) = self.nodes[node].outbox.pop_front().unwrap();
                self.nodes[node].unanswered.retain(|sent| *sent != message);
                self.answer(node, message, answer);
            }
            (node, task) => self.complete(node, task - 2),
        }
        None
    }

    fn commit(&mut self) -> Option<Verdict> {
        let Some((verdict, may_retry)) = self.finishing.take() else {
            (self.is_storing, self.is_stored) = (false, true);
            self.handle(Event::Stored);
            return None;
        };
        for node in self.nodes.iter().filter(|node| verdict <= Verdict::Pass && !node.is_cut_off) {
            assert!(
                node.share.as_ref().is_none_or(|share| share.evidence.is_some()),
                "a share is left"
            );
        }
        if !may_retry {
            return Some(verdict);
        }
        assert!(self.started.is_empty(), "a test that has started is to run again");
        self.begin_anew();
        None
    }

    /// Under a new token, which no agent knows.
    fn begin_anew(&mut self) {
        self.nodes.fill_with(Node::default);
        self.done.clear();
        (self.is_storing, self.is_stored) = (true, false);
        self.machine = Machine::start(self.trial.clone(), SYSTEM.clone()).0;
    }

    fn handle(&mut self, event: Event) {
        let commands = self.machine.handle(event, Duration::ZERO);
        self.carry_out(commands);
    }

    fn answer(&mut self, node: usize, message: Message, answer: Answer) {
        if let Some(order) = message {
            self.handle(Event::Answered(Call { node, order }, answer));
        }
    }

    fn carry_out(&mut self, commands: Vec<Command>) {
        let mut lost = Vec::new();
        for command in commands {
            let (node, message) = match command {
                Command::Store => panic!("a trial is stored twice"),
                Command::Unlock => {
                    assert!(self.trial.holds().next().is_none(), "a held component is unlocked");
                    continue;
                }
                Command::Open(node) => (node, None),
                Command::Send(call) => (call.node, Some(call.order)),
                Command::Finish(findings) => {
                    self.finishing = Some((findings.outcome.verdict, findings.may_retry));
                    continue;
                }
            };
            assert!(self.is_stored, "an order went out before the trial was stored");
            if self.nodes[node].is_cut_off {
                lost.push((node, message));
            } else {
                self.nodes[node].unanswered.push(message.clone());
                self.nodes[node].inbox.push_back(message);
            }
        }
        lost.into_iter().for_each(|(node, message)| {
            self.answer(node, message, Answer::Refused(Refusal::inconc("lost")))
        });
    }

    fn receive(&mut self, position: usize) {
        let node = &mut self.nodes[position];
        let Some(order) = node.inbox.pop_front().unwrap() else {
            if node.on_disk.is_none() {
                node.share.get_or_insert_default();
            }
            return node.outbox.push_back((None, Answer::Done));
        };
        let Some(Share { log, tasks, waiting, .. }) = &mut node.share else {
            let kept = node.on_disk.clone().and_then(|report| report.answer(&order));
            return node.outbox.push_back((
                Some(order),
                kept.unwrap_or(Answer::Refused(Refusal::unknown_trial(""))),
            ));
        };
        let known = tasks.len();
        let accepted = log.accept(order.clone(), |order| {
            tasks.push((order, None));
            known
        });
        match accepted {
            Accepted::Answered(answer) => node.outbox.push_back((Some(order), answer)),
            Accepted::Executing(task) => {
                waiting.push((order.clone(), task));
                self.send_answers(position);
                if task == known {
                    self.check_start(&order);
                }
            }
        }
    }

    /// The rules on when an order may begin.
    fn check_start(&mut self, order: &Order) {
        let (trial, done) = (&self.trial, &self.done);
        let has = |node: &str, order: Order| {
            done.contains(&(trial.nodes().get_index_of(node).unwrap(), order))
        };
        let all_holds =
            |order: fn(usize) -> Order| trial.holds().all(|(at, gate)| has(&gate.node, order(at)));
        let is_routed = || {
            let mut gates = trial.test.gates.iter().filter(|gate| gate.role != Route::Admit);
            gates.all(|gate| has(&gate.node, Order::Prepare))
        };
        let has_copies = || trial.copies().all(|(.., part)| has(&part.node, Order::StartCopies));
        match *order {
            Order::StartCopies => assert!(is_routed(), "a copy starts before its token is known"),
            Order::Hold(_) => assert!(
                is_routed() && has_copies() && all_holds(Order::AwaitRest),
                "business waits for the set-up"
            ),
            Order::Settle(_) => {
                assert!(all_holds(Order::Hold), "the state is watched before all have drained")
            }
            Order::Snapshot(_) => {
                assert!(all_holds(Order::Settle), "a snapshot of state that still changes")
            }
            Order::Undo { all_restored: true, .. } | Order::Linger { all_restored: true, .. } => {
                assert!(all_holds(Order::Restore), "a release before a restore")
            }
            Order::Run { tester, .. } => {
                assert!(
                    is_routed() && has_copies() && all_holds(Order::Snapshot),
                    "a tester is not isolated"
                );
                assert!(!self.started.contains(&tester), "a tester starts twice");
                self.started.push(tester);
            }
            _ => {}
        }
    }

    fn complete(&mut self, position: usize, task: usize) {
        let is_undone =
            |node: &Node| node.share.as_ref().is_none_or(|share| share.evidence.is_some());
        let isolates = |name: &&str| {
            self.trial.test.gates.iter().any(|gate| gate.node == *name)
                || self.trial.copies().any(|(.., part)| part.node == *name)
        };
        let is_broken = self
            .trial
            .nodes()
            .iter()
            .zip(&self.nodes)
            .any(|(name, node)| isolates(name) && is_undone(node));
        let share = self.nodes[position].share.as_ref().unwrap();
        let (order, halted) = (share.tasks[task].0.clone(), share.log.halted().map(String::from));
        let answer = match (&order, halted) {
            (Order::Undo { .. }, _) => Answer::Undone(self.undo(position).into()),
            (Order::Halt(_), _) => Answer::Done,
            _ if share.evidence.is_some() => Answer::Refused(Refusal::inconc("undone")),
            _ if std::mem::take(&mut self.next_order_fails) => {
                Answer::Refused(Refusal::error("broke"))
            }
            (Order::Run { .. }, Some(reason)) => {
                Answer::Tested(Outcome::new(Verdict::Inconc, reason).into())
            }
            (Order::Run { .. }, None) => {
                let verdict = if is_broken { Verdict::Fail } else { self.truth };
                self.passed += usize::from(verdict == Verdict::Pass);
                Answer::Tested(Outcome { wrote: true, ..Outcome::new(verdict, "") }.into())
            }
            (Order::Snapshot(_), _) => Answer::TimeLeft(Duration::from_secs(1)),
            _ => Answer::Done,
        };
        if !matches!(answer, Answer::Refused(_)) {
            self.done.push((position, order));
        }
        self.nodes[position].share.as_mut().unwrap().tasks[task].1 = Some(answer);
        self.send_answers(position);
    }

    fn send_answers(&mut self, position: usize) {
        let Node { share: Some(Share { tasks, waiting, .. }), outbox, is_cut_off, .. } =
            &mut self.nodes[position]
        else {
            return;
        };
        waiting.retain(|(order, task)| {
            outbox.extend(
                tasks[*task]
                    .1
                    .clone()
                    .filter(|_| !*is_cut_off)
                    .map(|answer| (Some(order.clone()), answer)),
            );
            tasks[*task].1.is_none()
        });
    }

    fn undo(&mut self, position: usize) -> Evidence {
        let share = self.nodes[position].share.as_mut().unwrap();
        let halted =
            Answer::Tested(Outcome::new(Verdict::Inconc, share.log.halted().unwrap()).into());
        for (_, &task) in share.log.testers() {
            share.tasks[task].1.get_or_insert_with(|| halted.clone());
        }
        let mut evidence = Evidence {
            broken: share.log.doubt().map(String::from).into_iter().collect(),
            ..Evidence::default()
        };
        evidence.traffic_at("front").tagged = 1;
        share.evidence.get_or_insert(evidence).clone()
    }

    /// As an agent does: at once if the trial needs the coordinator or is over, else perhaps after a while.
    fn lose_coordinator(&mut self, position: usize) {
        let node = &mut self.nodes[position];
        (node.inbox, node.outbox) = Default::default();
        let Some(share) = &mut node.share else { return };
        share.waiting.clear();
        let ended: Vec<_> =
            share.log.testers().map(|(_, &task)| share.tasks[task].1.is_some()).collect();
        let has_tested = !ended.is_empty() && !ended.contains(&false);
        let needs_coordinator = self.trial.needs_coordinator();
        if needs_coordinator || has_tested || self.random.u8(..4) == 0 {
            share.log.abandon("alone", has_tested && !needs_coordinator);
            let evidence = self.undo(position);
            let Node { share: Some(share), on_disk, .. } = &mut self.nodes[position] else {
                return;
            };
            let testers = share
                .log
                .testers()
                .map(|(tester, &task)| (tester, share.tasks[task].1.clone().unwrap()));
            *on_disk = Some(Report {
                evidence,
                testers: BTreeMap::from_iter(testers),
                ..Report::default()
            });
        }
    }

    fn give_up_calls(&mut self, node: usize) {
        for message in std::mem::take(&mut self.nodes[node].unanswered) {
            self.answer(node, message, Answer::Refused(Refusal::inconc("lost")));
        }
    }

    fn inject(&mut self, fault: Fault) {
        let node = self.random.usize(..self.nodes.len());
        match fault {
            Fault::CoordinatorCrashes if !self.is_stored => {
                self.finishing = None;
                self.begin_anew();
            }
            Fault::CoordinatorCrashes => {
                for node in 0..self.nodes.len() {
                    self.lose_coordinator(node);
                    (self.nodes[node].unanswered, self.nodes[node].is_cut_off) = Default::default();
                }
                let commands;
                (self.machine, commands) = Machine::resume(self.trial.clone(), SYSTEM.clone());
                self.finishing = None;
                return self.carry_out(commands);
            }
            Fault::AgentCrashes => {
                let Node { share, inbox, outbox, .. } = &mut self.nodes[node];
                (*share, *inbox, *outbox) = Default::default();
                if self.nodes[node].on_disk.is_none() {
                    return self.give_up_calls(node);
                }
            }
            Fault::ConnectionBreaks => self.lose_coordinator(node),
            Fault::NodeIsCutOff => {
                // The agent may not have noticed yet.
                (self.nodes[node].inbox, self.nodes[node].outbox) = Default::default();
                self.nodes[node].is_cut_off = true;
                return self.give_up_calls(node);
            }
            Fault::MessageIsRepeated => {
                let Node { outbox, .. } = &mut self.nodes[node];
                outbox.extend(outbox.front().cloned());
            }
            Fault::OrderFails => return self.next_order_fails = true,
            Fault::OperatorStops => return self.handle(Event::Interrupted("stopped".into())),
        }
        let Node { inbox, unanswered, .. } = &mut self.nodes[node];
        inbox.extend(unanswered.iter().cloned());
    }
}

/// Prints what is needed to play a failing schedule again.
struct Reproduction<'a>(u64, &'a [(usize, Fault)]);

impl Drop for Reproduction<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("World::play({}, &{:?})", self.0, self.1);
        }
    }
}
