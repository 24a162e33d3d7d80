//! Signing in: a link that works once becomes a cookie that opens the console and nothing else.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::Next,
    response::{Html, IntoResponse, Redirect, Response},
};
use cookie::{Cookie, SameSite};
use insitu_proto::v1::SignInLink;
use insitu_views::{Page, Visitor, links, notice};
use serde::Deserialize;

use crate::{
    Coordinator, Error,
    api::{self, Caller},
    credentials,
    run::now_ms,
};

const LINK_SECONDS: u32 = 5 * 60;
const SESSION_SECONDS: u32 = 12 * 60 * 60;
const LINK: &str = "link";
const SESSION: &str = "session";

#[derive(Clone)]
pub(super) struct Door {
    pub coordinator: Arc<Coordinator>,
    pub token: Arc<str>,
    pub over_tls: bool,
}

/// The token is part of it, so a new token ends every session.
fn hash(token: &str, kind: &str, secret: &str) -> String {
    insitu_state::content_hash(format!("{token} {kind} {secret}").as_bytes())
}

/// Returns the pass's secret.
async fn issue(
    coordinator: &Coordinator,
    token: &str,
    (kind, seconds): (&str, u32),
    holder: &str,
) -> Result<String, Error> {
    let (secret, life_ms) = (insitu_state::random_token()?, u64::from(seconds) * 1000);
    coordinator.store.add_pass(&hash(token, kind, &secret), holder, now_ms(), life_ms).await?;
    Ok(secret)
}

pub(crate) async fn sign_in_link(
    coordinator: &Coordinator,
    caller: &Caller,
) -> Result<SignInLink, Error> {
    let token = credentials::token(&coordinator.home)?;
    let code = issue(coordinator, &token, (LINK, LINK_SECONDS), &caller.name).await?;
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

impl Door {
    fn session_hash(&self, request: &Request) -> Option<String> {
        let name = cookie_name(request);
        let lines = request.headers().get_all(header::COOKIE).iter();
        let lines = lines.map(|line| String::from_utf8_lossy(line.as_bytes()));
        let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
        Some(hash(&self.token, SESSION, cookies.find(|cookie| cookie.name() == name)?.value()))
    }

    fn go_home_with_cookie(&self, name: String, secret: String, seconds: u32) -> Response {
        let cookie = Cookie::build((name, secret))
            .path(links::ROOT)
            .http_only(true)
            .secure(self.over_tls)
            .same_site(SameSite::Lax)
            .max_age(cookie::time::Duration::seconds(seconds.into()));
        ([(header::SET_COOKIE, cookie.to_string())], Redirect::to(&links::system("")))
            .into_response()
    }
}

pub(super) async fn admit(
    State(door): State<Door>,
    mut request: Request,
    next: Next,
) -> Result<Response, Error> {
    let caller = if api::bears(&door.token, request.headers()) {
        Caller::named_in(request.headers())
    } else {
        let Some(session) = door.session_hash(&request) else {
            return Ok(ask_to_sign_in("Sign in"));
        };
        let Some(name) = door.coordinator.store.pass_holder(&session, now_ms()).await? else {
            return Ok(ask_to_sign_in("Your session has ended"));
        };
        if !request.method().is_safe() && !is_from_the_console(&request) {
            let text = "This request did not come from the console's own pages.";
            return Ok(turn_away(StatusCode::FORBIDDEN, "Nothing was done", text, ""));
        }
        Caller { name }
    };
    request.extensions_mut().insert(caller.clone());
    let response = next.run(request).await;
    let Some(page) = response.extensions().get::<Arc<Page>>() else { return Ok(response) };
    let visitor =
        Visitor { name: &caller.name, awaiting_review: door.coordinator.awaiting_review() };
    Ok((response.status(), Html(page.html(Some(visitor)))).into_response())
}

#[derive(Deserialize)]
struct Link {
    #[serde(default)]
    code: String,
}

pub(super) async fn sign_in(State(door): State<Door>, request: Request) -> Result<Response, Error> {
    let Link { code } = api::read_fields(request.uri().query().unwrap_or_default().as_bytes())?;
    let (name, link) = (cookie_name(&request), hash(&door.token, LINK, &code));
    let Some(holder) = door.coordinator.store.take_pass(&link, now_ms()).await? else {
        return Ok(ask_to_sign_in("This link has been used, or is too old"));
    };
    let secret = issue(&door.coordinator, &door.token, (SESSION, SESSION_SECONDS), &holder).await?;
    tracing::info!(user = holder, "somebody signed in to the console");
    Ok(door.go_home_with_cookie(name, secret, SESSION_SECONDS))
}

pub(super) async fn sign_out(
    State(door): State<Door>,
    request: Request,
) -> Result<Response, Error> {
    let (name, session) = (cookie_name(&request), door.session_hash(&request));
    door.coordinator.store.take_pass(&session.unwrap_or_default(), now_ms()).await?;
    Ok(door.go_home_with_cookie(name, String::new(), 0))
}
