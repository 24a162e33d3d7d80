//! JSON numbers of any length, as they are spelt.
//!
//! A `Value` holds 64 bits of a number. One that it would round or respell is held as text behind
//! [`MARK`] instead. The `arbitrary_precision` feature of serde_json is no way out: it changes how
//! every crate in the build reads floats, and JSONPath filters round all the same.

use std::{borrow::Cow, cmp::Ordering, fmt, sync::LazyLock};

use regex::{Captures, Regex};
use serde::de::IgnoredAny;
use serde_json::{Number, Value};

/// A noncharacter, which Unicode keeps for a program's own use.
const MARK: char = '\u{fdd0}';
/// A float keeps any number of up to 15 digits apart from its neighbours.
const SAFE_DIGITS: usize = 15;
/// Quoted text, a word, or a number.
const TOKEN: &str = r#"(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[A-Za-z_[:^ascii:]][0-9A-Za-z_[:^ascii:]]*|-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"#;

/// The value 0.`digits` × 10^`exponent`. Equal numbers have equal fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decimal {
    /// Against zero.
    sign: Ordering,
    exponent: i64,
    digits: String,
}

impl Decimal {
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, power) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let (all, power) = ([whole, fraction].concat(), power.parse::<i64>().ok()?);
        if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let digits = all.trim_start_matches('0');
        if digits.is_empty() {
            return Some(Self { sign: Ordering::Equal, exponent: 0, digits: String::new() });
        }
        Some(Self {
            sign: if text.starts_with('-') { Ordering::Less } else { Ordering::Greater },
            exponent: power.checked_add(digits.len() as i64 - fraction.len() as i64)?,
            digits: digits.trim_end_matches('0').into(),
        })
    }

    /// `None` for any value but a number.
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Number(number) => Self::parse(&number.to_string()),
            other => Self::parse(digits(other)?),
        }
    }

    pub fn is_integer(&self) -> bool {
        self.exponent >= self.digits.len() as i64
    }

    /// `None` if the divisor is zero or has more than 37 digits.
    pub fn is_multiple_of(&self, divisor: &Self) -> Option<bool> {
        let modulus = divisor.digits.parse::<u128>().ok().filter(|it| *it < 10u128.pow(37))?;
        let last_place = |it: &Self| i128::from(it.exponent) - it.digits.len() as i128;
        let Ok(zeros) = usize::try_from(last_place(self) - last_place(divisor)) else {
            return Some(self.sign.is_eq());
        };
        // The modulus has fewer than 128 twos and fives, so more zeros change nothing.
        let digits = self.digits.bytes().chain(std::iter::repeat_n(b'0', zeros.min(128)));
        Some(digits.fold(0, |rest, digit| (rest * 10 + u128::from(digit - b'0')) % modulus) == 0)
    }

    /// The nearest float, with room left above it.
    pub fn to_f64(&self) -> f64 {
        self.to_string().parse().unwrap_or(0f64).clamp(-1e308, 1e308)
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let size = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        self.sign.cmp(&other.sign).then(if self.sign.is_lt() { size.reverse() } else { size })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sign, exponent, digits } = self;
        f.write_str(if sign.is_lt() { "-" } else { "" })?;
        let places = exponent.unsigned_abs() as usize;
        match exponent {
            _ if sign.is_eq() => f.write_str("0"),
            1..=40 if self.is_integer() => write!(f, "{digits:0<places$}"),
            1..=40 => write!(f, "{}.{}", &digits[..places], &digits[places..]),
            -40..=0 => write!(f, "0.{}{digits}", "0".repeat(places)),
            _ => write!(f, "0.{digits}e{exponent}"),
        }
    }
}

/// The marked form of a JSON number, if a `Value` would not write it back as it is.
pub fn marked(spelling: &str) -> Option<String> {
    let is_kept = spelling.parse::<Number>().is_ok_and(|number| number.to_string() == spelling);
    (!is_kept && is_json_number(spelling)).then(|| format!("{MARK}{spelling}"))
}

fn is_json_number(text: &str) -> bool {
    text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        && text.ends_with(|c: char| c.is_ascii_digit())
        && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// The number that this text is the marked form of.
pub fn unmarked(text: &str) -> Option<&str> {
    text.strip_prefix(MARK).filter(|rest| is_json_number(rest))
}

fn digits(value: &Value) -> Option<&str> {
    unmarked(value.as_str()?)
}

pub fn is_number(value: &Value) -> bool {
    value.is_number() || digits(value).is_some()
}

/// As `Value::as_str`, which would take a marked number for text.
pub fn string(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| unmarked(text).is_none())
}

/// Text as it is, and any other value as JSON.
pub fn as_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => unmarked(text).unwrap_or(text).into(),
        other => write(other).into(),
    }
}

/// As `Value::to_string`, with each marked number as its digits.
pub fn write(value: &Value) -> String {
    let json = value.to_string();
    if !json.contains(MARK) {
        return json;
    }
    let unmark = |token: &str, _| Some(unmarked(token.get(1..token.len() - 1)?)?.to_owned());
    replace_tokens(&json, unmark).into()
}

