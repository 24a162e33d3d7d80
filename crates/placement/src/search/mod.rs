//! Local search through overloaded states, with a penalty that adapts for each resource of each node.

mod anneal;
mod chain;
mod penalties;
mod priced_slots;
mod repair;
mod state;
mod trade;

pub(crate) use anneal::anneal;
pub(crate) use priced_slots::PricedSlots;
pub(crate) use repair::place_more;
