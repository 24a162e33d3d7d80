//! A short-lived proxy that tags whatever passes, for a program that knows no tags.

use std::{net::SocketAddr, sync::Arc};

use http::Uri;
use tokio::net::TcpListener;

use crate::{
    Error, Protocol,
    proxy::{Dialer, Downstream, Handler, Limits, Listener, Reply, Request, Upstream, forward},
    tag,
};

/// Forwards to `upstream` under the host name of `origin`, with `token` on every request. At `shutdown`
/// it cuts whatever is open. Fails at once if the URL or the token cannot work.
pub async fn tagging_proxy(
    listener: TcpListener,
    upstream: Uri,
    origin: Uri,
    token: String,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    tag::validate(&token)?;
    let tagging_proxy = TaggingProxy {
        address: listener.local_addr().map_err(Error::cannot("find the tagging proxy's port"))?,
        upstream: Upstream::new(Dialer::new(&upstream, None)?, &origin, Protocol::Auto)?,
        token,
    };
    Listener::new(Arc::new(tagging_proxy), None, Limits::none()).accept(&listener, shutdown).await;
    Ok(())
}

struct TaggingProxy {
    address: SocketAddr,
    upstream: Arc<Upstream>,
    token: String,
}

impl Handler for TaggingProxy {
    async fn handle(&self, mut request: Request, client: &mut dyn Downstream) -> Result<(), Reply> {
        let fields = &mut request.fields;
        fields.set(tag::BAGGAGE.as_str(), tag::baggage(fields.all("baggage"), &self.token));
        fields.set(tag::TEST.as_str(), &self.token);
        fields.remove("host");
        // A program that followed a redirect to the upstream's own address would arrive untagged.
        request.public_host = Some(self.address.to_string());
        forward(&self.upstream, request, client, ()).await
    }
}
