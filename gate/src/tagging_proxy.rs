//! A short-lived proxy that tags whatever passes, for a program that knows no tags.

use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use http::Uri;
use insitu_model::tag::{RESIDUE, TRACE_PARENT, trace_id};
use tokio::net::TcpListener;

use crate::{
    Error, Protocol,
    proxy::{Dialer, Downstream, Handler, Limits, Listener, Reply, Request, Upstream, forward},
    tag::{self, Tag},
};

/// What a tagging proxy puts on each request.
#[derive(Clone, Debug, Default)]
pub struct Tagging {
    pub token: String,
    /// The requests stay untagged, and only say that they look for this token's residue.
    pub seeks_residue: bool,
    /// Counts the requests.
    pub requests: Arc<AtomicU64>,
    /// Present for a program that should tag its requests by itself.
    pub writes: Option<Arc<Mutex<Writes>>>,
    /// For an `https` upstream. A seal opens its proxies before a tester has read these settings.
    pub tls: Arc<OnceLock<insitu_tls::Client>>,
}

/// The requests that may write, as they came to a tagging proxy.
#[derive(Debug, Default)]
pub struct Writes {
    pub count: u64,
    /// Its method and path.
    pub first_untagged: Option<String>,
}

impl Writes {
    fn note(&mut self, Request { method, target, fields, .. }: &Request, token: &str) {
        self.count += 1;
        let is_tagged = tag::read(fields.iter()) == Tag::Token(token)
            || fields.get(TRACE_PARENT).and_then(trace_id) == Some(token);
        if !is_tagged && self.first_untagged.is_none() {
            let path = target.split(|&byte| byte == b'?').next().unwrap_or_default();
            self.first_untagged = Some(format!("{method} {:.200}", String::from_utf8_lossy(path)));
        }
    }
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
        upstream: Upstream::new(
            Dialer::with_tls(&upstream, tagging.tls.clone())?,
            &origin,
            Protocol::Auto,
        )?,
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
        let Tagging { token, seeks_residue, requests, writes, .. } = &self.tagging;
        if let Some(writes) = writes.as_ref().filter(|_| !request.method.is_safe()) {
            writes.lock().unwrap_or_else(PoisonError::into_inner).note(&request, token);
        }
        let fields = &mut request.fields;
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
