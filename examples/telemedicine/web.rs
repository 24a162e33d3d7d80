//! JSON over HTTP, one connection for each request.

use axum::body::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{HeaderMap, Method, Request};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde_json::Value;

use crate::Result;

pub async fn get(url: &str) -> Result<Value> {
    send(Method::GET, url, HeaderMap::new(), String::new()).await
}

pub async fn post(url: &str, headers: HeaderMap, body: &Value) -> Result<Value> {
    send(Method::POST, url, headers, body.to_string()).await
}

pub async fn send(method: Method, url: &str, headers: HeaderMap, body: String) -> Result<Value> {
    let request =
        Request::builder().method(method).uri(url).header("content-type", "application/json");
    let mut request = request.body(Full::<Bytes>::from(body))?;
    request.headers_mut().extend(headers);
    let reply = Client::builder(TokioExecutor::new()).build_http().request(request).await?;
    if !reply.status().is_success() {
        return Err(format!("{url} answered {}", reply.status()).into());
    }
    Ok(serde_json::from_slice(&reply.into_body().collect().await?.to_bytes())?)
}
