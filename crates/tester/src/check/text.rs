//! Turns a reply's bytes into text.

use std::{borrow::Cow, sync::LazyLock};

use encoding_rs::{Encoding, UTF_8};
use http::header::CONTENT_TYPE;
use mime::Mime;
use regex::bytes::Regex;

use crate::{error::StepError, reply::Reply};

/// HTML must name its charset within this many bytes.
const PROLOG_BYTES: usize = 1024;
/// In an XML declaration or an HTML `meta` element.
const DECLARATION: &str = r#"(?i-u)<(?:\?xml[^>]*encoding|meta[^>]*charset)\s*=\s*["']?([\w.:-]+)"#;

/// By a byte-order mark, else by the `Content-Type`, else as UTF-8 or as the document itself says.
pub fn decode<'b>(bytes: &'b [u8], reply: &Reply) -> Result<Cow<'b, str>, StepError> {
    let media_type = reply.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let media_type = media_type.and_then(|text| text.parse::<Mime>().ok());
    let label = match media_type.as_ref().and_then(|kind| kind.get_param(mime::CHARSET)) {
        Some(charset) => charset.as_str().as_bytes(),
        None if str::from_utf8(bytes).is_ok() => b"utf-8",
        None => declared_within(bytes).unwrap_or(b"utf-8"),
    };
    let unjudged = |why| StepError::inconc(format!("the text {why}, so it was not judged"));
    // ASCII means the same in nearly every charset that has no decoder here.
    let encoding = Encoding::for_label(label).or(bytes.is_ascii().then_some(UTF_8));
    let encoding = encoding.ok_or_else(|| {
        unjudged(format!("is in the unknown charset `{}`", String::from_utf8_lossy(label)))
    })?;
    match encoding.decode(bytes) {
        (text, _, false) => Ok(text),
        (_, used, true) => Err(unjudged(format!("is not valid {}", used.name()))),
    }
}

/// For a report. Secrets are masked as text, so one in another charset must be decoded to be found.
pub fn readable<'b>(bytes: &'b [u8], reply: &Reply) -> Cow<'b, str> {
    match str::from_utf8(bytes) {
        // UTF-16 of ASCII is valid UTF-8 too.
        Ok(text) if !text.contains('\0') => text.into(),
        _ => decode(bytes, reply).unwrap_or_else(|_| String::from_utf8_lossy(bytes)),
    }
}

fn declared_within(bytes: &[u8]) -> Option<&[u8]> {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(DECLARATION).ok());
    Some(PATTERN.as_ref()?.captures(bytes.get(..PROLOG_BYTES).unwrap_or(bytes))?.get(1)?.as_bytes())
}

/// A header that is not UTF-8 is Latin-1, as HTTP once prescribed.
pub fn of_header(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| encoding_rs::mem::decode_latin1(bytes), Cow::from)
}

/// In either alphabet, with or without padding and line breaks.
pub fn from_base64(text: &str) -> Option<String> {
    use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
    let letters: String = text.split_whitespace().collect();
    let letters = letters.trim_end_matches('=').replace('-', "+").replace('_', "/");
    String::from_utf8(BASE64_STANDARD_NO_PAD.decode(letters).ok()?).ok()
}
