//! Signing in: a link that works once becomes a cookie that opens the console and nothing else.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::Next,
    response::{Html, IntoResponse, Redirect, Response},
};
use cookie::{Cookie, SameSite};
use insitu_console::{Page, Visitor, links, notice};
use insitu_proto::v1::SignInLink;
use serde::Deserialize;
use tonic::{Code, Status};

use super::Shared;
use crate::{
    Coordinator, Error,
    access::{Caller, Delegation, Peer},
    api,
    run::now_ms,
};

const LINK_SECONDS: u32 = 5 * 60;
const SESSION_SECONDS: u32 = 12 * 60 * 60;
const LINK: &str = "link";
const SESSION: &str = "session";

fn hash(kind: &str, secret: &str) -> String {
    insitu_state::content_hash(format!("{kind} {secret}").as_bytes())
}

/// Returns the pass's secret.
async fn issue(
    coordinator: &Coordinator,
    (kind, seconds): (&str, u32),
    holder: &str,
) -> Result<String, Error> {
    let (secret, life_ms) = (insitu_state::random_token()?, u64::from(seconds) * 1000);
    coordinator.store.add_pass(&hash(kind, &secret), holder, now_ms(), life_ms).await?;
    Ok(secret)
}

pub(crate) async fn sign_in_link(
    coordinator: &Coordinator,
    caller: &Caller,
) -> Result<SignInLink, Error> {
    let holder = serde_json::to_string(&coordinator.delegate(caller)?)?;
    let code = issue(coordinator, (LINK, LINK_SECONDS), &holder).await?;
    let path = format!("{}/sign-in?code={code}", links::ROOT);
    Ok(SignInLink { path, valid_seconds: LINK_SECONDS })
}

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// Browsers share cookies among the ports of a host, so each coordinator names its own.
fn cookie_name(request: &Request) -> String {
    format!("insitu-{}", api::authority(request).and_then(|at| at.port_u16()).unwrap_or(0))
}

/// Another port of this host is another origin but the same site, so `SameSite` is not enough.
fn is_from_the_console(request: &Request) -> bool {
    if let Some(site) = text(request.headers(), "sec-fetch-site") {
        return site == "same-origin";
    }
    let origin =
        text(request.headers(), header::ORIGIN).and_then(|origin| origin.split_once("://"));
    origin.zip(api::authority(request)).is_some_and(|((_, origin), own)| own == origin)
}

fn turn_away(status: StatusCode, title: &str, text: &str, command: &str) -> Response {
    (status, Html(notice(title, text, command).html(None))).into_response()
}

fn ask_to_sign_in(title: &str) -> Response {
    let text = "Run this where you use insitu. It prints a link that signs you in once.";
    let page = turn_away(StatusCode::UNAUTHORIZED, title, text, "insitu console");
    ([(header::WWW_AUTHENTICATE, "Bearer")], page).into_response()
}

fn session_hash(request: &Request) -> Option<String> {
    let name = cookie_name(request);
    let lines = request.headers().get_all(header::COOKIE).iter();
    let lines = lines.map(|line| String::from_utf8_lossy(line.as_bytes()));
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    Some(hash(SESSION, cookies.find(|cookie| cookie.name() == name)?.value()))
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

/// The token that this request's session stands for.
pub(crate) fn visitor<'a>(
    coordinator: &'a Coordinator,
    request: &Request,
) -> impl Future<Output = Result<Delegation, Status>> + use<'a> {
    let session = session_hash(request);
    let is_foreign = !request.method().is_safe() && !is_from_the_console(request);
    async move {
        let session = session.ok_or_else(|| Status::unauthenticated("Sign in"))?;
        let holder = coordinator.store.pass_holder(&session, now_ms()).await?;
        let holder = holder.ok_or_else(|| Status::unauthenticated("Your session has ended"))?;
        if is_foreign {
            let cause = "This request did not come from the console's own pages.";
            return Err(Status::permission_denied(cause));
        }
        Ok(serde_json::from_str(&holder).map_err(Error::from)?)
    }
}

pub(crate) fn refusal(code: StatusCode, status: &Status) -> Response {
    super::add_guards(match status.code() {
        Code::Unauthenticated => ask_to_sign_in(status.message()),
        _ => turn_away(code, "Nothing was done", status.message(), ""),
    })
}

pub(super) async fn frame(
    State(coordinator): Shared,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Response {
    let response = next.run(request).await;
    let Some(page) = response.extensions().get::<Arc<Page>>() else { return response };
    let visitor = Visitor { name: &caller.name, awaiting_review: coordinator.awaiting_review() };
    (response.status(), Html(page.html(Some(visitor)))).into_response()
}

#[derive(Deserialize)]
struct Link {
    #[serde(default)]
    code: String,
}

pub(super) async fn sign_in(
    State(coordinator): Shared,
    request: Request,
) -> Result<Response, Error> {
    let Link { code } = api::read_fields(request.uri().query().unwrap_or_default().as_bytes())?;
    let Some(holder) = coordinator.store.take_pass(&hash(LINK, &code), now_ms()).await? else {
        return Ok(ask_to_sign_in("This link has been used, or is too old"));
    };
    let secret = issue(&coordinator, (SESSION, SESSION_SECONDS), &holder).await?;
    Ok(go_home_with_cookie(&request, secret, SESSION_SECONDS))
}

pub(super) async fn sign_out(
    State(coordinator): Shared,
    request: Request,
) -> Result<Response, Error> {
    let session = session_hash(&request).unwrap_or_default();
    coordinator.store.take_pass(&session, now_ms()).await?;
    Ok(go_home_with_cookie(&request, String::new(), 0))
}
