//! Judges business traffic, against a baseline and against monitors' rules. No I/O, and no clock.
//!
//! An agent's [`Collector`] reduces exchanges to [`Traffic`]. The coordinator folds the paths of that
//! into routes, and [`judge`]s each against the [`Baseline`], which is all that is stored.

mod baseline;
mod collect;
mod fold;
mod judge;
mod latency;
mod monitor;
mod names;
mod route;
mod shape;
mod statistics;
mod status;
#[cfg(test)]
mod tests;
mod worsening;

pub use baseline::Baseline;
pub use collect::{Body, Collector, CollectorTerms, Seen, Traffic};
pub use judge::{Judgement, judge};
pub use monitor::{Event, EventKind, Events, MonitorLog, MonitorTerms};
pub use names::{is_field_name, is_route_word};
pub use status::Status;
