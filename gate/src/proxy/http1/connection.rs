//! A buffered connection, to a client or to an upstream.

use std::{
    fmt::Write,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::AsyncWrite;
use tokio_util::io::poll_read_buf;

use super::{
    body::Decoder,
    head::{Scanner, Section, write, write_fields},
};
use crate::proxy::{
    dial::Io,
    fields::Fields,
    message::{Frame, Framing, MAX_BUFFER, Stream, malformed},
};

const FIRST_READ: usize = 2 << 10;
/// From this size on, data is sent from where it lies rather than copied.
const LARGE: usize = 16 << 10;

pub struct Connection {
    pub io: Box<dyn Io>,
    pub input: BytesMut,
    pub(super) output: BytesMut,
    pub(super) decoder: Decoder,
    /// How the body that is being sent ends, and how much of it is left.
    pub(super) encoder: Framing,
    scanner: Scanner,
    read_size: usize,
    /// Goes out before `output`.
    large: Bytes,
    sending: Sending,
}

#[derive(PartialEq)]
enum Sending {
    Open,
    Closing,
    Closed,
}

impl Connection {
    pub fn new(io: Box<dyn Io>) -> Self {
        Self {
            io,
            input: BytesMut::new(),
            output: BytesMut::new(),
            decoder: Decoder::Length(0),
            encoder: Framing::EMPTY,
            scanner: Scanner::default(),
            read_size: FIRST_READ,
            large: Bytes::new(),
            sending: Sending::Open,
        }
    }

    /// Reads more input. False at its end.
    pub fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<io::Result<bool>> {
        self.input.reserve(self.read_size);
        match ready!(poll_read_buf(Pin::new(&mut self.io), context, &mut self.input)) {
            Ok(length) => {
                if length >= self.read_size {
                    self.read_size = (self.read_size * 4).min(MAX_BUFFER);
                }
                Poll::Ready(Ok(length > 0))
            }
            // Many TLS peers close without saying so first.
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(false)),
            Err(cause) => Poll::Ready(Err(cause)),
        }
    }

    pub(super) fn poll_head<T>(
        &mut self,
        context: &mut Context<'_>,
        parse: impl Fn(Section<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            self.skip_empty_lines();
            // Another protocol, such as TLS, may never send an empty line.
            if self.input.first().is_some_and(|byte| !byte.is_ascii_graphic()) {
                return Poll::Ready(Err(malformed("this is not HTTP/1")));
            }
            if let Some(head) = self.scanner.scan(&self.input)? {
                let (parsed, length) = (parse(head), head.text.len());
                self.input.advance(length);
                return Poll::Ready(parsed);
            }
            if !ready!(self.poll_fill(context))? {
                return Poll::Ready(Err(closed_early()));
            }
        }
    }

    /// Some senders put one behind a body.
    pub(super) fn skip_empty_lines(&mut self) {
        self.input.advance(self.input.iter().take_while(|byte| b"\r\n".contains(byte)).count());
    }

    /// Closes the sending side at the next flush.
    pub fn half_close(&mut self) {
        if self.sending == Sending::Open {
            self.sending = Sending::Closing;
        }
    }

    /// Whether both messages are complete, and another exchange could follow.
    pub(super) fn is_between_messages(&self) -> bool {
        self.decoder.is_done()
            && self.encoder == Framing::EMPTY
            && self.sending == Sending::Open
            && self.unsent() == 0
    }

    /// An idle connection should not keep the buffers that a large body needed.
    pub(super) fn shrink(&mut self) {
        if self.read_size > FIRST_READ && self.input.is_empty() {
            (self.input, self.read_size) = (BytesMut::new(), FIRST_READ);
        }
        if self.output.try_reclaim(LARGE) {
            self.output = BytesMut::new();
        }
    }

    fn unsent(&self) -> usize {
        self.large.len() + self.output.len()
    }
}

impl Stream for Connection {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Frame>> {
        loop {
            if let Some(frame) = self.decoder.decode(&mut self.input)? {
                return Poll::Ready(Ok(frame));
            }
            if !ready!(self.poll_fill(context))? {
                return Poll::Ready(match self.decoder {
                    Decoder::UntilClose => Ok(Frame::last(Bytes::new())),
                    _ => Err(closed_early()),
                });
            }
        }
    }

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.unsent() < LARGE { Poll::Ready(Ok(())) } else { self.poll_flush(context) }
    }

    fn send_frame(&mut self, Frame { data, is_last, trailers }: Frame) -> io::Result<()> {
        match &mut self.encoder {
            Framing::Chunked => {
                if !data.is_empty() {
                    write!(self.output, "{:x}\r\n", data.len()).map_err(io::Error::other)?;
                    write([&data, b"\r\n"], &mut self.output);
                }
                if is_last {
                    self.output.extend_from_slice(b"0\r\n");
                    write_fields(trailers.iter().flat_map(Fields::iter), &mut self.output);
                    self.encoder = Framing::EMPTY;
                }
                return Ok(());
            }
            Framing::Length(left) => {
                let rest = left.checked_sub(data.len() as u64).filter(|&it| it == 0 || !is_last);
                *left = rest.ok_or_else(|| malformed("the body differs from its length"))?;
            }
            Framing::UntilClose if is_last => self.half_close(),
            Framing::UntilClose => {}
        }
        if data.len() >= LARGE && self.unsent() == 0 {
            self.large = data;
        } else {
            self.output.extend_from_slice(&data);
        }
        Ok(())
    }

    fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(poll_write_all(&mut self.io, &mut self.large, context))?;
        ready!(poll_write_all(&mut self.io, &mut self.output, context))?;
        self.large = Bytes::new();
        if self.sending == Sending::Closing {
            ready!(Pin::new(&mut self.io).poll_shutdown(context))?;
            self.sending = Sending::Closed;
        }
        Pin::new(&mut self.io).poll_flush(context)
    }
}

/// Uses `send`, which costs less than the `writev` of tokio's helpers.
fn poll_write_all(
    io: &mut Box<dyn Io>,
    data: &mut impl Buf,
    context: &mut Context<'_>,
) -> Poll<io::Result<()>> {
    while data.has_remaining() {
        match ready!(Pin::new(&mut *io).poll_write(context, data.chunk()))? {
            0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            length => data.advance(length),
        }
    }
    Poll::Ready(Ok(()))
}

fn closed_early() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the connection closed before the message ended")
}
