//! One plain HTTP request, for probes and webhooks. It carries no tag and follows no redirect.
//!
//! An [`insitu_tls::Client`] among a request's extensions takes the place of the machine's authorities.

mod error;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Response};
pub use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use rustls::{ClientConfig, RootCertStore, pki_types::ServerName};
use tokio::{sync::OnceCell, time::timeout};

pub use crate::error::Error;

const MAX_BODY_BYTES: usize = 1 << 20;
const DRAIN_LIMIT: Duration = Duration::from_millis(100);

type Cause = Box<dyn std::error::Error + Send + Sync>;
type Sender = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub async fn send(request: Request<Vec<u8>>, limit: Duration) -> Result<Reply, Error> {
    within(limit, async {
        let (head, body) = exchange(request).await?.into_parts();
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await?.to_bytes();
        Ok(Reply { status: head.status, headers: head.headers, body })
    })
    .await
}

/// For a page that may be large or endless. The reply's body is left empty.
pub async fn send_ignoring_body(
    request: Request<Vec<u8>>,
    limit: Duration,
) -> Result<Reply, Error> {
    let (head, mut body) = within(limit, exchange(request)).await?.into_parts();
    // Many servers log an error if the client hangs up in the middle of a short reply.
    let _ = timeout(DRAIN_LIMIT, Limited::new(&mut body, MAX_BODY_BYTES).collect()).await;
    Ok(Reply { status: head.status, headers: head.headers, body: Bytes::new() })
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Cause>>,
) -> Result<T, Error> {
    let answer = timeout(limit, work).await.map_err(|_| Error::Late(limit))?;
    answer.map_err(|cause| Error::caused_by(&*cause))
}

async fn exchange(request: Request<Vec<u8>>) -> Result<Response<Incoming>, Cause> {
    static PLAIN: OnceCell<Sender> = OnceCell::const_new();
    static SECURE: OnceCell<Sender> = OnceCell::const_new();
    if let Some(own) = request.extensions().get::<insitu_tls::Client>() {
        let sender = sender_with((*own.settings).clone(), own.server_name.clone());
        return Ok(sender.request(request.map(Full::from)).await?);
    }
    // Reading the system's certificates takes a while, so plain requests do without.
    let sender = if request.uri().scheme_str() == Some("https") {
        SECURE.get_or_try_init(async || sender(insitu_tls::system_roots().await)).await?
    } else {
        PLAIN.get_or_try_init(async || sender(RootCertStore::empty().into())).await?
    };
    Ok(sender.request(request.map(Full::from)).await?)
}

fn sender(roots: Arc<RootCertStore>) -> Result<Sender, Cause> {
    let tls = insitu_tls::client()?.with_root_certificates(roots).with_no_client_auth();
    Ok(sender_with(tls, None))
}

fn sender_with(tls: ClientConfig, server_name: Option<ServerName<'static>>) -> Sender {
    let mut connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = server_name {
        connector = connector.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let connector = connector.enable_http1().build();
    // A kept connection would go on reaching the process that a deployment has replaced.
    Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector)
}
