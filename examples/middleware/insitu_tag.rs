//! The test tag for axum and hyper.

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::HeaderValue,
    middleware::{Next, from_fn},
    response::{AppendHeaders, Response},
    routing::get,
};
use hyper_util::client::legacy::{Client, connect::HttpConnector};

const TAG: &str = "x-insitu-test";

tokio::task_local! {
    static TOKEN: Option<HeaderValue>;
}

pub fn test_token() -> Option<HeaderValue> {
    TOKEN.try_with(Clone::clone).ok().flatten()
}

/// Whether a writing test's request is being served. Keep its data apart.
pub fn is_test_data() -> bool {
    test_token().is_some_and(|token| token.as_bytes().starts_with(b"7e57"))
}

/// Makes the service's own calls.
pub async fn call(client: &Client<HttpConnector, Body>, mut request: Request) -> Option<Response> {
    if let Some(token) = test_token() {
        request.headers_mut().insert(TAG, token);
    }
    Some(client.request(request).await.ok()?.map(Body::new))
}

/// `calls` has a URL to GET for each callee.
pub fn install(
    app: Router,
    client: Client<HttpConnector, Body>,
    calls: Vec<(String, String)>,
) -> Router {
    let probe = async move || {
        let mut echoes = Vec::new();
        for (name, url) in &calls {
            let Ok(request) = Request::get(url).body(Body::empty()) else { continue };
            let Some(answer) = call(&client, request).await else { continue };
            let echo = answer.headers().get(TAG).and_then(|echo| echo.to_str().ok());
            echoes.push(("x-insitu-echo", format!("{name}={}", echo.unwrap_or_default())));
        }
        AppendHeaders(echoes)
    };
    app.route("/probe", get(probe)).layer(from_fn(read_tag))
}

async fn read_tag(request: Request, next: Next) -> Response {
    let token = request.headers().get(TAG).cloned();
    let mut reply = TOKEN.scope(token.clone(), next.run(request)).await;
    if let Some(token) = token {
        reply.headers_mut().insert(TAG, token);
    }
    reply
}
