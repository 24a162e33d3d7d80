//! The gRPC service that agents dial.

use std::{future::ready, sync::Arc};

use futures_util::{StreamExt, TryStreamExt};
use insitu_proto::v1::{
    Empty, FileChunk, FileHash, FromAgent, TapReport, ToAgent, TunnelData, agents_server::Agents,
    from_agent::Message, to_agent,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Answers, Api, tunnel::Tunnels};
use crate::access::{Caller, Rate};

/// Past this an agent's stream is read more slowly, which holds up nobody else.
const MESSAGES_PER_SECOND: u32 = 10_000;

pub(super) struct Service {
    api: Arc<Api>,
    tunnels: Tunnels,
}

impl Service {
    pub fn new(api: Arc<Api>) -> Self {
        Self { api, tunnels: Tunnels::default() }
    }
}

async fn ask_for_renewals(api: Arc<Api>, node: String) {
    let ask = || api.registry.tell(&node, to_agent::Message::Renew(Empty {}));
    api.access.whenever_outdated(&node, ask).await;
}

#[tonic::async_trait]
impl Agents for Service {
    type AttendStream = Answers<ToAgent>;
    type TunnelStream = Answers<TunnelData>;
    type DownloadStream = Answers<FileChunk>;
    type TapStream = Answers<Empty>;

    async fn attend(&self, request: Request<Streaming<FromAgent>>) -> Answer<Self::AttendStream> {
        let caller = Caller::of(&request)?;
        let mut incoming = request.into_inner();
        let Some(FromAgent { message: Some(Message::Hello(hello)) }) = incoming.message().await?
        else {
            return Err(Status::invalid_argument("an agent's first message must be a Hello"));
        };
        let revoked = self.api.access.admit(&caller, &hello.node)?;
        let registry = self.api.registry.clone();
        let node = hello.node.clone();
        let (session, outgoing) = registry.attach(hello)?;
        let renewals = tokio::spawn(ask_for_renewals(self.api.clone(), node.clone()));
        let watches = self.api.triggers.watches_of(node);
        tokio::spawn(async move {
            let _renewals = AbortOnDropHandle::new(renewals);
            let rate = Rate::default();
            while let Some(Ok(Some(FromAgent { message }))) =
                revoked.run_until_cancelled(incoming.message()).await
            {
                rate.pace(MESSAGES_PER_SECOND).await;
                if let Some(Message::Observation(observation)) = &message {
                    watches.observe(observation);
                }
                if !registry.receive(&session, message) {
                    break;
                }
            }
            if revoked.is_cancelled() {
                registry.expel(&session);
            }
            registry.detach(&session);
        });
        // A deposed leader orders nothing, not even as it drops its trials.
        let lease = self.api.store.lease.clone();
        let orders =
            UnboundedReceiverStream::new(outgoing).take_while(move |_| ready(lease.is_held()));
        Ok(Response::new(orders.map(Ok).boxed()))
    }

    async fn tunnel(&self, request: Request<Streaming<TunnelData>>) -> Answer<Self::TunnelStream> {
        let caller = Caller::of(&request)?;
        self.tunnels
            .join(&self.api.registry, caller.node(), request.into_inner())
            .await
            .map(Response::new)
    }

    async fn tap(&self, request: Request<Streaming<TapReport>>) -> Answer<Self::TapStream> {
        let caller = Caller::of(&request)?;
        let finish = self.api.registry.answer_tap(caller.node(), request.into_inner()).await?;
        Ok(Response::new(UnboundedReceiverStream::new(finish).map(Ok).boxed()))
    }

    async fn download(&self, request: Request<FileHash>) -> Answer<Self::DownloadStream> {
        let (caller, FileHash { hash, token }) = (Caller::of(&request)?, request.get_ref());
        let trial = self.api.registry.trial(&token.as_str().into());
        if caller
            .node()
            .is_some_and(|node| !trial.is_some_and(|trial| trial.may_download(node, hash)))
        {
            return Err(Status::permission_denied("no test on this node needs that file"));
        }
        let content = self.api.files.read(hash).await?;
        let chunks = content.map_ok(|data| FileChunk { hash: String::new(), data: data.into() });
        Ok(Response::new(chunks.map_err(|error| Status::internal(error.to_string())).boxed()))
    }
}
