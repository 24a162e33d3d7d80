//! The HTTP API. Its handlers only read a request and call the coordinator, as those of gRPC do.

mod metrics;
mod nodes;
mod operation;
mod runs;
mod systems;
mod triggers;

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Path, Request, State},
    http::{StatusCode, header, request::Parts},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::get,
};
use insitu_model::RunId;
pub(crate) use operation::Operation;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use super::state::{Api, run_id};
use crate::Error;

type Shared = State<Arc<Api>>;
type Reply<T> = Result<Json<T>, Error>;

/// Every route of the API. A module with routes of its own adds its list here.
fn operations() -> Vec<Operation> {
    let lists = [
        runs::operations(),
        nodes::operations(),
        systems::operations(),
        triggers::operations(),
        metrics::operations(),
    ];
    lists.into_iter().flatten().collect()
}

pub(super) fn routes(api: Arc<Api>) -> Router {
    let operations = operations();
    let router =
        Router::new().route("/api/v1/openapi.json", get(Json(operation::description(&operations))));
    let add = |router: Router<_>, Operation { path, route, .. }| router.route(path, route);
    operations.into_iter().fold(router, add).route_layer(map_response(in_json)).with_state(api)
}

/// Gives the router's own refusals, as of a path that is not UTF-8, the form of all others.
async fn in_json(response: Response) -> Response {
    const LONGEST: usize = 4096;
    let is_json =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if is_json || !response.status().is_client_error() {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let error = match axum::body::to_bytes(body, LONGEST).await {
        Ok(text) if !text.is_empty() => String::from_utf8_lossy(&text).into_owned(),
        _ => parts.status.canonical_reason().unwrap_or_default().to_lowercase(),
    };
    parts.headers.remove(header::CONTENT_TYPE);
    parts.headers.remove(header::CONTENT_LENGTH);
    (parts, Json(ErrorBody { error })).into_response()
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Complaint")]
struct ErrorBody {
    error: String,
}

impl Error {
    pub(crate) fn into_http(self) -> (StatusCode, String) {
        let status = tonic::Status::from(self);
        let code = match status.code() {
            tonic::Code::InvalidArgument => StatusCode::BAD_REQUEST,
            tonic::Code::NotFound => StatusCode::NOT_FOUND,
            tonic::Code::FailedPrecondition => StatusCode::CONFLICT,
            tonic::Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (code, status.message().into())
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (code, error) = self.into_http();
        (code, Json(ErrorBody { error })).into_response()
    }
}

/// Reads a query or a form. A name that is repeated makes a list.
pub(crate) fn read_fields<T: DeserializeOwned>(fields: &[u8]) -> Result<T, Error> {
    serde_html_form::from_bytes(fields)
        .map_err(|error| Error::BadRequest(format!("a parameter is unreadable: {error}")))
}

/// The `{id}` of a run in the path.
pub(super) struct RunPath(pub RunId);

impl<S: Send + Sync> FromRequestParts<S> for RunPath {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        let id = Path::<String>::from_request_parts(parts, state).await;
        run_id(&id.map_err(|why| Error::BadRequest(why.body_text()))?).map(Self)
    }
}

struct Query<T>(T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        read_fields(parts.uri.query().unwrap_or_default().as_bytes()).map(Self)
    }
}

/// JSON, whatever type the client says it has. An empty body counts as `{}`.
struct Body<T>(T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self, Error> {
        let body = Bytes::from_request(request, state).await;
        let body = body.map_err(|why| unreadable(why.body_text()))?;
        read_object(if body.is_empty() { b"{}" } else { &body }).map(Self)
    }
}

/// Serde would also fill a struct from a list, and `[]` would then ask for every default.
fn read_object<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(unreadable("it must be a JSON object, such as {}"));
    }
    serde_json::from_slice(json).map_err(unreadable)
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::BadRequest(format!("the body is unreadable: {cause}"))
}
