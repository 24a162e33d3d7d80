//! HTTP/1.1 on one connection, with `httparse` for the head.
//!
//! hyper's client will not do here: it has no way to spell a header's name, and it refuses replies
//! that curl and browsers read.

use std::{io, mem::MaybeUninit};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::FutureExt;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, StatusCode,
    header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING},
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{connection::Head, request::Request};
use crate::{adapter::connect::Stream, error::StepError, reply::BODY_LIMIT};

const MAX_HEAD_BYTES: usize = 1 << 20;
const USUAL_HEADERS: usize = 64;
/// A request of this size fits in the socket's buffers, whatever the server does meanwhile.
const SMALL_REQUEST: usize = 16 << 10;
const READ_SIZE: usize = 16 << 10;

pub struct Http1 {
    stream: Stream,
    unread: BytesMut,
    rest: Rest,
    stays_open: bool,
    is_head_request: bool,
}

/// What is still to come of the current reply.
#[derive(Clone, Copy, PartialEq)]
enum Rest {
    Nothing,
    Bytes(u64),
    /// Of this chunk. Between two chunks it is 0.
    Chunk(u64),
    Trailers,
    UntilClosed,
}

fn broken(error: io::Error) -> StepError {
    StepError::broken("no whole reply", &error)
}

fn cut_off() -> StepError {
    StepError::fail("no whole reply: the connection was closed before its end")
}

fn unreadable(cause: impl std::fmt::Display) -> StepError {
    StepError::inconc(format!("cannot read the reply: {cause}"))
}

