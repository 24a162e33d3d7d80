//! Serves the shop over HTTP: the sound one at `/sound`, and each faulty one at `/FAULT`.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use axum::{
    Json, Router,
    body::Bytes,
    http::{HeaderMap, HeaderName, Method, StatusCode, Uri},
};
use clap::ValueEnum;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{fault::Fault, shop::Shop};

pub const SOUND: &str = "sound";

/// By fault and tag. That each tag has a shop of its own makes the service `test_aware`.
type Shops = HashMap<(Option<Fault>, String), Shop>;

pub async fn serve(listener: TcpListener) -> std::io::Result<()> {
    let shops = Arc::new(Mutex::new(Shops::new()));
    let handler = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
        let mut shops = shops.lock().unwrap_or_else(PoisonError::into_inner);
        let body = serde_json::from_slice(&body).unwrap_or_default();
        let (status, reply) = answer(&mut shops, &method, uri.path(), &headers, &body);
        let token = headers.get_all("x-insitu-test").iter().cloned();
        let echo =
            HeaderMap::from_iter(token.map(|it| (HeaderName::from_static("x-insitu-test"), it)));
        (StatusCode::from_u16(status).unwrap_or_default(), echo, Json(reply))
    };
    axum::serve(listener, Router::new().fallback(handler)).await
}

fn answer(
    shops: &mut Shops,
    method: &Method,
    path: &str,
    headers: &HeaderMap,
    body: &Value,
) -> (u16, Value) {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let mut segments = path.split('/').skip(1);
    let fault = match segments.next().unwrap_or_default() {
        SOUND => None,
        name => match Fault::from_str(name, true) {
            Ok(fault) => Some(fault),
            Err(_) => return (404, json!({ "error": "start the path with /sound or a fault" })),
        },
    };
    let key = (fault, header("x-insitu-test").to_owned());
    let token = header("authorization").trim_start_matches("Bearer ");
    let shop = shops.entry(key).or_insert_with(|| Shop::new(fault));
    shop.answer(method.as_str(), &Vec::from_iter(segments), token, body)
}
