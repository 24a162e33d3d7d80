//! The web console. It gathers facts and carries out actions; the console crate makes the HTML.

mod actions;
mod pages;
mod session;

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::State,
    http::{HeaderName, HeaderValue, StatusCode, header},
    middleware,
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use insitu_console::{Page, SCRIPT, STYLE, links::ROOT, notice};
pub(super) use session::refusal;

use super::{
    http::{RunPath, read_fields},
    state::Api,
};
use crate::Error;

type Shared = State<Arc<Api>>;

const GUARDS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
         form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(crate) fn routes(api: &Arc<Api>) -> Router {
    let asset = |media_type, content| get(([(header::CONTENT_TYPE, media_type)], content));
    let console = Router::new()
        .route("/system", get(pages::system))
        .route("/nodes", get(pages::nodes))
        .route("/node", get(pages::node))
        .route("/plan", get(pages::preview))
        .route("/runs", get(pages::runs))
        .route("/runs/{id}", get(pages::run))
        .route("/runs/{id}/plan", get(pages::plan))
        .route("/triggers", get(pages::triggers))
        .route("/flaky", get(pages::flaky))
        .route("/start", post(actions::start))
        .route("/drain", post(actions::drain))
        .route("/clear", post(actions::clear))
        .route("/runs/{id}/stop", post(actions::stop))
        .route("/runs/{id}/rerun", post(actions::rerun))
        .route("/runs/{id}/decide", post(actions::decide))
        .route("/runs/{id}/revise", post(actions::revise))
        .route("/sign-out", post(session::sign_out))
        .route(
            "/{*unknown}",
            get(async || ErrorPage(Error::NotFound("there is no such page".into()))),
        )
        .route_layer(middleware::from_fn_with_state(api.clone(), session::frame))
        .route("/sign-in", get(session::sign_in))
        .with_state(api.clone())
        .route("/console.css", asset("text/css; charset=utf-8", STYLE))
        .route("/console.js", asset("text/javascript; charset=utf-8", SCRIPT));
    let home = || get(async || Redirect::to(&insitu_console::links::system("")));
    let homes = ["/", ROOT, "/console/"].into_iter();
    (homes.fold(Router::new(), |router, path| router.route(path, home())))
        .nest(ROOT, console)
        .layer(middleware::map_response(async |response: Response| add_guards(response)))
}

fn add_guards(mut response: Response) -> Response {
    let guards = GUARDS.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(guards);
    response
}

/// A page that `session::frame` has yet to frame, as only it knows the visitor.
struct Unframed(Page);

impl IntoResponse for Unframed {
    fn into_response(self) -> Response {
        Extension(Arc::new(self.0)).into_response()
    }
}

/// An error, told as a page.
struct ErrorPage(Error);

impl<E: Into<Error>> From<E> for ErrorPage {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        let (status, cause) = self.0.into_http();
        let title = match status {
            StatusCode::NOT_FOUND => "Not found",
            _ if status.is_client_error() => "Nothing was done",
            _ => "The coordinator failed",
        };
        (status, Unframed(notice(title, &cause, ""))).into_response()
    }
}
