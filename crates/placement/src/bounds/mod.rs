//! What no assignment can beat.

mod census;
mod prices;

pub(crate) use census::Census;
pub(crate) use prices::Prices;

/// Far above the rounding error of any sum here, relative to the size of its terms. Bounds give up this much.
pub(crate) const ROUNDING: f64 = 1e-9;
