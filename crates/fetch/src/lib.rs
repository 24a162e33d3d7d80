//! One plain HTTP request, for probes and webhooks. It carries no tag and follows no redirect.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
pub use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use rustls::RootCertStore;
use tokio::{sync::OnceCell, time::timeout};

const MAX_BODY_BYTES: usize = 1 << 20;

type Cause = Box<dyn std::error::Error + Send + Sync>;
type Sender = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

pub struct Reply {
    pub status: StatusCode,
    pub body: Bytes,
}

/// No message holds the request's path or headers.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no answer within {0:?}")]
    Late(Duration),
    #[error("{0}")]
    Failed(String),
}

pub async fn send(request: Request<Vec<u8>>, limit: Duration) -> Result<Reply, Error> {
    let answer = timeout(limit, exchange(request)).await.map_err(|_| Error::Late(limit))?;
    answer.map_err(|error| {
        let outermost: &dyn std::error::Error = &*error;
        let causes = std::iter::successors(Some(outermost), |error| error.source());
        Error::Failed(causes.last().unwrap_or(outermost).to_string())
    })
}

async fn exchange(request: Request<Vec<u8>>) -> Result<Reply, Cause> {
    static PLAIN: OnceCell<Sender> = OnceCell::const_new();
    static SECURE: OnceCell<Sender> = OnceCell::const_new();
    // Reading the system's certificates takes a while, so plain requests do without.
    let sender = if request.uri().scheme_str() == Some("https") {
        SECURE.get_or_try_init(async || sender(insitu_tls::system_roots().await)).await?
    } else {
        PLAIN.get_or_try_init(async || sender(RootCertStore::empty().into())).await?
    };
    let (head, body) = sender.request(request.map(Full::from)).await?.into_parts();
    let body = Limited::new(body, MAX_BODY_BYTES).collect().await?.to_bytes();
    Ok(Reply { status: head.status, body })
}

fn sender(roots: Arc<RootCertStore>) -> Result<Sender, Cause> {
    let tls = insitu_tls::client()?.with_root_certificates(roots).with_no_client_auth();
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
    // A kept connection would go on reaching the process that a deployment has replaced.
    Ok(Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector))
}
