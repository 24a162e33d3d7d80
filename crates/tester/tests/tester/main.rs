#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod behaviour;
mod etcd;
mod exec;
mod fastapi;
mod grpc;
mod grpcio;
mod http;
mod matchers;
mod mosquitto;
mod nats;
mod nginx;
mod numbers;
mod parallel;
mod rabbitmq;
mod redis;
mod replies;
mod rig;
mod secrets;
mod servers;
mod suites;
mod tcp;
mod tls;
mod validation;
mod values;
