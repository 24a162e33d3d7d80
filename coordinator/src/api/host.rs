//! Whether a client has come to the right address.

use std::net::IpAddr;

use axum::{
    extract::Request,
    http::{StatusCode, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

use crate::access::{Peer, sessions::authority};

/// Probes use whatever name they like, and learn nothing.
const HEALTH: [&str; 2] = ["/healthz", "/grpc.health.v1.Health/"];

/// Without TLS, a site that points its own name at 127.0.0.1 would be the console's origin.
pub(super) async fn require_loopback(request: Request, next: Next) -> Response {
    let is_loopback = |authority: Authority| {
        let host = authority.host();
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
    };
    let is_probe = HEALTH.iter().any(|path| request.uri().path().starts_with(path));
    if Peer::is_tls(&request) || is_probe || authority(&request).is_some_and(is_loopback) {
        return next.run(request).await;
    }
    let refusal = "without TLS, this coordinator answers only to localhost or a loopback address\n";
    (StatusCode::FORBIDDEN, refusal).into_response()
}
