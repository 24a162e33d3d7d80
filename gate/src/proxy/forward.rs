//! One request's trip to the upstream and back.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http::{
    HeaderValue, Method, Request, Response, StatusCode, Version, header::TRANSFER_ENCODING,
};
use http_body_util::Either;
use hyper::{
    body::{Body as _, Incoming},
    upgrade::OnUpgrade,
};
use hyper_util::rt::TokioIo;

use super::{Body, Peer, Upstream, body::Flight, headers, own_response, upstream::Failure};
use crate::tag;

/// Lives for as long as its request is inside the upstream.
pub trait Ticket: Send + Unpin + 'static {
    /// The upstream is known to be done with the request. Otherwise the ticket is just dropped.
    fn answered(self)
    where
        Self: Sized,
    {
    }

    /// Ready when the request is to be cut off.
    fn poll_cut(&mut self, _context: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }

    /// How long to read on in a response whose client has left.
    fn linger(&self) -> Duration {
        Duration::ZERO
    }

    /// How long to keep trying an upstream that refuses connections.
    fn patience(&self) -> Duration {
        Duration::ZERO
    }

    fn unless_cut<F: Future + Send>(
        &mut self,
        mut work: Pin<&mut F>,
    ) -> impl Future<Output = Option<F::Output>> + Send {
        poll_fn(move |context| match self.poll_cut(context) {
            Poll::Ready(()) => Poll::Ready(None),
            Poll::Pending => work.as_mut().poll(context).map(Some),
        })
    }
}

impl Ticket for () {}

pub async fn forward<T: Ticket>(
    upstream: &Arc<Upstream>,
    mut request: Box<Request<Incoming>>,
    mut ticket: T,
    peer: Arc<Peer>,
) -> Response<Body<T>> {
    let failed = |status, why: &str| own_response(status, tag::FAILED, why);
    if request.method() == Method::CONNECT {
        ticket.answered();
        return failed(StatusCode::NOT_IMPLEMENTED, "CONNECT is not forwarded");
    }
    let may_write = !request.method().is_safe();
    let upgrade = headers::wanted_upgrade(&request);
    let http2 = upgrade.is_none() && upstream.takes_http2(&request);
    headers::strip_hop_by_hop(request.headers_mut());
    let client_side = upgrade.map(|protocols| {
        headers::ask_for_upgrade(request.headers_mut(), protocols);
        hyper::upgrade::on(&mut *request)
    });
    if !http2 && request.body().size_hint().exact().is_none() && !request.body().is_end_stream() {
        // Left to itself, hyper assumes that a GET of unknown length has no body.
        request
            .headers_mut()
            .entry(TRANSFER_ENCODING)
            .or_insert(HeaderValue::from_static("chunked"));
    }
    if let Err(cause) = upstream.origin.address(&mut request, http2) {
        ticket.answered();
        return failed(StatusCode::BAD_REQUEST, &cause.to_string());
    }

    let sending =
        pin!(upstream.send(Box::new(request.map(Either::Left)), http2, ticket.patience()));
    let (mut response, link) = match ticket.unless_cut(sending).await {
        Some(Ok(answer)) => answer,
        None => return failed(StatusCode::GATEWAY_TIMEOUT, "the test is over"),
        Some(Err(Failure::Exchange(cause))) if cause.is_user() => {
            // What the upstream does with the part that it got is unknown.
            return failed(StatusCode::BAD_REQUEST, "the request's body broke off");
        }
        Some(Err(failure)) => {
            ticket.answered();
            tracing::debug!(%failure, "no answer from the upstream");
            return failed(StatusCode::BAD_GATEWAY, &format!("the upstream failed: {failure}"));
        }
    };

    // hyper lowers this again for a client that speaks HTTP/1.0.
    *response.version_mut() = Version::HTTP_11;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let Some(client_side) = client_side else {
            return failed(StatusCode::BAD_GATEWAY, "the upstream switched protocols unasked");
        };
        let upstream_side = hyper::upgrade::on(&mut response);
        peer.background.clone().spawn(async move {
            if ticket.unless_cut(pin!(tunnel(client_side, upstream_side))).await.is_some() {
                ticket.answered();
            }
            drop((peer, link));
        });
        return response.map(|_| Body::empty());
    }
    headers::strip_hop_by_hop(response.headers_mut());
    response
        .map(|body| Body::streaming(Flight { body, ticket, link, peer, may_write, ended: false }))
}

async fn tunnel(client: OnUpgrade, upstream: OnUpgrade) {
    if let Ok((client, upstream)) = tokio::try_join!(client, upstream) {
        let (mut client, mut upstream) = (TokioIo::new(client), TokioIo::new(upstream));
        tokio::io::copy_bidirectional(&mut client, &mut upstream).await.ok();
    }
}
