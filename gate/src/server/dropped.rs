//! Acknowledges a late request without delivering it. It is saved first, in case it was business.

use std::{future::poll_fn, io, path::Path, time::Duration};

use bytes::Bytes;
use http::StatusCode;
use tokio::time::timeout;

use crate::{
    proof,
    proxy::{Downstream, Fields, Frame, Framing, Reply, Request, Response},
    tag,
};

const MAX_BODY: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn acknowledge(
    request: &Request,
    client: &mut dyn Downstream,
    folder: &Path,
) -> Result<(), Reply> {
    let refusal = |why: io::Error| {
        Reply::new(
            StatusCode::FORBIDDEN,
            tag::REFUSED,
            format!("the gate cannot save the request: {why}"),
        )
    };
    let saving = timeout(PATIENCE, save(request, client, folder));
    saving.await.map_err(io::Error::from).flatten().map_err(refusal)?;

    let mut fields = Fields::default();
    fields.push("x-insitu-dropped", "the request belongs to a test that has ended");
    let (content_type, mut body) = if request.is_grpc() {
        let mut trailers = Fields::default();
        trailers.push("grpc-status", "0");
        let empty_message = Frame::last(Bytes::from_static(&[0; 5]));
        ("application/grpc", Frame { trailers: Some(trailers), ..empty_message })
    } else {
        ("application/json", Frame::last("{}".into()))
    };
    fields.push("content-type", content_type);
    if request.method == http::Method::HEAD {
        body.data.clear();
    }
    let framing = if body.data.is_empty() { Framing::EMPTY } else { Framing::Chunked };
    if client.send_head(Response::new(StatusCode::OK, fields, framing)).is_ok()
        && !body.data.is_empty()
    {
        client.stream().send_frame(body).ok();
    }
    Ok(())
}

/// Without the headers, which may hold credentials.
async fn save(request: &Request, client: &mut dyn Downstream, folder: &Path) -> io::Result<()> {
    if request.fields.get("expect").is_some() {
        client.send_head(Response::new(StatusCode::CONTINUE, Fields::default(), Framing::EMPTY))?;
        poll_fn(|context| client.stream().poll_flush(context)).await?;
    }
    let (mut body, mut has_ended) = (Vec::new(), request.framing == Framing::EMPTY);
    while !has_ended {
        let frame = poll_fn(|context| client.stream().poll_frame(context)).await?;
        body.extend_from_slice(&frame.data);
        has_ended = frame.is_last;
        if body.len() > MAX_BODY {
            return Err(io::Error::other("its body is longer than 1 MiB"));
        }
    }
    let file = folder.join(proof::nonce().map_err(io::Error::other)?);
    let text = [request.method.as_str().as_bytes(), b" ", &request.target, b"\n\n", &body].concat();
    tokio::fs::create_dir_all(folder).await?;
    tokio::fs::write(&file, text).await?;
    tracing::warn!("dropped a late request of a test, and saved it as {}", file.display());
    Ok(())
}
