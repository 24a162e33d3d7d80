//! Hashes a SQLite database by its committed pages, wherever they are.
//!
//! A checkpoint moves pages from the write-ahead log to the database, and `.restore` advances
//! counters in the header, so equal databases differ as files. The files are read directly, as
//! described at <https://sqlite.org/fileformat2.html>: opening the database would take locks that
//! the component could run into, and create files as the gate's user.

use std::{
    collections::HashMap,
    fs::File,
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use blake3::Hasher;

use crate::server::home::if_present;

const MAGIC: &[u8] = b"SQLite format 3\0";
const SIDE_FILES: [&str; 3] = ["-wal", "-shm", "-journal"];
/// Journal mode, change counter and page count, schema cookie, and the last writer's version.
const VOLATILE_HEADER: [Range<usize>; 4] = [18..20, 24..32, 40..44, 92..100];
const LOG_HEADER: u64 = 32;
const FRAME_HEADER: u64 = 24;

pub fn log_of(database: &Path) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push(SIDE_FILES[0]);
    name.into()
}

/// The database that `path` is the log, index or journal of.
pub fn database_beside(path: &Path) -> Option<PathBuf> {
    let database = SIDE_FILES.iter().find_map(|suffix| path.to_str()?.strip_suffix(suffix))?;
    page_size(&File::open(database).ok()?).map(|_| database.into())
}

fn page_size(file: &File) -> Option<u64> {
    let mut header = [0; 18];
    file.read_exact_at(&mut header, 0).ok().filter(|()| header.starts_with(MAGIC))?;
    match u16::from_be_bytes([header[16], header[17]]) {
        1 => Some(1 << 16),
        size @ 512.. => Some(size.into()),
        _ => None,
    }
}

/// False, with nothing hashed, if the file is no SQLite database.
pub fn hash(path: &Path, file: &File, hasher: &mut Hasher) -> io::Result<bool> {
    let Some(size) = page_size(file) else { return Ok(false) };
    let log = if_present(File::open(log_of(&path.canonicalize()?)))?;
    let (logged, count) = log.as_ref().map(|log| committed(log, size)).unwrap_or_default();
    let mut page = vec![0; size as usize];
    for number in 1..=count.unwrap_or(file.metadata()?.len() / size) {
        let read = match log.as_ref().zip(logged.get(&number)) {
            Some((log, &offset)) => log.read_exact_at(&mut page, offset),
            None => file.read_exact_at(&mut page, (number - 1) * size),
        };
        match read {
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => break,
            read => read?,
        }
        if number == 1 {
            VOLATILE_HEADER.into_iter().for_each(|field| page[field].fill(0));
        }
        hasher.update(&page);
    }
    Ok(true)
}

/// Where the log has the newest committed version of each page, and the page count after that commit.
fn committed(log: &File, page_size: u64) -> (HashMap<u64, u64>, Option<u64>) {
    let (mut pages, mut pending, mut count) = (HashMap::new(), Vec::new(), None);
    let (mut header, mut frame) = ([0; LOG_HEADER as usize], [0; FRAME_HEADER as usize]);
    let mut offset = LOG_HEADER;
    let has_header = log.read_exact_at(&mut header, 0).is_ok();
    // Frames with other salts are left from before the log was last started again.
    while has_header
        && log.read_exact_at(&mut frame, offset).is_ok()
        && frame[8..16] == header[16..24]
    {
        let field = |at: usize| u32::from_be_bytes([0, 1, 2, 3].map(|byte| frame[at + byte]));
        pending.push((u64::from(field(0)), offset + FRAME_HEADER));
        if field(4) != 0 {
            pages.extend(pending.drain(..));
            count = Some(field(4).into());
        }
        offset += FRAME_HEADER + page_size;
    }
    (pages, count)
}
