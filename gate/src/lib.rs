//! The gate: a small proxy in front of a component that can hold business traffic and divert test
//! traffic, and the client through which an agent drives it.

mod client;
mod config;
mod error;
mod folder;
mod proof;
mod proxy;
pub mod tag;
mod terms;

pub use client::{Control, Info, Lease, Registration, discover};
pub use config::{Config, Identity, Protocol};
pub use error::Error;
pub use terms::{Report, Route, Terms, Witness};
