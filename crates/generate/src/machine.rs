//! A model whose names are resolved, and what one transition does to it.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
};

use indexmap::IndexMap;
use insitu_model::{Model, Problem};

use crate::{
    expression::{EvalContext, EvalError, Expression, Locals, Names, Time, Variables},
    kinds::Kinds,
    value::{Constants, Value},
};

/// The slot of the state. The variables follow.
pub const STATE: usize = 0;

pub struct Machine<'m> {
    pub model: &'m Model,
    pub constants: Constants,
    pub variables: Variables,
    pub kinds: Kinds,
    pub start: Situation,
    pub transitions: Vec<Transition<'m>>,
    /// By state, the transitions that name it under `from`, in the order in which they are tried.
    pub leaving: Vec<Vec<usize>>,
    /// The transitions without `from`.
    pub anywhere: Vec<usize>,
    pub observers: Vec<usize>,
}

pub struct Transition<'m> {
    pub name: &'m str,
    pub form: &'m insitu_model::Transition,
    /// In rising order. Empty stands for all.
    pub from: Vec<usize>,
    pub to: Option<usize>,
    pub locals: Locals,
    /// How many ways there are to choose its inputs.
    pub choices: usize,
    pub guard: Option<Expression>,
    pub assignments: Vec<Assignment<'m>>,
    /// By name, each with its slot if it is a variable.
    pub captures: IndexMap<&'m str, Option<usize>>,
    /// What one try takes from a search's bound.
    pub cost: u64,
}

pub struct Assignment<'m> {
    pub key: &'m str,
    pub target: Expression,
    pub value: Expression,
}

/// The state and the variables at one point of a walk.
#[derive(Clone, Debug)]
pub struct Situation {
    pub values: Vec<Value>,
    /// How many captures were made on the way here.
    pub captures: usize,
}

/// A transition with a value for each input.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Move {
    pub transition: usize,
    pub choice: usize,
}

/// Why a move whose guard was not found false has no result.
pub enum FireError {
    Overflow,
    Invalid(Problem),
}

impl Situation {
    pub fn state(&self) -> usize {
        if let Value::Constant(state) = self.values[STATE] { state } else { 0 }
    }

    pub fn moment(&self, choice: usize) -> EvalContext<'_> {
        EvalContext { before: &self.values, after: &self.values, choice, captures: self.captures }
    }
}

impl Transition<'_> {
    pub fn may_start_in(&self, state: usize) -> bool {
        self.from.is_empty() || self.from.binary_search(&state).is_ok()
    }

    pub fn stays_in(&self, state: usize) -> bool {
        self.to.is_none_or(|to| to == state)
    }

    pub fn keeps_variables(&self) -> bool {
        self.assignments.is_empty() && self.captures.values().all(Option::is_none)
    }

    pub fn writes(&self) -> bool {
        let mut writes = false;
        self.form.steps.iter().for_each(|step| step.walk(&mut |step| writes |= step.writes()));
        writes
    }
}