impl Http1 {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            unread: BytesMut::new(),
            rest: Rest::Nothing,
            stays_open: true,
            is_head_request: false,
        }
    }

    /// The connection, and what has been read of it past the head.
    pub fn into_parts(self) -> (Stream, BytesMut) {
        (self.stream, self.unread)
    }

    /// An idle connection has nothing to read, not even its end.
    pub fn is_usable(&mut self) -> bool {
        self.stays_open
            && self.rest == Rest::Nothing
            && self.unread.is_empty()
            && self.read().now_or_never().is_none()
    }

    pub async fn send(
        &mut self,
        request: Request<'_>,
        host: &HeaderValue,
    ) -> Result<(), StepError> {
        self.is_head_request = request.method == Method::HEAD;
        self.stays_open = !lists(&request.headers, CONNECTION, "close");
        let bytes = encode(&request, host);
        if bytes.len() <= SMALL_REQUEST {
            self.stream.write_all(&bytes).await.map_err(broken)?;
            self.stream.flush().await.map_err(broken)?;
        } else {
            self.stays_open &= Box::pin(self.upload(&bytes)).await;
        }
        Ok(())
    }

    /// Cancel safe.
    pub async fn head(&mut self) -> Result<Head, StepError> {
        loop {
            match parse_head(&mut self.unread)? {
                Some((head, length, is_persistent)) => {
                    self.unread.advance(length);
                    if head.status.is_informational() && head.status != 101 {
                        continue;
                    }
                    self.rest = if self.is_head_request { Rest::Nothing } else { framing(&head)? };
                    self.stays_open &= is_persistent && self.rest != Rest::UntilClosed;
                    return Ok(head);
                }
                None => self.read_more_of_a_line().await?,
            }
        }
    }

    /// Reads meanwhile, as a server may echo the body, or refuse it and stop reading. False if not all
    /// was sent.
    async fn upload(&mut self, bytes: &[u8]) -> bool {
        let (mut reader, mut writer) = tokio::io::split(&mut self.stream);
        let unread = &mut self.unread;
        let is_refusal = |head: (Head, _, _)| head.0.status.as_u16() >= 300;
        let until_refused = async {
            while unread.len() <= BODY_LIMIT + MAX_HEAD_BYTES
                && parse_head(unread).is_ok_and(|head| !head.is_some_and(is_refusal))
            {
                unread.reserve(READ_SIZE);
                if !matches!(reader.read_buf(unread).await, Ok(1..)) {
                    return;
                }
            }
        };
        tokio::select! {
            sent = async { writer.write_all(bytes).await.and(writer.flush().await) } => sent.is_ok(),
            () = until_refused => false,
        }
    }

    /// `None` at the body's end.
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>, StepError> {
        loop {
            match self.rest {
                Rest::Nothing => return Ok(None),
                Rest::Trailers => {
                    if self.line().await?.trim_ascii().is_empty() {
                        self.rest = Rest::Nothing;
                    }
                }
                Rest::Chunk(0) => {
                    let line = self.line().await?;
                    let size = line[..].split(|&byte| byte == b';').next().unwrap_or_default();
                    // The line break after a chunk's data.
                    if size.trim_ascii().is_empty() {
                        continue;
                    }
                    self.rest = match number(size, 16) {
                        Some(0) => Rest::Trailers,
                        Some(size) => Rest::Chunk(size),
                        None => return Err(unreadable("a chunk has no valid size")),
                    };
                }
                _ if self.unread.is_empty() => match (self.read().await?, self.rest) {
                    (0, Rest::UntilClosed) => self.rest = Rest::Nothing,
                    (0, _) => return Err(cut_off()),
                    _ => {}
                },
                Rest::UntilClosed => return Ok(Some(self.unread.split().freeze())),
                Rest::Bytes(left) | Rest::Chunk(left) => {
                    let taken = left.min(self.unread.len() as u64);
                    self.rest = match self.rest {
                        Rest::Chunk(_) => Rest::Chunk(left - taken),
                        _ if left == taken => Rest::Nothing,
                        _ => Rest::Bytes(left - taken),
                    };
                    return Ok(Some(self.unread.split_to(taken as usize).freeze()));
                }
            }
        }
    }

    async fn line(&mut self) -> Result<BytesMut, StepError> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                return Ok(self.unread.split_to(end + 1));
            }
            self.read_more_of_a_line().await?;
        }
    }

    async fn read_more_of_a_line(&mut self) -> Result<(), StepError> {
        if self.unread.len() > MAX_HEAD_BYTES {
            return Err(unreadable("its headers are larger than the limit of 1 MiB"));
        }
        if self.read().await? == 0 { Err(cut_off()) } else { Ok(()) }
    }

    async fn read(&mut self) -> Result<usize, StepError> {
        if self.unread.capacity() - self.unread.len() < READ_SIZE / 4 {
            self.unread.reserve(READ_SIZE);
        }
        match self.stream.read_buf(&mut self.unread).await {
            // Many servers end TLS without the alert that announces it.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
            read => read.map_err(broken),
        }
    }
}

fn encode(request: &Request<'_>, host: &HeaderValue) -> Vec<u8> {
    let Request { method, path, headers, body, spellings } = request;
    let mut bytes = Vec::with_capacity(512 + body.len());
    for part in [method.as_str(), " ", path, " HTTP/1.1\r\n"] {
        bytes.extend_from_slice(part.as_bytes());
    }
    let mut write = |name: &HeaderName, value: &[u8]| {
        match spellings.iter().find(|typed| typed.eq_ignore_ascii_case(name.as_str())) {
            Some(typed) => bytes.extend_from_slice(typed.as_bytes()),
            None => bytes.extend_from_slice(usual_spelling(name).as_bytes()),
        }
        for part in [b": ", value, b"\r\n"] {
            bytes.extend_from_slice(part);
        }
    };
    write(&HOST, headers.get(HOST).unwrap_or(host).as_bytes());
    for (name, value) in headers.iter().filter(|(name, _)| **name != HOST) {
        write(name, value.as_bytes());
    }
    if !body.is_empty() || matches!(*method, Method::POST | Method::PUT | Method::PATCH) {
        write(&CONTENT_LENGTH, body.len().to_string().as_bytes());
    }
    bytes.extend_from_slice(b"\r\n");
    bytes.extend_from_slice(body);
    bytes
}

