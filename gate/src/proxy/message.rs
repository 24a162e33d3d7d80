//! Messages and the streams that carry them, whatever the HTTP version.

use std::{
    borrow::Cow,
    io,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, StatusCode, Version};

use super::{fields::Fields, peer::Peer};

/// The limit on a message's head and trailers, and on what one connection buffers of a body.
pub const MAX_BUFFER: usize = 64 << 10;

pub struct Request {
    pub method: Method,
    /// As the client wrote it. `http::Uri` rejects targets that servers accept.
    pub target: Vec<u8>,
    pub version: Version,
    pub fields: Fields,
    pub framing: Framing,
    /// Where redirects are to lead, if not to the request's `Host`.
    pub public_host: Option<String>,
}

pub struct Response {
    pub status: StatusCode,
    pub reason: Cow<'static, str>,
    pub fields: Fields,
    pub framing: Framing,
}

/// How the end of a body is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Length(u64),
    /// By a last chunk, or by the end of an HTTP/2 stream.
    Chunked,
    UntilClose,
}

/// A piece of a body.
#[derive(Default)]
pub struct Frame {
    pub data: Bytes,
    pub is_last: bool,
    pub trailers: Option<Fields>,
}

/// One side of an exchange: a body to read and a body to write.
pub trait Stream: Send {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Frame>>;
    /// Ready when there is room for another frame.
    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>>;
    fn send_frame(&mut self, frame: Frame) -> io::Result<()>;
    fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>>;
}

/// The client's side of an exchange.
pub trait Downstream: Send {
    fn peer(&self) -> &Peer;
    fn stream(&mut self) -> &mut dyn Stream;
    /// Sends an interim or the final head.
    fn send_head(&mut self, response: Response) -> io::Result<()>;
    fn poll_departure(&mut self, context: &mut Context<'_>) -> Poll<Departure>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    /// It sends no more. Over TCP, a client that has left looks like one that still reads.
    HalfClosed,
    Gone,
}

/// An answer of the proxy's own, with its text both in a header and as the body.
pub struct Reply {
    status: StatusCode,
    header: HeaderName,
    text: String,
}

impl Request {
    pub fn is_grpc(&self) -> bool {
        self.version == Version::HTTP_2
            && self.fields.get("content-type").is_some_and(|kind| {
                kind.strip_prefix(b"application/grpc")
                    .is_some_and(|rest| !rest.starts_with(b"-web"))
            })
    }
}

impl Response {
    pub fn new(status: StatusCode, fields: Fields, framing: Framing) -> Self {
        Self { status, reason: status.canonical_reason().unwrap_or("").into(), fields, framing }
    }

    pub fn is_interim(&self) -> bool {
        self.status.is_informational() && self.status != StatusCode::SWITCHING_PROTOCOLS
    }
}

impl Framing {
    pub const EMPTY: Self = Self::Length(0);
}

impl Frame {
    pub fn last(data: Bytes) -> Self {
        Self { data, is_last: true, trailers: None }
    }
}

impl Reply {
    pub fn new(status: StatusCode, header: HeaderName, text: impl Into<String>) -> Self {
        Self { status, header, text: text.into() }
    }

    /// The request could not be forwarded, or got no answer.
    pub fn failed(status: StatusCode, why: impl Into<String>) -> Self {
        Self::new(status, crate::tag::FAILED, why)
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub(super) fn send(self, client: &mut dyn Downstream, with_body: bool) -> io::Result<()> {
        let body = if with_body { format!("{}\n", self.text) } else { String::new() };
        let is_one_line = HeaderValue::from_str(&self.text).is_ok();
        let mut fields = Fields::default();
        fields.push("content-type", "text/plain");
        fields.push("content-length", body.len().to_string());
        fields.push(self.header, if is_one_line { &self.text } else { "see the body" });
        client.send_head(Response::new(self.status, fields, Framing::Length(body.len() as u64)))?;
        if with_body { client.stream().send_frame(Frame::last(body.into())) } else { Ok(()) }
    }
}

/// Whether a response has no body, whatever its headers say (RFC 9112, section 6.3).
pub fn is_bodiless(answers_head: bool, status: StatusCode) -> bool {
    answers_head
        || status.is_informational()
        || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
}

pub fn malformed(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}
