//! The addresses of the coordinators of one store, and finding one that answers.

use std::{
    str::FromStr,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures_util::{FutureExt, future::select_ok};
use http::{Request, Response};
use insitu_model::{Address, Invalid};
use tokio::time::timeout;
use tonic::{
    ConnectError,
    body::Body,
    transport::{Channel, Endpoint},
};
use tower::{BoxError, ServiceExt};

/// How long the one that answered last is waited for, before all are asked.
const LOYALTY: Duration = Duration::from_secs(1);
const SEARCH_LIMIT: Duration = Duration::from_secs(5);

/// One address or more, written with commas between them.
#[derive(Clone, Debug)]
pub struct Coordinators {
    first: Address,
    others: Vec<Address>,
}

impl FromStr for Coordinators {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut all = text.split(',').map(str::trim).filter(|url| !url.is_empty()).map(str::parse);
        let first = all.next().ok_or_else(|| {
            Invalid::new("the list is empty", "give the address of a coordinator")
        })??;
        Ok(Self { first, others: all.collect::<Result<_, _>>()? })
    }
}

impl Coordinators {
    pub fn first(&self) -> &Address {
        &self.first
    }

    pub fn iter(&self) -> impl Iterator<Item = &Address> {
        std::iter::once(&self.first).chain(&self.others)
    }
}

/// Any coordinator that answers leads to the leader. One that is frozen still accepts connections,
/// and a request cannot be sent twice, so each request follows a harmless question.
#[derive(Clone)]
pub(crate) struct Failover {
    endpoints: Arc<[Endpoint]>,
    last: Arc<Mutex<Option<Channel>>>,
}

impl Failover {
    pub fn new(endpoints: Vec<Endpoint>) -> Self {
        Self { endpoints: endpoints.into(), last: Arc::default() }
    }

    pub async fn call(self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        Ok(self.find().await.map_err(ConnectError)?.oneshot(request).await?)
    }

    async fn find(&self) -> Result<Channel, BoxError> {
        let last = || self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let known = last().clone();
        if let Some(known) = known
            && let Ok(Ok(channel)) = timeout(LOYALTY, answering(known)).await
        {
            return Ok(channel);
        }
        let all = self.endpoints.iter().map(|endpoint| answering(endpoint.connect_lazy()).boxed());
        let found = timeout(SEARCH_LIMIT, select_ok(all)).await;
        let (channel, _) = found.map_err(|_| "none of the coordinators answers")??;
        *last() = Some(channel.clone());
        Ok(channel)
    }
}

async fn answering(channel: Channel) -> Result<Channel, BoxError> {
    channel.clone().oneshot(Request::get("/healthz").body(Body::empty())?).await?;
    Ok(channel)
}
