//! Signing in and out, and the frame around each page.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::Next,
    response::{Html, IntoResponse, Redirect, Response},
};
use cookie::{Cookie, SameSite};
use insitu_console::{Page, Visitor, links, notice};
use serde::Deserialize;
use tonic::{Code, Status};

use super::{Shared, read_fields};
use crate::{
    Error,
    access::{
        Caller, Peer,
        sessions::{SESSION_SECONDS, cookie_name},
    },
};

fn reject(status: StatusCode, title: &str, text: &str, command: &str) -> Response {
    (status, Html(notice(title, text, command).html(None))).into_response()
}

fn ask_to_sign_in(title: &str) -> Response {
    let text = "Run this where you use insitu. It prints a link that signs you in once.";
    let page = reject(StatusCode::UNAUTHORIZED, title, text, "insitu console");
    ([(header::WWW_AUTHENTICATE, "Bearer")], page).into_response()
}

fn go_home_with_cookie(request: &Request, secret: String, seconds: u32) -> Response {
    let cookie = Cookie::build((cookie_name(request), secret))
        .path(links::ROOT)
        .http_only(true)
        .secure(Peer::is_tls(request))
        .same_site(SameSite::Lax)
        .max_age(cookie::time::Duration::seconds(seconds.into()));
    ([(header::SET_COOKIE, cookie.to_string())], Redirect::to(&links::system(""))).into_response()
}

pub(crate) fn refusal(code: StatusCode, status: &Status) -> Response {
    super::add_guards(match status.code() {
        Code::Unauthenticated => ask_to_sign_in(status.message()),
        _ => reject(code, "Nothing was done", status.message(), ""),
    })
}

pub(super) async fn frame(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Response {
    let response = next.run(request).await;
    let Some(page) = response.extensions().get::<Arc<Page>>() else { return response };
    let visitor = Visitor { name: &caller.name, awaiting_review: api.scheduler.active().1 };
    (response.status(), Html(page.html(Some(visitor)))).into_response()
}

#[derive(Deserialize)]
struct Link {
    #[serde(default)]
    code: String,
}

pub(super) async fn sign_in(State(api): Shared, request: Request) -> Result<Response, Error> {
    let Link { code } = read_fields(request.uri().query().unwrap_or_default().as_bytes())?;
    let Some(secret) = api.access.sign_in(&code).await? else {
        return Ok(ask_to_sign_in("This link has been used, or is too old"));
    };
    Ok(go_home_with_cookie(&request, secret, SESSION_SECONDS))
}

pub(super) async fn sign_out(State(api): Shared, request: Request) -> Result<Response, Error> {
    api.access.sign_out(&request).await?;
    Ok(go_home_with_cookie(&request, String::new(), 0))
}
