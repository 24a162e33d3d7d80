//! Evaluates matchers, and puts them into words.

use std::cmp::Ordering;

use insitu_model::step::{
    Json, Matcher, Operand, Rules,
    compare::{all_equal, comparable, equal, has_keys, includes, number},
    number::{string, write},
    time_in,
};
use serde_json::Value;

use super::text::from_base64;
use crate::{
    error::StepError,
    reply::Status,
    scope::{Scope, as_text},
};

/// Only `Yes` passes, and `not` turns only `No` into it. So a missing value, a value of the wrong
/// type, and a rule that holds for some of several values fail either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Truth {
    No,
    Unclear,
    Yes,
}

impl From<bool> for Truth {
    fn from(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }
}

impl From<Option<bool>> for Truth {
    fn from(holds: Option<bool>) -> Self {
        holds.map_or(Self::Unclear, Self::from)
    }
}

impl Truth {
    /// A rule that does not hold is `No` only if there was something to compare.
    fn of(holds: bool, is_comparable: bool) -> Self {
        if holds || is_comparable { holds.into() } else { Self::Unclear }
    }
}

fn could_include(value: &Value, part: &Value) -> bool {
    comparable(value, part) && has_keys(value, part)
}

fn has_subset(value: &Value, part: &Value) -> Truth {
    Truth::of(includes(value, part), could_include(value, part))
}

/// Whether one of the items has `part`. `None` if there are none.
fn any_has<'v>(mut items: impl Iterator<Item = &'v Value> + Clone, part: &Value) -> Option<Truth> {
    items.clone().next()?;
    let is_comparable = items.clone().any(|item| could_include(item, part));
    Some(Truth::of(items.any(|item| includes(item, part)), is_comparable))
}

/// The values that a matcher looks at.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub values: &'a [&'a Value],
    pub source: Source<'a>,
}

#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// One place, which may be absent.
    Place,
    /// A JSONPath that may match any number of values.
    Query,
    /// Any number of texts: a header's values, or the nodes that an XPath finds.
    Header,
    Status(&'a Status),
}

impl Subject<'_> {
    fn each<T: Into<Truth>>(self, rule: impl Fn(&Value) -> T) -> Truth {
        let truths = self.values.iter().map(|value| rule(value).into());
        agreed(truths)
    }

    fn equals(self, expected: &Value) -> Truth {
        match (self.source, expected) {
            (Source::Status(_), Value::Array(choices)) => {
                choices.iter().map(|choice| self.equals(choice)).max().unwrap_or(Truth::No)
            }
            (Source::Status(status), name) => status.matches_name(&as_text(name)).into(),
            (Source::Query | Source::Header, Value::Array(list)) => {
                let values = || self.values.iter().copied();
                let is_the_list = matches!(self.values, [only] if equal(only, expected));
                let is_comparable = match self.values {
                    [] => false,
                    [only] if comparable(only, expected) => true,
                    _ => values().zip(list).all(|(own, value)| comparable(own, value)),
                };
                Truth::of(is_the_list || all_equal(values(), list), is_comparable)
            }
            _ => self.each(|value| Truth::of(equal(value, expected), comparable(value, expected))),
        }
    }

    fn contains(self, part: &Value) -> Truth {
        // Every text contains the empty one, which a variable may hold.
        let sought = Some(as_text(part)).filter(|text| !text.is_empty());
        let in_text = |value: &Value| Some(string(value)?.contains(sought.as_deref()?));
        match (self.source, part) {
            (Source::Query, _) => match any_has(self.values.iter().copied(), part) {
                // The author may have meant part of a text, and then `not` must not pass.
                Some(Truth::No) if self.values.iter().any(|value| in_text(value) == Some(true)) => {
                    Truth::Unclear
                }
                found => found.unwrap_or(Truth::Unclear),
            },
            (_, Value::Array(parts)) if !parts.is_empty() => {
                agreed(parts.iter().map(|part| self.contains(part)))
            }
            (Source::Header, _) => self
                .values
                .iter()
                .map(|value| in_text(value).into())
                .max()
                .unwrap_or(Truth::Unclear),
            _ => self.each(|value| match value {
                Value::Array(items) => any_has(items.iter(), part).unwrap_or(Truth::No),
                Value::Object(_) if part.is_object() => has_subset(value, part),
                _ => in_text(value).into(),
            }),
        }
    }

    /// A `null` in place of a list is neither one value nor none.
    fn count(self) -> Option<usize> {
        match (self.source, self.values) {
            (Source::Place, [Value::Array(items)]) => Some(items.len()),
            (Source::Place, [Value::Null]) => None,
            _ => Some(self.values.len()),
        }
    }
}

