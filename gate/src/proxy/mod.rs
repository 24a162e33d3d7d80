//! Forwarding of HTTP/1.1, HTTP/2 and upgrades, shared by the gate and the tagging proxy.
//!
//! `http1` and `http2` turn connections into the streams of `message`. `exchange` relays between
//! two such streams, and `forward` decides whether to send a request again.

mod body;
mod departure;
mod dial;
mod exchange;
mod fields;
mod forward;
mod forwarded;
mod headers;
mod host;
mod http1;
mod http2;
mod limits;
mod listener;
mod message;
mod origin;
mod peer;
mod pool;
mod ticket;
mod tls;
mod upstream;

pub use self::{
    dial::Dialer,
    fields::Fields,
    forward::forward,
    forwarded::Forwarded,
    limits::Limits,
    listener::{ACCEPT_PAUSE, Listener},
    message::{Departure, Downstream, Frame, Framing, Reply, Request, Response, Stream},
    peer::Peer,
    ticket::Ticket,
    tls::Acceptor,
    upstream::Upstream,
};

/// Decides what becomes of each request.
pub trait Handler: Send + Sync + 'static {
    /// Forwards the request, or returns the reply to give in its place. The future is run to its
    /// end even if the client leaves.
    fn handle(
        &self,
        request: Request,
        client: &mut dyn Downstream,
    ) -> impl Future<Output = Result<(), Reply>> + Send;
}
