//! HTTP/1.0 and HTTP/1.1.
//!
//! Heads pass with their targets, names and order unchanged. They are parsed and written anew, as
//! are chunks, so the next hop never sees framing that it could read in another way.

mod body;
mod client;
mod connection;
mod head;
mod server;
#[cfg(test)]
mod tests;

pub use self::{client::Client, connection::Connection, head::content_length, server::serve};
