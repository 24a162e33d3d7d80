//! The client's side of an exchange, with all that passes it shown to the taps.

use std::{
    io,
    sync::Arc,
    task::{Context, Poll, ready},
};

use http::StatusCode;
use insitu_proto::v1::exchange::Ending;

use super::{
    copy::Copy,
    queue::{Offer, Queue},
};
use crate::proxy::{Departure, Downstream, Frame, Framing, Peer, Reply, Response, Stream};

/// One request's key in each tap that copies it. What has not ended when this is dropped is left out.
pub struct Copies(Vec<(usize, Arc<Queue>)>);

impl Copies {
    pub(super) fn of(keys: Vec<(usize, Arc<Queue>)>) -> Option<Self> {
        (!keys.is_empty()).then_some(Self(keys))
    }

    fn update(&self, change: impl Fn(&mut Copy, Offer)) {
        self.0.iter().for_each(|(key, queue)| queue.update(*key, &change));
    }

    fn end(&mut self, ending: Option<Ending>) {
        self.0.drain(..).for_each(|(key, queue)| queue.end(key, ending));
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        self.end(None);
    }
}

pub struct Tapped<'a> {
    client: &'a mut dyn Downstream,
    copies: Copies,
    has_left: bool,
    is_complete: bool,
}

impl<'a> Tapped<'a> {
    pub fn new(copies: Copies, client: &'a mut dyn Downstream, is_held: bool) -> Self {
        if is_held {
            copies.update(|copy, _| copy.mark_held());
        }
        Self { client, copies, has_left: false, is_complete: false }
    }

    /// `own` is the gate's reply, if it gives one.
    pub fn end(mut self, own: Option<&Reply>, is_held: bool) {
        let own = own.map(Reply::status);
        // A hold that began meanwhile has waited for a request that was inside, and not delayed it.
        if is_held && own.is_some() {
            self.copies.update(|copy, _| copy.mark_held());
        }
        let ending = match own {
            _ if self.is_complete => Some(Ending::Complete),
            _ if self.has_left => Some(Ending::CallerLeft),
            Some(status) if status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED => {
                self.copies.update(|copy, offer| copy.answered(status, offer.now));
                Some(Ending::Failed)
            }
            // The gate refused it, so it says nothing of the component.
            Some(_) => None,
            None => Some(Ending::Failed),
        };
        self.copies.end(ending);
    }

    fn note<T>(&mut self, outcome: io::Result<T>) -> io::Result<T> {
        self.has_left |= outcome.is_err();
        outcome
    }
}

impl Stream for Tapped<'_> {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Frame>> {
        let frame = ready!(self.client.stream().poll_frame(context));
        if let Ok(frame) = &frame {
            self.copies.update(|copy, offer| copy.upload(frame, offer.room, offer.now));
        }
        Poll::Ready(self.note(frame))
    }

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.client.stream().poll_ready(context).map(|outcome| self.note(outcome))
    }

    fn send_frame(&mut self, frame: Frame) -> io::Result<()> {
        self.copies.update(|copy, offer| copy.download(&frame, offer.room));
        self.is_complete |= frame.is_last;
        let sent = self.client.stream().send_frame(frame);
        self.note(sent)
    }

    fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.client.stream().poll_flush(context).map(|outcome| self.note(outcome))
    }
}

impl Downstream for Tapped<'_> {
    fn peer(&self) -> &Peer {
        self.client.peer()
    }

    fn stream(&mut self) -> &mut dyn Stream {
        self
    }

    fn send_head(&mut self, response: Response) -> io::Result<()> {
        if !response.is_interim() {
            self.copies.update(|copy, offer| copy.reply(&response, offer.allows_a_body, offer.now));
            self.is_complete = response.framing == Framing::EMPTY;
        }
        // What follows is a tunnel, and no body.
        if response.status == StatusCode::SWITCHING_PROTOCOLS {
            self.copies.end(Some(Ending::Complete));
        }
        let sent = self.client.send_head(response);
        self.note(sent)
    }

    fn poll_departure(&mut self, context: &mut Context<'_>) -> Poll<Departure> {
        let departure = self.client.poll_departure(context);
        self.has_left |= departure.is_ready();
        departure
    }
}
