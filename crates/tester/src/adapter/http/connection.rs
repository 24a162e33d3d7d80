//! One HTTP connection. There is no pool behind it that could send a request again.

use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use http::{
    HeaderMap, HeaderValue, Method, Response, StatusCode, Uri,
    header::{CONTENT_LENGTH, HOST},
    uri::PathAndQuery,
};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http2};
use insitu_model::Address;

use super::{http1::Http1, request::Request};
use crate::{
    adapter::{
        Call,
        connect::{Stream, connect, connect_http2},
        headers::value,
    },
    error::StepError,
    reply::{BODY_LIMIT, too_large},
};

/// Shorter than any server's keep-alive time, so that a request does not race with its end.
const MAX_IDLE: Duration = Duration::from_millis(500);

pub struct Connection {
    protocol: Protocol,
    host: HeaderValue,
    is_tls: bool,
    used: Instant,
}

enum Protocol {
    Http1(Http1),
    /// With the reply that is being read.
    Http2(http2::SendRequest<Full<Bytes>>, Option<Box<Response<Incoming>>>),
}

pub struct Head {
    pub status: StatusCode,
    pub headers: HeaderMap,
}

fn broken(error: hyper::Error) -> StepError {
    StepError::broken("no whole reply", &error)
}

fn unsendable(error: impl std::fmt::Display) -> StepError {
    StepError::error(format!("cannot send this path: {error}"))
}

impl Connection {
    pub async fn open(http2: bool, call: &Call<'_>) -> Result<Self, StepError> {
        if http2 {
            Self::new(Protocol::Http2(connect_http2(call).await?, None), call.target()?)
        } else {
            Self::over(connect(Some("http/1.1"), call).await?, call.target()?)
        }
    }

    pub fn over(stream: Stream, server: &Address) -> Result<Self, StepError> {
        Self::new(Protocol::Http1(Http1::new(stream)), server)
    }

    fn new(protocol: Protocol, server: &Address) -> Result<Self, StepError> {
        let host = value(&HOST, server.origin().authority().map_or("", |it| it.as_str()))?;
        Ok(Self { protocol, host, is_tls: server.is_tls(), used: Instant::now() })
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.protocol, Protocol::Http2(..))
    }

    pub fn is_usable(&mut self) -> bool {
        self.used.elapsed() < MAX_IDLE
            && match &mut self.protocol {
                Protocol::Http1(connection) => connection.is_usable(),
                Protocol::Http2(sender, _) => !sender.is_closed(),
            }
    }

    /// After a 101: the connection, and what has been read of the new protocol.
    pub fn upgraded(self) -> Option<(Stream, BytesMut)> {
        if let Protocol::Http1(it) = self.protocol { Some(it.into_parts()) } else { None }
    }

    pub async fn send(&mut self, request: Request<'_>) -> Result<(), StepError> {
        let path = PathAndQuery::try_from(request.path.as_str()).map_err(unsendable)?;
        let (sender, reply) = match &mut self.protocol {
            Protocol::Http1(connection) => return connection.send(request, &self.host).await,
            Protocol::Http2(sender, reply) => (sender, reply),
        };
        let Request { method, mut headers, body, .. } = request;
        if body.is_empty() && matches!(method, Method::POST | Method::PUT | Method::PATCH) {
            headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        let host = headers.remove(HOST).unwrap_or_else(|| self.host.clone());
        let uri = Uri::builder().scheme(if self.is_tls { "https" } else { "http" });
        let uri = uri.authority(host.as_bytes()).path_and_query(path).build();
        let mut request = http::Request::new(Full::new(body));
        *request.uri_mut() = uri.map_err(unsendable)?;
        *request.method_mut() = method;
        *request.headers_mut() = headers;
        *reply = Some(sender.send_request(request).await.map_err(broken)?.into());
        Ok(())
    }

    /// Reads the reply up to its body. Cancel safe.
    pub async fn head(&mut self) -> Result<Head, StepError> {
        match &mut self.protocol {
            Protocol::Http1(connection) => connection.head().await,
            Protocol::Http2(_, Some(reply)) => {
                Ok(Head { status: reply.status(), headers: std::mem::take(reply.headers_mut()) })
            }
            Protocol::Http2(_, None) => Err(StepError::error("no request was sent")),
        }
    }

    /// `None` at the body's end.
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>, StepError> {
        let reading = match &mut self.protocol {
            Protocol::Http1(connection) => return connection.next_piece().await,
            Protocol::Http2(_, reading) => reading,
        };
        while let Some(reply) = reading
            && let Some(frame) = reply.body_mut().frame().await
        {
            if let Ok(data) = frame.map_err(broken)?.into_data() {
                return Ok(Some(data));
            }
        }
        *reading = None;
        Ok(None)
    }

    pub async fn whole_body(&mut self) -> Result<Bytes, StepError> {
        let mut bytes = Vec::new();
        while let Some(piece) = self.next_piece().await? {
            if bytes.len() + piece.len() > BODY_LIMIT {
                return Err(too_large("the body"));
            }
            bytes.extend_from_slice(&piece);
        }
        self.used = Instant::now();
        Ok(bytes.into())
    }
}
