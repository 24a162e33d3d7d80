//! Isolation on one node, with real processes, real gates and the real Docker Engine.
#![cfg(test)]

mod containers;
#[path = "../fixtures/mod.rs"]
mod fixtures;
mod gates;
mod leftovers;
mod node;
mod processes;
mod stubs;