/// Of the headers that insitu adds. W3C asks for `baggage` and `traceparent` in lower case.
fn usual_spelling(name: &HeaderName) -> &str {
    match name.as_str() {
        "accept" => "Accept",
        "authorization" => "Authorization",
        "connection" => "Connection",
        "content-length" => "Content-Length",
        "content-type" => "Content-Type",
        "cookie" => "Cookie",
        "host" => "Host",
        "sec-websocket-key" => "Sec-WebSocket-Key",
        "sec-websocket-version" => "Sec-WebSocket-Version",
        "upgrade" => "Upgrade",
        "user-agent" => "User-Agent",
        "x-insitu-residue" => "X-Insitu-Residue",
        "x-insitu-test" => "X-Insitu-Test",
        other => other,
    }
}

/// With its length, and whether the server keeps the connection. `None` if more must be read.
fn parse_head(bytes: &mut [u8]) -> Result<Option<(Head, usize, bool)>, StepError> {
    if bytes.is_empty() {
        return Ok(None);
    }
    bytes.get_mut(..4).into_iter().for_each(<[u8]>::make_ascii_uppercase);
    let mut lenient = httparse::ParserConfig::default();
    lenient
        .allow_spaces_after_header_name_in_responses(true)
        .allow_multiple_spaces_in_response_status_delimiters(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_space_before_first_header_name(true)
        .ignore_invalid_headers_in_responses(true);
    let (mut few, mut many) = ([const { MaybeUninit::uninit() }; USUAL_HEADERS], Vec::new());
    let mut reply = httparse::Response::new(&mut []);
    let mut parsed = lenient.parse_response_with_uninit_headers(&mut reply, bytes, &mut few);
    if parsed == Err(httparse::Error::TooManyHeaders) {
        many.resize(bytes.len().min(MAX_HEAD_BYTES) / 3, MaybeUninit::uninit());
        parsed = lenient.parse_response_with_uninit_headers(&mut reply, bytes, &mut many);
    }
    let length = match parsed {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) => return Ok(None),
        Err(_) if !bytes.starts_with(b"HTTP/") => {
            return Err(StepError::fail("no whole reply: the answer is not HTTP/1.1"));
        }
        Err(error) => return Err(unreadable(error)),
    };
    let status = StatusCode::from_u16(reply.code.unwrap_or_default()).map_err(unreadable)?;
    let mut headers = HeaderMap::try_with_capacity(reply.headers.len()).map_err(unreadable)?;
    for header in reply.headers.iter() {
        let value = HeaderValue::from_bytes(header.value).or_else(|_| {
            let lines = header.value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
            HeaderValue::from_bytes(&lines.collect::<Vec<_>>().join(&b' '))
        });
        let name = HeaderName::from_bytes(header.name.as_bytes()).map_err(unreadable)?;
        headers.try_append(name, value.map_err(unreadable)?).map_err(unreadable)?;
    }
    let is_persistent = match reply.version {
        Some(0) => lists(&headers, CONNECTION, "keep-alive"),
        _ => !lists(&headers, CONNECTION, "close"),
    };
    Ok(Some((Head { status, headers }, length, is_persistent && status != 101)))
}

/// RFC 9112, section 6.3.
fn framing(Head { status, headers }: &Head) -> Result<Rest, StepError> {
    if matches!(status.as_u16(), 101 | 204 | 304) {
        return Ok(Rest::Nothing);
    } else if lists(headers, TRANSFER_ENCODING, "chunked") {
        return Ok(Rest::Chunk(0));
    }
    let mut lengths = members(headers, CONTENT_LENGTH).map(|text| number(text, 10));
    match lengths.next() {
        None => Ok(Rest::UntilClosed),
        Some(Some(length)) if lengths.all(|other| other == Some(length)) => {
            Ok(if length == 0 { Rest::Nothing } else { Rest::Bytes(length) })
        }
        Some(_) => Err(unreadable("its Content-Length is not one number")),
    }
}

fn members(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    headers.get_all(name).into_iter().flat_map(|list| list.as_bytes().split(|&byte| byte == b','))
}

fn lists(headers: &HeaderMap, name: HeaderName, word: &str) -> bool {
    members(headers, name).any(|member| member.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits.trim_ascii()).ok()?, radix).ok()
}
