//! Undoes a body's content encodings, within the body limit.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::{HeaderMap, header::CONTENT_ENCODING};
use ruzstd::decoding::StreamingDecoder;

use crate::{
    error::StepError,
    reply::{BODY_LIMIT, too_large},
};

const MAX_ENCODINGS: usize = 4;

pub fn decode(headers: &HeaderMap, mut body: Bytes) -> Result<Bytes, StepError> {
    if body.is_empty() || !headers.contains_key(CONTENT_ENCODING) {
        return Ok(body);
    }
    let listed = headers.get_all(CONTENT_ENCODING).into_iter();
    let listed = listed.flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
    let encodings: Vec<_> =
        listed.map(|name| String::from_utf8_lossy(name).trim().to_lowercase()).collect();
    if encodings.len() > MAX_ENCODINGS {
        return Err(StepError::inconc(
            "the body is encoded more than 4 times, so it was not judged",
        ));
    }
    for encoding in encodings.iter().rev() {
        let encoded = &body[..];
        let decoded = match encoding.as_str() {
            // Servers put these here by mistake, and clients pass over them.
            "" | "identity" | "none" | "binary" | "7bit" | "8bit" => continue,
            charset if encoding_rs::Encoding::for_label(charset.as_bytes()).is_some() => continue,
            "gzip" | "x-gzip" => read(MultiGzDecoder::new(encoded)),
            "deflate" if has_zlib_header(encoded) => read(ZlibDecoder::new(encoded)),
            "deflate" => read(DeflateDecoder::new(encoded)),
            "br" => read(brotli_decompressor::Decompressor::new(encoded, 4096)),
            "zstd" => read_zstd(encoded),
            other => {
                return Err(StepError::inconc(format!(
                    "the body is encoded as `{other}`, which insitu cannot decode"
                )));
            }
        };
        body = decoded
            .map_err(|error| StepError::fail(format!("the body is not valid {encoding}: {error}")))?
            .into();
        if body.len() > BODY_LIMIT {
            return Err(too_large("the decoded body"));
        }
    }
    Ok(body)
}

/// RFC 9110 asks for this wrapper around `deflate`, and notes that some servers leave it out.
fn has_zlib_header(encoded: &[u8]) -> bool {
    matches!(*encoded, [method, flags, ..]
        if method & 0x8f == 8 && u16::from_be_bytes([method, flags]).is_multiple_of(31))
}

/// Reads at most one byte past the limit.
fn read(decoder: impl Read) -> io::Result<Vec<u8>> {
    let mut decoded = Vec::new();
    decoder.take(BODY_LIMIT as u64 + 1).read_to_end(&mut decoded)?;
    Ok(decoded)
}

/// A decoder reads one frame, and a body may have several.
fn read_zstd(mut encoded: &[u8]) -> io::Result<Vec<u8>> {
    let mut decoded = Vec::new();
    while !encoded.is_empty() && decoded.len() <= BODY_LIMIT {
        let frame = StreamingDecoder::new_with_max_window_size(&mut encoded, BODY_LIMIT as u64);
        decoded.extend(read(frame.map_err(io::Error::other)?)?);
    }
    Ok(decoded)
}
