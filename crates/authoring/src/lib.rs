//! Helps people write system files.

mod advice;
pub mod generate;
pub mod import;
pub mod review;
mod starter;
mod yaml;

pub use advice::{Advice, Mend, advise};
pub use starter::starter;
