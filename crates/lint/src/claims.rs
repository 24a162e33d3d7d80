//! What a step or a branch says of each part of a reply.

use std::{cmp::Ordering, collections::BTreeMap, fmt};

use insitu_model::{
    Invalid, Verdict,
    step::{Action, Json, JsonPath, Matcher, Operand, Selected, compare::number},
};
use serde::Serialize;
use serde_json::Value;

use crate::{
    codes::Codes,
    fact::Fact,
    flow::Node,
    names::{Names, as_text},
};

/// Comparing two matchers takes the product of their sizes.
const MAX_FACT_SIZE: usize = 64;
/// Each member of a `subset` gets a copy of its path.
const MAX_PATH_BYTES: usize = 200;

/// A part of a reply, by its keys under `expect`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subject {
    key: &'static str,
    spelling: String,
}

pub struct Claim {
    pub fact: Fact,
    /// Its keys from the step down.
    pub keys: Vec<String>,
}

#[derive(Default)]
pub struct Claims(pub BTreeMap<Subject, Claim>);

/// How many values a matcher is given.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    One,
    Header,
    Query,
}

const STATUS: Subject = Subject { key: "status", spelling: String::new() };

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.keys.last().map_or("status", String::as_str))
    }
}

impl Claims {
    pub fn of(node: &Node<'_>, names: &Names<'_>) -> Self {
        let mut claims = Self::default();
        let (Some(action), expect) = (node.action, node.step.expect.as_deref()) else {
            return claims;
        };
        let is_else = node.step.action().is_none() && node.step.verdict != Some(Verdict::Pass);
        if expect.is_none() && is_else {
            return claims;
        }
        let status = match expect.and_then(|it| it.status.as_ref().or(it.exit_code.as_ref())) {
            Some(matcher) => Codes::of(matcher, action, names)
                .map(|codes| Fact::Status(codes.into()))
                .or_else(|| Some(Fact::Opaque(names.spell(matcher)))),
            None => Codes::success(action).map(|codes| Fact::Status(codes.into())),
        };
        let key = if matches!(action, Action::Exec(_)) { "exit_code" } else { "status" };
        let keys = vec!["expect".into(), key.into()];
        claims.0.extend(status.map(|fact| (STATUS, Claim { fact, keys })));
        let Some(expect) = expect else { return claims };

        let mut add = |key: &'static str, written: Option<String>, spelling, fact| {
            let keys = ["expect".into(), key.into()].into_iter().chain(written).collect();
            claims.0.insert(Subject { key, spelling }, Claim { fact, keys });
        };
        for (name, matcher) in expect.headers.iter() {
            let fact = bounded(matcher, Shape::Header, names);
            add("headers", Some(name.clone()), name.to_lowercase(), fact);
        }
        for (path, matcher) in expect.json.iter() {
            let fact = bounded(matcher, shape(path), names);
            add("json", Some(path.template().to_string()), names.spell(path), fact);
        }
        for (path, matcher) in expect.xpath.iter() {
            let fact = bounded(matcher, Shape::Header, names);
            add("xpath", Some(path.template().to_string()), names.spell(path), fact);
        }
        if let Some(days) = &expect.certificate_days {
            add("certificate_days", None, String::new(), bounded(days, Shape::One, names));
        }
        let texts =
            [("body", &expect.body), ("stdout", &expect.stdout), ("stderr", &expect.stderr)];
        for (key, matcher) in texts {
            let Some(matcher) = matcher else { continue };
            add(key, None, String::new(), bounded(matcher, Shape::One, names));
        }
        claims
    }

    /// Adds what each `subset` says of single members, as if they had paths of their own.
    pub fn with_members(mut self, names: &Names<'_>) -> Self {
        let is_name = |name: &str| {
            name.starts_with(char::is_alphabetic)
                && name.chars().all(|c| c.is_alphanumeric() || c == '_')
        };
        let subsets =
            self.0.iter().filter_map(|(subject, claim)| match (&claim.fact, claim.keys.last()) {
                (Fact::Subset(part), Some(path)) if subject.key == "json" => {
                    Some((path.clone(), part.clone()))
                }
                _ => None,
            });
        let is_single = |path: &str| {
            serde_json::from_value(path.into()).is_ok_and(|path| shape(&path) == Shape::One)
        };
        let mut waiting: Vec<_> = subsets.filter(|(path, _)| is_single(path)).collect();
        while let Some((path, part)) = waiting.pop() {
            match part {
                Value::Object(members) if path.len() < MAX_PATH_BYTES => {
                    let members = members.into_iter().filter(|(name, _)| is_name(name));
                    waiting.extend(members.map(|(name, it)| (format!("{path}.{name}"), it)));
                }
                Value::Object(_) | Value::Array(_) => {}
                value => {
                    let subject = Subject { key: "json", spelling: names.spell(&path) };
                    let keys = vec!["expect".into(), "json".into(), path];
                    self.0.entry(subject).or_insert(Claim { fact: Fact::Equals(value), keys });
                }
            }
        }
        self
    }

    /// The claims that hold in all of these alternatives.
    pub fn either(self, mut other: Self) -> Self {
        let shared = self.0.into_iter().filter_map(|(subject, Claim { fact, keys })| {
            let fact = match (fact, other.0.remove(&subject)?.fact) {
                (Fact::Status(own), Fact::Status(other)) => Fact::Status(own.or(*other).into()),
                (own, other) => Fact::Any(vec![own, other]),
            };
            (fact.size() <= MAX_FACT_SIZE).then_some((subject, Claim { fact, keys }))
        });
        Self(shared.collect())
    }

    /// Every reply that meets these meets `other`.
    pub fn imply(&self, other: &Self) -> bool {
        (other.0.iter())
            .all(|(subject, it)| self.0.get(subject).is_some_and(|own| own.fact.implies(&it.fact)))
    }

    /// The statuses that it accepts, if they are known.
    pub fn codes(&self) -> Option<Codes> {
        if let Fact::Status(codes) = &self.0.get(&STATUS)?.fact { Some(**codes) } else { None }
    }

    /// Texts, numbers and truth values that a reply's body must hold.
    pub fn sought(&self) -> Vec<String> {
        let mut found = Vec::new();
        let in_body = self
            .0
            .iter()
            .filter(|(subject, _)| !["headers", "certificate_days"].contains(&subject.key));
        in_body.for_each(|(_, claim)| claim.fact.sought(&mut found));
        found
    }
}

