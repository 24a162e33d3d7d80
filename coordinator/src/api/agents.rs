//! The gRPC service that agents dial.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use insitu_proto::v1::{
    FileChunk, FileHash, FromAgent, ToAgent, TunnelData, agents_server::Agents, from_agent::Message,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Answers, io_status, tunnel::Tunnels};
use crate::{Coordinator, Error, triggers::Attendance};

pub(super) struct Service {
    coordinator: Arc<Coordinator>,
    tunnels: Tunnels,
}

impl Service {
    pub fn new(coordinator: Arc<Coordinator>) -> Self {
        Self { coordinator, tunnels: Tunnels::default() }
    }
}

#[tonic::async_trait]
impl Agents for Service {
    type AttendStream = Answers<ToAgent>;
    type TunnelStream = Answers<TunnelData>;
    type DownloadStream = Answers<FileChunk>;

    async fn attend(&self, request: Request<Streaming<FromAgent>>) -> Answer<Self::AttendStream> {
        let mut incoming = request.into_inner();
        let Some(FromAgent { message: Some(Message::Hello(hello)) }) = incoming.message().await?
        else {
            return Err(Status::invalid_argument("an agent's first message must be a Hello"));
        };
        let nodes = self.coordinator.nodes.clone();
        let node = hello.node.clone();
        let (session, outgoing) = nodes.attach(hello)?;
        let attendance = Attendance::begin(self.coordinator.clone(), node);
        tokio::spawn(async move {
            while let Ok(Some(FromAgent { message })) = incoming.message().await {
                if let Some(Message::Observation(observation)) = &message {
                    attendance.hear(observation);
                }
                if !nodes.receive(&session, message) {
                    break;
                }
            }
            nodes.detach(&session);
        });
        Ok(Response::new(UnboundedReceiverStream::new(outgoing).map(Ok).boxed()))
    }

    async fn tunnel(&self, request: Request<Streaming<TunnelData>>) -> Answer<Self::TunnelStream> {
        self.tunnels.join(&self.coordinator.nodes, request.into_inner()).await.map(Response::new)
    }

    async fn download(&self, request: Request<FileHash>) -> Answer<Self::DownloadStream> {
        let content =
            self.coordinator.files.read(&request.get_ref().hash).await.map_err(Error::from)?;
        let chunks = content.map_ok(|data| FileChunk { hash: String::new(), data: data.into() });
        Ok(Response::new(chunks.map_err(io_status).boxed()))
    }
}
