//! Who is asking, and whether they have come to the right address.

use std::net::IpAddr;

use axum::{
    extract::Request,
    http::{HeaderMap, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use insitu_proto::USER_HEADER;
use subtle::ConstantTimeEq;

const LONGEST_NAME: usize = 100;

/// Authentication puts it among a request's extensions. Whatever records a decision takes one.
#[derive(Clone, Debug)]
pub(crate) struct Caller {
    pub name: String,
}

impl Caller {
    /// The token is shared, so those who hold it are taken at their word.
    pub fn named_in(headers: &HeaderMap) -> Self {
        let claimed = headers.get(USER_HEADER).map_or(&[][..], |name| name.as_bytes());
        let name: String = (String::from_utf8_lossy(claimed).trim().chars())
            .filter(|c| !c.is_control())
            .take(LONGEST_NAME)
            .collect();
        Self { name: if name.is_empty() { "anonymous".into() } else { name } }
    }

    /// A client within this process has passed no authentication.
    pub fn of<T>(request: &tonic::Request<T>) -> Self {
        let local = || Self::named_in(&request.metadata().clone().into_headers());
        request.extensions().get().cloned().unwrap_or_else(local)
    }
}

pub(crate) fn bears(token: &str, headers: &HeaderMap) -> bool {
    let authorization = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let (scheme, offered) =
        authorization.and_then(|value| value.split_once(' ')).unwrap_or_default();
    scheme.eq_ignore_ascii_case("bearer")
        && offered.trim().as_bytes().ct_eq(token.as_bytes()).into()
}

/// The host and port that the client believes it has reached.
pub(crate) fn authority(request: &Request) -> Option<Authority> {
    let in_header = || request.headers().get(header::HOST)?.as_bytes().try_into().ok();
    request.uri().authority().cloned().or_else(in_header)
}

/// Without TLS, a site that points its own name at 127.0.0.1 would be the console's origin.
pub(super) async fn require_loopback_host(request: Request, next: Next) -> Response {
    let is_loopback = |authority: Authority| {
        let host = authority.host();
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
    };
    if authority(&request).is_some_and(is_loopback) {
        return next.run(request).await;
    }
    let refusal = "without TLS, this coordinator answers only to localhost or a loopback address\n";
    (StatusCode::FORBIDDEN, refusal).into_response()
}
