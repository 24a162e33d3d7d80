//! What a handler learns and decides about a request while it is being forwarded.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use http::{Method, StatusCode};

/// Lives for as long as its request is inside the upstream.
pub trait Ticket: Send + Sized {
    /// The head of the final response has come.
    fn responded(&mut self, _method: &Method, _status: StatusCode) {}

    /// The upstream is known to be done with the request: it answered in full, or never got it.
    fn answered(self) {}

    /// The request may write and has no complete answer, so the upstream may still be at work.
    /// In all other cases the ticket is just dropped.
    fn unanswered(self, _response_began: bool) {}

    /// Ready when the request is to be cut off.
    fn poll_cut(&mut self, _context: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }

    /// How long the request runs on after its client has left, before the upstream is told.
    fn linger(&self) -> Duration {
        Duration::ZERO
    }

    /// How long to keep trying an upstream that refuses connections.
    fn patience(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether a write may be sent again where HTTP allows that.
    fn resends_writes(&self) -> bool {
        false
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
