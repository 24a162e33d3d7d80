//! The check that stands before every route and RPC.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::{Body, HttpBody},
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use http_body_util::Limited;
use insitu_proto::{USER_HEADER, access::Role};
use insitu_state::content_hash;
use tonic::{Code, Status};

use super::{
    Access, Caller, Peer,
    audit::{self, Pending},
    body::{Revocable, credential_ended},
    caller::Principal,
    rules::{Accepts, RUN, Rule},
    sessions::text_of,
    tokens::EMBEDDED,
};

const LOOKUPS_PER_SECOND: u32 = 20;
const DENIALS_LOGGED_PER_SECOND: u32 = 1;

/// Shows a refusal to a browser.
type RefusalPage = fn(StatusCode, &Status) -> Response;

#[derive(Clone)]
struct Guard {
    access: Arc<Access>,
    /// Stands for every caller, if they are in this process.
    own: Option<Arc<Principal>>,
    page: Option<RefusalPage>,
}

impl Access {
    /// For requests from the network, each of which has its [`Peer`].
    pub fn guard(self: &Arc<Self>, routes: Router, page: RefusalPage) -> Router {
        let state = Guard { access: self.clone(), own: None, page: Some(page) };
        routes.layer(middleware::from_fn_with_state(state, guard))
    }

    /// For requests from this process, which could open the store itself.
    pub fn guard_in_process(self: &Arc<Self>, routes: Router) -> Router {
        let own = Some(Principal::new(EMBEDDED, Role::Admin));
        routes.layer(middleware::from_fn_with_state(
            Guard { access: self.clone(), own, page: None },
            guard,
        ))
    }
}

async fn guard(
    State(Guard { access, own, page }): State<Guard>,
    request: Request,
    next: Next,
) -> Response {
    let (rule, is_grpc) = (Rule::of(&request), is_grpc(request.headers()));
    let answer = match rule {
        Some(rule) => admit(&access, own, rule, request, next).await,
        None => Err(Status::not_found("this coordinator has no such route")),
    };
    let page = page.filter(|_| rule.is_some_and(|rule| rule.accepts == Accepts::Session));
    answer
        .unwrap_or_else(|status| if is_grpc { status.into_http() } else { refusal(&status, page) })
}

async fn admit(
    access: &Access,
    own: Option<Arc<Principal>>,
    rule: &Rule,
    mut request: Request,
    next: Next,
) -> Result<Response, Status> {
    if rule.roles.is_empty() {
        return Ok(next.run(limit_size(rule, request)?).await);
    }
    let (is_embedded, is_grpc) = (own.is_some(), is_grpc(request.headers()));
    let caller = match own {
        Some(own) => Caller::new(own, text_of(request.headers(), USER_HEADER), None),
        None => authenticate(access, rule, &mut request).await?,
    };
    let Principal { ended, requests, .. } = &*caller.principal;
    let rate = access.policy.requests_per_second;
    if !is_embedded && rule.largest_body.is_some() && !requests.allows(rate) {
        return Err(Status::resource_exhausted(format!(
            "too many requests: each token or node may make {rate} a second"
        )));
    }
    authorise(access, rule, &caller).await?;
    let mut request = limit_size(rule, request)?.map(|body| Revocable::wrap(body, ended, false));
    request.extensions_mut().insert(caller.clone());

    let Some(action) = rule.action.filter(|&action| !(is_embedded && action == RUN)) else {
        let response = ended.run_until_cancelled(next.run(request)).await;
        let response = response.ok_or_else(credential_ended)?;
        return Ok(response.map(|body| Revocable::wrap(body, ended, is_grpc)));
    };
    let path = (!is_grpc).then(|| request.uri().to_string());
    let entry = Pending::new(&access.store, &caller, action, path);
    let response = next.run(request).await;
    entry.close(&audit::outcome(&response)).await;
    // A stream ends with its credential. A plain answer may be to the very request that revoked it.
    Ok(match rule.largest_body {
        None => response.map(|body| Revocable::wrap(body, ended, is_grpc)),
        Some(_) => response,
    })
}

