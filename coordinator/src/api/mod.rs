//! The coordinator's interfaces: gRPC, HTTP and the console. Each route needs a line in `access::rules`.

mod console;
mod grpc;
mod host;
mod http;
mod state;

use std::sync::Arc;

use axum::{Router, http::StatusCode, middleware, routing::get};
pub(crate) use state::Api;
use tonic::service::Routes;

use crate::Error;

pub(crate) async fn unguarded(api: &Arc<Api>) -> Result<Router, Error> {
    Ok(grpc::routes(api)
        .merge(grpc::standard::reflection()?)
        .merge(grpc::standard::health().await)
        .merge(http::routes(api.clone()))
        .merge(console::routes(api))
        .route("/healthz", get("ok\n"))
        .fallback(StatusCode::NOT_FOUND))
}

pub(crate) async fn router(api: &Arc<Api>) -> Result<Router, Error> {
    let guarded = api.access.guard(unguarded(api).await?, console::refusal);
    Ok(guarded.layer(middleware::from_fn(host::require_loopback)).with_state(()))
}

pub(crate) fn in_process(api: &Arc<Api>) -> Routes {
    Routes::from(api.access.guard_in_process(grpc::routes(api))).prepare()
}
