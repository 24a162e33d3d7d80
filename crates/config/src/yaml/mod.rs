//! Reads and writes YAML.
//!
//! [`parse`] builds a tree of [`Node`]s with positions, resolving aliases and `<<` merges.
//! [`from_str`] reads typed values from that tree by these rules:
//!
//! - Where a list is expected, one bare value does too, and an empty value is an empty list or map.
//! - Where text is expected, `1.10`, `no` and `007` are the text as typed.
//! - With [`from_str_with`], `{{ env.X }}` is filled in. In a `Template`, and in text read through
//!   `deserialize_any`, the value becomes a `{{ "data" }}` piece, so that it is escaped where it is used.
//!
//! `#[serde(untagged)]` and `#[serde(flatten)]` read through a buffer and so lose these rules and
//! the positions. Write a visitor instead.

mod de;
mod error;
mod number;
mod parse;
mod tree;
mod write;

pub use de::{from_str, from_str_with};
pub use error::Error;
pub use parse::parse;
pub use tree::{Entry, Node, Position, Value};
pub use write::{flow, one_line, scalar, test_keys};
