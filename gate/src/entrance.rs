//! A short-lived proxy that tags whatever passes, for a program that knows no tags.

use std::{net::SocketAddr, sync::Arc};

use http::{
    HeaderValue, Request, Response, StatusCode, Uri,
    header::{HOST, LOCATION},
};
use hyper::body::Incoming;
use tokio::net::TcpListener;

use crate::{
    Config, Error, Protocol,
    proxy::{Body, Dialer, Handler, Listener, Peer, Upstream, forward, own_response},
    tag,
};

/// Forwards to `upstream` under its own host name, with `token` on every request. At `shutdown`
/// it cuts whatever is open. Fails at once if the URL or the token cannot work.
pub async fn entrance(
    listener: TcpListener,
    upstream: Uri,
    token: String,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    tag::validate(&token)?;
    let entrance = Entrance {
        address: listener.local_addr().map_err(Error::cannot("find the entrance's port"))?,
        base: upstream.to_string().trim_end_matches('/').to_owned(),
        prefix: upstream.path().trim_end_matches('/').to_owned(),
        upstream: Upstream::new(Dialer::new(&upstream, None)?, &upstream, Protocol::Auto)?,
        token,
    };
    let mut server = Listener::new(Arc::new(entrance), None, Config::DEFAULT_MAX_CONNECTIONS);
    server.accept(listener, shutdown).await;
    Ok(())
}

struct Entrance {
    address: SocketAddr,
    base: String,
    prefix: String,
    upstream: Arc<Upstream>,
    token: String,
}

impl Entrance {
    /// A program that followed a redirect to the upstream's own address would arrive untagged.
    fn own_location(&self, location: &HeaderValue) -> Option<HeaderValue> {
        let location = location.to_str().ok()?;
        let by_path = || location.strip_prefix(&self.prefix).filter(|_| !self.prefix.is_empty());
        let rest = location.strip_prefix(&self.base).or_else(by_path)?;
        let whole_segments = rest.is_empty() || rest.starts_with(['/', '?', '#']);
        whole_segments.then(|| format!("http://{}{rest}", self.address).parse().ok())?
    }
}

impl Handler for Entrance {
    type Ticket = ();

    async fn handle(
        self: Arc<Self>,
        mut request: Box<Request<Incoming>>,
        peer: Arc<Peer>,
    ) -> Response<Body<()>> {
        if let Err(cause) = tag::add(request.headers_mut(), &self.token) {
            return own_response(StatusCode::BAD_REQUEST, tag::FAILED, &cause.to_string());
        }
        request.headers_mut().remove(HOST);
        *request.uri_mut() =
            request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        let mut response = forward(&self.upstream, request, (), peer).await;
        if let Some(location) = response.headers_mut().get_mut(LOCATION)
            && let Some(own) = self.own_location(location)
        {
            *location = own;
        }
        response
    }
}
