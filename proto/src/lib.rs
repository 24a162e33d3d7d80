//! The wire formats between insitu's processes.

/// What an agent asks of a gate, over the gate's private Unix socket.
pub mod gate {
    tonic::include_proto!("insitu.gate.v1");
}

/// What agents and clients exchange with the coordinator.
pub mod v1 {
    tonic::include_proto!("insitu.v1");
}

mod convert;
mod link;

pub use convert::{from_json, to_json};
pub use link::{CERTIFICATE_NAME, Credentials, LARGEST_MESSAGE, Link, LinkError, Transport};