impl<'m> Machine<'m> {
    pub fn names<'a>(&'a self, transition: usize, time: Time) -> Names<'a> {
        Names { variables: &self.variables, locals: &self.transitions[transition].locals, time }
    }

    pub fn transitions_in(&self, state: usize) -> impl Iterator<Item = usize> {
        self.leaving[state].iter().chain(&self.anywhere).copied()
    }

    pub fn moves_of(&self, transition: usize) -> impl Iterator<Item = Move> + use<> {
        (0..self.transitions[transition].choices).map(move |choice| Move { transition, choice })
    }

    pub fn halt(&self, path: &[&str], error: EvalError) -> FireError {
        let message = error.into_message(&self.constants);
        message.map_or(FireError::Overflow, |message| {
            FireError::Invalid(Problem::new(path, message.cause, message.remedy))
        })
    }

    /// `None` if the move's state or guard rules it out.
    pub fn fire(&self, before: &Situation, by: Move) -> Result<Option<Situation>, FireError> {
        let transition = &self.transitions[by.transition];
        let (name, moment) = (transition.name, before.moment(by.choice));
        let may_fire = transition.may_start_in(before.state())
            && (transition.guard.as_ref().map_or(Ok(true), |guard| guard.holds(&moment)))
                .map_err(|error| self.halt(&["transitions", name, "when"], error))?;
        if !may_fire {
            return Ok(None);
        }
        let mut after = before.clone();
        for Assignment { key, target, value } in &transition.assignments {
            let halt = |error| self.halt(&["transitions", name, "set", key], error);
            after.values[target.slot(&moment).map_err(halt)?] =
                value.value(&moment).map_err(halt)?;
        }
        for slot in transition.captures.values() {
            slot.iter().for_each(|&slot| after.values[slot] = Value::Captured(after.captures));
            after.captures += 1;
        }
        transition.to.iter().for_each(|&to| after.values[STATE] = Value::Constant(to));
        Ok(Some(after))
    }

    /// As [`Self::fire`], for a move that would follow `so_far` and may be passed over.
    pub fn attempt(
        &self,
        so_far: &[Move],
        before: &Situation,
        by: Move,
    ) -> Result<Option<Situation>, Problem> {
        self.fire(before, by).or_else(|halt| match halt {
            FireError::Overflow => Ok(None),
            FireError::Invalid(problem) => Err(self.locate(problem, so_far, by)),
        })
    }

    /// Adds the way on which a problem showed.
    pub fn locate(&self, mut problem: Problem, so_far: &[Move], by: Move) -> Problem {
        const SHOWN: usize = 6;
        let skipped = so_far.len().saturating_sub(SHOWN);
        let way = so_far[skipped..].iter().chain([&by]).map(|&by| self.describe(by));
        let start = if skipped == 0 { "the start" } else { "…" };
        problem.cause += &format!(", on the way: {start} → {}", Vec::from_iter(way).join(" → "));
        problem
    }

    /// Such as `add (item: pen, quantity: 2)`.
    pub fn describe(&self, by: Move) -> String {
        let Transition { name, form, locals, .. } = &self.transitions[by.transition];
        let inputs = locals.iter().take(form.with.len()).filter_map(|(name, input)| {
            let value = input.value(&self.start.moment(by.choice)).ok()?;
            Some(format!("{name}: {}", self.constants.show(value)))
        });
        match Vec::from_iter(inputs).join(", ") {
            inputs if inputs.is_empty() => (*name).into(),
            inputs => format!("{name} ({inputs})"),
        }
    }

    /// The slots that can bear on the state, on a guard or on `slots`. Situations that differ only
    /// in others have the same future, so a counter that no guard reads leaves a search finite.
    pub fn relevant(&self, mut slots: BTreeSet<usize>) -> Vec<usize> {
        slots.insert(STATE);
        let mut sources: HashMap<Range<usize>, BTreeSet<usize>> = HashMap::new();
        for transition in &self.transitions {
            transition.guard.iter().for_each(|guard| guard.add_reads(&mut slots));
            for Assignment { target, value, .. } in &transition.assignments {
                let reads = sources.entry(target.slots()).or_default();
                [target, value].iter().for_each(|expression| expression.add_reads(reads));
            }
        }
        loop {
            let known = slots.len();
            for (targets, reads) in &sources {
                if slots.range(targets.clone()).next().is_some() {
                    slots.extend(reads);
                }
            }
            if slots.len() == known {
                return slots.into_iter().collect();
            }
        }
    }

    /// By state, whether any chain of `from` and `to` leads there, whatever the guards say.
    pub fn connected_states(&self) -> Vec<bool> {
        let target = |&transition: &usize| self.transitions[transition].to;
        let mut connected = vec![false; self.leaving.len()];
        let mut waiting: Vec<_> = self.anywhere.iter().filter_map(target).chain([0]).collect();
        while let Some(state) = waiting.pop() {
            if !std::mem::replace(&mut connected[state], true) {
                waiting.extend(self.leaving[state].iter().filter_map(target));
            }
        }
        connected
    }
}
