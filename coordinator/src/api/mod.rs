//! The coordinator's interfaces, and the check that stands before them.

mod agents;
mod caller;
mod control;
mod http;
mod operations;
mod standard;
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
pub(crate) use caller::{Caller, authority, bears};
use futures_util::stream::BoxStream;
use insitu_proto::{
    LARGEST_MESSAGE,
    v1::{
        agents_server::AgentsServer, control_server::ControlServer,
        operations_server::OperationsServer,
    },
};
use tonic::{Status, service::Routes};

pub(crate) use self::http::read_fields;
use crate::{Coordinator, Error, console, credentials};

type Answer<T> = Result<tonic::Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub(crate) fn grpc(coordinator: &Arc<Coordinator>) -> Routes {
    let control = ControlServer::new(control::Service(coordinator.clone()));
    let agents = AgentsServer::new(agents::Service::new(coordinator.clone()));
    Routes::new(control.max_decoding_message_size(LARGEST_MESSAGE))
        .add_service(agents.max_decoding_message_size(LARGEST_MESSAGE))
        .add_service(OperationsServer::new(operations::Service(coordinator.clone())))
        .prepare()
}

pub(crate) async fn router(
    coordinator: &Arc<Coordinator>,
    token: String,
    over_tls: bool,
) -> Result<Router, Error> {
    let console = console::routes(coordinator, &token, over_tls);
    let mut guarded = grpc(coordinator)
        .into_axum_router()
        .merge(http::routes(coordinator.clone()))
        .merge(standard::reflection()?)
        .fallback(StatusCode::NOT_FOUND)
        .layer(middleware::from_fn_with_state(Arc::<str>::from(token), require_token))
        .merge(console);
    if !over_tls {
        guarded = guarded.layer(middleware::from_fn(caller::require_loopback_host));
    }
    Ok(guarded.route("/healthz", get("ok\n")).merge(standard::health().await))
}

async fn require_token(
    State(token): State<Arc<str>>,
    mut request: Request,
    next: Next,
) -> Response {
    const REFUSAL: &str = "the coordinator does not accept this token; \
                           set INSITU_TOKEN to the content of coordinator/token in its INSITU_HOME";
    let media_type = request.headers().get(header::CONTENT_TYPE);
    let is_grpc = media_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"));
    if bears(&token, request.headers())
        || http::triggers::admits(&credentials::trigger_token(&token), &request)
    {
        let caller = Caller::named_in(request.headers());
        request.extensions_mut().insert(caller);
        next.run(request).await
    } else if is_grpc {
        Status::unauthenticated(REFUSAL).into_http()
    } else {
        (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], REFUSAL).into_response()
    }
}

fn io_status(error: io::Error) -> Status {
    Status::internal(error.to_string())
}
