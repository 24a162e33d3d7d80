//! The `Authorization` header, from a step's `auth` or its component's.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{
    HeaderMap, HeaderValue, Method,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT},
};
use insitu_model::{
    Verdict,
    step::{Auth, OAuth2, compare::number},
};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Call,
    connect::connect_to_token_server,
    headers::value,
    http::{Connection, Request},
};
use crate::{error::StepError, lock};

/// For a token that comes without `expires_in`, and the most for any.
const LONGEST_USE: Duration = Duration::from_secs(3600);

/// A step's own `auth` or `Authorization` header comes before the component's `auth`.
pub fn auth_for<'a>(
    own: Option<&'a Auth>,
    headers: &HeaderMap,
    call: &Call<'a>,
) -> Option<&'a Auth> {
    own.or_else(|| call.client()?.auth.as_deref().filter(|_| !headers.contains_key(AUTHORIZATION)))
}

pub async fn authorize(
    auth: &Auth,
    headers: &mut HeaderMap,
    call: &Call<'_>,
) -> Result<(), StepError> {
    let scope = call.scope;
    let credentials = match auth {
        Auth::None => return Ok(()),
        Auth::Bearer(token) => format!("Bearer {}", scope.text(token)?),
        Auth::Basic { user, password } => {
            basic(&scope.text_without(user, &[':'], "a user's name")?, &scope.text(password)?)
        }
        Auth::OAuth2(grant) => format!("Bearer {}", access_token(grant, call).await?),
    };
    headers.insert(AUTHORIZATION, value(&AUTHORIZATION, &credentials)?);
    Ok(())
}

/// Gets a token before the first step, so that no step's time includes that. The step reports errors.
pub async fn prepare(own: Option<&Auth>, call: &Call<'_>) {
    if let Some(Auth::OAuth2(grant)) = own.or_else(|| call.client()?.auth.as_deref()) {
        let _ = Box::pin(access_token(grant, call)).await;
    }
}

/// Its line in a transcript.
pub fn shown(auth: Option<&Auth>) -> &'static str {
    if auth.is_none_or(|auth| *auth == Auth::None) { "" } else { "authorization: ***\n" }
}

fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// A refusal is kept too, as asking again for each step could lock the account.
async fn access_token(grant: &OAuth2, call: &Call<'_>) -> Result<String, StepError> {
    let context = call.scope.context;
    let (server, request) = (&grant.token_url.server, token_request(grant, call)?);
    let basic = request.headers.get(AUTHORIZATION).cloned();
    let key = (format!("{server}{}", request.path), basic, request.body.clone());
    if let Some((token, _)) = lock(&context.tokens).get(&key).filter(|it| Instant::now() < it.1) {
        return token.clone();
    }
    let (asked, url) = (Instant::now(), &key.0);
    let answer = call.in_time(async {
        let mut connection =
            Connection::over(connect_to_token_server(server, call).await?, server)?;
        connection.send(request).await?;
        Ok((connection.head().await?.status, connection.whole_body().await?))
    });
    // The token server is not under test, so its trouble is no `fail`.
    let lacking = |verdict, cause: &str| {
        StepError::new(verdict, format!("got no OAuth2 token from {url}: {cause}"))
    };
    let answer = answer.await.map_err(|StepError { verdict, reason, .. }| {
        lacking(if verdict == Verdict::Error { verdict } else { Verdict::Inconc }, &reason)
    });
    let (token, lifetime) = match answer {
        Err(error) => (Err(error), None),
        Ok((status, body)) => {
            let json: Value = serde_json::from_slice(&body).unwrap_or_default();
            let token = json["access_token"].as_str().filter(|_| status.is_success());
            token.inspect(|token| context.secrets.hide(token));
            let said = ["error", "error_description"].map(|key| json[key].as_str().unwrap_or(""));
            let verdict = if status.is_server_error() { Verdict::Inconc } else { Verdict::Error };
            let lack = if status.is_success() { ", with no `access_token` in JSON" } else { "" };
            let refusal =
                || lacking(verdict, format!("it said {status}{lack} {}", said.join(" ")).trim());
            (token.map(String::from).ok_or_else(refusal), number(&json["expires_in"]))
        }
    };
    let lifetime = lifetime.and_then(|it| Duration::try_from_secs_f64(it.to_f64() * 0.9).ok());
    let lifetime = lifetime.unwrap_or(LONGEST_USE).min(LONGEST_USE);
    lock(&context.tokens).insert(key, (token.clone(), asked + lifetime));
    token
}

/// It carries no tag, as the token server is no part of the test.
fn token_request(grant: &OAuth2, call: &Call<'_>) -> Result<Request<'static>, StepError> {
    let scope = call.scope;
    let (id, secret) = (scope.text(&grant.client_id)?, scope.text(&grant.client_secret)?);
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.append_pair("grant_type", "client_credentials");
    for (name, text) in grant.form.iter() {
        form.append_pair(name, &scope.text(text)?);
    }
    let mut headers = HeaderMap::from_iter([
        (ACCEPT, HeaderValue::from_static("application/json")),
        (CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded")),
        (USER_AGENT, HeaderValue::from_static("insitu")),
    ]);
    if grant.credentials_in_form {
        form.append_pair("client_id", &id).append_pair("client_secret", &secret);
    } else {
        // RFC 6749, section 2.3.1.
        let [id, secret] = [id, secret]
            .map(|text| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>());
        headers.insert(AUTHORIZATION, value(&AUTHORIZATION, &basic(&id, &secret))?);
    }
    let (path, body) = (grant.token_url.path.clone(), form.finish().into());
    Ok(Request { method: Method::POST, path, headers, body, spellings: Vec::new() })
}