/// Whether a `receive` takes this value. `None` if that shows only in the run.
pub fn accepts(node: &Node<'_>, value: Option<&Value>) -> Option<bool> {
    let Some(expect) = &node.step.expect else { return Some(true) };
    let mut is_sure = expect.body.is_none() && expect.xpath.is_empty();
    for (path, matcher) in expect.json.iter() {
        let found = value.map(|value| path.select(value, |_| Err(None::<Invalid>)));
        let Some(Ok(Selected::One(found))) = found else {
            is_sure = false;
            continue;
        };
        let actual = found.cloned().map_or(Fact::Exists(false), Fact::Equals);
        let expected = bounded(matcher, Shape::One, &Names::default());
        if actual.excludes(&expected) {
            return Some(false);
        }
        is_sure &= actual.implies(&expected);
    }
    is_sure.then_some(true)
}

fn shape(path: &JsonPath) -> Shape {
    match path.select(&Value::Null, |_| Ok::<_, Invalid>("0".into())) {
        Ok(Selected::One(_)) => Shape::One,
        _ => Shape::Query,
    }
}

fn bounded<V: Operand + Serialize>(matcher: &Matcher<V>, shape: Shape, names: &Names<'_>) -> Fact {
    Some(fact(matcher, shape, names))
        .filter(|fact| fact.size() <= MAX_FACT_SIZE)
        .unwrap_or_else(|| Fact::Opaque(names.spell(matcher)))
}

fn fact<V: Operand + Serialize>(matcher: &Matcher<V>, shape: Shape, names: &Names<'_>) -> Fact {
    let known = |rule: &str, json: &Json, make: &dyn Fn(Value) -> Option<Fact>| {
        (names.value(json).and_then(make))
            .unwrap_or_else(|| Fact::Opaque(format!("{rule} {}", names.spell(json))))
    };
    let equals = |operand: &V| {
        known("equals", operand.json(), &|value| match value {
            // It may stand for all the values, or for the only one.
            Value::Array(_) if shape != Shape::One || V::AS_TYPED => None,
            value if V::AS_TYPED => Some(Fact::Equals(as_text(&value).into())),
            value => Some(Fact::Equals(value)),
        })
    };
    let rules = match matcher {
        Matcher::Equals(operand) => return equals(operand),
        Matcher::Rules(rules) => rules,
    };
    let inner = |matcher| fact(matcher, shape, names);
    let mut parts = Vec::from_iter(rules.equals.as_ref().map(equals));
    parts.extend(rules.contains.as_ref().map(|part| {
        known("contains", part.json(), &|part| match part {
            Value::String(part) if V::AS_TYPED => Some(Fact::HasText(part)),
            Value::String(part) if shape == Shape::One => Some(Fact::Contains(part)),
            _ => None,
        })
    }));
    parts.extend(rules.regex.iter().map(|it| Fact::Opaque(format!("regex {}", names.spell(it)))));
    for (rule, bound, side, is_strict) in [
        ("min", &rules.min, Ordering::Greater, false),
        ("above", &rules.above, Ordering::Greater, true),
        ("max", &rules.max, Ordering::Less, false),
        ("below", &rules.below, Ordering::Less, true),
    ] {
        let make = |limit: Value| Some(Fact::Bound { limit: number(&limit)?, side, is_strict });
        parts.extend(bound.iter().map(|bound| known(rule, bound, &make)));
    }
    parts.extend(rules.subset.iter().map(|it| known("subset", it, &|it| Some(Fact::Subset(it)))));
    parts
        .extend(rules.count.iter().map(|count| Fact::Count(fact(count, Shape::One, names).into())));
    let opaque = |rule: &str, spelling| Fact::Opaque(format!("{rule} {spelling}"));
    parts.extend(rules.length.iter().map(|it| opaque("length", names.spell(it))));
    parts.extend(rules.before.iter().map(|it| opaque("before", names.spell(it))));
    parts.extend(rules.after.iter().map(|it| opaque("after", names.spell(it))));
    parts.extend(rules.base64.iter().map(|it| opaque("base64", names.spell(it))));
    parts.extend(rules.schema.iter().map(|it| opaque("schema", names.spell(it))));
    parts.extend(rules.exists.map(Fact::Exists));
    parts.extend(rules.kind.map(Fact::Type));
    parts.extend(rules.not.iter().map(|not| Fact::Not(inner(not).into())));
    parts.extend(rules.all_of.iter().map(inner));
    if !rules.any_of.is_empty() {
        parts.push(Fact::Any(rules.any_of.iter().map(inner).collect()));
    }
    match <[Fact; 1]>::try_from(parts) {
        Ok([only]) => only,
        Err(parts) => Fact::All(parts),
    }
}
