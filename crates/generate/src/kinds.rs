//! Finds comparisons whose sides can never be equal, as of a number with text.

use insitu_model::{Checker, Invalid, invalid, suggest};

use crate::{
    expression::{Expression, Operator},
    machine::{Machine, STATE},
    value::{Constants, Value},
};

/// The kinds of value that something may have, a bit for each. Null is none of them.
type Set = u8;

const NUMBER: Set = 1;
const TEXT: Set = 2;
const TRUTH: Set = 4;
const ANY: Set = Set::MAX;

#[derive(Default)]
pub struct Kinds {
    /// What each slot starts with, or is given by any transition.
    slots: Vec<Set>,
    states: Vec<String>,
}

fn of_value(value: Value, constants: &Constants) -> Set {
    match value {
        Value::Null => 0,
        Value::Bool(_) => TRUTH,
        Value::Number(_) => NUMBER,
        Value::Digits(_) => TEXT,
        Value::Constant(place) if constants.is_text(place) => TEXT,
        Value::Constant(_) | Value::Captured(_) => ANY,
    }
}

fn name(set: Set) -> String {
    let names = [(NUMBER, "a number"), (TEXT, "text"), (TRUTH, "a truth value")];
    let own = names.into_iter().filter(|(kind, _)| set & kind != 0).map(|(_, name)| name);
    Vec::from_iter(own).join(" or ")
}

impl Kinds {
    pub fn of(machine: &Machine<'_>) -> Self {
        let Machine { constants, transitions, start, model, .. } = machine;
        let mut slots: Vec<_> = start.values.iter().map(|&it| of_value(it, constants)).collect();
        for slot in transitions.iter().flat_map(|it| it.captures.values().flatten()) {
            slots[*slot] = ANY;
        }
        let mut kinds = Self { slots, states: model.states.clone() };
        loop {
            let before = kinds.slots.clone();
            for assignment in transitions.iter().flat_map(|it| &it.assignments) {
                let given = kinds.possible(&assignment.value, constants);
                assignment.target.slots().for_each(|slot| kinds.slots[slot] |= given);
            }
            if kinds.slots == before {
                return kinds;
            }
        }
    }

    fn possible(&self, expression: &Expression, constants: &Constants) -> Set {
        use Operator::{And, AtMost, Equal, If, Less, Not, Or, Text, Unequal};
        match expression {
            Expression::Value(value) => of_value(*value, constants),
            // The further slots are those of what a purpose remembers.
            Expression::Slot(..) | Expression::Element(..) => (self.slots.get(expression.slots()))
                .map_or(ANY, |slots| slots.iter().fold(0, |all, set| all | set)),
            Expression::Input { values, .. } => {
                values.iter().fold(0, |all, &value| all | of_value(value, constants))
            }
            Expression::Capture(_) => ANY,
            Expression::Apply(If, operands) => {
                operands.iter().skip(1).fold(0, |all, it| all | self.possible(it, constants))
            }
            Expression::Apply(Or | And | Not | Equal | Unequal | Less | AtMost, _) => TRUTH,
            Expression::Apply(Text, _) => TEXT,
            Expression::Apply(..) => NUMBER,
        }
    }

    pub fn check(&self, expression: &Expression, constants: &Constants) -> Result<(), Invalid> {
        let mut mistake = None;
        expression.walk(&mut |part| {
            if let Expression::Apply(Operator::Equal | Operator::Unequal, operands) = part
                && let [left, right] = operands.as_slice()
                && mistake.is_none()
            {
                mistake = self.mistake(left, right, constants);
            }
        });
        mistake.map_or(Ok(()), Err)
    }

    fn mistake(
        &self,
        left: &Expression,
        right: &Expression,
        constants: &Constants,
    ) -> Option<Invalid> {
        let (own, other) = (self.possible(left, constants), self.possible(right, constants));
        if own != 0 && other != 0 && own & other == 0 {
            let (own, other) = (name(own), name(other));
            return Some(invalid!(
                "this compares {own} with {other}, which it never equals",
                "write text in quotes, and other values without"
            ));
        }
        let ((Expression::Slot(_, STATE), Expression::Value(value))
        | (Expression::Value(value), Expression::Slot(_, STATE))) = (left, right)
        else {
            return None;
        };
        if matches!(value, Value::Constant(place) if *place < self.states.len().max(1)) {
            return None;
        }
        let state = constants.show(*value);
        let remedy = match self.states.len() {
            0 => "list the states under `states`".into(),
            _ => suggest(&state, self.states.iter().map(String::as_str)),
        };
        Some(invalid!("no state is named `{state}`", "{remedy}"))
    }
}

/// Reports the first mistake of each, as one in `let` is also in all that use it.
pub fn check_transitions(machine: &Machine<'_>, checker: &mut Checker) {
    for transition in &machine.transitions {
        if checker.has_enough() {
            return;
        }
        let named = transition.locals.iter().map(|(name, it)| ("let", Some(name.as_str()), it));
        let guard = transition.guard.iter().map(|guard| ("when", None, guard));
        let set = (transition.assignments.iter())
            .flat_map(|one| [&one.target, &one.value].map(|it| ("set", Some(one.key), it)));
        let mistake = named.chain(guard).chain(set).find_map(|(section, key, expression)| {
            Some((section, key, machine.kinds.check(expression, &machine.constants).err()?))
        });
        let Some((section, key, message)) = mistake else { continue };
        checker.within(transition.name, |checker| match key {
            Some(key) => checker
                .within(section, |checker| checker.report_at(key, message.cause, message.remedy)),
            None => checker.report_at(section, message.cause, message.remedy),
        });
    }
}
