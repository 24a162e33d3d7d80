//! Looks for a writing test's token in the body of an untagged request, without holding it up.

use std::{
    collections::VecDeque,
    future::poll_fn,
    io,
    task::{Context, Poll, ready},
    time::Duration,
};

use insitu_model::tag::TOKEN_BYTES;
use tokio::time::timeout;

use super::{dropped::continue_upload, likeness::MAX_COMPARED, saved::Recording, tokens::Tokens};
use crate::proxy::{Departure, Downstream, Frame, Framing, Peer, Request, Response, Stream};

/// So much of a body is read before the upstream hears of the request, if it comes this soon.
const READ_AHEAD: usize = 64 << 10;
const READ_AHEAD_WAIT: Duration = Duration::from_millis(50);
const EAGER_WAIT: Duration = Duration::from_secs(1);
/// So much is searched as it passes. A find cuts the upload before the token is through.
const MAX_SEARCHED: usize = 1 << 20;

/// The client's side of an exchange, whose body ends with an error where a token is.
pub struct Searched<'a> {
    client: &'a mut dyn Downstream,
    tokens: &'a Tokens,
    may_write: bool,
    ahead: VecDeque<io::Result<Frame>>,
    searched: usize,
    /// The last bytes so far, as a token may lie across frames.
    tail: Vec<u8>,
    pub found: Option<String>,
    /// The start of an untagged write, until it has been compared with the tests' unmarked ones.
    uncompared: Option<Vec<u8>>,
    /// Of a tagged write, for as long as it has not shown the token.
    recording: Option<Recording<'a>>,
}

impl<'a> Searched<'a> {
    pub async fn begin(
        request: &mut Request,
        client: &'a mut dyn Downstream,
        tokens: &'a Tokens,
        is_eager: bool,
    ) -> Self {
        let may_write = !request.method.is_safe();
        let head = request.fields.iter().map(|(_, value)| value);
        let found = std::iter::once(&request.target[..])
            .chain(head)
            .find_map(|it| tokens.search(it, may_write));
        let uncompared = (may_write && found.is_none() && tokens.knows_unmarked_writes())
            .then(|| [&request.target[..], b" "].concat());
        let idle = Self::recording(client, tokens, None);
        let mut searched = Self { may_write, searched: 0, found, uncompared, ..idle };
        if request.framing == Framing::EMPTY {
            searched.compare(&[], true);
            // What may follow is a tunnel, and no body.
            searched.searched = MAX_SEARCHED;
            return searched;
        }
        if is_eager && may_write && request.fields.get("expect").is_some() {
            request.fields.remove("expect");
            continue_upload(&mut searched).await.ok();
        }
        if searched.found.is_none() && request.fields.get("expect").is_none() {
            let is_stream = request.framing == Framing::Chunked;
            let (bytes, wait) = match is_eager && !is_stream {
                true => (MAX_SEARCHED, EAGER_WAIT),
                false => (READ_AHEAD, READ_AHEAD_WAIT),
            };
            let reading = poll_fn(|context| searched.poll_read_ahead(context, bytes, is_stream));
            timeout(wait, reading).await.ok();
        }
        searched
    }

    /// For a tagged request, which is never stopped. Its body goes to `recording`.
    pub fn recording(
        client: &'a mut dyn Downstream,
        tokens: &'a Tokens,
        recording: Option<Recording<'a>>,
    ) -> Self {
        let (ahead, tail, found, uncompared) = Default::default();
        let (may_write, searched) = (true, MAX_SEARCHED);
        Self { client, tokens, may_write, ahead, searched, tail, found, uncompared, recording }
    }

    /// A stream's next part may depend on the answer, so only its first is waited for.
    fn poll_read_ahead(
        &mut self,
        context: &mut Context<'_>,
        bytes: usize,
        is_stream: bool,
    ) -> Poll<()> {
        while self.searched < bytes {
            let Poll::Ready(frame) = self.poll_searched(context) else {
                return if is_stream && self.searched > 0 {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                };
            };
            let is_over = !matches!(frame, Ok(Frame { is_last: false, .. }));
            self.ahead.push_back(frame);
            if is_over || self.found.is_some() {
                break;
            }
        }
        Poll::Ready(())
    }

    fn poll_searched(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Frame>> {
        let frame = ready!(self.client.stream().poll_frame(context))?;
        self.record(&frame.data)?;
        if self.searched < MAX_SEARCHED {
            // An empty frame counts too, so that reading ahead is bounded.
            self.searched += frame.data.len().max(1);
            self.found = self.search(&frame.data);
        }
        self.compare(&frame.data, frame.is_last);
        Poll::Ready(Ok(frame))
    }

    fn search(&mut self, data: &[u8]) -> Option<String> {
        self.tail.extend_from_slice(data);
        let found = self.tokens.search(&self.tail, self.may_write);
        self.tail.drain(..self.tail.len().saturating_sub(TOKEN_BYTES - 1));
        found
    }

    fn record(&mut self, data: &[u8]) -> io::Result<()> {
        // One that has the token in its data is the test's own.
        if self.recording.is_some() && self.search(data).is_some() {
            self.recording.take().into_iter().for_each(Recording::discard);
        }
        self.recording.as_mut().map_or(Ok(()), |recording| recording.append(data))
    }

    fn compare(&mut self, data: &[u8], is_last: bool) {
        let Some(start) = &mut self.uncompared else { return };
        start.extend(data.iter().take(MAX_COMPARED.saturating_sub(start.len())));
        if (is_last || start.len() >= MAX_COMPARED) && self.found.is_none() {
            self.tokens.compare(start);
            self.uncompared = None;
        }
    }

    /// The operator has decided about this token, so the rest of the body is no longer searched.
    pub fn let_pass(&mut self) {
        (self.found, self.searched) = (None, MAX_SEARCHED);
    }
}

impl Stream for Searched<'_> {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Frame>> {
        if let Some(frame) = self.ahead.pop_front() {
            return Poll::Ready(frame);
        }
        let frame = ready!(self.poll_searched(context));
        Poll::Ready(match self.found {
            Some(_) => Err(io::Error::new(io::ErrorKind::InvalidData, "it holds a test's token")),
            None => frame,
        })
    }

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.client.stream().poll_ready(context)
    }

    fn send_frame(&mut self, frame: Frame) -> io::Result<()> {
        self.client.stream().send_frame(frame)
    }

    fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.client.stream().poll_flush(context)
    }
}

impl Downstream for Searched<'_> {
    fn peer(&self) -> &Peer {
        self.client.peer()
    }

    fn stream(&mut self) -> &mut dyn Stream {
        self
    }

    fn send_head(&mut self, response: Response) -> io::Result<()> {
        self.client.send_head(response)
    }

    fn poll_departure(&mut self, context: &mut Context<'_>) -> Poll<Departure> {
        // A client that has sent all of its body and closed its side has not left before that is through.
        if self.ahead.is_empty() { self.client.poll_departure(context) } else { Poll::Pending }
    }
}
