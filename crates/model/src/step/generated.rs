//! The variables that need no capture: UUIDs and the time. Also reads the times that replies hold.

use jiff::{
    SignedDuration, Timestamp,
    civil::DateTime,
    fmt::rfc2822::{DateTimeParser, DateTimePrinter},
    tz::TimeZone,
};
use serde_json::Value;

use super::compare::number;
use crate::Period;

/// As seconds, this Unix time is in the year 5138. As milliseconds, it is in 1973.
const FIRST_IN_MILLISECONDS: f64 = 1e11;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Generated<'a> {
    /// `uuid`, which is new in each step.
    NewUuid,
    /// `uuid.NAME`, which stays the same.
    NamedUuid(&'a str),
    /// Such as `now`, `now.date` or `now.unix-1h`.
    Time(TimeFormat, SignedDuration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimeFormat {
    Rfc3339,
    Date,
    Http,
    Seconds,
    Milliseconds,
}

impl<'a> Generated<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        if let Some(label) = name.strip_prefix("uuid.") {
            return Some(Self::NamedUuid(label));
        }
        let (base, offset) = name.split_at(name.find(['+', '-']).unwrap_or(name.len()));
        let format = match base {
            "uuid" if offset.is_empty() => return Some(Self::NewUuid),
            "now" => TimeFormat::Rfc3339,
            "now.date" => TimeFormat::Date,
            "now.http" => TimeFormat::Http,
            "now.unix" => TimeFormat::Seconds,
            "now.unix_ms" => TimeFormat::Milliseconds,
            _ => return None,
        };
        let Some((sign, length)) = offset.split_at_checked(1) else {
            return Some(Self::Time(format, SignedDuration::ZERO));
        };
        let length = SignedDuration::try_from(*length.parse::<Period>().ok()?).ok()?;
        Some(Self::Time(format, if sign == "-" { -length } else { length }))
    }
}

impl TimeFormat {
    pub fn write(self, time: Timestamp) -> Value {
        match self {
            Self::Rfc3339 => format!("{time:.3}").into(),
            Self::Date => time.strftime("%F").to_string().into(),
            Self::Http => DateTimePrinter::new().timestamp_to_rfc9110_string(&time).ok().into(),
            Self::Seconds => time.as_second().into(),
            Self::Milliseconds => time.as_millisecond().into(),
        }
    }
}

/// RFC 3339, an HTTP date or a Unix time. One without an offset is in UTC, and a date is its start.
pub fn time_in(value: &Value) -> Option<Timestamp> {
    let text = value.as_str().unwrap_or_default().trim();
    // Eight digits are a valid date too, but more likely a Unix time.
    if let Some(unix) = number(value).map(|number| number.to_f64()) {
        let scale = if unix.abs() < FIRST_IN_MILLISECONDS { 1e6 } else { 1e3 };
        return Timestamp::from_microsecond((unix * scale).round() as i64).ok();
    }
    (text.parse().ok())
        .or_else(|| TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
        .or_else(|| DateTimeParser::new().parse_timestamp(text).ok())
}
