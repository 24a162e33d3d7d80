//! Reads and writes the head of a message (RFC 9112).

use std::io;

use bytes::BytesMut;
use http::{Method, StatusCode, Version};

use crate::{
    proxy::{
        fields::{Fields, is},
        message::{Framing, MAX_BUFFER, Request, Response, is_bodiless, malformed},
        origin::split_url,
    },
    tag::members,
};

/// Finds the empty line that ends a head or trailers, and looks at no byte twice.
#[derive(Default)]
pub struct Scanner {
    position: usize,
    line_start: usize,
    lines: usize,
}

/// Lines up to and including an empty one.
#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub text: &'a [u8],
    lines: usize,
}

impl Scanner {
    pub fn scan<'a>(&mut self, input: &'a [u8]) -> io::Result<Option<Section<'a>>> {
        let input = &input[..input.len().min(MAX_BUFFER)];
        for end in memchr::memchr_iter(b'\n', &input[self.position..]) {
            let end = self.position + end;
            if matches!(&input[self.line_start..end], b"" | b"\r") {
                let lines = std::mem::take(self).lines;
                return Ok(Some(Section { text: &input[..=end], lines }));
            }
            (self.line_start, self.lines) = (end + 1, self.lines + 1);
        }
        self.position = input.len();
        if input.len() == MAX_BUFFER {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "the headers exceed 64 KiB"));
        }
        Ok(None)
    }
}

/// Also returns whether the connection can carry another request.
pub fn parse_request(head: Section<'_>) -> io::Result<(Request, bool)> {
    // httparse would reject a target that is not UTF-8.
    let line_end = memchr::memchr(b'\n', head.text).map_or(0, |end| end + 1);
    let (line, rest) = head.text.split_at(line_end);
    let mut words = line.trim_ascii_end().split(|&byte| byte == b' ').filter(|it| !it.is_empty());
    let (method, target, version) = match [(); 4].map(|()| words.next()) {
        [Some(method), Some(target), Some(b"HTTP/1.1"), None] => (method, target, Version::HTTP_11),
        [Some(method), Some(target), Some(b"HTTP/1.0"), None] => (method, target, Version::HTTP_10),
        _ => return Err(malformed("the request line is not HTTP/1")),
    };
    let method = Method::from_bytes(method).map_err(malformed)?;
    let mut fields = parse_fields(Section { text: rest, ..head })?;
    if fields.all("host").nth(1).is_some() {
        return Err(malformed("the request has two hosts"));
    }
    let target = match target {
        _ if target.iter().any(u8::is_ascii_control) => None,
        [b'/', ..] | b"*" => Some(target.to_vec()),
        _ if method == Method::CONNECT => Some(target.to_vec()),
        _ => split_url(target).map(|(_, host, path)| {
            fields.set("Host", host);
            [b"/", path.strip_prefix(b"/").unwrap_or(path)].concat()
        }),
    };
    let target = target.ok_or_else(|| malformed("the request's target is no path or URL"))?;

    let mut is_persistent = is_persistent(version == Version::HTTP_11, &fields);
    let framing = if fields.get("transfer-encoding").is_some() {
        if version == Version::HTTP_10 || !is_just_chunked(&fields) {
            return Err(malformed("a request's only transfer coding is `chunked`, in HTTP/1.1"));
        }
        // A proxy before this one may have gone by the length.
        is_persistent &= !fields.remove_if(|name| is(name, "content-length"));
        fields.set("transfer-encoding", "chunked");
        Framing::Chunked
    } else {
        Framing::Length(content_length(&mut fields)?.unwrap_or(0))
    };
    Ok((Request { method, target, version, fields, framing, public_host: None }, is_persistent))
}

