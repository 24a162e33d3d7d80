//! The gRPC service for people's decisions.

use std::sync::Arc;

use insitu_proto::v1::{
    DecideRequest, DrainRequest, Empty, Json, RunName, SignInLink, operations_server::Operations,
};
use tonic::{Request, Response};

use super::{Answer, Api, json, run_id};
use crate::{
    access::{Caller, sessions::LINK_SECONDS},
    scheduler::ReviewAction,
};

pub(super) struct Service(pub Arc<Api>);

#[tonic::async_trait]
impl Operations for Service {
    async fn decide(&self, request: Request<DecideRequest>) -> Answer<Json> {
        let caller = Caller::of(&request)?;
        let DecideRequest { run, approve, revision, comment } = request.into_inner();
        caller
            .concerns(format_args!("run {run}, {}", if approve { "approved" } else { "rejected" }));
        let action = ReviewAction::Decide { approved: approve, comment };
        json(&self.0.scheduler.review(run_id(&run)?, action, revision, caller.name).await?)
    }

    async fn get_plan(&self, request: Request<RunName>) -> Answer<Json> {
        json(&self.0.plan_of(run_id(&request.get_ref().id)?).await?)
    }

    async fn drain(&self, request: Request<DrainRequest>) -> Answer<Json> {
        let DrainRequest { node, drained } = request.get_ref();
        json(&self.0.drain(node, *drained, &Caller::of(&request)?).await?)
    }

    async fn make_sign_in_link(&self, request: Request<Empty>) -> Answer<SignInLink> {
        let code = self.0.access.sign_in_code(&Caller::of(&request)?).await?;
        let path = format!("{}/sign-in?code={code}", insitu_console::links::ROOT);
        Ok(Response::new(SignInLink { path, valid_seconds: LINK_SECONDS }))
    }
}
