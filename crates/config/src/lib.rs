//! Loads YAML, and reports each error with its place, cause and remedy.
//!
//! [`yaml`] is the one loader: system files, imports, placement problems and plan files all use it.

mod diagnostic;
mod edit;
mod file;
mod load;
mod schema;
pub mod yaml;

pub use diagnostic::{Diagnostic, LoadError, Sources};
pub use edit::NotEditable;
pub use file::{MAX_FILES, read_limited, read_text};
pub use load::{Loaded, load, load_with, read_definition};
pub use schema::schema;
