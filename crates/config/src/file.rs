//! Reads text files of bounded size.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

const MAX_MEBIBYTES: u64 = 32;
/// How many files one system or one import may consist of.
pub const MAX_FILES: usize = 10_000;

/// A file of at most 32 MiB, without its byte-order mark.
pub fn read_text(path: &Path) -> io::Result<String> {
    read_limited(File::open(path)?, MAX_MEBIBYTES)
}

/// UTF-8 text without its byte-order mark. Longer input fails with `FileTooLarge`.
pub fn read_limited(input: impl Read, mebibytes: u64) -> io::Result<String> {
    let mut input = input.take((mebibytes << 20) + 1);
    let text = io::read_to_string(&mut input);
    if input.limit() == 0 {
        let cause = format!("it is larger than {mebibytes} MiB");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    let mut text = text?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}
