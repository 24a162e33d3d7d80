//! Finds the frames of a body in the bytes of a connection.

use std::io;

use bytes::{Buf, BytesMut};

use super::head::{Scanner, parse_fields};
use crate::proxy::{
    fields::is_any,
    message::{Frame, Framing, malformed},
};

const MAX_CHUNK_LINE: usize = 4096;

pub enum Decoder {
    Length(u64),
    ChunkSize,
    Chunk(u64),
    Trailers(Scanner),
    UntilClose,
}

impl Decoder {
    pub fn new(framing: Framing) -> Self {
        match framing {
            Framing::Length(length) => Self::Length(length),
            Framing::Chunked => Self::ChunkSize,
            Framing::UntilClose => Self::UntilClose,
        }
    }

    pub fn is_done(&self) -> bool {
        matches!(self, Self::Length(0))
    }

    /// `None` asks for more input.
    pub fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Frame>> {
        loop {
            let data = match self {
                Self::Length(0) => Default::default(),
                _ if input.is_empty() => return Ok(None),
                Self::UntilClose => input.split().freeze(),
                Self::Chunk(0) => {
                    match input[..] {
                        [b'\r'] => return Ok(None),
                        [b'\r', b'\n', ..] => input.advance(2),
                        _ => return Err(malformed("a chunk is longer than its size")),
                    }
                    *self = Self::ChunkSize;
                    continue;
                }
                Self::Length(left) | Self::Chunk(left) => {
                    let length = usize::try_from(*left).unwrap_or(usize::MAX).min(input.len());
                    *left -= length as u64;
                    input.split_to(length).freeze()
                }
                Self::ChunkSize => {
                    *self = match chunk_size(input)? {
                        None => return Ok(None),
                        Some(0) => Self::Trailers(Scanner::default()),
                        Some(size) => Self::Chunk(size),
                    };
                    continue;
                }
                Self::Trailers(scanner) => {
                    let Some(section) = scanner.scan(input)? else { return Ok(None) };
                    let mut trailers = parse_fields(section)?;
                    trailers.remove_if(|it| is_any(it, &["content-length", "transfer-encoding"]));
                    input.advance(section.text.len());
                    *self = Self::Length(0);
                    let trailers = Some(trailers).filter(|all| all.iter().next().is_some());
                    return Ok(Some(Frame { trailers, is_last: true, ..Frame::default() }));
                }
            };
            return Ok(Some(Frame { data, is_last: self.is_done(), trailers: None }));
        }
    }
}

fn chunk_size(input: &mut BytesMut) -> io::Result<Option<u64>> {
    let line = match memchr::memchr(b'\n', &input[..input.len().min(MAX_CHUNK_LINE)]) {
        None if input.len() < MAX_CHUNK_LINE => return Ok(None),
        end => &input[..=end.unwrap_or(0)],
    };
    // By itself, httparse reads an empty size as zero, and reads on past a bare line feed.
    match httparse::parse_chunk_size(line) {
        Ok(httparse::Status::Complete((length, size))) if line[0].is_ascii_hexdigit() => {
            input.advance(length);
            Ok(Some(size))
        }
        _ => Err(malformed("a chunk's size is malformed")),
    }
}
