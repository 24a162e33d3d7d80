//! The coordinator: it knows the nodes, plans and drives runs, and keeps their history.
//!
//! Each module imports only those listed before it.

mod error;

mod files;

mod webhook;

mod access;

mod registry;

mod calls;

mod scheduler;

mod triggers;

mod history;

mod catalog;

mod api;

mod embedded;

mod server;

pub use access::{Policy, TlsOptions};
pub use embedded::Embedded;
pub use error::Error;
pub use server::{Server, Settings};
