//! The gate between real sockets, with real commands.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod callers;
mod component;
mod control;
mod departure;
mod etcd;
mod forwarding;
mod haproxy;
mod lease;
mod resending;
mod restore;
mod rig;
mod script;
mod search;
mod siblings;
mod stillness;
mod tag;
mod tagging_proxy;
mod tap;
mod tls;
mod transparency;
