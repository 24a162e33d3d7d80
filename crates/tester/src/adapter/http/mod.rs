//! The `http` step.

mod connection;
mod cookies;
mod decode;
mod link;
mod request;

use std::sync::Mutex;

use bytes::Bytes;
use http::{
    Method, StatusCode,
    header::{CONTENT_TYPE, LOCATION},
};
use insitu_model::{Address, step::Http};

use self::{connection::Connection, cookies::CookieJar, request::Request};
use super::{Adapter, Call, Sent, headers::from_component};
use crate::{
    error::StepError,
    lock,
    reply::{Reply, Status, show_headers},
};

const MAX_REDIRECTS: usize = 10;

#[derive(Default)]
pub struct HttpAdapter {
    /// A step takes one out and returns it only after a whole reply.
    idle: Mutex<Vec<Connection>>,
    jar: Mutex<CookieJar>,
    /// The last `body_file` that was read, for the report of a failure.
    upload: Mutex<Bytes>,
}

impl Adapter for HttpAdapter {
    type Action = Http;

    async fn exchange(&self, http: &Http, call: &Call<'_>) -> Result<Reply, StepError> {
        let mut upload = Bytes::new();
        if let Some(file) = http.body_file.as_ref().map(|file| call.scope.context.file(file)) {
            lock(&self.upload).clear();
            upload = insitu_process::unblock(move || request::read_upload(&file)).await?;
            lock(&self.upload).clone_from(&upload);
        }
        let mut request = request::build(http, upload, call)?;
        if !http.follow_redirects {
            return call.in_time(self.send(request, http.http2, call)).await;
        }
        for _ in 0..=MAX_REDIRECTS {
            let reply =
                Box::pin(call.in_time(self.send(request.clone(), http.http2, call))).await?;
            if !redirect(&mut request, &reply, call)? {
                return Ok(reply);
            }
        }
        Err(StepError::fail(format!("more than {MAX_REDIRECTS} redirects")))
    }

    fn describe(&self, http: &Http, call: &Call<'_>) -> Result<Sent, StepError> {
        let target = call.target()?;
        let upload = lock(&self.upload).clone();
        let Request { method, path, headers, body } = request::build(http, upload, call)?;
        Ok(Sent {
            summary: format!("{method} {}", url(target, &path)),
            detail: format!("{}{}", show_headers(&headers), String::from_utf8_lossy(&body)),
        })
    }

    fn reset(&self) {
        *lock(&self.jar) = CookieJar::default();
    }
}

impl HttpAdapter {
    async fn send(
        &self,
        mut request: Request,
        http2: bool,
        call: &Call<'_>,
    ) -> Result<Reply, StepError> {
        let target = call.target()?;
        let path = request.path.clone();
        lock(&self.jar).add_to(target, &path, &mut request.headers);
        let mut connection = match self.idle_connection(target, http2) {
            Some(connection) => connection,
            None => Box::pin(Connection::open(target, http2, call.scope.context)).await?,
        };
        call.sending();
        let (head, body) = connection.send(request).await?;
        let elapsed = call.started.elapsed();
        lock(&self.idle).push(connection);
        from_component(&head.headers)?;
        lock(&self.jar).keep(target, &path, &head.headers);
        let body = decode::decode(&head.headers, body)?;
        Ok(Reply {
            status: Status::Http(head.status),
            headers: head.headers,
            path,
            body,
            elapsed,
            ..Reply::default()
        })
    }

    fn idle_connection(&self, target: &Address, http2: bool) -> Option<Connection> {
        let mut idle = lock(&self.idle);
        let found = idle.iter().position(|connection| {
            connection.target == *target && connection.is_http2() == http2
        })?;
        let mut connection = idle.swap_remove(found);
        connection.is_usable().then_some(connection)
    }
}

fn url(target: &Address, path: &str) -> String {
    format!("{}{path}", target.origin().to_string().trim_end_matches('/'))
}

/// Turns the request into the one that the reply asks for, if it asks for one.
fn redirect(request: &mut Request, reply: &Reply, call: &Call<'_>) -> Result<bool, StepError> {
    let (Status::Http(status), Some(location)) = (&reply.status, reply.headers.get(LOCATION))
    else {
        return Ok(false);
    };
    let becomes_get = match *status {
        StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => request.method == Method::POST,
        StatusCode::SEE_OTHER => request.method != Method::HEAD,
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => false,
        _ => return Ok(false),
    };
    let location = String::from_utf8_lossy(location.as_bytes());
    request.path =
        link::resolve("the redirect to", &location, &request.path, &request.headers, call)?;
    if becomes_get {
        (request.method, request.body) = (Method::GET, Bytes::new());
        request.headers.remove(CONTENT_TYPE);
    }
    Ok(true)
}
