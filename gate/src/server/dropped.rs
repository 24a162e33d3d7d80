//! Acknowledges a late request without delivering it. It is saved first, in case it was business.

use std::{future::poll_fn, io, time::Duration};

use bytes::Bytes;
use http::StatusCode;
use tokio::time::timeout;

use super::saved::Saved;
use crate::{
    proxy::{Downstream, Fields, Frame, Framing, Reply, Request, Response},
    tag,
};

const MAX_BODY: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn acknowledge(
    request: &Request,
    client: &mut dyn Downstream,
    saved: &Saved,
) -> Result<(), Reply> {
    let saving = timeout(PATIENCE, save(request, client, saved));
    saving.await.map_err(io::Error::from).flatten().map_err(cannot_save)?;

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

pub fn cannot_save(why: io::Error) -> Reply {
    let why = format!("the gate cannot save the request: {why}");
    Reply::new(StatusCode::FORBIDDEN, tag::REFUSED, why)
}

/// Without the headers, which may hold credentials.
pub fn head_of(request: &Request) -> Vec<u8> {
    [request.method.as_str().as_bytes(), b" ", &request.target, b"\n\n"].concat()
}

pub async fn continue_upload(client: &mut dyn Downstream) -> io::Result<()> {
    client.send_head(Response::new(StatusCode::CONTINUE, Fields::default(), Framing::EMPTY))?;
    poll_fn(|context| client.stream().poll_flush(context)).await
}

async fn save(request: &Request, client: &mut dyn Downstream, saved: &Saved) -> io::Result<()> {
    if request.fields.get("expect").is_some() {
        continue_upload(client).await?;
    }
    let (mut text, mut has_ended) = (head_of(request), request.framing == Framing::EMPTY);
    while !has_ended {
        let frame = poll_fn(|context| client.stream().poll_frame(context)).await?;
        text.extend_from_slice(&frame.data);
        has_ended = frame.is_last;
        if text.len() > MAX_BODY {
            return Err(io::Error::other("it is longer than 1 MiB"));
        }
    }
    let file = saved.save(text).await?;
    tracing::warn!("dropped a late request of a test, and saved it as {}", file.display());
    Ok(())
}
