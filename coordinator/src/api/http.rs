//! The HTTP API.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::get,
};
use insitu_model::{NodeStatus, Run};
use serde::Deserialize;

use crate::{Coordinator, Error};

pub(super) fn routes(coordinator: Arc<Coordinator>) -> Router {
    Router::new()
        .route("/api/v1/runs", get(list_runs))
        .route("/api/v1/runs/{id}", get(get_run))
        .route("/api/v1/nodes", get(list_nodes))
        .with_state(coordinator)
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = tonic::Status::from(self);
        let code = match status.code() {
            tonic::Code::InvalidArgument => StatusCode::BAD_REQUEST,
            tonic::Code::NotFound => StatusCode::NOT_FOUND,
            tonic::Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (code, Json(serde_json::json!({ "error": status.message() }))).into_response()
    }
}

#[derive(Deserialize)]
struct Page {
    limit: Option<u32>,
}

async fn list_runs(
    State(coordinator): State<Arc<Coordinator>>,
    Query(page): Query<Page>,
) -> Result<Json<Vec<Run>>, Error> {
    coordinator.store.runs(page.limit.unwrap_or(50)).await.map(Json)
}

async fn get_run(
    State(coordinator): State<Arc<Coordinator>>,
    Path(id): Path<String>,
) -> Result<Json<Run>, Error> {
    coordinator.get_run(&id).await.map(Json)
}

async fn list_nodes(State(coordinator): State<Arc<Coordinator>>) -> Json<Vec<NodeStatus>> {
    Json(coordinator.list_nodes())
}
