//! A node's past, as shares of each resource.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BATTERY, CPU, DISK, MEMORY, NodeStatus, Usage};

/// The resources that have a history, in the order of [`Levels`].
pub const MEASURED: [&str; 4] = [CPU, MEMORY, DISK, BATTERY];

/// Out of [`Level::WHOLE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u16; 3]", into = "[u16; 3]")]
pub struct Level {
    pub business: u16,
    pub reserved: u16,
    pub keep_free: u16,
}

impl Level {
    pub const WHOLE: u16 = 10_000;
}

impl From<[u16; 3]> for Level {
    fn from([business, reserved, keep_free]: [u16; 3]) -> Self {
        Self { business, reserved, keep_free }
    }
}

impl From<Level> for [u16; 3] {
    fn from(level: Level) -> Self {
        [level.business, level.reserved, level.keep_free]
    }
}

pub type Levels = [Option<Level>; 4];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample<L = Levels> {
    /// The end of the time that it stands for, in milliseconds since 1970.
    pub at: u64,
    pub levels: L,
}

impl Sample {
    pub fn of(node: &NodeStatus, at: u64) -> Self {
        let level = |resource| Some(Usage::of(node, resource)?.shares(Level::WHOLE).into());
        Self { at, levels: MEASURED.map(level) }
    }

    /// Business is averaged. Of reservations the peak is kept, so that no test is thinned away.
    pub fn merge(samples: &[Self]) -> Option<Self> {
        let level = |resource: usize| {
            let levels = || samples.iter().filter_map(|sample| sample.levels[resource]);
            let sum: usize = levels().map(|level| usize::from(level.business)).sum();
            Some(Level {
                business: sum.checked_div(levels().count())? as u16,
                reserved: levels().map(|level| level.reserved).max()?,
                keep_free: levels().next_back()?.keep_free,
            })
        };
        Some(Self { at: samples.last()?.at, levels: std::array::from_fn(level) })
    }
}

/// How far back a history goes. The longer, the coarser.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[schemars(inline)]
pub enum Span {
    #[default]
    #[serde(rename = "5m")]
    Minutes,
    #[serde(rename = "6h")]
    Hours,
    #[serde(rename = "7d")]
    Days,
}

impl Span {
    pub const ALL: [Self; 3] = [Self::Minutes, Self::Hours, Self::Days];

    pub fn step_ms(self) -> u64 {
        [2, 120, 3600][self as usize] * 1000
    }

    pub fn length_ms(self) -> u64 {
        [300, 6 * 3600, 7 * 24 * 3600][self as usize] * 1000
    }

    pub fn key(self) -> &'static str {
        ["5m", "6h", "7d"][self as usize]
    }

    pub fn name(self) -> &'static str {
        ["5 minutes", "6 hours", "7 days"][self as usize]
    }
}