/// The common result, if there is at least one and all are equal.
fn agreed(truths: impl Iterator<Item = Truth>) -> Truth {
    let agreed = truths.reduce(|all, one| if all == one { all } else { Truth::Unclear });
    agreed.unwrap_or(Truth::Unclear)
}

type Relation = fn(Ordering) -> bool;

fn bounds<V>(rules: &Rules<V>) -> impl Iterator<Item = (&Json, &'static str, Relation)> {
    let all: [(_, _, Relation); 4] = [
        (&rules.min, "at least", Ordering::is_ge),
        (&rules.above, "above", Ordering::is_gt),
        (&rules.max, "at most", Ordering::is_le),
        (&rules.below, "below", Ordering::is_lt),
    ];
    all.into_iter().filter_map(|(bound, words, holds)| Some((bound.as_ref()?, words, holds)))
}

fn times<V>(rules: &Rules<V>) -> impl Iterator<Item = (&Json, &'static str, Ordering)> {
    let both =
        [(&rules.before, "before", Ordering::Less), (&rules.after, "after", Ordering::Greater)];
    both.into_iter().filter_map(|(limit, word, side)| Some((limit.as_ref()?, word, side)))
}

/// Applies a matcher to what `derive` makes of each value.
fn of_each<V: Operand>(
    matcher: &Matcher<V>,
    subject: Subject<'_>,
    derive: impl Fn(&str) -> Option<Value>,
    scope: &Scope<'_>,
) -> Result<Truth, StepError> {
    let truths = subject.values.iter().map(|value| match string(value).and_then(&derive) {
        Some(it) => evaluate(matcher, Subject { values: &[&it], source: Source::Place }, scope),
        None => Ok(Truth::Unclear),
    });
    Ok(agreed(truths.collect::<Result<Vec<_>, _>>()?.into_iter()))
}

/// Whether a matcher applies to each value, rather than to the whole set.
fn is_per_value<V: Operand>(matcher: &Matcher<V>) -> bool {
    let is_single = |value: &V| !matches!(value.json(), Json::List(_));
    match matcher {
        Matcher::Equals(value) => is_single(value),
        Matcher::Rules(rules) => {
            rules.count.is_none()
                && rules.contains.is_none()
                && rules.equals.iter().all(is_single)
                && rules.not.iter().chain(&rules.any_of).chain(&rules.all_of).all(is_per_value)
        }
    }
}

/// Where text is expected, a captured number stands for its digits.
fn operand<V: Operand>(value: &V, scope: &Scope<'_>) -> Result<Value, StepError> {
    let text = |value: &Value| Value::from(as_text(value));
    Ok(match scope.json(value.json())? {
        Value::Array(items) if V::AS_TYPED && matches!(value.json(), Json::List(_)) => {
            items.iter().map(text).collect()
        }
        value if V::AS_TYPED && string(&value).is_none() => text(&value),
        value => value,
    })
}

pub fn evaluate<V: Operand>(
    matcher: &Matcher<V>,
    subject: Subject<'_>,
    scope: &Scope<'_>,
) -> Result<Truth, StepError> {
    let rules = match matcher {
        Matcher::Equals(expected) => return Ok(subject.equals(&operand(expected, scope)?)),
        Matcher::Rules(rules) => rules,
    };
    let mut truths = Vec::new();
    if let Some(expected) = &rules.equals {
        truths.push(subject.equals(&operand(expected, scope)?));
    }
    if let Some(part) = &rules.contains {
        truths.push(subject.contains(&operand(part, scope)?));
    }
    if let Some(pattern) = &rules.regex {
        let regex = scope.context.regex(pattern.render(|name| scope.lookup(name))?)?;
        truths.push(subject.each(|value| string(value).map(|text| regex.is_match(text))));
    }
    for (bound, _, holds) in bounds(rules) {
        let bound = number(&scope.json(bound)?);
        truths.push(subject.each(|value| Some(holds(number(value)?.cmp(bound.as_ref()?)))));
    }
    if let Some(count) = &rules.count {
        truths.push(match subject.count() {
            Some(found) => {
                evaluate(count, Subject { values: &[&found.into()], source: Source::Place }, scope)?
            }
            None => Truth::Unclear,
        });
    }
    if let Some(subset) = &rules.subset {
        let subset = scope.json(subset)?;
        truths.push(subject.each(|value| has_subset(value, &subset)));
    }
    if let Some(length) = &rules.length {
        truths.push(of_each(length, subject, |text| Some(text.chars().count().into()), scope)?);
    }
    if let Some(content) = &rules.base64 {
        truths.push(of_each(content, subject, |text| from_base64(text).map(Value::from), scope)?);
    }
    for (limit, _, side) in times(rules) {
        let limit = time_in(&scope.json(limit)?);
        truths.push(subject.each(|value| Some(time_in(value)?.cmp(&limit?) == side)));
    }
    if let Some(source) = &rules.schema {
        let schema = scope.context.schemas.get(source, scope.context)?;
        let violations = schema.violations(subject.values)?;
        truths.push(agreed(violations.iter().map(|violation| violation.is_none().into())));
    }
    truths.extend(rules.exists.map(|exists| Truth::from(subject.values.is_empty() != exists)));
    truths.extend(rules.kind.map(|kind| subject.each(|value| kind.is_of(value))));
    if let Some(not) = &rules.not {
        let inner = evaluate(not, subject, scope)?;
        truths.push(if inner == Truth::Unclear { inner } else { (inner == Truth::No).into() });
    }
    for part in &rules.all_of {
        truths.push(evaluate(part, subject, scope)?);
    }
    if !rules.any_of.is_empty() {
        truths.push(any_of(&rules.any_of, subject, scope)?);
    }
    Ok(truths.into_iter().min().unwrap_or(Truth::Unclear))
}

