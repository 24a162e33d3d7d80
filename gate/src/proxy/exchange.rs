//! Relays one request and its response, in both directions at once.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use http::{StatusCode, Version};
use tokio::time::{Sleep, sleep};

use super::{
    Ticket,
    body::{Broken, Replay, Transfer},
    headers::strip_hop_by_hop,
    message::{Departure, Downstream, Framing, Request, Response, malformed},
    origin::Origin,
    upstream::Link,
};

/// Once it has its response, an HTTP/2 client such as curl may stop uploading and wait for a reset.
const STALLED_UPLOAD: Duration = Duration::from_secs(1);

pub struct Exchange<'a, T> {
    pub request: &'a Request,
    pub client: &'a mut dyn Downstream,
    pub ticket: &'a mut T,
    pub began: Instant,
    /// Present for as long as the request could be sent again.
    pub replay: Option<Replay>,
    /// Of the final response, once that has begun.
    pub status: Option<StatusCode>,
    pub departure: Option<Departure>,
    /// The request's body broke off or was malformed.
    pub upload_failure: Option<io::Error>,
    pub download: Transfer,
    /// Whether the upstream is still to get the rest of the request.
    pub is_uploading: bool,
    upload: Transfer,
    origin: &'a Origin,
    wants_upgrade: bool,
    got_continue: bool,
    /// Runs out if the upload stays at this number of frames after the response.
    stall: Option<(u64, Pin<Box<Sleep>>)>,
}

pub enum Outcome {
    /// The response was read to its end.
    Answered,
    Failed(io::Error),
    /// The client left, and the upstream has not finished.
    Abandoned,
    Cut,
}

impl<'a, T: Ticket> Exchange<'a, T> {
    pub fn new(
        request: &'a Request,
        wants_upgrade: bool,
        origin: &'a Origin,
        client: &'a mut dyn Downstream,
        ticket: &'a mut T,
    ) -> Self {
        Self {
            request,
            client,
            ticket,
            began: Instant::now(),
            replay: None,
            status: None,
            departure: None,
            upload_failure: None,
            download: Transfer::default(),
            is_uploading: true,
            upload: Transfer { has_ended: request.framing == Framing::EMPTY, frames: 0 },
            origin,
            wants_upgrade,
            got_continue: false,
            stall: None,
        }
    }

    /// Queues the head, and what an earlier attempt has read of the body.
    pub fn send(&mut self, link: &mut Link) -> io::Result<()> {
        link.send_head(self.request, self.origin)?;
        self.is_uploading = true;
        if let Some(replay) = self.replay.as_ref().filter(|_| self.upload.frames > 0) {
            self.is_uploading =
                link.stream().send_frame(replay.frame(self.upload.has_ended)).is_ok();
        }
        Ok(())
    }

    pub fn may_write(&self) -> bool {
        !self.request.method.is_safe() || self.is_tunnel()
    }

    /// `None` when the client's presence changes, or a response begins in its absence.
    pub async fn advance(&mut self, link: &mut Link) -> Option<Outcome> {
        let before = (self.departure, self.departure.and(self.status));
        poll_fn(|context| match self.poll(link, context) {
            Poll::Ready(outcome) => Poll::Ready(Some(outcome)),
            _ if before == (self.departure, self.departure.and(self.status)) => Poll::Pending,
            _ => Poll::Ready(None),
        })
        .await
    }

    fn poll(&mut self, link: &mut Link, context: &mut Context<'_>) -> Poll<Outcome> {
        if self.ticket.poll_cut(context).is_ready() {
            return Poll::Ready(Outcome::Cut);
        }
        self.poll_upload(link, context);
        match self.poll_download(link, context) {
            Poll::Ready(Err(cause)) => return Poll::Ready(Outcome::Failed(cause)),
            _ if self.download.has_ended && !self.outlasts_response(link, context) => {
                return Poll::Ready(Outcome::Answered);
            }
            _ => {}
        }
        if self.departure.is_none()
            && let Poll::Ready(departure) = self.client.poll_departure(context)
        {
            self.departure = Some(departure);
        }
        Poll::Pending
    }

