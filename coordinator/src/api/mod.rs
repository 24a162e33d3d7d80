//! The coordinator's interfaces. Each route and RPC needs a line in `access::rules`.

mod access;
mod agents;
mod control;
mod host;
mod http;
mod operations;
mod standard;
mod tunnel;

use std::{io, sync::Arc};

use axum::{Router, http::StatusCode, middleware, routing::get};
use futures_util::stream::BoxStream;
use insitu_proto::{
    LARGEST_MESSAGE,
    v1::{
        Json, access_server::AccessServer, agents_server::AgentsServer,
        control_server::ControlServer, operations_server::OperationsServer,
    },
};
use tonic::{Status, service::Routes};

pub(crate) use self::{host::authority, http::read_fields};
use crate::{
    Coordinator, Error,
    access::{guard_embedded, guard_served},
    console,
};

const LARGEST_FROM_AGENT: usize = 32 << 20;

type Answer<T> = Result<tonic::Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

fn grpc(coordinator: &Arc<Coordinator>) -> Router {
    let control = ControlServer::new(control::Service(coordinator.clone()));
    let agents = AgentsServer::new(agents::Service::new(coordinator.clone()));
    Routes::new(control.max_decoding_message_size(LARGEST_MESSAGE))
        .add_service(agents.max_decoding_message_size(LARGEST_FROM_AGENT))
        .add_service(AccessServer::new(access::Service(coordinator.clone())))
        .add_service(OperationsServer::new(operations::Service(coordinator.clone())))
        .into_axum_router()
}

pub(crate) async fn unguarded(coordinator: &Arc<Coordinator>) -> Result<Router, Error> {
    Ok(grpc(coordinator)
        .merge(http::routes(coordinator.clone()))
        .merge(standard::reflection()?)
        .merge(standard::health().await)
        .merge(console::routes(coordinator))
        .route("/healthz", get("ok\n"))
        .fallback(StatusCode::NOT_FOUND))
}

pub(crate) async fn router(coordinator: &Arc<Coordinator>) -> Result<Router, Error> {
    let guarded = guard_served(unguarded(coordinator).await?, coordinator);
    Ok(guarded.layer(middleware::from_fn(host::require_loopback)).with_state(()))
}

pub(crate) fn embedded(coordinator: &Arc<Coordinator>) -> Routes {
    Routes::from(guard_embedded(grpc(coordinator), coordinator)).prepare()
}

fn json(value: &impl serde::Serialize) -> Answer<Json> {
    Json::of(value).map(tonic::Response::new)
}

fn io_status(error: io::Error) -> Status {
    Status::internal(error.to_string())
}
