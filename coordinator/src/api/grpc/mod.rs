//! The gRPC services.

mod access;
mod agents;
mod control;
mod operations;
mod recording;
pub(super) mod standard;
mod tunnel;

use std::sync::Arc;

use axum::Router;
use futures_util::stream::BoxStream;
use insitu_proto::{
    LARGEST_MESSAGE,
    v1::{
        Json, access_server::AccessServer, agents_server::AgentsServer,
        control_server::ControlServer, operations_server::OperationsServer,
    },
};
use tonic::{Status, service::Routes};

use super::state::{Api, run_id};

const LARGEST_FROM_AGENT: usize = 32 << 20;

type Answer<T> = Result<tonic::Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub(super) fn routes(api: &Arc<Api>) -> Router {
    let control = ControlServer::new(control::Service(api.clone()));
    let agents = AgentsServer::new(agents::Service::new(api.clone()));
    Routes::new(control.max_decoding_message_size(LARGEST_MESSAGE))
        .add_service(agents.max_decoding_message_size(LARGEST_FROM_AGENT))
        .add_service(AccessServer::new(access::Service(api.access.clone())))
        .add_service(OperationsServer::new(operations::Service(api.clone())))
        .into_axum_router()
}

fn json(value: &impl serde::Serialize) -> Answer<Json> {
    Json::of(value).map(tonic::Response::new)
}
