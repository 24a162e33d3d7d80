//! Copies files that a live program is writing, so that each copy is what a power cut could have left.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs::{self, File, Metadata},
    io::{self, Read},
    os::unix::fs::{FileExt, MetadataExt, lchown, symlink},
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, Instant},
};

use nix::{
    fcntl::{FcntlArg, fcntl},
    libc,
};
use walkdir::WalkDir;

const SQLITE_MAGIC: &[u8; 16] = b"SQLite format 3\0";
/// The files that SQLite keeps beside a database.
pub(super) const SQLITE_ENDINGS: [&str; 3] = ["-wal", "-shm", "-journal"];
/// The bytes of a database that a reader locks, and those of its `-shm` file that hold off a checkpoint.
const READER_LOCKS: [(&str, i64, i64); 2] = [("", 0x4000_0002, 510), ("-shm", 123, 1)];
/// A database's header has 2 in the last of these bytes if it uses a write-ahead log.
const WAL_VERSION_END: usize = 19;
const WAL_HEADER_BYTES: usize = 32;
/// Until then a database is copied without a lock, so that no checkpoint waits.
const LOCK_AFTER: Duration = Duration::from_millis(500);
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);
const MIN_ATTEMPTS: u32 = 3;
/// How often a folder is gone through for files that changed while others were copied.
const FOLDER_PASSES: usize = 5;

pub(crate) fn is_database(path: &Path) -> bool {
    start_of(path).is_some_and(|start| &start == SQLITE_MAGIC)
}

pub(super) fn with_ending(path: &Path, ending: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(ending);
    name.into()
}

/// The database that this would be the log or journal of.
pub(super) fn database_of(path: &Path) -> Option<PathBuf> {
    let name = path.to_str()?;
    SQLITE_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending)).map(PathBuf::from)
}

/// A SQLite database also gets its write-ahead log, beside `to`.
pub(super) fn copy_file(from: &Path, to: &Path, may_lock: bool) -> io::Result<()> {
    let (began, is_database, mut locks) = (Instant::now(), is_database(from), Vec::new());
    // With a rollback journal a reader's lock fails each writer that has no busy timeout.
    let has_log = start_of::<WAL_VERSION_END>(from).is_some_and(|start| start.ends_with(&[2]));
    for attempt in 1.. {
        if is_database && (has_log || may_lock) && began.elapsed() > LOCK_AFTER {
            locks = READER_LOCKS.iter().flat_map(|&it| lock_to_read(from, it)).collect();
        }
        if if is_database {
            try_database(from, to, !locks.is_empty())?
        } else {
            try_plain(from, to)?
        } {
            break;
        }
        if attempt >= MIN_ATTEMPTS && began.elapsed() > GIVE_UP_AFTER {
            let cause = if is_database && !has_log && !may_lock {
                "it never stops changing, and a lock could fail the live program's writes. Give the database \
                 `PRAGMA journal_mode=WAL`, or say `waits_for_locks: true` under `twin` if the program has a busy timeout"
            } else {
                "it never stops changing"
            };
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, cause));
        }
        locks.clear();
        sleep(Duration::from_millis(1));
    }
    drop(locks);
    let live = fs::metadata(from)?;
    let log = Some(with_ending(to, "-wal")).filter(|log| is_database && log.exists());
    log.iter().try_for_each(|log| own_like(log, &live))?;
    File::options().write(true).open(to)?.set_modified(live.modified()?)?;
    own_like(to, &live)
}

/// A file that has only grown since is a sound copy too.
fn try_plain(from: &Path, to: &Path) -> io::Result<bool> {
    copy_bytes(from, to)?;
    starts_with(from, to)
}

fn try_database(from: &Path, to: &Path, is_locked: bool) -> io::Result<bool> {
    let [log, own_log] = [from, to].map(|database| with_ending(database, "-wal"));
    let before = start_of::<WAL_HEADER_BYTES>(&log);
    copy_bytes(from, to)?;
    // Until a log starts anew, which changes its header, it has every page that a checkpoint writes.
    if before.is_some() {
        return Ok(copy_bytes(&log, &own_log).is_ok() && start_of(&log) == before);
    }
    crate::workspace::remove_entry(&own_log)?;
    // A journal has its header while a commit changes the database, or waits for a lock to go.
    let is_committing =
        !is_locked && start_of(&with_ending(from, "-journal")).is_some_and(|[first]| first != 0);
    let has_log = start_of::<WAL_HEADER_BYTES>(&log).is_some();
    Ok(!is_committing && !has_log && starts_with(from, to)?)
}

