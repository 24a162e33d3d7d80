//! The wire formats between insitu's processes.

/// What an agent asks of a gate, over the gate's private Unix socket.
pub mod gate {
    tonic::include_proto!("insitu.gate.v1");
}
