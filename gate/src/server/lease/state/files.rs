//! Hashes files and directories by name and content. Times and permissions do not count.

use std::{
    collections::HashMap,
    fs::{self, File, Metadata},
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use blake3::{Hash, Hasher};
use walkdir::{DirEntry, WalkDir};

use super::sqlite;
use crate::server::home::if_present;

/// State that is read this quickly is always read: a write through `mmap` may leave the times alone.
const CHEAP: Duration = Duration::from_millis(10);
/// File times advance in ticks, so a younger file could change again and keep its time.
const CLOCK_TICK: Duration = Duration::from_millis(20);

/// Inode, size, and the times of the last change.
type Stamp = (u64, u64, i64, i64);

pub struct FileHasher {
    pub paths: Vec<PathBuf>,
    cache: HashMap<PathBuf, ([Option<Stamp>; 2], Hash)>,
    full_read: Duration,
}

impl FileHasher {
    pub fn new(paths: Vec<PathBuf>) -> Self {
        Self { paths, cache: HashMap::new(), full_read: Duration::ZERO }
    }

    /// Each file with its hash, in a fixed order. A missing file has none.
    pub fn hash_all(&mut self, cached: bool) -> io::Result<Vec<(PathBuf, Hash)>> {
        if !cached || self.full_read < CHEAP {
            self.cache.clear();
        }
        let (began, is_full) = (Instant::now(), self.cache.is_empty());
        let mut hashes = Vec::new();
        for root in self.paths.clone() {
            for entry in WalkDir::new(&root).sort_by_file_name() {
                let hash = entry
                    .map_err(io::Error::from)
                    .and_then(|entry| Ok(self.hash(&entry)?.map(|hash| (entry.into_path(), hash))));
                let named = |cause| io::Error::other(format!("{}: {cause}", root.display()));
                hashes.extend(if_present(hash).map_err(named)?.flatten());
            }
        }
        if is_full {
            self.full_read = began.elapsed();
        }
        Ok(hashes)
    }

    fn hash(&mut self, entry: &DirEntry) -> io::Result<Option<Hash>> {
        let path = entry.path();
        let mut hasher = Hasher::new();
        hasher.update(path.as_os_str().as_bytes()).update(&[0]);
        // A link that `state` names is followed. One inside a directory is data.
        if entry.path_is_symlink() && entry.depth() > 0 {
            hasher.update(fs::read_link(path)?.as_os_str().as_bytes());
            return Ok(Some(hasher.finalize()));
        }
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            return Ok(None);
        }
        if let Some(database) = sqlite::database_beside(path) {
            // It counts through its database, which may not be listed itself.
            let is_listed = self.paths.iter().any(|root| database.starts_with(root));
            return if is_listed { Ok(None) } else { self.content(&database).map(Some) };
        }
        Ok(Some(hasher.update(self.content(path)?.as_bytes()).finalize()))
    }

    fn content(&mut self, path: &Path) -> io::Result<Hash> {
        let files = [Some(fs::metadata(path)?), fs::metadata(sqlite::log_of(path)).ok()];
        let stamps = files.each_ref().map(|file| file.as_ref().map(stamp));
        if let Some(&(_, hash)) = self.cache.get(path).filter(|(known, _)| *known == stamps) {
            return Ok(hash);
        }
        let is_old = |file: &Metadata| {
            file.modified().is_ok_and(|time| time + CLOCK_TICK < SystemTime::now())
        };
        let may_cache = files.iter().flatten().all(is_old);
        let (file, mut hasher) = (File::open(path)?, Hasher::new());
        if !sqlite::hash(path, &file, &mut hasher)? {
            hasher.update_reader(file)?;
        }
        if may_cache {
            self.cache.insert(path.into(), (stamps, hasher.finalize()));
        }
        Ok(hasher.finalize())
    }
}

fn stamp(file: &Metadata) -> Stamp {
    (file.ino(), file.size(), file.ctime(), file.ctime_nsec())
}
