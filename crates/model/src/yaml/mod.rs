//! Reads YAML as people write it, and says where a fault is.
//!
//! `serde_yaml` parses the text into a [`Document`], which keeps each value's position and applies
//! `<<` merges. Typed values are then read from that tree by these rules:
//!
//! - Where a list is expected, one bare value does too, and an empty value is an empty list or map.
//! - Where text is expected, `1.10`, `no` and `007` are the text as typed.
//! - `{{ env.X }}` is filled in. In a `Template`, and in text read through `deserialize_any`, the
//!   value becomes a `{{ "data" }}` piece, so that it is escaped where it is used.
//!
//! `#[serde(untagged)]` and `#[serde(flatten)]` read through a buffer and so lose these rules and
//! the positions. Write a visitor instead.

mod de;
mod error;
mod locate;
mod tree;

pub use error::{Error, Position};
pub use locate::Locator;
pub use tree::{Document, runaway_bracket};

/// Looks up the `X` of `{{ env.X }}`.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;
