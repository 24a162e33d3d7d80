//! Serves one client's requests in turn.

use std::{
    future::poll_fn,
    io::{self, ErrorKind},
    pin::pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use http::{Method, StatusCode, Version};
use tokio::time::timeout;

use super::{
    Connection,
    body::Decoder,
    head::{parse_request, write, write_fields},
};
use crate::proxy::{
    Handler,
    message::{Departure, Downstream, Framing, Reply, Request, Response, Stream, is_bodiless},
    peer::Peer,
};

/// How long a closing connection waits for more input, and for all of it.
const LINGER_PAUSE: Duration = Duration::from_secs(5);
const LINGER_LIMIT: Duration = Duration::from_secs(30);

struct Server<'a> {
    connection: Connection,
    peer: &'a Peer,
    version: Version,
    answers_head: bool,
    is_persistent: bool,
    has_responded: bool,
}

pub async fn serve(connection: Connection, handler: &impl Handler, peer: &Peer) {
    let mut server = Server {
        connection,
        peer,
        version: Version::HTTP_11,
        answers_head: false,
        is_persistent: true,
        has_responded: false,
    };
    let mut closing = pin!(peer.closing.cancelled());
    let is_input_unread = loop {
        let request = tokio::select! {
            biased;
            request = server.read_request() => request,
            () = &mut closing => break false,
        };
        let request = match request {
            Ok(request) => request,
            Err(cause) => break server.reject(&cause),
        };
        peer.begin_request();
        let with_body = !server.answers_head;
        if let Err(reply) = handler.handle(request, &mut server).await {
            reply.send(&mut server, with_body).ok();
        }
        let connection = &mut server.connection;
        let is_flushed = poll_fn(|context| connection.poll_flush(context)).await.is_ok();
        peer.end_request();
        if !(server.has_responded && server.is_persistent && connection.is_between_messages()) {
            break is_flushed && (!connection.decoder.is_done() || !connection.input.is_empty());
        }
        connection.shrink();
    };
    Box::pin(timeout(LINGER_LIMIT, close(server.connection, is_input_unread))).await.ok();
}

/// Closing over unread input would reset the connection, and the client could lose the response.
async fn close(mut connection: Connection, is_input_unread: bool) -> io::Result<()> {
    connection.half_close();
    poll_fn(|context| connection.poll_flush(context)).await?;
    while is_input_unread && timeout(LINGER_PAUSE, poll_fn(|it| connection.poll_fill(it))).await?? {
        connection.input.clear();
    }
    Ok(())
}

impl Server<'_> {
    async fn read_request(&mut self) -> io::Result<Request> {
        let (request, is_persistent) =
            poll_fn(|context| self.connection.poll_head(context, parse_request)).await?;
        self.connection.decoder = Decoder::new(request.framing);
        (self.version, self.is_persistent) = (request.version, is_persistent);
        (self.answers_head, self.has_responded) = (request.method == Method::HEAD, false);
        Ok(request)
    }

    /// Returns whether there was a request to reject.
    fn reject(&mut self, cause: &io::Error) -> bool {
        let status = match cause.kind() {
            ErrorKind::InvalidData => StatusCode::BAD_REQUEST,
            ErrorKind::FileTooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            _ => return false,
        };
        self.is_persistent = false;
        Reply::failed(status, cause.to_string()).send(self, true).is_ok()
    }

    /// Says how the body ends, and whether the connection stays.
    fn frame(&mut self, Response { status, fields, framing, .. }: &mut Response) {
        let is_old = self.version == Version::HTTP_10;
        self.connection.encoder = match *framing {
            _ if *status == StatusCode::SWITCHING_PROTOCOLS => {
                self.connection.decoder = Decoder::UntilClose;
                self.connection.encoder = Framing::UntilClose;
                return;
            }
            Framing::EMPTY
                if !is_bodiless(self.answers_head, *status)
                    && fields.get("content-length").is_none() =>
            {
                // HTTP/2 needs no header for this.
                fields.push("Content-Length", "0");
                Framing::EMPTY
            }
            Framing::Length(length) => Framing::Length(length),
            _ if is_old => {
                fields.remove("transfer-encoding");
                self.is_persistent = false;
                Framing::UntilClose
            }
            _ => {
                if !fields.lists("transfer-encoding", "chunked") {
                    fields.push("Transfer-Encoding", "chunked");
                }
                Framing::Chunked
            }
        };
        // After a refusal, the client may or may not send the rest of its body.
        let cuts_upload = !status.is_success() && !self.connection.decoder.is_done();
        self.is_persistent &= !cuts_upload && !self.peer.is_draining();
        if !self.is_persistent {
            fields.push("Connection", "close");
        } else if is_old {
            fields.push("Connection", "keep-alive");
        }
    }
}

impl Downstream for Server<'_> {
    fn peer(&self) -> &Peer {
        self.peer
    }

    fn stream(&mut self) -> &mut dyn Stream {
        &mut self.connection
    }

    fn send_head(&mut self, mut response: Response) -> io::Result<()> {
        if !response.is_interim() {
            self.has_responded = true;
            self.frame(&mut response);
        } else if self.version == Version::HTTP_10 {
            return Ok(());
        }
        let (status, reason) = (response.status.as_str().as_bytes(), response.reason.as_bytes());
        write([b"HTTP/1.1 ", status, b" ", reason, b"\r\n"], &mut self.connection.output);
        write_fields(response.fields.iter(), &mut self.connection.output);
        Ok(())
    }

    fn poll_departure(&mut self, context: &mut Context<'_>) -> Poll<Departure> {
        while self.connection.decoder.is_done() {
            self.connection.skip_empty_lines();
            if !self.connection.input.is_empty() {
                // The client has sent its next request, so it waits for this answer.
                break;
            }
            match ready!(self.connection.poll_fill(context)) {
                Ok(true) => {}
                Ok(false) => return Poll::Ready(Departure::HalfClosed),
                Err(_) => return Poll::Ready(Departure::Gone),
            }
        }
        Poll::Pending
    }
}
