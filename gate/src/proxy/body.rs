//! A response body that keeps its request in flight until the last byte.

use std::{
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as HttpBody, Frame, Incoming, SizeHint};

use super::{Peer, Ticket, upstream::Link};

pub struct Body<T: Ticket>(Source<T>);

enum Source<T> {
    Own(Option<Bytes>),
    Upstream(Flight<T>),
}

/// A request whose response has begun.
pub(super) struct Flight<T> {
    pub body: Incoming,
    pub ticket: T,
    pub link: Link,
    pub peer: Arc<Peer>,
    pub may_write: bool,
    pub ended: bool,
}

impl<T: Ticket> Body<T> {
    pub fn empty() -> Self {
        Self(Source::Own(None))
    }

    pub(super) fn text(text: String) -> Self {
        Self(Source::Own(Some(text.into())))
    }

    /// A gRPC client would read the text as a broken message, and miss the status.
    pub(super) fn drop_own_text(&mut self) {
        if let Source::Own(text) = &mut self.0 {
            *text = None;
        }
    }

    pub(super) fn streaming(flight: Flight<T>) -> Self {
        Self(Source::Upstream(flight))
    }
}

impl<T: Ticket> HttpBody for Body<T> {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let flight = match &mut self.get_mut().0 {
            Source::Own(text) => return Poll::Ready(text.take().map(Frame::data).map(Ok)),
            Source::Upstream(flight) => flight,
        };
        if flight.ticket.poll_cut(context).is_ready() {
            return Poll::Ready(Some(Err("the test is over".into())));
        }
        let frame = ready!(Pin::new(&mut flight.body).poll_frame(context));
        flight.ended = !matches!(&frame, Some(Ok(frame)) if frame.is_data());
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Source::Own(text) => text.is_none(),
            Source::Upstream(flight) => flight.body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Source::Own(text) => SizeHint::with_exact(text.as_ref().map_or(0, Bytes::len) as u64),
            Source::Upstream(flight) => flight.body.size_hint(),
        }
    }
}

impl<T: Ticket> Drop for Body<T> {
    fn drop(&mut self) {
        if let Source::Upstream(flight) = std::mem::replace(&mut self.0, Source::Own(None)) {
            flight.land();
        }
    }
}

impl<T: Ticket> Flight<T> {
    fn land(self) {
        let Self { mut body, mut ticket, link, peer, may_write, ended } = self;
        if ended || body.is_end_stream() {
            ticket.answered();
            link.recycle();
        } else if may_write {
            // The client left, but a handler that has sent its headers may still be writing.
            peer.background.adopt(ticket.linger(), async move {
                let rest = async { while let Some(Ok(_)) = body.frame().await {} };
                if ticket.unless_cut(pin!(rest)).await.is_some() {
                    ticket.answered();
                    link.recycle();
                }
            });
        } else {
            ticket.answered();
        }
    }
}