fn copy_bytes(from: &Path, to: &Path) -> io::Result<()> {
    io::copy(&mut File::open(from)?, &mut File::create(to)?).map(drop)
}

fn start_of<const N: usize>(path: &Path) -> Option<[u8; N]> {
    let mut start = [0; N];
    File::open(path).and_then(|file| file.read_exact_at(&mut start, 0)).ok().map(|()| start)
}

fn starts_with(whole: &Path, start: &Path) -> io::Result<bool> {
    let (mut whole, mut start) = (File::open(whole)?, File::open(start)?);
    let (mut one, mut other) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    loop {
        let length = start.read(&mut one)?;
        if whole.read_exact(&mut other[..length]).is_err() || one[..length] != other[..length] {
            return Ok(false);
        } else if length == 0 {
            return Ok(true);
        }
    }
}

/// The lock lasts while the file is open.
fn lock_to_read(database: &Path, (ending, start, length): (&str, i64, i64)) -> io::Result<File> {
    let file = File::open(with_ending(database, ending))?;
    let (l_type, l_whence) = (libc::F_RDLCK as i16, libc::SEEK_SET as i16);
    let range = libc::flock { l_type, l_whence, l_start: start, l_len: length, l_pid: 0 };
    let began = Instant::now();
    while let Err(error) = fcntl(&file, FcntlArg::F_OFD_SETLK(&range)) {
        if began.elapsed() > LOCK_AFTER {
            return Err(error.into());
        }
        sleep(Duration::from_micros(100));
    }
    Ok(file)
}

pub(super) fn own_like(path: &Path, live: &Metadata) -> io::Result<()> {
    // Without privilege it stays the agent's, as the twin is.
    let _ = lchown(path, Some(live.uid()), Some(live.gid()));
    if live.is_symlink() { Ok(()) } else { fs::set_permissions(path, live.permissions()) }
}

/// Leaves out sockets, pipes and devices.
pub(super) fn copy_folder(from: &Path, to: &Path, may_lock: bool) -> io::Result<()> {
    let mut copied = HashMap::new();
    for _ in 0..FOLDER_PASSES {
        let mut has_changed = false;
        let mut gone = std::mem::take(&mut copied);
        for entry in WalkDir::new(from) {
            let pass = entry.map_err(io::Error::from).and_then(|entry| {
                let target = to.join(entry.path().strip_prefix(from).unwrap_or(entry.path()));
                let live = entry.metadata()?;
                let version = live.is_file().then(|| (live.len(), live.mtime(), live.mtime_nsec()));
                if gone.remove(&target) != Some(version)
                    && copy_entry(entry.path(), &target, &live, may_lock)?
                {
                    has_changed = true;
                }
                Ok(copied.insert(target, version))
            });
            if let Some(error) = pass.err().filter(|it| it.kind() != io::ErrorKind::NotFound) {
                return Err(error);
            }
        }
        let is_log = |path: &Path| database_of(path).is_some_and(|it| is_database(&it));
        gone.keys()
            .filter(|it| !is_log(it))
            .try_for_each(|it| crate::workspace::remove_entry(it))?;
        if !has_changed {
            break;
        }
    }
    Ok(())
}

/// Returns whether it was copied.
fn copy_entry(from: &Path, to: &Path, live: &Metadata, may_lock: bool) -> io::Result<bool> {
    if live.is_dir() {
        fs::create_dir_all(to).and_then(|()| own_like(to, live))?;
    } else if live.is_symlink() {
        symlink(from.read_link()?, to).and_then(|()| own_like(to, live))?;
    } else if live.is_file() && !database_of(from).is_some_and(|it| is_database(&it)) {
        crate::workspace::remove_entry(to).and_then(|()| copy_file(from, to, may_lock))?;
    } else {
        return Ok(false);
    }
    Ok(true)
}
