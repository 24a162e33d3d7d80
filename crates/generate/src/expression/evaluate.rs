//! The value of an expression at one transition of a walk.

use std::rc::Rc;

use insitu_model::{Invalid, invalid};

use super::{Expression, Operator, Table, Time, Value};
use crate::value::Constants;

#[derive(Clone, Copy)]
pub struct EvalContext<'a> {
    pub before: &'a [Value],
    pub after: &'a [Value],
    /// Stands for a value of each input.
    pub choice: usize,
    /// How many captures the walk has made before this transition.
    pub captures: usize,
}

#[derive(Debug)]
pub enum EvalError {
    /// A number exceeds 64 bits. That prunes the search there, and is not an error in the model.
    Overflow,
    Wrong(Invalid),
    NoKey(Rc<Table>, Value),
}

impl EvalError {
    /// `None` for an overflow.
    pub fn into_message(self, constants: &Constants) -> Option<Invalid> {
        match self {
            Self::Overflow => None,
            Self::Wrong(message) => Some(message),
            Self::NoKey(table, key) => {
                let key = match key {
                    Value::Captured(_) => "for a captured value".into(),
                    known => format!("`{}`", constants.show(known)),
                };
                let (name, keys) = (&table.name, table.labels.join(", "));
                Some(invalid!("`{name}` has no key {key}", "use one of: {keys}"))
            }
        }
    }
}

impl EvalContext<'_> {
    fn at(&self, time: Time) -> &[Value] {
        if time == Time::Before { self.before } else { self.after }
    }
}

fn type_error(found: Value, wanted: &str) -> EvalError {
    let remedy = match found {
        Value::Captured(_) => "only compare it with null or another captured value, by == or !=",
        Value::Null => "rule that out first, as in `x != null and x > 0`",
        _ => "correct the expression",
    };
    EvalError::Wrong(Invalid::new(
        format!("found {} where {wanted} should be", found.kind()),
        remedy,
    ))
}

fn equal(left: Value, right: Value) -> Result<bool, EvalError> {
    match (left, right) {
        (Value::Captured(_), other) | (other, Value::Captured(_))
            if !matches!(other, Value::Null | Value::Captured(_)) =>
        {
            Err(type_error(Value::Captured(0), "a known value"))
        }
        _ => Ok(left == right),
    }
}

impl Expression {
    pub fn value(&self, moment: &EvalContext<'_>) -> Result<Value, EvalError> {
        Ok(match self {
            Self::Value(value) => *value,
            Self::Slot(time, _) | Self::Element(time, ..) => moment.at(*time)[self.slot(moment)?],
            Self::Input { values, stride } => values[moment.choice / stride % values.len()],
            Self::Capture(index) => Value::Captured(moment.captures + index),
            Self::Apply(operator, operands) => operator.apply(operands, moment)?,
        })
    }

    /// The one of [`Self::slots`] that it stands for now.
    pub fn slot(&self, moment: &EvalContext<'_>) -> Result<usize, EvalError> {
        let Self::Element(_, table, key) = self else { return Ok(self.slots().start) };
        let key = match key.value(moment)? {
            Value::Number(number) => Value::Digits(number),
            other => other,
        };
        let place = table.keys.iter().position(|own| *own == key);
        let place = place.ok_or_else(|| EvalError::NoKey(table.clone(), key))?;
        Ok(table.slots.start + place)
    }

    pub fn holds(&self, moment: &EvalContext<'_>) -> Result<bool, EvalError> {
        match self.value(moment)? {
            Value::Bool(holds) => Ok(holds),
            other => Err(type_error(other, "true or false")),
        }
    }

    fn number(&self, moment: &EvalContext<'_>) -> Result<i64, EvalError> {
        match self.value(moment)? {
            Value::Number(number) => Ok(number),
            other => Err(type_error(other, "a whole number")),
        }
    }
}

impl Operator {
    /// The parser gives each operator as many operands as it takes.
    fn apply(self, operands: &[Expression], moment: &EvalContext<'_>) -> Result<Value, EvalError> {
        let value = |index: usize| operands[index].value(moment);
        let holds = |index: usize| operands[index].holds(moment);
        let number = |index: usize| operands[index].number(moment);
        let fold = |join: fn(i64, i64) -> Option<i64>| {
            let joined = (1..operands.len()).try_fold(number(0)?, |so_far, index| {
                join(so_far, number(index)?).ok_or(EvalError::Overflow)
            });
            joined.map(Value::Number)
        };
        let divide = |divide: fn(i64, i64) -> Option<i64>| match (number(0)?, number(1)?) {
            (_, 0) => {
                Err(EvalError::Wrong(Invalid::new("this divides by 0", "rule that out in `when`")))
            }
            (left, right) => divide(left, right).map(Value::Number).ok_or(EvalError::Overflow),
        };
        Ok(match self {
            Self::Or => Value::Bool(holds(0)? || holds(1)?),
            Self::And => Value::Bool(holds(0)? && holds(1)?),
            Self::Not => Value::Bool(!holds(0)?),
            Self::Equal => Value::Bool(equal(value(0)?, value(1)?)?),
            Self::Unequal => Value::Bool(!equal(value(0)?, value(1)?)?),
            Self::Less => Value::Bool(number(0)? < number(1)?),
            Self::AtMost => Value::Bool(number(0)? <= number(1)?),
            Self::Add | Self::Sum => fold(i64::checked_add)?,
            Self::Subtract => fold(i64::checked_sub)?,
            Self::Multiply => fold(i64::checked_mul)?,
            Self::Divide => divide(i64::checked_div)?,
            Self::Remainder => divide(i64::checked_rem)?,
            Self::Min => fold(|left, right| Some(left.min(right)))?,
            Self::Max => fold(|left, right| Some(left.max(right)))?,
            Self::If => value(if holds(0)? { 1 } else { 2 })?,
            Self::Text => Value::Digits(number(0)?),
            Self::Count => {
                let wanted = value(0)?;
                Value::Number((1..operands.len()).try_fold(0, |count, index| {
                    Ok(count + i64::from(equal(value(index)?, wanted)?))
                })?)
            }
        })
    }
}
