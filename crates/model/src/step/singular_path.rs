//! JSONPaths of names and indexes alone, which may be spelt more freely than RFC 9535 allows.
//!
//! Stored systems depend on both what is accepted here and what is not, so the grammar is fixed.

use std::{fmt::Write, sync::LazyLock};

use derive_more::Display;
use regex::Regex;
use serde_json::Value;

/// The largest index that the RFC allows. No list is that long.
const MAX_INDEX: i64 = (1 << 53) - 1;

/// One of: a name after a dot, a name in double quotes, one in single quotes, an index.
const SEGMENT: &str = r#"(?x) ^(?:
    \. ( [0-9A-Za-z_@$\-[:^ascii:]]+ )
  | \[ \s* (?: ( "(?:\\.|[^"\\])*" ) | '( [^'\\]* )' | ( [+-]?[0-9]+ ) ) \s* \]
)"#;

pub(super) struct SingularPath {
    /// The same path as the RFC spells it.
    pub standard: String,
    pub deviation: Option<Deviation>,
}

/// A spelling that release 0.1.0 accepted, and that a file may no longer have. `$.trace-id`,
/// `$.@type` and `$.$ref` are none, as most tools accept them.
#[derive(Clone, Copy, Display)]
pub(super) enum Deviation {
    /// `$.items.0` looks like an index and is none.
    #[display("a name after `.` starts with a digit")]
    DigitAfterDot,
    #[display("RFC 9535 forbids what is between the brackets")]
    InBrackets,
}

impl Deviation {
    pub fn remedy(self) -> &'static str {
        match self {
            Self::DigitAfterDot => "write [0] for an index, or ['0'] for a key",
            Self::InBrackets => r#"write an index like [1] or [-1], and a key like ["a\tb"]"#,
        }
    }
}

impl SingularPath {
    /// `None` for a path of any other kind.
    pub fn read(path: &str) -> Option<Self> {
        static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(SEGMENT).ok());
        let mut rest = path.strip_prefix('$')?;
        let (mut standard, mut deviation) = (String::from("$"), None);
        while !rest.is_empty() {
            let found = PATTERN.as_ref()?.captures(rest)?;
            let group = |number| found.get(number).map(|group| group.as_str());
            let selector = if let Some(name) = group(1).or(group(3)) {
                Value::from(name)
            } else if let Some(quoted) = group(2) {
                serde_json::from_str(quoted).ok()?
            } else {
                group(4)?.parse::<i64>().ok()?.clamp(-MAX_INDEX, MAX_INDEX).into()
            };
            let _ = write!(standard, "[{selector}]");
            let segment;
            (segment, rest) = rest.split_at_checked(found.get(0)?.end())?;
            deviation = deviation.or_else(|| deviation_of(segment));
        }
        Some(Self { standard, deviation })
    }
}

fn deviation_of(segment: &str) -> Option<Deviation> {
    match segment.as_bytes() {
        [b'.', first, ..] => first.is_ascii_digit().then_some(Deviation::DigitAfterDot),
        _ => serde_json_path::JsonPath::parse(&format!("${segment}"))
            .is_err()
            .then_some(Deviation::InBrackets),
    }
}
