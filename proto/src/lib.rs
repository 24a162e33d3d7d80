//! The wire formats between insitu's processes.

/// What an agent asks of a gate, over the gate's private Unix socket.
pub mod gate {
    pub use v1::*;

    // The generated code finds other packages by their relative paths.
    mod v1 {
        tonic::include_proto!("insitu.gate.v1");
    }
}

/// What agents and clients exchange with the coordinator.
pub mod v1 {
    tonic::include_proto!("insitu.v1");
}

/// The `.proto` files, as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
/// The header or metadata in which a client names its user.
pub const USER_HEADER: &str = "insitu-user";

/// The metadata with which a repeated `Start` gives the same run.
pub const KEY_HEADER: &str = "idempotency-key";
/// Asks for a plan with only what its outline shows.
pub const ABRIDGED_HEADER: &str = "insitu-abridged";

/// Coordinators, agents and gates work together only if they agree on this. Version 0.1 sent none.
pub const WIRE_VERSION: u32 = 3;

/// The metadata in which an agent tells a gate its version.
pub const WIRE_VERSION_HEADER: &str = "insitu-wire-version";

/// For a peer that has another [`WIRE_VERSION`].
pub fn other_version(peer: &str, own: &str) -> tonic::Status {
    tonic::Status::invalid_argument(format!(
        "the {peer} runs a version of insitu that the {own} ({}) cannot work with; run one version on all nodes",
        env!("CARGO_PKG_VERSION")
    ))
}

pub mod access;
mod convert;
mod coordinators;
mod link;
mod tap;
mod trust;

pub use convert::{from_json, to_json};
pub use coordinators::Coordinators;
pub use insitu_tls as tls;
pub use link::{Credentials, LARGEST_MESSAGE, Link, LinkError, Transport};
pub use trust::{AUTHORITY_NAME, CERTIFICATE_NAME, Pin, Trust, new_key};
