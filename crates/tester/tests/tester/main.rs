#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod behaviour;
mod etcd;
mod exec;
mod grpc;
mod http;
mod matchers;
mod mosquitto;
mod nginx;
mod parallel;
mod redis;
mod rig;
mod secrets;
mod servers;
mod suites;
mod tcp;
mod validation;