    fn poll_upload(&mut self, link: &mut Link, context: &mut Context<'_>) {
        if !self.is_uploading {
            // A half-close may be waiting to go out.
            let _ = link.stream().poll_flush(context);
            return;
        }
        let record = |frame: &_| Replay::record(&mut self.replay, frame);
        let sent = self.upload.poll(context, self.client.stream(), Some(link.stream()), record);
        // An upstream that stops reading may yet have answered, so that is no failure by itself.
        self.is_uploading = sent.is_pending();
        if let Poll::Ready(Err(Broken::Source(cause))) = sent {
            let may_read = cause.kind() == io::ErrorKind::UnexpectedEof;
            let departure = if may_read { Departure::HalfClosed } else { Departure::Gone };
            (self.departure, self.upload_failure) = (Some(departure), Some(cause));
        }
    }

    fn poll_download(
        &mut self,
        link: &mut Link,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        while self.status.is_none() {
            // Interim responses must neither wait for the final one nor pile up.
            if self.is_heard() {
                match self.client.stream().poll_flush(context) {
                    Poll::Ready(Err(_)) => self.departure = Some(Departure::Gone),
                    flushed => ready!(flushed)?,
                }
            }
            let response = ready!(link.poll_head(context))?;
            self.pass_head(response)?;
            if self.is_tunnel() {
                (self.upload, self.is_uploading) = (Transfer::default(), true);
                self.poll_upload(link, context);
            }
        }
        let sink = self.is_heard().then(|| self.client.stream());
        match ready!(self.download.poll(context, link.stream(), sink, |_| ())) {
            Err(Broken::Source(cause)) => return Poll::Ready(Err(cause)),
            Err(Broken::Sink) => self.departure = Some(Departure::Gone),
            Ok(()) => {}
        }
        Poll::Ready(Ok(()))
    }

    fn pass_head(&mut self, mut response: Response) -> io::Result<()> {
        self.replay = None;
        self.got_continue |= response.status == StatusCode::CONTINUE;
        if response.status != StatusCode::SWITCHING_PROTOCOLS {
            strip_hop_by_hop(&mut response.fields);
        } else if !self.wants_upgrade {
            return Err(malformed("it switched protocols unasked"));
        }
        if !response.is_interim() {
            self.status = Some(response.status);
            self.ticket.responded(&self.request.method, response.status);
            self.download.has_ended = response.framing == Framing::EMPTY;
            self.origin.redirect(self.request, self.client.peer().scheme(), &mut response.fields);
        }
        if self.is_heard() && self.client.send_head(response).is_err() {
            self.departure = Some(Departure::Gone);
        }
        Ok(())
    }

    /// Whether the upload goes on although the response is complete. A server may accept a
    /// request before it has read the body.
    fn outlasts_response(&mut self, link: &mut Link, context: &mut Context<'_>) -> bool {
        if !self.is_uploading || self.is_tunnel() {
            return self.is_uploading && self.is_heard();
        }
        let withholds_body = !self.got_continue && self.request.fields.get("expect").is_some();
        self.status.is_some_and(|status| status.is_success())
            && !withholds_body
            && link.http1().is_some_and(|connection| connection.poll_fill(context).is_pending())
            && (self.request.version != Version::HTTP_2 || self.poll_stall(context).is_pending())
    }

    fn poll_stall(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let frames = self.upload.frames;
        self.stall.take_if(|(earlier, _)| *earlier != frames);
        let (_, timer) =
            self.stall.get_or_insert_with(|| (frames, Box::pin(sleep(STALLED_UPLOAD))));
        timer.as_mut().poll(context)
    }

    fn is_tunnel(&self) -> bool {
        self.status == Some(StatusCode::SWITCHING_PROTOCOLS)
    }

    fn is_heard(&self) -> bool {
        self.departure != Some(Departure::Gone)
    }
}
