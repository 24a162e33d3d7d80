//! Exact comparison of JSON values.

use std::{cmp::Ordering, mem::discriminant};

use serde_json::{Number, Value};

/// Integers are never rounded through a float: 2^53 + 1 differs from 2^53.
pub fn order(left: &Number, right: &Number) -> Option<Ordering> {
    // The cast saturates far beyond the 64 bits that a JSON integer has here.
    let mixed = |whole: i128, float: f64| {
        Some(whole.cmp(&(float.trunc() as i128)).then(0f64.partial_cmp(&(float.fract() + 0.0))?))
    };
    match (left.as_i128(), right.as_i128()) {
        (Some(left), Some(right)) => Some(left.cmp(&right)),
        (Some(left), None) => mixed(left, right.as_f64()?),
        (None, Some(right)) => mixed(right, left.as_f64()?).map(Ordering::reverse),
        (None, None) => left.as_f64()?.partial_cmp(&right.as_f64()?),
    }
}

/// A number, or text that spells one, as a header does.
pub fn number(value: &Value) -> Option<Number> {
    value.as_number().cloned().or_else(|| value.as_str()?.trim().parse().ok())
}

pub fn equal(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Number(actual), Value::Number(expected)) => {
            order(actual, expected) == Some(Ordering::Equal)
        }
        (Value::Array(actual), Value::Array(expected)) => all_equal(actual.iter(), expected),
        (Value::Object(actual), Value::Object(expected)) => {
            actual.len() == expected.len()
                && (expected.iter())
                    .all(|(key, value)| actual.get(key).is_some_and(|own| equal(own, value)))
        }
        _ => actual == expected,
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
        _ => expected.is_null() || discriminant(actual) == discriminant(expected),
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

    #[test]
    fn integers_and_floats_are_ordered_exactly() {
        let rising = "-1e300 -9223372036854775808 -1.5 -1 -0.5 0 0.5 9007199254740992.0 9007199254740993 \
                      18446744073709551615 18446744073709551616 1e300";
        let rising: Vec<Number> = rising.split(' ').map(|text| text.parse().unwrap()).collect();
        for (i, left) in rising.iter().enumerate() {
            for (j, right) in rising.iter().enumerate() {
                assert_eq!(order(left, right), Some(i.cmp(&j)), "{left} {right}");
            }
        }
    }
}