/// Also returns whether the connection can carry another request.
pub fn parse_response(head: Section<'_>, answers_head: bool) -> io::Result<(Response, bool)> {
    let mut headers = vec![httparse::EMPTY_HEADER; head.lines];
    let mut parsed = httparse::Response::new(&mut headers);
    httparse::ParserConfig::default()
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .parse_response(&mut parsed, head.text)
        .map_err(malformed)?;
    let status = StatusCode::from_u16(parsed.code.unwrap_or(0)).map_err(malformed)?;
    let mut fields = collect(parsed.headers, head.text.len());
    let mut is_persistent = is_persistent(parsed.version == Some(1), &fields);
    let last_coding = fields.all("transfer-encoding").flat_map(members).last();
    let framing = match last_coding.map(|coding| is(coding, "chunked")) {
        _ if status == StatusCode::SWITCHING_PROTOCOLS => Framing::UntilClose,
        _ if is_bodiless(answers_head, status) => Framing::EMPTY,
        Some(is_chunked) => {
            is_persistent &= !fields.remove_if(|name| is(name, "content-length"));
            if is_chunked { Framing::Chunked } else { Framing::UntilClose }
        }
        None => content_length(&mut fields)?.map_or(Framing::UntilClose, Framing::Length),
    };
    let mut response = Response::new(status, fields, framing);
    if let Some(reason) = parsed.reason.filter(|reason| *reason != response.reason) {
        response.reason = reason.to_owned().into();
    }
    Ok((response, is_persistent && framing != Framing::UntilClose))
}

pub fn parse_fields(section: Section<'_>) -> io::Result<Fields> {
    let mut headers = vec![httparse::EMPTY_HEADER; section.lines];
    match httparse::parse_headers(section.text, &mut headers).map_err(malformed)? {
        httparse::Status::Complete((_, headers)) => Ok(collect(headers, section.text.len())),
        httparse::Status::Partial => Err(malformed("the headers are incomplete")),
    }
}

/// Writes the fields and the empty line after them.
pub fn write_fields<'a>(fields: impl Iterator<Item = (&'a [u8], &'a [u8])>, output: &mut BytesMut) {
    for (name, value) in fields {
        write([name, b": ", value, b"\r\n"], output);
    }
    output.extend_from_slice(b"\r\n");
}

#[inline]
pub fn write<const N: usize>(pieces: [&[u8]; N], output: &mut BytesMut) {
    pieces.into_iter().for_each(|piece| output.extend_from_slice(piece));
}

fn collect(headers: &[httparse::Header<'_>], bytes: usize) -> Fields {
    // With room for what the proxy adds.
    let mut fields = Fields::with_capacity(headers.len() + 3, bytes + 64);
    for httparse::Header { name, value } in headers {
        if value.contains(&b'\n') {
            let lines: Vec<_> =
                value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).collect();
            fields.push(name, lines.join(&b' '));
        } else {
            fields.push(name, value);
        }
    }
    fields
}

fn is_persistent(by_default: bool, fields: &Fields) -> bool {
    !fields.lists("connection", "close") && (by_default || fields.lists("connection", "keep-alive"))
}

fn is_just_chunked(fields: &Fields) -> bool {
    let mut codings = fields.all("transfer-encoding");
    codings.next().is_some_and(|coding| is(coding, "chunked")) && codings.next().is_none()
}

/// A length that is given several times is left in `fields` once.
pub fn content_length(fields: &mut Fields) -> io::Result<Option<u64>> {
    let (mut length, mut count) = (None, 0);
    for text in fields.all("content-length").flat_map(|value| value.split(|&byte| byte == b',')) {
        let digits = str::from_utf8(text.trim_ascii()).ok().filter(|it| !it.starts_with('+'));
        match digits.and_then(|digits| digits.parse::<u64>().ok()) {
            Some(next) if length.is_none_or(|first| first == next) => length = Some(next),
            _ => return Err(malformed("Content-Length is not one number")),
        }
        count += 1;
    }
    if let Some(length) = length.filter(|_| count > 1) {
        fields.set("content-length", length.to_string());
    }
    Ok(length)
}
