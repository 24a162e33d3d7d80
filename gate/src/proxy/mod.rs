//! Forwarding of HTTP/1.1, HTTP/2 and upgrades, shared by the gate and the entrance.

mod background;
mod body;
mod dial;
mod forward;
mod headers;
mod listener;
mod tls;
mod upstream;

use std::sync::Arc;

use http::{HeaderName, HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;

pub use self::{
    body::Body,
    dial::Dialer,
    forward::{Ticket, forward},
    listener::{ACCEPT_PAUSE, Listener, Peer},
    tls::acceptor,
    upstream::Upstream,
};

/// Decides what becomes of each request.
pub trait Handler: Send + Sync + 'static {
    type Ticket: Ticket;

    /// The future is run to its end even if the client leaves. The request is boxed because each
    /// nested future would otherwise hold a copy.
    fn handle(
        self: Arc<Self>,
        request: Box<Request<Incoming>>,
        peer: Arc<Peer>,
    ) -> impl Future<Output = Response<Body<Self::Ticket>>> + Send + 'static;
}

/// An answer of the proxy's own, with `text` both in a header and as the body.
pub fn own_response<T: Ticket>(
    status: StatusCode,
    header: HeaderName,
    text: &str,
) -> Response<Body<T>> {
    let mut response = Response::new(Body::text(format!("{text}\n")));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(http::header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    headers.insert(header, text.parse().unwrap_or(HeaderValue::from_static("see the body")));
    response
}
