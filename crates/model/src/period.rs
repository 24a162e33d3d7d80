use std::{str::FromStr, time::Duration};

use derive_more::{Deref, Display};

use crate::{Invalid, invalid, text_form::text_form};

/// Keeps every sum of periods and instants far from overflow.
const MAX_PERIOD: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// A length of time, written with its unit: `150ms`, `2s`, `1m 30s`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Deref)]
#[display("{}", humantime::format_duration(*_0))]
pub struct Period(pub Duration);

text_form!(Period, "A length of time, such as 150ms, 2s or 1m 30s");

impl Period {
    pub const fn from_millis(millis: u64) -> Self {
        Self(Duration::from_millis(millis))
    }
}

impl FromStr for Period {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match humantime::parse_duration(&text.trim().to_lowercase()) {
            Ok(duration) if duration <= MAX_PERIOD => Ok(Self(duration)),
            Ok(_) => Err(invalid!(
                "`{text}` is longer than the limit of one year",
                "write a shorter time"
            )),
            Err(_) => Err(invalid!(
                "`{text}` is not a length of time",
                "write a number and a unit, such as 150ms, 2s or 5m"
            )),
        }
    }
}
