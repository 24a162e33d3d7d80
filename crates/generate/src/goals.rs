//! What a tour sets out to cover.
//!
//! It must take each transition from each state that it names. Where it can, it also takes it in
//! each *case*: with each value of an input, at and off each boundary of the guard, by each side of
//! an `or` and of an `if`, so that each assignment makes a difference, and so that each variable
//! that an assignment reads has left its first value.

use std::{
    collections::{BTreeSet, HashSet},
    ops::Range,
};

use crate::{
    expression::{Expression, Operator},
    machine::{Machine, Move, Situation, Transition},
    value::Value,
};

const MAX_CASES: usize = 300;

pub struct Goal {
    pub transition: usize,
    pub kind: Kind,
}

pub enum Kind {
    /// `None` for a transition that names no state.
    From(Option<usize>),
    /// This condition holds.
    Case(Expression),
    /// This variable has another value than at the start.
    Changed(Expression),
}

pub struct Goals {
    pub list: Vec<Goal>,
    /// By transition, the places of its states and of its cases.
    places: Vec<(Range<usize>, Range<usize>)>,
}

impl Goal {
    pub fn is_required(&self) -> bool {
        matches!(self.kind, Kind::From(_))
    }
}

impl Goals {
    pub fn of(machine: &Machine<'_>) -> Self {
        let (mut list, mut places) = (Vec::new(), Vec::new());
        for (index, transition) in machine.transitions.iter().enumerate() {
            let goal = |kind| Goal { transition: index, kind };
            let first = list.len();
            list.extend(transition.from.iter().map(|&state| goal(Kind::From(Some(state)))));
            list.extend(transition.from.is_empty().then(|| goal(Kind::From(None))));
            let middle = list.len();
            list.extend(cases(transition).into_iter().take(MAX_CASES).map(Kind::Case).map(goal));
            list.extend(
                sources(transition).into_iter().take(MAX_CASES).map(Kind::Changed).map(goal),
            );
            places.push((first..middle, middle..list.len()));
        }
        Self { list, places }
    }

    pub fn required_of(&self, transition: usize) -> Range<usize> {
        self.places[transition].0.clone()
    }

    /// The slots that cases read.
    pub fn reads(&self) -> BTreeSet<usize> {
        let mut slots = BTreeSet::new();
        for goal in &self.list {
            if let Kind::Case(case) | Kind::Changed(case) = &goal.kind {
                case.add_reads(&mut slots);
            }
        }
        slots
    }

    /// The goals that a transition may meet in a state where it can start.
    pub fn within_reach(
        &self,
        machine: &Machine<'_>,
        transition: usize,
        state: usize,
    ) -> impl Iterator<Item = usize> + use<> {
        let (states, cases) = self.places[transition].clone();
        let rank = machine.transitions[transition].from.binary_search(&state).unwrap_or(0);
        std::iter::once(states.start + rank).chain(cases)
    }

    /// Those of the goals that are not `closed` which a move meets, given that it fires.
    pub fn met_by(
        &self,
        machine: &Machine<'_>,
        closed: &[bool],
        before: &Situation,
        by: Move,
    ) -> Vec<usize> {
        let is_met = |&goal: &usize| match &self.list[goal].kind {
            _ if closed[goal] => false,
            Kind::From(_) => true,
            // A case looks at parts that the model itself may never get to evaluate.
            Kind::Case(case) => case.holds(&before.moment(by.choice)).unwrap_or(false),
            Kind::Changed(variable) => (variable.slot(&before.moment(by.choice)))
                .is_ok_and(|slot| before.values[slot] != machine.start.values[slot]),
        };
        self.within_reach(machine, by.transition, before.state()).filter(is_met).collect()
    }
}

/// The variables and elements that assignments read.
fn sources(transition: &Transition<'_>) -> Vec<Expression> {
    let (mut sources, mut seen) = (Vec::new(), HashSet::new());
    for assignment in &transition.assignments {
        assignment.value.walk(&mut |part| {
            let is_new = !part.slots().is_empty() && seen.insert(part.slots());
            sources.extend(is_new.then(|| part.clone()));
        });
    }
    sources
}

fn cases(transition: &Transition<'_>) -> Vec<Expression> {
    let mut cases = Vec::new();
    transition.guard.iter().for_each(|guard| ways_to_be(guard, true, &mut cases));
    for assignment in &transition.assignments {
        cases.push(Operator::Unequal.of([assignment.target.clone(), assignment.value.clone()]));
    }
    let named = transition.locals.values().skip(transition.form.with.len());
    for expression in named.chain(transition.assignments.iter().map(|one| &one.value)) {
        expression.walk(&mut |part| match part {
            _ if cases.len() > MAX_CASES => {}
            Expression::Apply(Operator::If, operands) => {
                for outcome in [true, false] {
                    cases.push(is(&operands[0], outcome));
                    ways_to_be(&operands[0], outcome, &mut cases);
                }
            }
            Expression::Apply(Operator::Min | Operator::Max, operands) => {
                if let [left, right] = operands.as_slice() {
                    cases.push(Operator::Less.of([left.clone(), right.clone()]));
                    cases.push(Operator::Less.of([right.clone(), left.clone()]));
                }
            }
            _ => {}
        });
    }
    for input in transition.locals.values().take(transition.form.with.len()) {
        if let Expression::Input { values, .. } = input {
            let case = |&value| Operator::Equal.of([input.clone(), Expression::Value(value)]);
            cases.extend(values.iter().map(case));
        }
    }
    cases
}

fn is(condition: &Expression, outcome: bool) -> Expression {
    if outcome { condition.clone() } else { Operator::Not.of([condition.clone()]) }
}

/// Adds the different ways in which a condition can have this outcome.
fn ways_to_be(condition: &Expression, outcome: bool, cases: &mut Vec<Expression>) {
    let Expression::Apply(operator, operands) = condition else { return };
    match (operator, operands.as_slice()) {
        _ if cases.len() > MAX_CASES => {}
        (Operator::Not, [inner]) => ways_to_be(inner, !outcome, cases),
        (Operator::And | Operator::Or, [left, right]) => {
            for (own, other) in [(left, right), (right, left)] {
                if (*operator == Operator::Or) == outcome {
                    cases.push(Operator::And.of([is(own, outcome), is(other, !outcome)]));
                }
                ways_to_be(own, outcome, cases);
            }
        }
        (Operator::Less | Operator::AtMost, [left, right]) => {
            let (low, high) = if outcome { (left, right) } else { (right, left) };
            let least_gap = i64::from((*operator == Operator::Less) == outcome);
            let edge = Operator::Add.of([low.clone(), Expression::Value(Value::Number(least_gap))]);
            cases.push(Operator::Equal.of([edge.clone(), high.clone()]));
            cases.push(Operator::Less.of([edge, high.clone()]));
        }
        _ => {}
    }
}
