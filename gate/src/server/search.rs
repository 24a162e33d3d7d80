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

use super::{dropped::continue_upload, tokens::Tokens};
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
    pub copy: Option<Vec<u8>>,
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
        let mut searched =
            Self { may_write, searched: 0, found, ..Self::copying(client, tokens, None) };
        if request.framing == Framing::EMPTY {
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

    /// Searches nothing, and adds the start of the body to `copy`.
    pub fn copying(
        client: &'a mut dyn Downstream,
        tokens: &'a Tokens,
        copy: Option<Vec<u8>>,
    ) -> Self {
        let (ahead, tail, found) = Default::default();
        Self { client, tokens, may_write: true, ahead, searched: MAX_SEARCHED, tail, found, copy }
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
        if let Some(copy) = self.copy.as_mut().filter(|copy| copy.len() < MAX_SEARCHED) {
            copy.extend_from_slice(&frame.data);
        }
        if self.searched < MAX_SEARCHED {
            // An empty frame counts too, so that reading ahead is bounded.
            self.searched += frame.data.len().max(1);
            self.tail.extend_from_slice(&frame.data);
            self.found = self.tokens.search(&self.tail, self.may_write);
            self.tail.drain(..self.tail.len().saturating_sub(TOKEN_BYTES - 1));
        }
        Poll::Ready(Ok(frame))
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
