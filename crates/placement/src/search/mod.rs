//! Local search through overloaded states, with a penalty that adapts for each resource of each node.

mod anneal;
mod chain;
mod menu;
mod penalties;
mod repair;
mod state;
mod trade;

pub(crate) use anneal::anneal;
pub(crate) use menu::Menu;
pub(crate) use repair::squeeze;
