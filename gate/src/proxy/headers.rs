//! The headers that concern one connection only (RFC 9110, section 7.6.1).

use http::Version;

use super::{
    fields::{Fields, is, is_any},
    message::Request,
};
use crate::tag::members;

const HOP_BY_HOP: [&str; 5] = ["connection", "keep-alive", "proxy-connection", "te", "upgrade"];

/// Naming these in `Connection` must not remove them: they frame, route or tag the message.
const PROTECTED: [&str; 8] = [
    "content-length",
    "transfer-encoding",
    "host",
    "x-forwarded-for",
    "x-forwarded-proto",
    "x-insitu-test",
    "baggage",
    "traceparent",
];

/// `Transfer-Encoding` stays, since a response's may name codings besides `chunked`.
pub fn strip_hop_by_hop(fields: &mut Fields) {
    let named = fields.all("connection").flat_map(members);
    let named = named.filter(|name| !is(name, "keep-alive") && !is_any(name, &PROTECTED));
    let mut named: Vec<_> = named.map(<[u8]>::to_ascii_lowercase).collect();
    named.sort_unstable();
    fields.remove_if(|name| {
        is_any(name, &HOP_BY_HOP)
            || !named.is_empty() && named.binary_search(&name.to_ascii_lowercase()).is_ok()
    });
}

/// Returns whether the request asks to switch protocols. It never gets `h2c`, as the requests in
/// such a tunnel would pass unseen.
pub fn prepare_request(request: &mut Request) -> bool {
    let fields = &mut request.fields;
    let upgrade = fields.get("upgrade").filter(|_| {
        request.version == Version::HTTP_11
            && fields.lists("connection", "upgrade")
            && !fields.lists("upgrade", "h2c")
    });
    let (upgrade, takes_trailers) = (upgrade.map(<[u8]>::to_vec), fields.lists("te", "trailers"));
    strip_hop_by_hop(fields);
    if takes_trailers {
        fields.push("TE", "trailers");
    }
    if let Some(protocols) = &upgrade {
        fields.push("Connection", "Upgrade");
        fields.push("Upgrade", protocols);
    }
    upgrade.is_some()
}
