//! Bounds on the number of testers placed and on profit.

mod capacity_bound;
mod multipliers;
mod prices;

pub(crate) use capacity_bound::CapacityBound;
pub(crate) use prices::Prices;

/// Far above the rounding error of any sum here, relative to the size of its terms. Bounds give up this much.
pub(crate) const ROUNDING: f64 = 1e-9;