/// Of several values, each may meet another choice.
fn any_of<V: Operand>(
    choices: &[Matcher<V>],
    subject: Subject<'_>,
    scope: &Scope<'_>,
) -> Result<Truth, StepError> {
    if subject.values.len() > 1 && choices.iter().all(is_per_value) {
        let each = subject
            .values
            .chunks(1)
            .map(|values| any_of(choices, Subject { values, ..subject }, scope));
        return Ok(agreed(each.collect::<Result<Vec<_>, _>>()?.into_iter()));
    }
    choices
        .iter()
        .try_fold(Truth::No, |best, choice| Ok(best.max(evaluate(choice, subject, scope)?)))
}

/// `subject` serves to say what a schema finds wrong.
pub fn describe<V: Operand>(
    matcher: &Matcher<V>,
    subject: Subject<'_>,
    scope: &Scope<'_>,
) -> Result<String, StepError> {
    let rules = match matcher {
        Matcher::Equals(expected) => return Ok(write(&operand(expected, scope)?)),
        Matcher::Rules(rules) => rules,
    };
    let mut words = Vec::new();
    if let Some(expected) = &rules.equals {
        words.push(write(&operand(expected, scope)?));
    }
    if let Some(part) = &rules.contains {
        words.push(format!("containing {}", write(&operand(part, scope)?)));
    }
    if let Some(pattern) = &rules.regex {
        words.push(format!("matching /{}/", pattern.render(|name| scope.lookup(name))?));
    }
    for (bound, relation, _) in bounds(rules) {
        words.push(format!("{relation} {}", as_text(&scope.json(bound)?)));
    }
    if let Some(count) = &rules.count {
        words.push(format!("a count of {}", describe(count, subject, scope)?));
    }
    if let Some(subset) = &rules.subset {
        words.push(format!("including {}", write(&scope.json(subset)?)));
    }
    if let Some(length) = &rules.length {
        words.push(format!("a length of {}", describe(length, subject, scope)?));
    }
    if let Some(content) = &rules.base64 {
        words.push(format!("base64 of {}", describe(content, subject, scope)?));
    }
    for (limit, word, _) in times(rules) {
        words.push(format!("a time {word} {}", as_text(&scope.json(limit)?)));
    }
    if let Some(source) = &rules.schema {
        let schema = scope.context.schemas.get(source, scope.context)?;
        let violation = schema.violations(subject.values)?.into_iter().flatten().next();
        words.push(format!(
            "valid by its schema{}",
            violation.map_or(String::new(), |it| format!(" ({it})"))
        ));
    }
    words.extend(rules.exists.map(|exists| if exists { "something" } else { "nothing" }.into()));
    words.extend(rules.kind.map(|kind| format!("of type {kind:?}").to_lowercase()));
    if let Some(not) = &rules.not {
        words.push(format!("not {}", describe(not, subject, scope)?));
    }
    for part in &rules.all_of {
        words.push(describe(part, subject, scope)?);
    }
    if !rules.any_of.is_empty() {
        let choices = rules.any_of.iter().map(|choice| describe(choice, subject, scope));
        words.push(format!("({})", choices.collect::<Result<Vec<_>, _>>()?.join(" or ")));
    }
    Ok(words.join(" and "))
}
