//! Sends requests to an upstream over a shared connection.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use h2::{
    Reason,
    client::{ResponseFuture, SendRequest},
};
use http::{Method, Uri, uri::PathAndQuery};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::{Bodies, framing, to_map};
use crate::proxy::{
    dial::Io,
    fields::Fields,
    message::{Framing, MAX_BUFFER, Request, Response, is_bodiless},
};

/// The least that RFC 9113 advises a server to allow. More would queue behind endless streams.
const MAX_STREAMS: usize = 100;
const STREAM_WINDOW: u32 = 1 << 20;
const NOT_IN_URI: &AsciiSet = &CONTROLS.add(b'"').add(b'<').add(b'>').add(b'`');

/// Each open stream holds a clone.
#[derive(Clone)]
pub struct Client(Arc<SendRequest<Bytes>>);

/// One request on a connection. Dropping it cancels the request.
pub struct Call {
    pub bodies: Bodies,
    response: Option<ResponseFuture>,
    is_head: bool,
    client: Client,
}

impl Client {
    /// `guard` is dropped when the connection ends.
    pub async fn start(io: Box<dyn Io>, guard: impl Send + 'static) -> io::Result<Self> {
        let handshake = h2::client::Builder::new()
            .enable_push(false)
            .initial_max_send_streams(MAX_STREAMS)
            // Streams whose clients read slowly must not use up the window of the others.
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
            .max_header_list_size(MAX_BUFFER as u32)
            .handshake(io);
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        tokio::spawn(async move { (connection.await, guard).0 });
        Ok(Self(Arc::new(sender)))
    }

    pub fn is_closing(&self) -> bool {
        let ready = (*self.0).clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        matches!(ready, Poll::Ready(Err(_)))
    }

    pub fn has_room(&self) -> bool {
        Arc::strong_count(&self.0) <= self.0.current_max_send_streams().clamp(1, MAX_STREAMS)
    }

    pub fn call(self) -> Call {
        Call { bodies: Bodies::default(), response: None, is_head: false, client: self }
    }
}

impl Call {
    /// After an error, nothing was sent.
    pub fn send_head(&mut self, request: &Request, scheme: &str) -> io::Result<()> {
        let mut head = http::Request::new(());
        *head.method_mut() = request.method.clone();
        *head.headers_mut() = to_map(&request.fields)?;
        head.headers_mut().remove(http::header::HOST);
        let target = PathAndQuery::try_from(request.target.as_slice())
            .or_else(|_| percent_encode(&request.target, NOT_IN_URI).to_string().parse());
        let uri = Uri::builder()
            .scheme(scheme)
            .authority(request.fields.get("host").unwrap_or_default())
            .path_and_query(target.map_err(io::Error::other)?);
        *head.uri_mut() = uri.build().map_err(io::Error::other)?;

        let is_empty = request.framing == Framing::EMPTY;
        let (response, body) =
            (*self.client.0).clone().send_request(head, is_empty).map_err(io::Error::other)?;
        (self.response, self.is_head) = (Some(response), request.method == Method::HEAD);
        self.bodies.outgoing = (!is_empty).then_some(body);
        Ok(())
    }

    pub fn poll_head(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Response>> {
        let Some(response) = &mut self.response else { return Poll::Pending };
        if let Some(interim) = ready!(response.poll_informational(context)) {
            let interim = interim.map_err(io::Error::other)?;
            let fields = interim.headers().into();
            return Poll::Ready(Ok(Response::new(interim.status(), fields, Framing::EMPTY)));
        }
        let response = ready!(Pin::new(response).poll(context)).map_err(io::Error::other)?;
        let (parts, body) = response.into_parts();
        let mut fields = Fields::from(&parts.headers);
        let length = match is_bodiless(self.is_head, parts.status) {
            true => Framing::EMPTY,
            false => framing(&mut fields, &body)?,
        };
        (self.response, self.bodies.incoming) = (None, Some(body));
        Poll::Ready(Ok(Response::new(parts.status, fields, length)))
    }
}

/// Whether the upstream has promised that it did not process the request (RFC 9113, section 8.7).
/// `h2` gives a GOAWAY as the error only to the streams above its last one.
pub fn was_refused(failure: &io::Error) -> bool {
    failure.get_ref().and_then(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|cause| {
        cause.is_remote() && (cause.is_go_away() || cause.reason() == Some(Reason::REFUSED_STREAM))
    })
}
