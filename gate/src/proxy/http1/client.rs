//! Sends requests to an upstream, one at a time.

use std::{
    io,
    os::fd::AsRawFd,
    task::{Context, Poll, Waker, ready},
};

use http::{Method, StatusCode, Version};
use nix::{
    errno::Errno,
    sys::socket::{MsgFlags, recv},
};

use super::{
    Connection,
    body::Decoder,
    head::{parse_response, write, write_fields},
};
use crate::proxy::message::{Framing, Request, Response};

pub struct Client {
    pub connection: Connection,
    sent_head_request: bool,
    sent_body: bool,
    is_persistent: bool,
}

impl Client {
    pub fn new(connection: Connection) -> Self {
        Self { connection, sent_head_request: false, sent_body: false, is_persistent: true }
    }

    pub fn send_head(&mut self, request: &Request) {
        let Request { method, target, fields, framing, .. } = request;
        let output = &mut self.connection.output;
        write([method.as_str().as_bytes(), b" ", target, b" HTTP/1.1\r\n"], output);
        // HTTP/2 needs no header to frame a body.
        let added: Option<(&[u8], &[u8])> = match *framing {
            _ if request.version != Version::HTTP_2 => None,
            Framing::Chunked => Some((b"transfer-encoding", b"chunked")),
            _ if method.is_safe() || fields.get("content-length").is_some() => None,
            _ => Some((b"content-length", b"0")),
        };
        write_fields(fields.iter().chain(added), output);
        self.connection.encoder = *framing;
        self.sent_head_request = method == Method::HEAD;
        self.sent_body = *framing != Framing::EMPTY;
        // A server that ignores such a body takes it for a request, whose answer nobody must get.
        self.is_persistent = !(method.is_safe() && self.sent_body);
    }

    pub fn poll_head(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Response>> {
        let is_head = self.sent_head_request;
        let (response, is_persistent) =
            ready!(self.connection.poll_head(context, |head| parse_response(head, is_head)))?;
        if response.status == StatusCode::SWITCHING_PROTOCOLS {
            self.connection.encoder = Framing::UntilClose;
        }
        self.connection.decoder = Decoder::new(response.framing);
        // After a failed handler, uvicorn closes the connection without saying so.
        self.is_persistent &= is_persistent && response.status != StatusCode::INTERNAL_SERVER_ERROR;
        // A server that turns a request away may not have read its body.
        self.is_persistent &= !(self.sent_body && response.status.as_u16() >= 300);
        Poll::Ready(Ok(response))
    }

    pub fn is_reusable(&self) -> bool {
        self.is_persistent
            && self.connection.is_between_messages()
            && self.connection.input.is_empty()
    }

    /// Whether the upstream has neither closed nor sent anything, as of the last round of events.
    pub fn seems_open(&mut self) -> bool {
        self.connection.poll_fill(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    /// The same as of now, at the cost of a system call.
    pub fn is_open(&self) -> bool {
        let peek = MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT;
        recv(self.connection.io.socket().as_raw_fd(), &mut [0], peek) == Err(Errno::EAGAIN)
    }
}
