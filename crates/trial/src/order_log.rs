//! An agent's memory of one trial's orders, by which each is executed at most once.

use std::mem::{Discriminant, discriminant};

use crate::{Answer, Order, Refusal};

/// `A` is the agent's handle on an answer that may still be to come.
#[derive(Debug)]
pub struct OrderLog<A> {
    executed: Vec<(Key, A)>,
    /// Why no more testers may start.
    halted: Option<String>,
    is_undoing: bool,
    doubt: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Key {
    Tester(usize),
    Other(Discriminant<Order>, usize),
}

pub enum Accepted<A> {
    /// The order is being executed, now or since it first came.
    Executing(A),
    Answered(Answer),
}

impl<A> Default for OrderLog<A> {
    fn default() -> Self {
        Self { executed: Vec::new(), halted: None, is_undoing: false, doubt: None }
    }
}

impl<A: Clone> OrderLog<A> {
    /// Calls `execute` only if the order is new and may still be carried out.
    pub fn accept(&mut self, order: Order, execute: impl FnOnce(Order) -> A) -> Accepted<A> {
        let key = match order {
            Order::Run { tester, .. } | Order::Collect(tester) => Key::Tester(tester),
            Order::AwaitRest(gate)
            | Order::Hold(gate)
            | Order::Settle(gate)
            | Order::Snapshot(gate)
            | Order::Revoke(gate)
            | Order::Restore(gate) => Key::Other(discriminant(&order), gate),
            _ => Key::Other(discriminant(&order), 0),
        };
        if let Some((_, answer)) = self.executed.iter().find(|(known, _)| *known == key) {
            return Accepted::Executing(answer.clone());
        }
        match (&order, self.halted.clone()) {
            (Order::Halt(reason), _) => self.halt(reason),
            (Order::Undo { cut_short, .. }, _) => self.begin_undoing(cut_short.as_deref()),
            (
                Order::Revoke(_) | Order::Restore(_) | Order::Linger { .. } | Order::AskGates(_),
                _,
            ) => {}
            (Order::Run { .. } | Order::Collect(_), Some(reason)) => {
                return Accepted::Answered(Answer::NotStarted(reason));
            }
            (Order::Collect(_), None) => {
                self.halt("the coordinator restarted before the test started");
                return self.accept(order, execute);
            }
            (_, Some(reason)) => {
                return Accepted::Answered(Answer::Refused(Refusal::inconc(reason)));
            }
            (_, None) => {}
        }
        let answer = execute(order);
        self.executed.push((key, answer.clone()));
        Accepted::Executing(answer)
    }

    /// The agent undoes its share without an order. Unless the test is over, that voids its verdict.
    pub fn abandon(&mut self, reason: &str, is_test_over: bool) {
        self.halt(reason);
        self.begin_undoing((!is_test_over).then_some(reason));
    }

    pub fn halt(&mut self, reason: &str) {
        self.halted.get_or_insert_with(|| reason.into());
    }

    fn begin_undoing(&mut self, doubt: Option<&str>) {
        self.halt(doubt.unwrap_or("its isolation was undone"));
        if !std::mem::replace(&mut self.is_undoing, true) {
            self.doubt = doubt.map(String::from);
        }
    }

    pub fn halted(&self) -> Option<&str> {
        self.halted.as_deref()
    }

    pub fn is_undoing(&self) -> bool {
        self.is_undoing
    }

    /// Why the share was undone while a tester may have depended on it.
    pub fn doubt(&self) -> Option<&str> {
        self.doubt.as_deref()
    }

    /// The testers that have started, by position.
    pub fn testers(&self) -> impl Iterator<Item = (usize, &A)> {
        self.executed.iter().filter_map(|(key, answer)| match key {
            Key::Tester(position) => Some((*position, answer)),
            Key::Other(..) => None,
        })
    }
}