/// Without `keeps_spelling`, `1.10` may be read as 1.1, which saves a second pass.
pub fn read(json: &[u8], keeps_spelling: bool) -> serde_json::Result<Value> {
    let quick = serde_json::from_slice(json);
    let is_exact = |value: &Value| {
        !any_leaf(value, &Value::is_f64) || !(keeps_spelling || may_have_long_number(json))
    };
    if quick.as_ref().is_ok_and(is_exact) {
        return quick;
    }
    // Marking could make valid JSON of what is none, as of a number in place of a key.
    let is_json = |text: &&str| quick.is_ok() || serde_json::from_str::<IgnoredAny>(text).is_ok();
    let Some(text) = str::from_utf8(json).ok().filter(is_json) else { return quick };
    serde_json::from_str(&replace_numbers(text, |number, _| {
        Some(format!("\"{}\"", marked(number)?))
    }))
}

/// For a library that knows no mark: each marked number becomes the nearest float.
pub fn rounded(value: &Value) -> Cow<'_, Value> {
    if !any_leaf(value, &|leaf| digits(leaf).is_some()) {
        return Cow::Borrowed(value);
    }
    Cow::Owned(map_leaves(value, &|leaf| Some(Decimal::parse(digits(leaf)?)?.to_f64().into())))
}

fn may_have_long_number(json: &[u8]) -> bool {
    let has_large_exponent = |four: &[u8]| {
        matches!(four, [b'e' | b'E' | b'+' | b'-', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9'])
    };
    json.split(|byte| !matches!(byte, b'0'..=b'9' | b'.')).any(|run| run.len() > SAFE_DIGITS)
        || json.windows(4).any(has_large_exponent)
}

/// Whether a float could mistake it for another number.
pub fn is_long(value: &Value) -> bool {
    let is_large = |whole: i128| whole.unsigned_abs() >= 10u128.pow(SAFE_DIGITS as u32);
    digits(value).is_some() || value.as_number().and_then(Number::as_i128).is_some_and(is_large)
}

pub fn any_leaf(value: &Value, is_it: &dyn Fn(&Value) -> bool) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| any_leaf(item, is_it)),
        Value::Object(members) => members.values().any(|member| any_leaf(member, is_it)),
        leaf => is_it(leaf),
    }
}

pub fn map_leaves(value: &Value, change: &dyn Fn(&Value) -> Option<Value>) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| map_leaves(item, change)).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, member)| (key, map_leaves(member, change))).collect()
        }
        leaf => change(leaf).unwrap_or_else(|| leaf.clone()),
    }
}

/// In JSON or a JSONPath. `change` gets each number and where it starts.
pub(super) fn replace_numbers(
    text: &str,
    mut change: impl FnMut(&str, usize) -> Option<String>,
) -> Cow<'_, str> {
    replace_tokens(text, |token, at| {
        token.starts_with(|c: char| c == '-' || c.is_ascii_digit()).then(|| change(token, at))?
    })
}

fn replace_tokens(
    text: &str,
    mut change: impl FnMut(&str, usize) -> Option<String>,
) -> Cow<'_, str> {
    static TOKENS: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(TOKEN).ok());
    let Some(tokens) = &*TOKENS else { return text.into() };
    tokens.replace_all(text, |found: &Captures<'_>| {
        let token = found.get_match();
        change(token.as_str(), token.start()).unwrap_or_else(|| token.as_str().into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_ordered_exactly_and_written_so_that_they_read_back() {
        let rising = "-1e999 -9223372036854775808 -1.5 -1 -0.05 0 1e-999 0.5 1000 \
                      1000.000000000000000009 9007199254740992.0 9007199254740993 \
                      18446744073709551616 123456789012345678901 1e300";
        let rising: Vec<_> = rising.split(' ').map(|text| Decimal::parse(text).unwrap()).collect();
        for (i, left) in rising.iter().enumerate() {
            assert_eq!(Decimal::parse(&left.to_string()).as_ref(), Some(left));
            for (j, right) in rising.iter().enumerate() {
                assert_eq!(left.cmp(right), i.cmp(&j), "{left} {right}");
            }
        }
        assert_eq!(Decimal::parse("-0.0"), Decimal::parse("0e5"));
        assert_eq!(Decimal::parse("1.10e2"), Decimal::parse("110"));
    }

    #[test]
    fn json_keeps_its_numbers_and_its_texts() {
        let json = r#"{"it's 1.10":[1.10,-0,1e2,1e999,123456789012345678901,7,"\"2.50"]}"#;
        assert_eq!(write(&read(json.as_bytes(), true).unwrap()), json);
        for long in ["1e-999", "0.10000000000000000001", "18446744073709551616"] {
            assert_eq!(write(&read(long.as_bytes(), false).unwrap()), long);
        }
        assert!(read(b"{1.10: 1}", true).is_err());
    }
}
