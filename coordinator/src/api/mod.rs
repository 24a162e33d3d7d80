//! The coordinator's interfaces, and the check that stands before them.

mod agents;
mod control;
mod http;
mod tunnel;

use std::{io, sync::Arc};

use axum::{
    Router,
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use futures_util::stream::BoxStream;
use insitu_proto::{
    LARGEST_MESSAGE,
    v1::{agents_server::AgentsServer, control_server::ControlServer},
};
use subtle::ConstantTimeEq;
use tonic::{Status, service::Routes};

use crate::{Coordinator, credentials};

type Answer<T> = Result<tonic::Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub(crate) fn grpc(coordinator: &Arc<Coordinator>) -> Routes {
    let control = ControlServer::new(control::Service(coordinator.clone()));
    let agents = AgentsServer::new(agents::Service::new(coordinator.clone()));
    Routes::new(control.max_decoding_message_size(LARGEST_MESSAGE))
        .add_service(agents.max_decoding_message_size(LARGEST_MESSAGE))
        .prepare()
}

pub(crate) fn router(coordinator: &Arc<Coordinator>, token: String) -> Router {
    grpc(coordinator)
        .into_axum_router()
        .merge(http::routes(coordinator.clone()))
        .fallback(StatusCode::NOT_FOUND)
        .layer(middleware::from_fn_with_state(Arc::<str>::from(token), require_token))
        .route("/healthz", get("ok\n"))
}

async fn require_token(State(token): State<Arc<str>>, request: Request, next: Next) -> Response {
    const REFUSAL: &str = "the coordinator does not accept this token; \
                           set INSITU_TOKEN to the content of coordinator/token in its INSITU_HOME";
    let headers = request.headers();
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let (scheme, offered) = header(header::AUTHORIZATION).split_once(' ').unwrap_or_default();
    if scheme.eq_ignore_ascii_case("bearer")
        && offered.trim().as_bytes().ct_eq(token.as_bytes()).into()
        || http::triggers::admits(&credentials::trigger_token(&token), &request)
    {
        next.run(request).await
    } else if header(header::CONTENT_TYPE).starts_with("application/grpc") {
        Status::unauthenticated(REFUSAL).into_http()
    } else {
        (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], REFUSAL).into_response()
    }
}

fn io_status(error: io::Error) -> Status {
    Status::internal(error.to_string())
}
