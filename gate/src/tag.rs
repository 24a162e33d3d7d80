//! The tag that marks a request as a test's.

use http::{HeaderMap, HeaderName, HeaderValue};

pub use insitu_model::tag::MEMBER;
use insitu_model::tag::{self as token, TRACE_PARENT};

use crate::{Error, proxy::Fields};

/// Carries the token by itself.
pub const TEST: HeaderName = HeaderName::from_static(token::TEST);
/// W3C baggage, which tracing libraries pass on unasked.
pub const BAGGAGE: HeaderName = HeaderName::from_static("baggage");
/// On a response: a gate refused the request, and why.
pub const REFUSED: HeaderName = HeaderName::from_static("x-insitu-refused");
/// On a response: a gate or a tagging proxy got no answer from its upstream, and why.
pub const FAILED: HeaderName = HeaderName::from_static("x-insitu-failed");

const MAX_TOKEN_BYTES: usize = 128;

/// What a request's headers say about whose it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag<'a> {
    Absent,
    Token(&'a str),
    /// Several different tokens that may write, or one that is not text.
    Garbled,
}

/// Reads both headers. Baggage members of other names are not looked at, however malformed.
/// A read-only token gives way to any other.
pub fn read<'a, N, V>(headers: impl IntoIterator<Item = (&'a N, &'a V)>) -> Tag<'a>
where
    N: AsRef<[u8]> + ?Sized + 'a,
    V: AsRef<[u8]> + ?Sized + 'a,
{
    let mut found = Tag::Absent;
    for (name, value) in headers {
        let is_baggage = name.as_ref().eq_ignore_ascii_case(b"baggage");
        if !is_baggage && !name.as_ref().eq_ignore_ascii_case(b"x-insitu-test") {
            continue;
        }
        let tokens = members(value.as_ref())
            .filter_map(|member| if is_baggage { token_of(member) } else { Some(member) });
        for token in tokens.filter(|token| !token.is_empty()) {
            let Ok(token) = std::str::from_utf8(token) else { return Tag::Garbled };
            match found {
                Tag::Token(earlier) if earlier == token || token::is_read_only(token) => {}
                Tag::Token(earlier) if !token::is_read_only(earlier) => return Tag::Garbled,
                _ => found = Tag::Token(token),
            }
        }
    }
    found
}

/// Tags a request, replacing any earlier token and keeping the other baggage members.
pub fn add(headers: &mut HeaderMap, token: &str) -> Result<(), Error> {
    validate(token)?;
    let baggage = baggage(headers.get_all(BAGGAGE).iter().map(HeaderValue::as_bytes), token);
    for (name, value) in [(BAGGAGE, baggage.as_slice()), (TEST, token.as_bytes())] {
        let value = HeaderValue::from_bytes(value)
            .map_err(|cause| Error::Invalid(format!("cannot write the {name} header: {cause}")))?;
        headers.insert(name, value);
    }
    Ok(())
}

/// Gives a request the token in every header that a component may look at or pass on.
pub(crate) fn set(fields: &mut Fields, token: &str) {
    fields.set(BAGGAGE.as_str(), baggage(fields.all("baggage"), token));
    fields.set(TEST.as_str(), token);
    if let Some(trace_parent) = token::trace_parent(token, fields.get(TRACE_PARENT)) {
        fields.set(TRACE_PARENT, trace_parent);
    }
}

/// Makes a request a business request. Its other baggage stays.
pub(crate) fn remove(fields: &mut Fields, token: &str) {
    let others = fields.all("baggage").flat_map(members).filter(|it| token_of(it).is_none());
    match others.collect::<Vec<_>>().join(&b',') {
        others if others.is_empty() => fields.remove("baggage"),
        others => fields.set("baggage", others),
    }
    fields.remove(TEST.as_str());
    // Or the next gate would restore the tag.
    if fields.get(TRACE_PARENT).and_then(token::trace_id) == Some(token) {
        fields.remove(TRACE_PARENT);
    }
}

/// One baggage header with `token` and the other members of `earlier`.
fn baggage<'a>(earlier: impl Iterator<Item = &'a [u8]>, token: &str) -> Vec<u8> {
    // Ours goes first: libraries that shorten baggage drop members from the end.
    let mut baggage = format!("{MEMBER}={token}").into_bytes();
    for member in earlier.flat_map(members).filter(|member| token_of(member).is_none()) {
        baggage.push(b',');
        baggage.extend(member);
    }
    baggage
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
pub(crate) fn members(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    let items = value.split(|&byte| byte == b',');
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

fn token_of(member: &[u8]) -> Option<&[u8]> {
    let value = member.strip_prefix(MEMBER.as_bytes())?.trim_ascii_start().strip_prefix(b"=")?;
    value.split(|&byte| byte == b';').next().map(<[u8]>::trim_ascii)
}
