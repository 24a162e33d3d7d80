//! Reasons about matchers without a reply: whether one implies another, or excludes it.
//!
//! Each `true` is a proof. Where there is none, as for most patterns, the answer is `false`.

use std::{cmp::Ordering, fmt};

use insitu_model::step::{
    JsonType,
    compare::{comparable, equal, includes, number},
    number::{Decimal, string, write},
};
use serde_json::Value;

use crate::codes::Codes;

#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    Equals(Value),
    /// Said of what is known to be text.
    HasText(String),
    Contains(String),
    Subset(Value),
    /// The value lies on this side of the limit, or on it unless that is excluded.
    Bound {
        limit: Decimal,
        side: Ordering,
        is_strict: bool,
    },
    Type(JsonType),
    Exists(bool),
    Status(Box<Codes>),
    Count(Box<Fact>),
    Not(Box<Fact>),
    All(Vec<Fact>),
    Any(Vec<Fact>),
    /// Known only by its spelling.
    Opaque(String),
}

use Fact::{All, Any, Bound, Contains, Count, Equals, Exists, HasText, Not, Status, Subset, Type};

impl Fact {
    pub fn size(&self) -> usize {
        match self {
            Count(inner) | Not(inner) => 1 + inner.size(),
            All(parts) | Any(parts) => 1 + parts.iter().map(Self::size).sum::<usize>(),
            _ => 1,
        }
    }

    fn needs_a_value(&self) -> bool {
        matches!(
            self,
            Equals(_)
                | HasText(_)
                | Contains(_)
                | Subset(_)
                | Bound { .. }
                | Type(_)
                | Exists(true)
        )
    }

    /// Whatever meets this meets `other`.
    pub fn implies(&self, other: &Self) -> bool {
        match (self, other) {
            _ if self == other => true,
            (Any(choices), _) => choices.iter().all(|choice| choice.implies(other)),
            (_, All(parts)) => parts.iter().all(|part| self.implies(part)),
            (All(parts), _) => parts.iter().any(|part| part.implies(other)),
            (_, Any(choices)) => choices.iter().any(|choice| self.implies(choice)),
            (Equals(value), _) => other.holds_for(value) == Some(true),
            (Status(own), Status(other)) => own.without(**other).is_empty(),
            (Count(own), Count(other)) => own.implies(other),
            (HasText(own), HasText(other)) => own.contains(other),
            (Subset(own), Subset(other)) => includes(own, other),
            (
                Bound { limit, side, is_strict },
                Bound { limit: far, side: same, is_strict: open },
            ) => side == same && (limit.cmp(far) == *side || limit == far && (*is_strict || !open)),
            (Type(JsonType::Integer), Type(JsonType::Number)) => true,
            (_, Exists(true)) => self.needs_a_value(),
            _ => false,
        }
    }

    /// Nothing meets both.
    pub fn excludes(&self, other: &Self) -> bool {
        match (self, other) {
            (Not(denied), rest) | (rest, Not(denied)) if **denied == *rest => true,
            (Any(choices), rest) | (rest, Any(choices)) => {
                choices.iter().all(|it| it.excludes(rest))
            }
            (All(parts), rest) | (rest, All(parts)) => parts.iter().any(|it| it.excludes(rest)),
            (Not(denied), rest) | (rest, Not(denied)) => rest.implies(denied),
            (Equals(value), rest) | (rest, Equals(value)) => rest.holds_for(value) == Some(false),
            (Exists(false), rest) | (rest, Exists(false)) => rest.needs_a_value(),
            (Status(own), Status(other)) => own.and(**other).is_empty(),
            (Count(own), Count(other)) => own.excludes(other),
            (Subset(own), Subset(other)) => clash(own, other),
            (
                Bound { limit, side, is_strict },
                Bound { limit: far, side: facing, is_strict: open },
            ) => {
                side != facing && (limit.cmp(far) == *side || limit == far && (*is_strict || *open))
            }
            (Type(_), Type(_)) => !self.implies(other) && !other.implies(self),
            _ => false,
        }
    }

    pub fn is_impossible(&self) -> bool {
        match self {
            Status(codes) => codes.is_empty(),
            Count(inner) => inner.is_impossible(),
            Any(choices) => choices.iter().all(Self::is_impossible),
            All(parts) => parts.iter().enumerate().any(|(index, part)| {
                part.is_impossible() || parts[..index].iter().any(|other| other.excludes(part))
            }),
            _ => false,
        }
    }

    fn holds_for(&self, value: &Value) -> Option<bool> {
        Some(match self {
            Equals(expected) => equal(value, expected),
            HasText(part) | Contains(part) => string(value)?.contains(part),
            Subset(part) => includes(value, part),
            Bound { limit, side, is_strict } => number(value)
                .map(|value| value.cmp(limit))
                .is_some_and(|it| it == *side || it.is_eq() && !is_strict),
            Type(kind) => kind.is_of(value),
            Exists(exists) => *exists,
            Count(inner) => inner.holds_for(&value.as_array()?.len().into())?,
            Not(denied) => match &**denied {
                Equals(other) => comparable(value, other) && !equal(value, other),
                HasText(_) | Type(_) => !denied.holds_for(value)?,
                _ => return None,
            },
            _ => return None,
        })
    }

    /// Texts, numbers and truth values that a reply must hold to meet this.
    pub fn sought(&self, found: &mut Vec<String>) {
        match self {
            Equals(value) | Subset(value) => leaves(value, found),
            HasText(text) | Contains(text) => found.push(text.clone()),
            All(parts) => parts.iter().for_each(|part| part.sought(found)),
            _ => {}
        }
    }
}

fn leaves(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| leaves(item, found)),
        Value::Object(entries) => entries.values().for_each(|item| leaves(item, found)),
        leaf => found.push(crate::names::as_text(leaf)),
    }
}

/// Whether nothing can include both.
fn clash(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Object(left), Value::Object(right)) => {
            left.iter().any(|(key, own)| right.get(key).is_some_and(|other| clash(own, other)))
        }
        (Value::Array(_), Value::Array(_)) => false,
        _ => !equal(left, right),
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined =
            |facts: &[Self], word| facts.iter().map(Self::to_string).collect::<Vec<_>>().join(word);
        match self {
            Equals(value) => write!(f, "{:.80}", write(value)),
            HasText(part) | Contains(part) => write!(f, "containing {:.80}", format!("{part:?}")),
            Subset(part) => write!(f, "including {:.80}", write(part)),
            Bound { limit, side, is_strict } => match (side.is_gt(), is_strict) {
                (true, true) => write!(f, "above {limit}"),
                (true, false) => write!(f, "at least {limit}"),
                (false, true) => write!(f, "below {limit}"),
                (false, false) => write!(f, "at most {limit}"),
            },
            Type(kind) => write!(f, "of type {}", format!("{kind:?}").to_lowercase()),
            Exists(exists) => f.write_str(if *exists { "present" } else { "absent" }),
            Status(codes) => codes.fmt(f),
            Count(inner) => write!(f, "a count of {inner}"),
            Not(inner) => write!(f, "not {inner}"),
            All(parts) => f.write_str(&joined(parts, " and ")),
            Any(choices) => write!(f, "({})", joined(choices, " or ")),
            Self::Opaque(_) => f.write_str("a given value or pattern"),
        }
    }
}
