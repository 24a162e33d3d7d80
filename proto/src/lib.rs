//! The wire formats between insitu's processes.

/// What an agent asks of a gate, over the gate's private Unix socket.
pub mod gate {
    tonic::include_proto!("insitu.gate.v1");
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

/// Why an agent could not connect, if the other machine said that nothing listens there.
pub const REFUSED: &str = "connection refused";

pub mod access;
mod convert;
mod coordinators;
mod link;
mod trust;

pub use convert::{from_json, to_json};
pub use coordinators::Coordinators;
pub use insitu_tls::{self as tls, provider as crypto_provider};
pub use link::{Credentials, LARGEST_MESSAGE, Link, LinkError, Transport};
pub use trust::{AUTHORITY_NAME, CERTIFICATE_NAME, Pin, Trust, new_key};
