//! Translates between the upstream's URL and the one that the client used.

use http::{Uri, uri::Authority};

use super::{
    fields::{Fields, is, is_any},
    message::Request,
};
use crate::Error;

/// The upstream's URL, in pieces.
pub struct Origin {
    pub scheme: String,
    authority: Authority,
    prefix: String,
}

impl Origin {
    pub fn new(address: &Uri) -> Result<Self, Error> {
        let authority = address.authority().filter(|it| !it.as_str().contains('@'));
        let authority = authority.filter(|_| address.query().is_none());
        let (scheme, authority) = address.scheme_str().zip(authority).ok_or_else(|| {
            Error::Invalid("an upstream's URL has a scheme and a host, and no user or query".into())
        })?;
        let prefix = address.path().trim_end_matches('/').to_owned();
        Ok(Self { scheme: scheme.into(), authority: authority.clone(), prefix })
    }

    /// The request keeps the host that the client named. Without one it gets the upstream's.
    pub fn address(&self, request: &mut Request) {
        if request.fields.get("host").is_none() {
            request.fields.push("Host", self.authority.as_str());
        }
        if !self.prefix.is_empty() && request.target != b"*" {
            request.target.splice(..0, self.prefix.bytes());
        }
    }

    /// Makes a redirect to the upstream lead back through the proxy, which speaks `scheme`.
    pub fn redirect(&self, request: &Request, scheme: &str, response: &mut Fields) {
        for name in ["location", "refresh"] {
            let rewritten = response.get(name).and_then(|value| {
                let start = match name {
                    "refresh" => value.windows(4).position(|word| is(word, "url="))? + 4,
                    _ => 0,
                };
                let (before, url) = value.split_at(start);
                Some([before, &self.public_url(url, request, scheme)?].concat())
            });
            if let Some(value) = rewritten {
                response.set(name, value);
            }
        }
    }

    fn public_url(&self, url: &[u8], request: &Request, scheme: &str) -> Option<Vec<u8>> {
        if url.starts_with(b"/") && !url.starts_with(b"//") {
            return self.public_path(url).filter(|path| !path.starts_with(b"//"));
        }
        let host = request.public_host.as_ref().map(String::as_bytes);
        let host = Authority::try_from(host.or(request.fields.get("host"))?).ok()?;
        let (named_scheme, named, path) = split_url(url)?;
        let named = Authority::try_from(named).ok()?;
        let default_port = if self.scheme == "https" { 443 } else { 80 };
        let port = |authority: &Authority| authority.port_u16().unwrap_or(default_port);
        // Servers such as nginx put their own port behind the host that the client named.
        let names = [self.authority.host(), host.host()];
        let is_this_machine =
            |host: &str| is_any(host.as_bytes(), &["localhost", "127.0.0.1", "[::1]", "0.0.0.0"]);
        let names_upstream = port(&named) == port(&self.authority)
            && (is_any(named.host().as_bytes(), &names)
                || is_this_machine(named.host()) && is_this_machine(self.authority.host()));
        let seen_scheme = request.fields.get("x-forwarded-proto");
        let scheme = match seen_scheme {
            Some(seen) if named == host && seen.eq_ignore_ascii_case(named_scheme) => seen,
            _ if (named == host || names_upstream) && is(named_scheme, &self.scheme) => {
                scheme.as_bytes()
            }
            _ => return None,
        };
        let public = [scheme, b"://", host.as_str().as_bytes(), &self.public_path(path)?].concat();
        (public != url).then_some(public)
    }

    fn public_path(&self, path: &[u8]) -> Option<Vec<u8>> {
        match path.strip_prefix(self.prefix.as_bytes())? {
            rest @ [b'/', ..] => Some(rest.into()),
            rest @ ([] | [b'?' | b'#', ..]) => Some([b"/", rest].concat()),
            _ => None,
        }
    }
}

/// The scheme, the authority and the rest of an absolute URL.
pub fn split_url(url: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let (scheme, rest) = url.split_at(url.iter().position(|&byte| byte == b':')?);
    let rest = rest.strip_prefix(b"://").filter(|_| is_any(scheme, &["http", "https"]))?;
    let end = rest.iter().position(|byte| b"/?#".contains(byte)).unwrap_or(rest.len());
    Some((scheme, &rest[..end], &rest[end..]))
}
