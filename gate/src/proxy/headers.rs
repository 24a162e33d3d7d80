//! What changes in a message from one hop to the next.

use http::{
    HeaderMap, HeaderName, HeaderValue, Request, Uri, Version,
    header::{
        CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, HOST, TE, TRANSFER_ENCODING, UPGRADE,
    },
    uri::{Authority, PathAndQuery, Scheme},
};

use crate::{Error, tag};

const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");
const PROXY_CONNECTION: HeaderName = HeaderName::from_static("proxy-connection");

/// Naming these in `Connection` must not remove them: they frame, route or tag the message.
static PROTECTED: [HeaderName; 5] =
    [CONTENT_LENGTH, TRANSFER_ENCODING, HOST, tag::TEST, tag::BAGGAGE];

/// Removes the headers that concern one connection only (RFC 9110, section 7.6.1).
///
/// `Transfer-Encoding` stays, since it may name codings besides the `chunked` that hyper undoes.
pub fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let (mut doomed, mut connection, mut chunked, mut trailers) = (Vec::new(), false, false, false);
    for (name, value) in &*headers {
        if name == CONNECTION {
            let named = tag::members(value)
                .filter(|option| !option.eq_ignore_ascii_case(b"keep-alive"))
                .filter_map(|option| HeaderName::from_bytes(option).ok());
            doomed.extend(named.filter(|name| !PROTECTED.contains(name)));
            connection = true;
        } else if name == TRANSFER_ENCODING {
            chunked = true;
        } else if name == TE || name == UPGRADE || name == KEEP_ALIVE || name == PROXY_CONNECTION {
            trailers |= name == TE && lists(value, "trailers");
            doomed.push(name.clone());
        }
    }
    if connection {
        headers.remove(CONNECTION);
    }
    for name in doomed {
        headers.remove(name);
    }
    if chunked {
        headers.remove(CONTENT_LENGTH);
    }
    if trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
}

/// The protocol to which a request asks to switch. Never `h2c`: requests in a tunnel would pass unseen.
pub fn wanted_upgrade<B>(request: &Request<B>) -> Option<HeaderValue> {
    let protocols = request.headers().get(UPGRADE)?;
    let asked = request.headers().get_all(CONNECTION).iter().any(|value| lists(value, "upgrade"));
    (asked && request.version() == Version::HTTP_11 && !lists(protocols, "h2c"))
        .then(|| protocols.clone())
}

pub fn ask_for_upgrade(headers: &mut HeaderMap, protocols: HeaderValue) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, protocols);
}

pub fn is_grpc<B>(request: &Request<B>) -> bool {
    request.version() == Version::HTTP_2
        && request.headers().get(CONTENT_TYPE).is_some_and(|kind| {
            let rest = kind.as_bytes().strip_prefix(b"application/grpc");
            rest.is_some_and(|rest| !rest.starts_with(b"-web"))
        })
}

fn lists(value: &HeaderValue, wanted: &str) -> bool {
    tag::members(value).any(|member| member.eq_ignore_ascii_case(wanted.as_bytes()))
}

/// The upstream's URL, in the pieces that requests are addressed with.
pub struct Origin {
    scheme: Scheme,
    host: HeaderValue,
    prefix: String,
}

impl Origin {
    pub fn new(address: &Uri) -> Result<Self, Error> {
        let host = address.authority().map(Authority::as_str).filter(|host| !host.contains('@'));
        let host = host.and_then(|host| host.parse().ok()).filter(|_| address.query().is_none());
        let (scheme, host) = address.scheme().cloned().zip(host).ok_or_else(|| {
            Error::Invalid("an upstream's URL has a scheme and a host, and no user or query".into())
        })?;
        Ok(Self { scheme, host, prefix: address.path().trim_end_matches('/').to_owned() })
    }

    /// Puts the request into the form of the upstream's HTTP version. It keeps the host that the
    /// client named; without one it gets the upstream's.
    pub fn address<B>(&self, request: &mut Request<B>, http2: bool) -> Result<(), http::Error> {
        let from_http2 = request.version() == Version::HTTP_2;
        *request.version_mut() = if http2 { Version::HTTP_2 } else { Version::HTTP_11 };
        if let Some(named) = request.uri().authority() {
            let named = HeaderValue::from_str(named.as_str())?;
            request.headers_mut().insert(HOST, named);
        } else if !request.headers().contains_key(HOST) {
            request.headers_mut().insert(HOST, self.host.clone());
        }
        if from_http2 && !http2 {
            join_cookies(request.headers_mut())?;
        }
        if !http2 && self.prefix.is_empty() && request.uri().authority().is_none() {
            return Ok(());
        }

        let target = match request.uri().path_and_query() {
            Some(target) if self.prefix.is_empty() || target == "*" => target.clone(),
            target => {
                format!("{}{}", self.prefix, target.map_or("/", PathAndQuery::as_str)).parse()?
            }
        };
        let mut uri = Uri::builder().path_and_query(target);
        if http2 && let Some(host) = request.headers_mut().remove(HOST) {
            uri = uri.scheme(self.scheme.clone()).authority(host.as_bytes());
        }
        *request.uri_mut() = uri.build()?;
        Ok(())
    }
}

/// HTTP/2 may split the cookies over several headers; HTTP/1.1 may not (RFC 9113, section 8.2.3).
fn join_cookies(headers: &mut HeaderMap) -> Result<(), http::Error> {
    let crumbs: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if crumbs.len() > 1 {
        let joined = HeaderValue::from_bytes(&crumbs.join(b"; ".as_slice()))?;
        headers.insert(COOKIE, joined);
    }
    Ok(())
}
