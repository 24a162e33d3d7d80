//! The tag that marks a request as a test's.

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::Error;

/// Carries the token by itself.
pub const TEST: HeaderName = HeaderName::from_static("x-insitu-test");
/// W3C baggage, which tracing libraries pass on unasked.
pub const BAGGAGE: HeaderName = HeaderName::from_static("baggage");
/// The baggage member that carries the token.
pub const MEMBER: &str = "insitu-test";
/// On a response: a gate refused the request, and why.
pub const REFUSED: HeaderName = HeaderName::from_static("x-insitu-refused");
/// On a response: a gate or an entrance got no answer from its upstream, and why.
pub const FAILED: HeaderName = HeaderName::from_static("x-insitu-failed");

const MAX_TOKEN_BYTES: usize = 128;

/// What a request's headers say about whose it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag<'a> {
    Absent,
    Token(&'a str),
    /// Several different tokens, or one that is not text.
    Garbled,
}

/// Reads both headers. Baggage members of other names are not looked at, however malformed.
pub fn read(headers: &HeaderMap) -> Tag<'_> {
    let mut found = Tag::Absent;
    // One pass over a request's few headers costs less than two hashed look-ups.
    for (name, value) in headers {
        let is_baggage = name == BAGGAGE;
        if !is_baggage && name != TEST {
            continue;
        }
        let tokens = members(value)
            .filter_map(|member| if is_baggage { token_of(member) } else { Some(member) });
        for token in tokens.filter(|token| !token.is_empty()) {
            match std::str::from_utf8(token).map(Tag::Token) {
                Ok(tag) if found == Tag::Absent || found == tag => found = tag,
                _ => return Tag::Garbled,
            }
        }
    }
    found
}

/// Tags a request, replacing any earlier token and keeping the other baggage members.
pub fn add(headers: &mut HeaderMap, token: &str) -> Result<(), Error> {
    validate(token)?;
    // Ours goes first: libraries that shorten baggage drop members from the end.
    let ours = format!("{MEMBER}={token}");
    let others = headers.get_all(BAGGAGE).into_iter().flat_map(members);
    let others = others.filter(|member| token_of(member).is_none());
    let baggage = std::iter::once(ours.as_bytes()).chain(others).collect::<Vec<_>>().join(&b',');
    for (name, value) in [(BAGGAGE, baggage.as_slice()), (TEST, token.as_bytes())] {
        let value = HeaderValue::from_bytes(value)
            .map_err(|cause| Error::Invalid(format!("cannot write the {name} header: {cause}")))?;
        headers.insert(name, value);
    }
    Ok(())
}

/// Accepts only tokens that need no escaping in either header.
pub fn validate(token: &str) -> Result<(), Error> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~:/".contains(&byte);
    if (1..=MAX_TOKEN_BYTES).contains(&token.len()) && token.bytes().all(plain) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "a token is 1 to {MAX_TOKEN_BYTES} letters, digits or any of -._~:/ and {token:?} is not"
    )))
}

/// The items of a comma-separated header.
pub(crate) fn members(value: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    let items = value.as_bytes().split(|&byte| byte == b',');
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

fn token_of(member: &[u8]) -> Option<&[u8]> {
    let value = member.strip_prefix(MEMBER.as_bytes())?.trim_ascii_start().strip_prefix(b"=")?;
    value.split(|&byte| byte == b';').next().map(<[u8]>::trim_ascii)
}
