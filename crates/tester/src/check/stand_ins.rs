//! Exact numbers for the schema validator, which compares and divides floats.
//!
//! Each number of a schema and a value is replaced by a small one that has the same place in their
//! order, and is whole or a multiple just if the number is. Each divisor gets a prime, and 1 gets 2.
//! A stand-in is half of: the number's rank times all these primes, plus the product of the primes
//! whose divisors divide it.

use std::collections::BTreeSet;

use insitu_model::step::number::{Decimal, any_leaf, is_long, map_leaves, rounded};
use serde_json::Value;

/// With more, a float could not hold a stand-in.
const PRIMES: [u32; 9] = [2, 3, 5, 7, 11, 13, 17, 19, 23];
const BOUNDS: [&str; 4] = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"];
/// The keys under these are names, not keywords.
const NAMED: [&str; 7] = [
    "properties",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
    "$defs",
    "definitions",
    "schemas",
];

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Compared,
    Divisor,
}

/// The numbers of a schema that values are compared with or divided by.
pub struct SchemaNumbers {
    compared: BTreeSet<Decimal>,
    /// The first is 1.
    divisors: Vec<Decimal>,
    needs_stand_ins: bool,
}

impl SchemaNumbers {
    pub fn of(document: &Value) -> Result<Self, &'static str> {
        let (mut compared, mut needs_stand_ins) = (BTreeSet::new(), false);
        let mut divisors = Vec::from_iter(Decimal::parse("1"));
        visit_keywords(&mut document.clone(), &mut |role, operand| {
            needs_stand_ins |= role == Role::Divisor || any_leaf(operand, &is_long);
            match role {
                Role::Compared => collect(operand, &mut compared),
                Role::Divisor => {
                    divisors.extend(Decimal::of(operand).filter(|it| !divisors.contains(it)));
                }
            }
        });
        if divisors.len() > PRIMES.len() {
            return Err("it has more than the limit of 8 different `multipleOf`");
        } else if divisors.iter().any(|it| it.is_multiple_of(it).is_none()) {
            return Err("a `multipleOf` is 0, or has more than the limit of 37 digits");
        }
        Ok(Self { compared, divisors, needs_stand_ins })
    }

    /// `None` if floats give the right answer.
    pub fn stand_ins(&self, values: &[&Value]) -> Option<StandIns<'_>> {
        (self.needs_stand_ins || values.iter().any(|value| any_leaf(value, &is_long))).then(|| {
            let mut numbers = self.compared.clone();
            values.iter().for_each(|value| collect(value, &mut numbers));
            StandIns { rising: Vec::from_iter(numbers), divisors: &self.divisors }
        })
    }
}

pub struct StandIns<'a> {
    rising: Vec<Decimal>,
    divisors: &'a [Decimal],
}

impl StandIns<'_> {
    pub fn in_value(&self, value: &Value) -> Value {
        map_leaves(value, &|leaf| {
            let number = Decimal::of(leaf)?;
            let rank = self.rising.binary_search(&number).ok()?;
            let own = self.product(|divisor| number.is_multiple_of(divisor) == Some(true));
            Some(half(rank as u64 * self.product(|_| true) + own))
        })
    }

    pub fn in_schema(&self, document: &Value) -> Value {
        let mut document = document.clone();
        visit_keywords(&mut document, &mut |role, operand| {
            let mut primes = self.divisors.iter().zip(PRIMES);
            if role == Role::Compared {
                *operand = self.in_value(operand);
            } else if let Some((_, prime)) =
                primes.find(|(divisor, _)| Decimal::of(operand).as_ref() == Some(divisor))
            {
                *operand = half(prime.into());
            }
        });
        rounded(&document).into_owned()
    }

    /// The number behind a stand-in.
    pub fn number(&self, stand_in: f64) -> Option<&Decimal> {
        let doubled = ((stand_in * 2.0) as u64).checked_sub(1)?;
        self.rising.get((doubled / self.product(|_| true)) as usize)
    }

    /// The divisor behind the stand-in of a `multipleOf`.
    pub fn divisor(&self, stand_in: f64) -> Option<&Decimal> {
        self.divisors.get(PRIMES.iter().position(|prime| f64::from(*prime) == stand_in * 2.0)?)
    }

    fn product(&self, counts: impl Fn(&Decimal) -> bool) -> u64 {
        let primes = self.divisors.iter().zip(PRIMES).filter(|(divisor, _)| counts(divisor));
        primes.map(|(_, prime)| u64::from(prime)).product()
    }
}

fn half(doubled: u64) -> Value {
    (doubled as f64 / 2.0).into()
}

fn collect(value: &Value, numbers: &mut BTreeSet<Decimal>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect(item, numbers)),
        Value::Object(members) => members.values().for_each(|member| collect(member, numbers)),
        leaf => numbers.extend(Decimal::of(leaf)),
    }
}

/// Goes through the whole document, as a `$ref` may lead anywhere in it.
fn visit_keywords(schema: &mut Value, visit: &mut dyn FnMut(Role, &mut Value)) {
    if let Value::Array(items) = schema {
        items.iter_mut().for_each(|item| visit_keywords(item, visit));
    }
    for (key, operand) in schema.as_object_mut().into_iter().flatten() {
        let is_number = Decimal::of(operand).is_some();
        match (key.as_str(), operand) {
            ("const" | "enum", operand) => visit(Role::Compared, operand),
            ("multipleOf", operand) if is_number => visit(Role::Divisor, operand),
            (key, operand) if is_number && BOUNDS.contains(&key) => visit(Role::Compared, operand),
            (key, Value::Object(named)) if NAMED.contains(&key) => {
                named.values_mut().for_each(|schema| visit_keywords(schema, visit));
            }
            (_, operand) => visit_keywords(operand, visit),
        }
    }
}
