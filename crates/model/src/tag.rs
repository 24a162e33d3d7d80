//! The tag that marks a request as a test's, and what its token says about the test.
//!
//! A token is 32 hex digits, so that it can also be a W3C trace id. Its first digits say whether the
//! test may write, which a gate can so tell without knowing the token.

use derive_more::Display;
use serde::{Deserialize, Serialize};

/// Carries the token by itself. On a reply it is the echo of the component's test-aware code.
pub const TEST: &str = "x-insitu-test";
/// The baggage member, and the MQTT user property, that carry the token.
pub const MEMBER: &str = "insitu-test";
/// On the reply to a tag probe: `NAME=TOKEN` for each callee, with the token that it echoed.
pub const RELAYED_ECHO: &str = "x-insitu-echo";
/// On an untagged request that looks for a test's residue, and so may name its token.
pub const RESIDUE: &str = "x-insitu-residue";
pub const TRACE_PARENT: &str = "traceparent";

pub const TOKEN_BYTES: usize = 32;
/// Long enough that no business trace id has it by chance, as such a request would be refused.
pub const WRITING_PREFIX: &str = "7e57da7a7a90";
const READ_ONLY_PREFIX: &str = "0b5e";

/// One of the headers that carry the token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
pub enum Carrier {
    #[display("X-Insitu-Test")]
    Header,
    #[display("baggage")]
    Baggage,
    #[display("traceparent")]
    TraceParent,
}

impl Carrier {
    pub const ALL: [Self; 3] = [Self::Header, Self::Baggage, Self::TraceParent];
}

/// `random` is 32 hex digits.
pub fn new_token(random: &str, writes: bool) -> crate::Token {
    let prefix = if writes { WRITING_PREFIX } else { READ_ONLY_PREFIX };
    format!("{prefix}{}", random.get(prefix.len()..).unwrap_or_default()).into()
}

fn is_trace_id(token: &str) -> bool {
    token.len() == TOKEN_BYTES && token.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
}

pub fn is_writing(token: &str) -> bool {
    token.starts_with(WRITING_PREFIX) && is_trace_id(token)
}

pub fn is_read_only(token: &str) -> bool {
    token.starts_with(READ_ONLY_PREFIX) && is_trace_id(token)
}

/// The second field of a `traceparent` header.
pub fn trace_id(trace_parent: &[u8]) -> Option<&str> {
    let id = trace_parent.trim_ascii().split(|&byte| byte == b'-').nth(1)?;
    std::str::from_utf8(id).ok().filter(|id| is_trace_id(id))
}

/// The `traceparent` that a tagged request needs in place of `own`. A read-only test keeps its
/// own, as nothing can leak from it.
pub fn trace_parent(token: &str, own: Option<&[u8]>) -> Option<String> {
    let keeps_own = own.is_some_and(|own| is_read_only(token) || trace_id(own) == Some(token));
    // The span id may not be zero, and the prefix never is.
    (is_trace_id(token) && !keeps_own).then(|| format!("00-{token}-{token:.16}-01"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RANDOM: &str = "0123456789abcdef0123456789abcdef";
    const OTHER: &[u8] = b"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-00";

    #[test]
    fn a_writing_token_replaces_another_trace_and_a_read_only_one_does_not() {
        let [writing, read_only] = [true, false].map(|writes| new_token(RANDOM, writes));
        let (writing, read_only) = (writing.as_str(), read_only.as_str());
        assert!(is_writing(writing) && !is_read_only(writing));
        assert!(is_read_only(read_only) && !is_writing(read_only));

        let header = trace_parent(writing, Some(OTHER)).unwrap();
        assert_eq!((header.len(), trace_id(header.as_bytes())), (55, Some(writing)));
        assert_eq!(trace_parent(writing, Some(header.as_bytes())), None);
        assert_eq!(trace_parent(read_only, Some(OTHER)), None);
        assert!(trace_parent(read_only, None).is_some());
    }
}
