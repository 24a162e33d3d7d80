//! Bodies that end with their caller's credential, so that revocation also ends a live stream.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use axum::{
    body::{Body, Bytes, HttpBody},
    http::HeaderMap,
};
use http_body::{Frame, SizeHint};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tonic::Status;

pub(super) fn credential_ended() -> Status {
    Status::unauthenticated("this token or certificate was revoked or replaced, or has expired")
}

pub(super) struct Revocable {
    /// Absent once it has been cut off.
    body: Option<Body>,
    ended: Pin<Box<WaitForCancellationFutureOwned>>,
    /// A gRPC answer can say why it ends. Any other body breaks, so that it is not taken as whole.
    has_trailers: bool,
}

impl Revocable {
    pub fn wrap(body: Body, ended: &CancellationToken, has_trailers: bool) -> Body {
        let ended = Box::pin(ended.clone().cancelled_owned());
        Body::new(Self { body: Some(body), ended, has_trailers })
    }
}

impl HttpBody for Revocable {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let this = self.get_mut();
        let Some(body) = &mut this.body else { return Poll::Ready(None) };
        if this.ended.as_mut().poll(context).is_pending() {
            return Pin::new(body).poll_frame(context);
        }
        this.body = None;
        let mut trailers = HeaderMap::new();
        if this.has_trailers && credential_ended().add_header(&mut trailers).is_ok() {
            return Poll::Ready(Some(Ok(Frame::trailers(trailers))));
        }
        Poll::Ready(Some(Err(axum::Error::new(credential_ended()))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}
