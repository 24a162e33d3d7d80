//! The gate: a small proxy in front of a component that can hold business traffic and divert test
//! traffic, and the client through which an agent drives it.
//!
//! `proxy` forwards and knows nothing of tests. `server` and `tagging proxy` decide what it forwards
//! where. `client` is the agent's side of the control socket.

mod client;
mod config;
mod error;
mod folder;
mod proof;
mod proxy;
mod server;
pub mod tag;
mod tagging_proxy;
mod terms;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use client::{Control, Info, Lease, Registration, Routing, Tap, discover, view};
pub use config::{Config, Identity, Protocol};
pub use error::Error;
pub use ipnet::IpNet;
pub use server::{Certificates, Gate};
pub use tagging_proxy::{Tagging, Writes, tagging_proxy};
pub use terms::{Report, State, Terms};

/// A panic in one request must not stop all later ones.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
