//! Tells the upstream who called, and by which scheme.

use std::sync::Once;

use ipnet::IpNet;

use super::{fields::Fields, peer::Peer};

/// The headers from which servers learn a proxied request's address, scheme and host.
const CLAIMS: [&str; 11] = [
    "forwarded",
    "x-real-ip",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-port",
    "x-forwarded-prefix",
    "x-forwarded-proto",
    "x-forwarded-protocol",
    "x-forwarded-scheme",
    "x-forwarded-server",
    "x-forwarded-ssl",
];

pub struct Forwarded {
    trusted: Vec<IpNet>,
    warning: Once,
}

impl Forwarded {
    /// Believes the proxies at localhost and in these networks.
    pub fn trusting(trusted: Vec<IpNet>) -> Self {
        Self { trusted, warning: Once::new() }
    }

    /// A trusted proxy's headers stay as they are. Anyone else's are replaced.
    pub fn describe(&self, peer: &Peer, fields: &mut Fields) {
        if fields.iter().any(|(name, _)| is_claim(name)) {
            if peer.is_localhost() || self.trusted.iter().any(|net| net.contains(&peer.address)) {
                if peer.is_secure && fields.get("x-forwarded-proto").is_none() {
                    fields.push("X-Forwarded-Proto", peer.scheme());
                }
                return;
            }
            fields.remove_if(is_claim);
            self.warning.call_once(|| {
                tracing::warn!(
                    "replacing the forwarding headers from {0}; if that is a proxy of yours, \
                     add --trusted-proxy {0}",
                    peer.address
                );
            });
        }
        fields.push("X-Forwarded-For", &peer.address_text);
        fields.push("X-Forwarded-Proto", peer.scheme());
    }
}

/// CGI and WSGI do not tell `_` from `-`.
fn is_claim(name: &[u8]) -> bool {
    let plain =
        name.iter().map(|&byte| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() });
    CLAIMS.iter().any(|claim| claim.len() == name.len() && plain.clone().eq(claim.bytes()))
}
