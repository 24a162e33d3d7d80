//! The `http` step.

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
use url::{Position, Url};

use self::{cookies::Jar, link::Link, request::Request};
use super::{Adapter, Call, Sent, headers::from_component};
use crate::{
    lock,
    reply::{Reply, Status, show_headers},
    trouble::Trouble,
};

const MOST_REDIRECTS: usize = 10;

#[derive(Default)]
pub struct HttpAdapter {
    /// A step takes one out and returns it only after a whole reply.
    idle: Mutex<Vec<Link>>,
    jar: Mutex<Jar>,
    /// The last `body_file` that was read, for the report of a failure.
    upload: Mutex<Bytes>,
}

impl Adapter for HttpAdapter {
    type Action = Http;

    async fn exchange(&self, http: &Http, call: &Call<'_>) -> Result<Reply, Trouble> {
        let target = call.target()?;
        let mut upload = Bytes::new();
        if let Some(file) = http.body_file.as_ref().map(|file| call.scope.context.file(file)) {
            lock(&self.upload).clear();
            upload = insitu_process::unblock(move || request::read_upload(&file)).await?;
            lock(&self.upload).clone_from(&upload);
        }
        let mut request = request::build(http, upload, target, call.scope)?;
        if !http.follow_redirects {
            return call.in_time(self.send(request, http.http2, call)).await;
        }
        for _ in 0..=MOST_REDIRECTS {
            let reply =
                Box::pin(call.in_time(self.send(request.clone(), http.http2, call))).await?;
            if !redirect(&mut request, &reply, target)? {
                return Ok(reply);
            }
        }
        Err(Trouble::fail(format!("more than {MOST_REDIRECTS} redirects")))
    }

    fn describe(&self, http: &Http, call: &Call<'_>) -> Result<Sent, Trouble> {
        let target = call.target()?;
        let upload = lock(&self.upload).clone();
        let Request { method, path, headers, body } =
            request::build(http, upload, target, call.scope)?;
        Ok(Sent {
            summary: format!("{method} {}", url(target, &path)),
            detail: format!("{}{}", show_headers(&headers), String::from_utf8_lossy(&body)),
        })
    }

    fn reset(&self) {
        *lock(&self.jar) = Jar::default();
    }
}

impl HttpAdapter {
    async fn send(
        &self,
        mut request: Request,
        http2: bool,
        call: &Call<'_>,
    ) -> Result<Reply, Trouble> {
        let target = call.target()?;
        let path = request.path.clone();
        lock(&self.jar).add_to(target, &path, &mut request.headers);
        let mut link = match self.idle_link(target, http2) {
            Some(link) => link,
            None => Box::pin(Link::open(target, http2, call.scope.context)).await?,
        };
        call.sending();
        let (head, body) = link.send(request).await?;
        let elapsed = call.started.elapsed();
        lock(&self.idle).push(link);
        from_component(&head.headers)?;
        lock(&self.jar).keep(target, &path, &head.headers);
        let body = decode::decode(&head.headers, body)?;
        Ok(Reply {
            status: Status::Http(head.status),
            headers: head.headers,
            body,
            elapsed,
            ..Reply::default()
        })
    }

    fn idle_link(&self, target: &Address, http2: bool) -> Option<Link> {
        let mut idle = lock(&self.idle);
        let found =
            idle.iter().position(|link| link.target == *target && link.is_http2() == http2)?;
        let mut link = idle.swap_remove(found);
        link.is_usable().then_some(link)
    }
}

fn url(target: &Address, path: &str) -> String {
    format!("{}{path}", target.uri().to_string().trim_end_matches('/'))
}

/// Turns the request into the one that the reply asks for, if it asks for one.
fn redirect(request: &mut Request, reply: &Reply, target: &Address) -> Result<bool, Trouble> {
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
    let (from, to) = Url::parse(&url(target, &request.path))
        .and_then(|from| from.join(&location).map(|to| (from, to)))
        .map_err(|error| {
            Trouble::fail(format!("the redirect to `{location}` is not a URL: {error}"))
        })?;
    let base = target.base_path();
    let within_base = to.path().strip_prefix(base).is_some_and(|rest| {
        (rest.is_empty() || rest.starts_with('/')) && request::climbs(rest, base).is_none()
    });
    if to.origin() != from.origin() || !within_base {
        return Err(Trouble::inconc(format!(
            "the redirect to {to} leaves the component, so it was not followed"
        )));
    }
    request.path = to[Position::BeforePath..Position::AfterQuery].into();
    if becomes_get {
        (request.method, request.body) = (Method::GET, Bytes::new());
        request.headers.remove(CONTENT_TYPE);
    }
    Ok(true)
}
