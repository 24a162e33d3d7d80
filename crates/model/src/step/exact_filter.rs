//! JSONPath filters on long numbers.
//!
//! The library compares numbers as floats, so it takes two long ids for one. It is given stand-ins
//! that are floats, and that are equal and ordered just as the numbers are.

use std::{cell::RefCell, collections::BTreeMap};

use serde_json::Value;
use serde_json_path::{JsonPath, PathElement};

use super::number::{Decimal, any_leaf, is_long, map_leaves, read, replace_numbers};

pub(super) fn has_long_number(root: &Value) -> bool {
    any_leaf(root, &is_long)
}

pub(super) fn has_long_literal(path: &str) -> bool {
    let mut found = false;
    replace_literals(path, |literal| {
        found |= read(literal.as_bytes(), false).is_ok_and(|value| is_long(&value));
        None
    });
    found
}

/// Leaves indexes and slices alone: a literal stands beside a comparison.
fn replace_literals(path: &str, mut change: impl FnMut(&str) -> Option<String>) -> String {
    let signs = ['=', '!', '<', '>'];
    let replaced = replace_numbers(path, |number, at| {
        let (before, after) = (path.get(..at)?, path.get(at + number.len()..)?);
        (before.trim_end().ends_with(signs) || after.trim_start().starts_with(signs))
            .then(|| change(number))?
    });
    replaced.into()
}

pub(super) fn select<'a>(path: &str, root: &'a Value) -> Option<Vec<&'a Value>> {
    let numbers = RefCell::new(BTreeMap::new());
    let note = |number: Option<Decimal>| numbers.borrow_mut().extend(number.map(|it| (it, 0.0)));
    any_leaf(root, &|leaf| {
        note(Decimal::of(leaf));
        false
    });
    replace_literals(path, |literal| {
        note(Decimal::parse(literal));
        None
    });
    let (mut stand_ins, mut previous) = (numbers.into_inner(), f64::MIN);
    for (number, float) in &mut stand_ins {
        previous = number.to_f64().max(previous.next_up());
        *float = previous;
    }
    let stand_in = |number: Decimal| stand_ins.get(&number).map(|&float| Value::from(float));
    let path =
        replace_literals(path, |literal| Some(stand_in(Decimal::parse(literal)?)?.to_string()));
    let copy = map_leaves(root, &|leaf| stand_in(Decimal::of(leaf)?));
    let found = JsonPath::parse(&path).ok()?.query_located(&copy);
    let originals = found.locations().map(|location| {
        location.iter().try_fold(root, |value, step| match step {
            PathElement::Name(name) => value.get(name),
            PathElement::Index(index) => value.get(index),
        })
    });
    originals.collect()
}
