//! The HTTP API.

mod operation;
pub(super) mod triggers;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::get,
};
use insitu_model::{NodeStatus, Run};
pub(crate) use operation::Operation;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Coordinator, Error};

/// Every route of the API. A module with routes of its own adds its list here.
fn operations() -> Vec<Operation> {
    let own = vec![
        Operation::get("/api/v1/runs", "List runs, newest first", list_runs)
            .query::<Page>()
            .answers::<Vec<Run>>(),
        Operation::get("/api/v1/runs/{id}", "Read a run", get_run).answers::<Run>(),
        Operation::get("/api/v1/nodes", "List nodes", list_nodes).answers::<Vec<NodeStatus>>(),
    ];
    own.into_iter().chain(triggers::operations()).collect()
}

pub(super) fn routes(coordinator: Arc<Coordinator>) -> Router {
    let operations = operations();
    let router =
        Router::new().route("/api/v1/openapi.json", get(Json(operation::description(&operations))));
    let add = |router: Router<_>, Operation { path, route, .. }| router.route(path, route);
    operations.into_iter().fold(router, add).with_state(coordinator)
}

#[derive(Serialize, JsonSchema)]
struct Complaint {
    error: String,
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
        (code, Json(Complaint { error: status.message().into() })).into_response()
    }
}

#[derive(Deserialize, JsonSchema)]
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
