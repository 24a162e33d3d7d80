//! Numbers as YAML spells them.

use insitu_model::step::number::{Decimal, marked};
use serde::de::Visitor;

use super::Error;

pub(super) enum Number {
    Integer(i128),
    Float(f64),
}

/// The number that an unquoted scalar stands for. Digits with a leading zero, such as `007`, are text.
pub(super) fn number(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'.', ..] if matches!(&unsigned[1..], "inf" | "Inf" | "INF" | "nan" | "NaN" | "NAN") => {
            return Some(Number::Float(f64::NAN));
        }
        [b'0', b'x', ..] => (16, &unsigned[2..]),
        [b'0', b'o', ..] => (8, &unsigned[2..]),
        [b'0', b'b', ..] => (2, &unsigned[2..]),
        [b'0', rest @ ..] if !rest.is_empty() && rest.iter().all(u8::is_ascii_digit) => {
            return None;
        }
        [b'0'..=b'9' | b'.', ..] => (10, unsigned),
        _ => return None,
    };
    match i128::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with(['-', '+'])) {
        Some(whole) => Some(Number::Integer(if text.starts_with('-') { -whole } else { whole })),
        None => text.parse().ok().filter(|float: &f64| float.is_finite()).map(Number::Float),
    }
}

/// The marked form of a number that 64 bits would round or respell.
pub(super) fn as_typed(text: &str) -> Option<String> {
    match number(text)? {
        Number::Integer(whole) if i64::try_from(whole).is_ok() => None,
        Number::Integer(whole) => marked(&whole.to_string()),
        Number::Float(_) if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
            marked(text)
        }
        // JSON has no `+1.5` or `.5`.
        Number::Float(_) => marked(&Decimal::parse(text)?.to_string()),
    }
}

pub(super) fn visit_number<'de, V: Visitor<'de>>(
    number: Number,
    visitor: V,
) -> Result<V::Value, Error> {
    match number {
        Number::Integer(whole) if let Ok(whole) = u64::try_from(whole) => visitor.visit_u64(whole),
        Number::Integer(whole) if let Ok(whole) = i64::try_from(whole) => visitor.visit_i64(whole),
        Number::Float(float) if float.is_finite() => visitor.visit_f64(float),
        _ => Err(Error::new("this number does not fit in 64 bits", "put quotes around it")),
    }
}
