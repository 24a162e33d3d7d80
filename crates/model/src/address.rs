use std::{fmt, net::SocketAddr, str::FromStr};

use http::{Uri, uri::Authority};
use url::{Host, Url};

use crate::{Invalid, invalid, text_form::text_form};

/// Where a component is reached: a scheme, a host, a port and perhaps a base path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    scheme: String,
    host: Host,
    port: u16,
    base: String,
    uri: Uri,
    /// `uri` with the component's `host`. Only an agent's addresses have it, and it is not written.
    origin: Option<Box<Uri>>,
}

/// What HTTP requests name as their host.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub struct HostName(Authority);

text_form!(HostName, "A host name with an optional port, such as stock.shop.svc:8080");

impl FromStr for HostName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let authority = text.parse().ok().filter(|_| !text.contains('@'));
        authority.map(Self).ok_or_else(|| {
            invalid!("this is not a host name", "write one like stock.shop.svc:8080")
        })
    }
}

text_form!(Address, "A URL, such as http://127.0.0.1:8001, grpc://db:2379 or tcp://cache:6379");

impl Address {
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// The host as a resolver takes it: an IPv6 address has no brackets.
    pub fn host(&self) -> String {
        match &self.host {
            Host::Ipv6(ip) => ip.to_string(),
            other => other.to_string(),
        }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// `host:port`, with brackets around an IPv6 address.
    pub fn authority(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// The path that precedes every request's own: empty, or with a leading and no trailing slash.
    pub fn base_path(&self) -> &str {
        &self.base
    }

    /// Whether the traffic is HTTP (gRPC included), and so can carry a tag and pass a gate.
    pub fn is_http(&self) -> bool {
        matches!(self.scheme(), "http" | "https" | "grpc" | "grpcs")
    }

    /// Whether its messages have headers, and so can carry a tag.
    pub fn is_broker(&self) -> bool {
        matches!(plain_scheme(&self.scheme), "amqp" | "mqtt" | "nats")
    }

    pub fn is_tls(&self) -> bool {
        plain_scheme(&self.scheme) != self.scheme
    }

    pub fn is_loopback(&self) -> bool {
        match &self.host {
            Host::Domain(name) => name == "localhost" || name.ends_with(".localhost"),
            Host::Ipv4(ip) => ip.is_loopback() || ip.is_unspecified(),
            Host::Ipv6(ip) => ip.to_canonical().is_loopback() || ip.is_unspecified(),
        }
    }

    /// Scheme (`http` or `https`) and authority, as an HTTP client wants them.
    pub fn uri(&self) -> &Uri {
        &self.uri
    }

    /// As [`Address::uri`], with the name to put in requests. Connections do not go there.
    pub fn origin(&self) -> &Uri {
        self.origin.as_deref().unwrap_or(&self.uri)
    }

    /// What requests to this address name as their host.
    pub fn host_name(&self) -> Option<HostName> {
        self.origin().authority().cloned().map(HostName)
    }

    /// The same socket, with requests that name `host`.
    pub fn named(&self, host: Option<&HostName>) -> Self {
        let origin = host.and_then(|host| {
            let mut parts = self.uri.clone().into_parts();
            parts.authority = Some(host.0.clone());
            Uri::from_parts(parts).ok().filter(|origin| *origin != self.uri).map(Box::new)
        });
        Self { origin, ..self.clone() }
    }

    /// The same protocol and base path, without TLS, at the local socket of a copy or a tagging
    /// proxy.
    pub fn moved_to(&self, socket: SocketAddr) -> Self {
        let moved = format!("{}://{socket}{}", plain_scheme(&self.scheme), self.base);
        moved.parse().unwrap_or_else(|_| Self::local(socket))
    }

    /// Plain HTTP at a socket.
    pub fn local(socket: SocketAddr) -> Self {
        let host = match socket {
            SocketAddr::V4(v4) => Host::Ipv4(*v4.ip()),
            SocketAddr::V6(v6) => Host::Ipv6(*v6.ip()),
        };
        let uri = format!("http://{host}:{}", socket.port()).parse().unwrap_or_default();
        Self {
            scheme: "http".into(),
            host,
            port: socket.port(),
            base: String::new(),
            uri,
            origin: None,
        }
    }
}

fn plain_scheme(scheme: &str) -> &str {
    match scheme {
        "https" => "http",
        "grpcs" => "grpc",
        "mqtts" => "mqtt",
        "amqps" => "amqp",
        "rediss" => "redis",
        "tls" => "tcp",
        plain => plain,
    }
}

fn usual_port(scheme: &str) -> Option<u16> {
    match scheme {
        "http" => Some(80),
        "https" | "grpcs" => Some(443),
        "mqtt" => Some(1883),
        "mqtts" => Some(8883),
        "amqp" => Some(5672),
        "amqps" => Some(5671),
        "nats" => Some(4222),
        "redis" | "rediss" => Some(6379),
        "postgres" | "postgresql" => Some(5432),
        _ => None,
    }
}

impl FromStr for Address {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        // Checked first, so that no later message repeats a password.
        if text.split('/').take(3).any(|part| part.contains('@')) {
            return Err(Invalid::new(
                "an address may not hold a user or password",
                "send them in a step, with {{ secret.NAME }}",
            ));
        }
        let bad = |cause: &dyn fmt::Display| {
            invalid!("`{text}` is not an address ({cause})", "write one like http://127.0.0.1:8001")
        };
        let full = if text.contains("://") { text.into() } else { format!("http://{text}") };
        let url = Url::parse(&full).map_err(|error| bad(&error))?;
        if url.query().is_some() || url.fragment().is_some() {
            return Err(bad(&"it has a query or fragment"));
        }
        let host = Host::parse(url.host_str().unwrap_or_default()).map_err(|error| bad(&error))?;
        let scheme = url.scheme().to_owned();
        let port = url.port().or(usual_port(&scheme)).ok_or_else(|| bad(&"it has no port"))?;
        let (http, usual) =
            if plain_scheme(&scheme) == scheme { ("http", 80) } else { ("https", 443) };
        let origin = if port == usual {
            format!("{http}://{host}")
        } else {
            format!("{http}://{host}:{port}")
        };
        let uri = origin.parse().map_err(|error| bad(&error))?;
        Ok(Self {
            scheme,
            host,
            port,
            base: url.path().trim_end_matches('/').into(),
            uri,
            origin: None,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.host)?;
        if !matches!((self.scheme(), self.port), ("http", 80) | ("https", 443)) {
            write!(f, ":{}", self.port)?;
        }
        f.write_str(&self.base)
    }
}

/// For `#[serde(with)]`: keeps the name that [`Address::named`] gave.
pub mod named_address {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Address, HostName};

    pub fn serialize<S: Serializer>(address: &Address, to: S) -> Result<S::Ok, S::Error> {
        (address, address.host_name()).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Address, D::Error> {
        let (address, host) = <(Address, Option<HostName>)>::deserialize(from)?;
        Ok(address.named(host.as_ref()))
    }
}