/// By a token if one is sent, and else by a session or the connection's certificate.
async fn authenticate(
    access: &Access,
    rule: &Rule,
    request: &mut Request,
) -> Result<Caller, Status> {
    let peer = request.extensions().get::<Arc<Peer>>().cloned();
    let mut user = text_of(request.headers(), USER_HEADER).map(String::from);
    let mut token_hash =
        offered_token(rule, request.headers()).map(|token| content_hash(token.as_bytes()));
    let mut refusal = "the coordinator does not accept this token: it is unknown, expired or \
                       revoked; an admin makes one with `insitu token`";
    if token_hash.is_none() && rule.accepts == Accepts::Session {
        let session = access.session(request).await?;
        (token_hash, user, refusal) =
            (Some(session.token_hash), session.user, "Your session has ended");
    }
    let find = || match &token_hash {
        Some(hash) => {
            access.tokens.lock().find(hash).ok_or_else(|| Status::unauthenticated(refusal))
        }
        None => node_of(access, peer.as_deref()),
    };
    let mut found = find();
    // Another process may have made the credential a moment ago.
    if found.is_err() && access.lookups.allows(LOOKUPS_PER_SECOND) {
        access.refresh().await.unwrap_or_default();
        found = find();
    }
    let principal = found?;
    if let Some(peer) = &peer {
        peer.known.cancel();
    }
    Ok(Caller::new(principal, user.as_deref(), peer))
}

fn node_of(access: &Access, peer: Option<&Peer>) -> Result<Arc<Principal>, Status> {
    let Some(Peer { certificate: Some(certificate), node, .. }) = peer else {
        return Err(Status::unauthenticated("send a token, as `Authorization: Bearer TOKEN`"));
    };
    let principal = match node.get() {
        Some(known) => known.clone(),
        None => access.members.lock().find(certificate)?,
    };
    let principal = node.get_or_init(|| principal);
    if principal.ended.is_cancelled() { Err(credential_ended()) } else { Ok(principal.clone()) }
}

fn is_grpc(headers: &HeaderMap) -> bool {
    text_of(headers, header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("application/grpc"))
}

fn offered_token(rule: &Rule, headers: &HeaderMap) -> Option<String> {
    let (scheme, value) = text_of(headers, header::AUTHORIZATION)?.split_once(' ')?;
    if rule.accepts == Accepts::Password && scheme.eq_ignore_ascii_case("basic") {
        let pair = String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
        return pair.split_once(':').map(|(_, password)| password.into());
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| value.trim().into())
}

async fn authorise(access: &Access, rule: &Rule, caller: &Caller) -> Result<(), Status> {
    let Principal { name, role, denials, .. } = &*caller.principal;
    if rule.roles.contains(role) {
        return Ok(());
    }
    if denials.allows(DENIALS_LOGGED_PER_SECOND) {
        Pending::new(&access.store, caller, rule.action.unwrap_or(rule.route), None)
            .close("denied")
            .await;
    }
    let needed = match rule.roles.first() {
        Some(Role::Node) => "a node's certificate, which an agent gets with a join token".into(),
        least => format!("the role {}", least.unwrap_or(&Role::Admin)),
    };
    Err(Status::permission_denied(format!("{name} has the role {role}, and this needs {needed}")))
}

fn limit_size(rule: &Rule, request: Request) -> Result<Request, Status> {
    let Some(largest) = rule.largest_body else { return Ok(request) };
    if request.body().size_hint().lower() > largest as u64 {
        let mebibytes = largest >> 20;
        return Err(Status::out_of_range(format!("this request may have up to {mebibytes} MiB")));
    }
    Ok(request.map(|body| Body::new(Limited::new(body, largest))))
}

fn refusal(status: &Status, page: Option<RefusalPage>) -> Response {
    let (code, advice) = match status.code() {
        Code::Unauthenticated => {
            (StatusCode::UNAUTHORIZED, Some((header::WWW_AUTHENTICATE, "Bearer")))
        }
        Code::ResourceExhausted => {
            (StatusCode::TOO_MANY_REQUESTS, Some((header::RETRY_AFTER, "1")))
        }
        Code::OutOfRange => (StatusCode::PAYLOAD_TOO_LARGE, None),
        Code::NotFound => (StatusCode::NOT_FOUND, None),
        Code::PermissionDenied => (StatusCode::FORBIDDEN, None),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, None),
    };
    if let Some(page) = page {
        return page(code, status);
    }
    let advice = advice.map(|(name, value)| [(name, HeaderValue::from_static(value))]);
    (code, advice, Json(serde_json::json!({ "error": status.message() }))).into_response()
}
