//! The gRPC service for people's decisions.

use std::sync::Arc;

use insitu_proto::v1::{
    DecideRequest, DrainRequest, Empty, Json, RunName, SignInLink, operations_server::Operations,
};
use tonic::{Request, Response};

use super::{Answer, json};
use crate::{Coordinator, access::Caller, console, run::review::Action};

pub(super) struct Service(pub Arc<Coordinator>);

#[tonic::async_trait]
impl Operations for Service {
    async fn decide(&self, request: Request<DecideRequest>) -> Answer<Json> {
        let caller = Caller::of(&request)?;
        let DecideRequest { run, approve, revision, comment } = request.into_inner();
        caller
            .concerns(format_args!("run {run}, {}", if approve { "approved" } else { "rejected" }));
        let action = Action::Decide { approved: approve, comment };
        json(&self.0.review(&run, action, revision, caller).await?)
    }

    async fn get_plan(&self, request: Request<RunName>) -> Answer<Json> {
        json(&self.0.store.planned(&request.get_ref().id).await?.plan)
    }

    async fn drain(&self, request: Request<DrainRequest>) -> Answer<Json> {
        let DrainRequest { node, drained } = request.get_ref();
        json(&self.0.drain(node, *drained, &Caller::of(&request)?).await?)
    }

    async fn make_sign_in_link(&self, request: Request<Empty>) -> Answer<SignInLink> {
        Ok(Response::new(console::sign_in_link(&self.0, &Caller::of(&request)?).await?))
    }
}
