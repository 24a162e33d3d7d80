//! The console's sessions: a link that works once becomes a cookie that opens the console and nothing else.

use axum::{
    extract::Request,
    http::{HeaderMap, header, uri::Authority},
};
use cookie::Cookie;
use insitu_state::now_ms;
use tonic::Status;

use super::{Access, Caller, tokens::Delegation};
use crate::Error;

pub(crate) const LINK_SECONDS: u32 = 5 * 60;
pub(crate) const SESSION_SECONDS: u32 = 12 * 60 * 60;
const LINK: &str = "link";
const SESSION: &str = "session";

fn hash(kind: &str, secret: &str) -> String {
    insitu_state::content_hash(format!("{kind} {secret}").as_bytes())
}

/// The host and port that the client believes it has reached.
pub(crate) fn authority(request: &Request) -> Option<Authority> {
    let in_header = || request.headers().get(header::HOST)?.as_bytes().try_into().ok();
    request.uri().authority().cloned().or_else(in_header)
}

/// Browsers share cookies among the ports of a host, so each coordinator names its own.
pub(crate) fn cookie_name(request: &Request) -> String {
    format!("insitu-{}", authority(request).and_then(|at| at.port_u16()).unwrap_or(0))
}

pub(super) fn text_of(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok().filter(|text| !text.is_empty())
}

/// Another port of this host is another origin but the same site, so `SameSite` is not enough.
fn is_from_the_console(request: &Request) -> bool {
    if let Some(site) = request.headers().get("sec-fetch-site") {
        return site == "same-origin";
    }
    let origin =
        text_of(request.headers(), header::ORIGIN).and_then(|origin| origin.split_once("://"));
    origin.zip(authority(request)).is_some_and(|((_, origin), own)| own == origin)
}

fn session_hash(request: &Request) -> Option<String> {
    let name = cookie_name(request);
    let lines = request.headers().get_all(header::COOKIE).iter();
    let lines = lines.map(|line| String::from_utf8_lossy(line.as_bytes()));
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    Some(hash(SESSION, cookies.find(|cookie| cookie.name() == name)?.value()))
}

impl Access {
    /// Returns the secret.
    async fn issue(&self, kind: &str, seconds: u32, holder: &str) -> Result<String, Error> {
        let (secret, life_ms) = (insitu_state::random_token()?, u64::from(seconds) * 1000);
        self.store.add_session(&hash(kind, &secret), holder, now_ms(), life_ms).await?;
        Ok(secret)
    }

    pub async fn sign_in_code(&self, caller: &Caller) -> Result<String, Error> {
        self.issue(LINK, LINK_SECONDS, &serde_json::to_string(&self.delegate(caller)?)?).await
    }

    /// Returns the cookie's value, unless the code has been used or is too old.
    pub async fn sign_in(&self, code: &str) -> Result<Option<String>, Error> {
        match self.store.take_session(&hash(LINK, code), now_ms()).await? {
            Some(holder) => self.issue(SESSION, SESSION_SECONDS, &holder).await.map(Some),
            None => Ok(None),
        }
    }

    pub fn sign_out(&self, request: &Request) -> impl Future<Output = Result<(), Error>> + use<'_> {
        let session = session_hash(request).unwrap_or_default();
        async move { Ok(self.store.take_session(&session, now_ms()).await.map(drop)?) }
    }

    /// The token that this request's session stands for.
    pub(super) fn session(
        &self,
        request: &Request,
    ) -> impl Future<Output = Result<Delegation, Status>> + use<'_> {
        let session = session_hash(request);
        let is_foreign = !request.method().is_safe() && !is_from_the_console(request);
        async move {
            let session = session.ok_or_else(|| Status::unauthenticated("Sign in"))?;
            let holder =
                self.store.session_holder(&session, now_ms()).await.map_err(Error::from)?;
            let holder = holder.ok_or_else(|| Status::unauthenticated("Your session has ended"))?;
            if is_foreign {
                return Err(Status::permission_denied(
                    "This request did not come from the console's own pages.",
                ));
            }
            Ok(serde_json::from_str(&holder).map_err(Error::from)?)
        }
    }
}
