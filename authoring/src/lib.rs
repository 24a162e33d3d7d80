//! Helps people write system files.

mod starter;

pub use starter::starter;
