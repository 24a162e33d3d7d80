//! The `http` step.

mod connection;
mod cookies;
mod decode;
mod http1;
mod link;
mod multipart;
mod request;

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{
    HeaderMap, Method, StatusCode,
    header::{CONTENT_TYPE, LOCATION},
};
use insitu_model::{Address, step::Http};

use self::request::Uploads;
pub use self::{
    connection::{Connection, Head},
    cookies::CookieJar,
    decode::decode as decode_body,
    request::{Request, path_of},
};
use super::{
    Adapter, Call, Peer, Sent,
    auth::{self, auth_for, authorize},
    headers::from_component,
};
use crate::{
    error::StepError,
    lock,
    reply::{Reply, Status, show_headers},
};

const MAX_REDIRECTS: usize = 10;

#[derive(Default)]
pub struct HttpAdapter {
    /// A step takes one out and returns it only after a whole reply.
    idle: Mutex<Vec<IdleConnection>>,
    /// The files that were read last, for the report of a failure.
    uploads: Mutex<Arc<Uploads>>,
}

struct IdleConnection {
    peer: Peer,
    connection: Connection,
}

impl Adapter for HttpAdapter {
    type Action = Http;

    async fn exchange(&self, http: &Http, call: &Call<'_>) -> Result<Reply, StepError> {
        let mut request = if http.body_file.is_some() || http.multipart.is_some() {
            *lock(&self.uploads) = Arc::default();
            let uploads = Arc::new(Box::pin(Uploads::read(http, call.scope.context)).await?);
            lock(&self.uploads).clone_from(&uploads);
            request::build(http, &uploads, call)?
        } else {
            request::build(http, &Uploads::default(), call)?
        };
        if let Some(auth) = auth_for(http.auth.as_deref(), &request.headers, call) {
            Box::pin(authorize(auth, &mut request.headers, call)).await?;
        }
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
        let uploads = lock(&self.uploads).clone();
        let Request { method, path, headers, body, .. } = request::build(http, &uploads, call)?;
        let auth = auth::shown(auth_for(http.auth.as_deref(), &headers, call));
        Ok(Sent {
            summary: format!("{method} {}", url(call.target()?, &path)),
            detail: format!("{}{auth}{}", show_headers(&headers), String::from_utf8_lossy(&body)),
        })
    }

    async fn prepare(&self, http: &Http, call: &Call<'_>) {
        auth::prepare(http.auth.as_deref(), call).await;
    }
}

impl HttpAdapter {
    async fn send(
        &self,
        mut request: Request<'_>,
        http2: bool,
        call: &Call<'_>,
    ) -> Result<Reply, StepError> {
        let mut idle = match self.idle_connection(http2, call) {
            Some(idle) => idle,
            None => IdleConnection {
                peer: call.peer()?,
                connection: Box::pin(Connection::open(http2, call)).await?,
            },
        };
        let (jar, path) = (&call.scope.context.cookies, request.path.clone());
        lock(jar).add_to(&idle.peer.1, &path, &mut request.headers);
        call.sending();
        idle.connection.send(request).await?;
        let Head { status, headers } = idle.connection.head().await?;
        from_component(&headers)?;
        lock(jar).keep(&idle.peer.1, &path, &headers);
        let body = idle.connection.whole_body().await?;
        let elapsed = call.started.elapsed();
        lock(&self.idle).push(idle);
        let (status, body) = (Status::Http(status), decode::decode(&headers, body)?);
        Ok(Reply { status, headers, path, body, elapsed, ..Reply::default() })
    }

    fn idle_connection(&self, http2: bool, call: &Call<'_>) -> Option<IdleConnection> {
        let (mut all, target) = (lock(&self.idle), call.address()?);
        let found = all.iter().position(|idle| {
            let (component, address) = &idle.peer;
            component == call.component()
                && address == target
                && idle.connection.is_http2() == http2
        })?;
        let mut idle = all.swap_remove(found);
        idle.connection.is_usable().then_some(idle)
    }
}

/// Sends a GET on a connection of its own, with the headers that its kind of stream needs.
pub async fn open_stream(
    http: &Http,
    needed: HeaderMap,
    call: &Call<'_>,
) -> Result<Connection, StepError> {
    let mut request = request::build(http, &Uploads::default(), call)?;
    request.headers.extend(needed);
    if let Some(auth) = auth_for(http.auth.as_deref(), &request.headers, call) {
        authorize(auth, &mut request.headers, call).await?;
    }
    lock(&call.scope.context.cookies).add_to(call.target()?, &request.path, &mut request.headers);
    let mut connection = Connection::open(false, call).await?;
    connection.send(request).await?;
    Ok(connection)
}

pub fn url(target: &Address, path: &str) -> String {
    format!("{}{path}", target.origin().to_string().trim_end_matches('/'))
}

/// Turns the request into the one that the reply asks for, if it asks for one.
fn redirect(request: &mut Request<'_>, reply: &Reply, call: &Call<'_>) -> Result<bool, StepError> {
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
