//! A short-lived proxy that tags whatever passes, for a program that knows no tags.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use http::Uri;
use insitu_model::tag::RESIDUE;
use tokio::net::TcpListener;

use crate::{
    Error, Protocol,
    proxy::{Dialer, Downstream, Handler, Limits, Listener, Reply, Request, Upstream, forward},
    tag,
};

/// What a tagging proxy puts on each request.
#[derive(Clone, Debug, Default)]
pub struct Tagging {
    pub token: String,
    /// The requests stay untagged, and only say that they look for this token's residue.
    pub seeks_residue: bool,
    /// Counts the requests.
    pub requests: Arc<AtomicU64>,
}

impl From<&str> for Tagging {
    fn from(token: &str) -> Self {
        Self { token: token.into(), ..Self::default() }
    }
}

/// Forwards to `upstream` under the host name of `origin`. At `shutdown` it cuts whatever is open. Fails at
/// once if the URL or the token cannot work.
pub async fn tagging_proxy(
    listener: TcpListener,
    upstream: Uri,
    origin: Uri,
    tagging: Tagging,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    tag::validate(&tagging.token)?;
    let tagging_proxy = TaggingProxy {
        address: listener.local_addr().map_err(Error::cannot("find the tagging proxy's port"))?,
        upstream: Upstream::new(Dialer::new(&upstream, None)?, &origin, Protocol::Auto)?,
        tagging,
    };
    Listener::new(Arc::new(tagging_proxy), None, Limits::none()).accept(&listener, shutdown).await;
    Ok(())
}

struct TaggingProxy {
    address: SocketAddr,
    upstream: Arc<Upstream>,
    tagging: Tagging,
}

impl Handler for TaggingProxy {
    async fn handle(&self, mut request: Request, client: &mut dyn Downstream) -> Result<(), Reply> {
        let (Tagging { token, seeks_residue, requests }, fields) =
            (&self.tagging, &mut request.fields);
        requests.fetch_add(1, Ordering::Relaxed);
        if *seeks_residue {
            tag::remove(fields, token);
            fields.set(RESIDUE, token);
        } else {
            tag::set(fields, token);
        }
        fields.remove("host");
        // A program that followed a redirect to the upstream's own address would arrive untagged.
        request.public_host = Some(self.address.to_string());
        forward(&self.upstream, request, client, ()).await
    }
}
