//! The gate between real sockets, with real commands.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod component;
mod control;
mod entrance;
mod etcd;
mod forwarding;
mod haproxy;
mod lease;
mod restore;
mod rig;
mod siblings;
mod stillness;
mod tag;
mod tls;
