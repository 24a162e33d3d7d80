//! Exact comparison of JSON values.

use std::mem::discriminant;

use serde_json::Value;

use super::number::{Decimal, is_number};

/// A number, or text that spells one, as a header does.
pub fn number(value: &Value) -> Option<Decimal> {
    Decimal::of(value).or_else(|| Decimal::parse(value.as_str()?.trim()))
}

pub fn equal(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Array(actual), Value::Array(expected)) => all_equal(actual.iter(), expected),
        (Value::Object(actual), Value::Object(expected)) => {
            actual.len() == expected.len()
                && (expected.iter())
                    .all(|(key, value)| actual.get(key).is_some_and(|own| equal(own, value)))
        }
        _ if actual == expected => true,
        _ => Decimal::of(actual).is_some_and(|actual| Some(actual) == Decimal::of(expected)),
    }
}

pub fn all_equal<'a>(actual: impl ExactSizeIterator<Item = &'a Value>, expected: &[Value]) -> bool {
    actual.len() == expected.len() && actual.zip(expected).all(|(own, value)| equal(own, value))
}

/// Whether a difference would be one of value. If the types differ, the test has mistaken the
/// reply's shape. Anything can be compared with an expected `null`.
pub fn comparable(actual: &Value, expected: &Value) -> bool {
    let inner = |(own, value): (&Value, &Value)| own.is_null() || comparable(own, value);
    match (actual, expected) {
        (Value::Array(actual), Value::Array(expected)) => actual.iter().zip(expected).all(inner),
        (Value::Object(actual), Value::Object(expected)) => {
            expected.iter().filter_map(|(key, value)| Some((actual.get(key)?, value))).all(inner)
        }
        _ if expected.is_null() => true,
        _ if is_number(actual) || is_number(expected) => is_number(actual) && is_number(expected),
        _ => discriminant(actual) == discriminant(expected),
    }
}

/// Whether `actual` has the keys that `expected` has, whatever their values. If not, the test may
/// have mistyped one. Of a list's elements, one with the keys is enough.
pub fn has_keys(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => expected
            .iter()
            .all(|(key, value)| actual.get(key).is_some_and(|own| has_keys(own, value))),
        (Value::Array(actual), Value::Array(expected)) if !actual.is_empty() => {
            expected.iter().all(|value| actual.iter().any(|own| has_keys(own, value)))
        }
        _ => true,
    }
}

/// Whether `actual` has all that `expected` has. Each expected element needs one of its own.
pub fn includes(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => expected
            .iter()
            .all(|(key, value)| actual.get(key).is_some_and(|own| includes(own, value))),
        (Value::Array(actual), Value::Array(expected)) if expected.len() <= actual.len() => {
            // An element with as many candidates as there are expected elements can always be
            // matched.
            let candidates = expected.iter().map(|value| {
                let fitting = actual.iter().enumerate().filter(|(_, own)| includes(own, value));
                fitting.map(|(index, _)| index).take(expected.len()).collect()
            });
            can_pair(&candidates.collect::<Vec<_>>(), actual.len())
        }
        _ => equal(actual, expected),
    }
}

/// Bipartite matching by augmenting paths: gives each expected element one of its candidates.
fn can_pair(candidates: &[Vec<usize>], places: usize) -> bool {
    let mut holders: Vec<Option<usize>> = vec![None; places];
    let mut held: Vec<Option<usize>> = vec![None; candidates.len()];
    (0..candidates.len()).all(|newcomer| {
        let mut wanted_by = std::collections::HashMap::new();
        let mut seekers = vec![newcomer];
        while let Some(seeker) = seekers.pop() {
            for &place in &candidates[seeker] {
                if *wanted_by.entry(place).or_insert(seeker) != seeker {
                    continue;
                }
                if let Some(holder) = holders[place] {
                    seekers.push(holder);
                    continue;
                }
                let mut free = Some(place);
                while let Some((place, &mover)) =
                    free.and_then(|place| Some((place, wanted_by.get(&place)?)))
                {
                    holders[place] = Some(mover);
                    free = held[mover].replace(place);
                }
                return true;
            }
        }
        false
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hall's theorem: a pairing exists unless some seekers together have too few candidates.
    #[test]
    fn pairing_is_found_whenever_there_is_one() {
        for graph in 0..1u32 << 16 {
            let wants = |seeker: usize| (graph >> (4 * seeker)) & 15;
            let members = |set: u32| (0..4).filter(move |bit| set >> bit & 1 == 1);
            let exists = (0..16u32).all(|group| {
                members(group).fold(0, |all, seeker| all | wants(seeker)).count_ones()
                    >= group.count_ones()
            });
            let candidates: Vec<_> =
                (0..4).map(|seeker| members(wants(seeker)).collect()).collect();
            assert_eq!(can_pair(&candidates, 4), exists, "{candidates:?}");
        }
    }
}
