#![allow(clippy::unwrap_used)]

mod behaviour;
mod file;
mod network;
mod properties;
mod random;
