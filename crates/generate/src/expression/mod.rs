//! The expressions of guards, assignments and purposes.

mod evaluate;
mod names;
mod parse;
mod tokens;

use std::{collections::BTreeSet, ops::Range, rc::Rc};

pub use evaluate::{EvalContext, EvalError};
pub use names::{Locals, Names, Variable, Variables};

use super::value::Value;

/// Whether a variable is read before or after its transition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Time {
    Before,
    After,
}

/// A variable with a value for each of some fixed keys.
#[derive(Debug)]
pub struct Table {
    pub name: String,
    pub slots: Range<usize>,
    pub keys: Vec<Value>,
    pub labels: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Expression {
    Value(Value),
    Slot(Time, usize),
    Element(Time, Rc<Table>, Box<Expression>),
    /// One digit of the number that stands for a choice of all inputs.
    Input {
        values: Rc<[Value]>,
        stride: usize,
    },
    /// The transition's n-th capture.
    Capture(usize),
    Apply(Operator, Vec<Expression>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Or,
    And,
    Not,
    Equal,
    Unequal,
    Less,
    AtMost,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    If,
    Min,
    Max,
    Sum,
    /// How many of the other operands equal the first.
    Count,
    Text,
}

impl Operator {
    pub fn of<const N: usize>(self, operands: [Expression; N]) -> Expression {
        Expression::Apply(self, operands.into())
    }
}

impl Expression {
    /// Visits this expression, then those within it.
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Self)) {
        visit(self);
        match self {
            Self::Element(_, _, key) => key.walk(visit),
            Self::Apply(_, operands) => operands.iter().for_each(|operand| operand.walk(visit)),
            _ => {}
        }
    }

    pub fn size(&self) -> usize {
        let mut size = 0;
        self.walk(&mut |_| size += 1);
        size
    }

    /// The slots that this may stand for, if it names a variable or an element.
    pub fn slots(&self) -> Range<usize> {
        match self {
            Self::Slot(_, slot) => *slot..slot + 1,
            Self::Element(_, table, _) => table.slots.clone(),
            _ => 0..0,
        }
    }

    pub fn add_reads(&self, slots: &mut BTreeSet<usize>) {
        self.walk(&mut |part| slots.extend(part.slots()));
    }
}
