//! Serves one client's streams side by side.

use std::{
    io,
    pin::pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use h2::{Reason, RecvStream, server::SendResponse};
use http::{Method, StatusCode, Version};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::JoinSet,
    time::sleep,
};

use super::{Bodies, framing, to_map};
use crate::proxy::{
    Handler,
    fields::Fields,
    message::{Departure, Downstream, Framing, MAX_BUFFER, Reply, Request, Response, Stream},
    peer::Peer,
};

const MAX_STREAMS: u32 = 256;
/// A request can outlive its stream, and a client can reset streams faster than they are answered.
const MAX_REQUESTS: usize = 4 * MAX_STREAMS as usize;
const STREAM_WINDOW: u32 = 256 << 10;
/// How long a client with no stream gets to acknowledge that its connection closes.
const CLOSE_LIMIT: Duration = Duration::from_secs(2);

struct Responder {
    head: SendResponse<Bytes>,
    bodies: Bodies,
    peer: Arc<Peer>,
}

pub async fn serve<H: Handler>(
    io: impl AsyncRead + AsyncWrite + Unpin,
    handler: &Arc<H>,
    peer: &Arc<Peer>,
) {
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(MAX_STREAMS)
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_header_list_size(MAX_BUFFER as u32)
        // Held bodies must leave window for the streams that are draining, and for the test's.
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
        .handshake(io);
    let Some(Ok(mut connection)) = peer.closing.run_until_cancelled(handshake).await else {
        return;
    };
    let (mut requests, mut closing, mut is_closing) =
        (JoinSet::new(), pin!(peer.closing.cancelled()), false);
    loop {
        tokio::select! {
            biased;
            () = &mut closing, if !is_closing => {
                is_closing = true;
                connection.graceful_shutdown();
            }
            stream = connection.accept() => {
                let Some(Ok((request, mut head))) = stream else { break };
                if peer.is_draining() {
                    peer.closing.cancel();
                }
                while requests.try_join_next().is_some() {}
                if requests.len() < MAX_REQUESTS {
                    requests.spawn(answer(request, head, handler.clone(), peer.clone()));
                } else {
                    head.send_reset(Reason::REFUSED_STREAM);
                }
            }
            () = async { sleep(CLOSE_LIMIT).await }, if is_closing => if !connection.has_streams() {
                break;
            }
        }
    }
    drop(connection);
    while requests.join_next().await.is_some() {}
}

async fn answer<H: Handler>(
    request: http::Request<RecvStream>,
    head: SendResponse<Bytes>,
    handler: Arc<H>,
    peer: Arc<Peer>,
) {
    peer.begin_request();
    let (parts, body) = request.into_parts();
    let request = convert(parts, &body);
    let bodies = Bodies { incoming: Some(body), ..Bodies::default() };
    let mut client = Responder { head, bodies, peer };
    // A gRPC client would read a text as a broken message, and miss the status.
    let with_body = request.as_ref().is_ok_and(|it| it.method != Method::HEAD && !it.is_grpc());
    let outcome = match request {
        Ok(request) => handler.handle(request, &mut client).await,
        Err(cause) => Err(Reply::failed(StatusCode::BAD_REQUEST, cause.to_string())),
    };
    if let Err(reply) = outcome {
        reply.send(&mut client, with_body).ok();
    }
    if !client.bodies.has_ended {
        client.head.send_reset(Reason::INTERNAL_ERROR);
    }
    client.peer.end_request();
}

fn convert(mut parts: http::request::Parts, body: &RecvStream) -> io::Result<Request> {
    let mut fields = Fields::with_capacity(parts.headers.len() + 4, 512);
    let host = parts.headers.remove(http::header::HOST);
    let authority = parts.uri.authority().map(|authority| authority.as_str().as_bytes());
    if let Some(host) = authority.or(host.as_ref().map(|host| host.as_bytes())) {
        fields.push("host", host);
    }
    fields.extend(&parts.headers);
    // HTTP/2 may split the cookies over several headers; HTTP/1.1 may not (RFC 9113, 8.2.3).
    if fields.all("cookie").nth(1).is_some() {
        let joined = fields.all("cookie").collect::<Vec<_>>().join(b"; ".as_slice());
        fields.set("cookie", joined);
    }
    Ok(Request {
        framing: framing(&mut fields, body)?,
        method: parts.method,
        target: parts.uri.path_and_query().map_or("/", |target| target.as_str()).into(),
        version: Version::HTTP_2,
        fields,
        public_host: None,
    })
}

impl Downstream for Responder {
    fn peer(&self) -> &Peer {
        &self.peer
    }

    fn stream(&mut self) -> &mut dyn Stream {
        &mut self.bodies
    }

    fn send_head(&mut self, response: Response) -> io::Result<()> {
        let mut head = http::Response::new(());
        (*head.status_mut(), *head.headers_mut()) = (response.status, to_map(&response.fields)?);
        if response.is_interim() {
            return self.head.send_informational(head).map_err(io::Error::other);
        }
        let is_empty = response.framing == Framing::EMPTY;
        let body = self.head.send_response(head, is_empty).map_err(io::Error::other)?;
        (self.bodies.outgoing, self.bodies.has_ended) = ((!is_empty).then_some(body), is_empty);
        Ok(())
    }

    fn poll_departure(&mut self, context: &mut Context<'_>) -> Poll<Departure> {
        let reset = match &mut self.bodies.outgoing {
            Some(body) => body.poll_reset(context),
            None => self.head.poll_reset(context),
        };
        reset.map(|_| Departure::Gone)
    }
}
