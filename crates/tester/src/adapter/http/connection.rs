//! One HTTP connection. There is no pool behind it that could send a request again.

use std::{
    pin::Pin,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{
    FutureExt,
    future::{Fuse, FusedFuture},
};
use http::{
    HeaderValue, Method, Response, Uri,
    header::{CONTENT_LENGTH, HOST},
    response::Parts,
};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::TokioIo;
use insitu_model::Address;

use super::request::Request;
use crate::{
    adapter::connect::{Stream, connect, connect_http2},
    context::Context,
    error::StepError,
    reply::{BODY_LIMIT, too_large},
};

/// Shorter than any server's keep-alive time, so that a request does not race with its end.
const MAX_IDLE: Duration = Duration::from_millis(500);

type Body = Full<Bytes>;
type Driver = Pin<Box<Fuse<http1::Connection<TokioIo<Stream>, Body>>>>;

pub struct Connection {
    pub target: Address,
    protocol: Protocol,
    host: HeaderValue,
    used: Instant,
}

enum Protocol {
    /// The step drives the connection itself: a task of its own would cost two wake-ups a request.
    Http1(http1::SendRequest<Body>, Driver),
    Http2(http2::SendRequest<Body>),
}

fn broken(error: hyper::Error) -> StepError {
    StepError::broken("no whole reply", &error)
}

impl Connection {
    pub async fn open(target: &Address, http2: bool, context: &Context) -> Result<Self, StepError> {
        let protocol = if http2 {
            Protocol::Http2(connect_http2(target, context).await?)
        } else {
            let stream = TokioIo::new(connect(target, Some("http/1.1"), context).await?);
            let (sender, driver) = http1::handshake(stream).await.map_err(broken)?;
            Protocol::Http1(sender, Box::pin(driver.fuse()))
        };
        let authority = target.origin().authority().map_or("", |authority| authority.as_str());
        let host = crate::adapter::headers::value(&HOST, authority)?;
        Ok(Self { target: target.clone(), protocol, host, used: Instant::now() })
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.protocol, Protocol::Http2(_))
    }

    pub fn is_usable(&mut self) -> bool {
        self.used.elapsed() < MAX_IDLE
            && match &mut self.protocol {
                Protocol::Http1(sender, driver) => {
                    !driver.is_terminated()
                        && driver.as_mut().now_or_never().is_none()
                        && sender.is_ready()
                }
                Protocol::Http2(sender) => !sender.is_closed(),
            }
    }

    pub async fn send(&mut self, request: Request) -> Result<(Parts, Bytes), StepError> {
        let request = self.address(request)?;
        let reply = match &mut self.protocol {
            Protocol::Http2(sender) => read(sender.send_request(request).await).await,
            Protocol::Http1(sender, driver) => {
                let reply = sender.send_request(request).then(read);
                // When the connection ends, it passes any error on to the reply.
                tokio::select! {
                    biased;
                    never = driver.as_mut().then(|_| std::future::pending()) => never,
                    reply = reply => reply,
                }
            }
        };
        self.used = Instant::now();
        reply
    }

    fn address(&self, request: Request) -> Result<http::Request<Body>, StepError> {
        let Request { method, path, mut headers, body } = request;
        if body.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(&method) {
            headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        let uri = if self.is_http2() {
            let host = headers.remove(HOST).unwrap_or_else(|| self.host.clone());
            let scheme = self.target.uri().scheme_str().unwrap_or("http");
            Uri::builder().scheme(scheme).authority(host.as_bytes()).path_and_query(path).build()
        } else {
            headers.entry(HOST).or_insert_with(|| self.host.clone());
            Uri::builder().path_and_query(path).build()
        };
        let mut request = http::Request::new(Full::new(body));
        *request.uri_mut() =
            uri.map_err(|error| StepError::error(format!("cannot send this path: {error}")))?;
        *request.method_mut() = method;
        *request.headers_mut() = headers;
        Ok(request)
    }
}

async fn read(response: hyper::Result<Response<Incoming>>) -> Result<(Parts, Bytes), StepError> {
    let (head, mut body) = response.map_err(broken)?.into_parts();
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame.map_err(broken)?.into_data() else { continue };
        if bytes.len() + data.len() > BODY_LIMIT {
            return Err(too_large("the body"));
        }
        bytes.extend_from_slice(&data);
    }
    Ok((head, bytes.into()))
}
