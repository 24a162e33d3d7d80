//! Files that travel from a system's folder to agents, stored by the hash of their content.

use std::{
    fs::{self, Permissions},
    io::{self, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use insitu_model::TestFile;
use tempfile::NamedTempFile;
use tokio_util::io::ReaderStream;

use crate::Error;

const MOST_FILES: usize = 20_000;
const MOST_BYTES: u64 = 1 << 30;
const TOO_MUCH: &str = "more than 20,000 files or 1 GiB would be uploaded; name less under `files`";
const LINK_OUT: &str = "a link leads out of the folder, and uploaded files must lie within it";
pub const KEPT_UNUSED: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Clone, Debug)]
pub struct FileStore(PathBuf);

/// Refuses a path that could lead out of the folder that it starts from.
pub fn stays_inside(path: &Path) -> Result<&Path, Error> {
    if path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Ok(path);
    }
    let cause = "uploaded files must lie within the folder; use a relative path without `..`, or set `folder`";
    Err(Error::Unfit { path: path.into(), cause })
}

impl FileStore {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    fn path(&self, hash: &str) -> Result<PathBuf, Error> {
        match blake3::Hash::from_hex(hash) {
            Ok(_) => Ok(self.0.join(hash)),
            Err(_) => Err(Error::Unfit { path: hash.into(), cause: "this is not a content hash" }),
        }
    }

    /// Whether the content is here. Asking counts as use, and so keeps it from being swept.
    pub fn has(&self, hash: &str) -> bool {
        self.path(hash).is_ok_and(|path| {
            fs::File::open(path).and_then(|file| file.set_modified(SystemTime::now())).is_ok()
        })
    }

    /// Stores these files and folders, which are relative to `folder`, and lists them.
    pub fn pack(&self, folder: &Path, paths: &[&Path]) -> Result<Vec<TestFile>, Error> {
        let (mut files, mut bytes) = (Vec::new(), 0u64);
        let here = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
        let is_within = |path: &Path| Ok(path.canonicalize()?.starts_with(here.canonicalize()?));
        for path in paths {
            let root = folder.join(stays_inside(path)?);
            for entry in walkdir::WalkDir::new(&root).follow_links(true).sort_by_file_name() {
                let entry = entry.map_err(|error| Error::at(&root)(walk_error(error)))?;
                let source = entry.path();
                let metadata = fs::metadata(source).map_err(Error::at(source))?;
                let may_lead_out = entry.depth() == 0 || entry.path_is_symlink();
                if may_lead_out && !is_within(source).map_err(Error::at(source))? {
                    return Err(Error::Unfit { path: source.into(), cause: LINK_OUT });
                }
                if !metadata.is_file() || source.starts_with(&self.0) {
                    continue;
                }
                bytes = bytes.saturating_add(metadata.len());
                if files.len() == MOST_FILES || bytes > MOST_BYTES {
                    return Err(Error::Unfit { path: root, cause: TOO_MUCH });
                }
                let Some(path) = source.strip_prefix(folder).ok().and_then(Path::to_str) else {
                    return Err(Error::Unfit {
                        path: source.into(),
                        cause: "its name is not UTF-8; rename it",
                    });
                };
                let executable = metadata.permissions().mode() & 0o100 != 0;
                files.push(TestFile {
                    path: path.into(),
                    hash: self.add(source).map_err(Error::at(source))?,
                    executable,
                });
            }
        }
        Ok(files)
    }

    fn add(&self, source: &Path) -> io::Result<String> {
        let hash_of = |path: &Path| -> io::Result<String> {
            Ok(blake3::Hasher::new()
                .update_reader(fs::File::open(path)?.take(MOST_BYTES))?
                .finalize()
                .to_string())
        };
        let hash = hash_of(source)?;
        if self.has(&hash) {
            return Ok(hash);
        }
        // The source may change meanwhile, so the name comes from the copy.
        let copy = NamedTempFile::new_in(&self.0)?;
        fs::copy(source, copy.path())?;
        let hash = hash_of(copy.path())?;
        copy.persist(self.0.join(&hash))?;
        Ok(hash)
    }

    /// Refuses a list that leaves its folder or passes a limit. Content that is not here counts as empty.
    pub fn check(&self, files: &[TestFile]) -> Result<(), Error> {
        let mut bytes = 0u64;
        for (count, file) in files.iter().enumerate() {
            let path = stays_inside(Path::new(&file.path))?;
            let size = fs::metadata(self.path(&file.hash)?).map_or(0, |found| found.len());
            bytes = bytes.saturating_add(size);
            if count == MOST_FILES || bytes > MOST_BYTES {
                return Err(Error::Unfit { path: path.into(), cause: TOO_MUCH });
            }
        }
        Ok(())
    }

    /// Writes the listed files into an empty folder.
    pub fn unpack(&self, files: &[TestFile], folder: &Path) -> Result<(), Error> {
        self.check(files)?;
        for file in files {
            let (source, target) = (self.path(&file.hash)?, folder.join(&file.path));
            let write = || {
                fs::create_dir_all(target.parent().unwrap_or(folder))?;
                fs::copy(source, &target)?;
                fs::set_permissions(
                    &target,
                    Permissions::from_mode(if file.executable { 0o755 } else { 0o644 }),
                )
            };
            write().map_err(Error::at(&target))?;
        }
        Ok(())
    }

    pub async fn read(&self, hash: &str) -> Result<ReaderStream<tokio::fs::File>, Error> {
        let path = self.path(hash)?;
        let file = tokio::fs::File::open(&path).await.map_err(Error::at(&path))?;
        Ok(ReaderStream::with_capacity(file, 256 << 10))
    }

    /// Stores what arrives, if all of it does and it has this hash.
    pub async fn receive(
        &self,
        hash: &str,
        chunks: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<(), Error> {
        let path = self.path(hash)?;
        let mut file = NamedTempFile::new_in(&self.0).map_err(Error::at(&self.0))?;
        let mut hasher = blake3::Hasher::new();
        let mut chunks = std::pin::pin!(chunks);
        while let Some(chunk) = chunks.next().await {
            chunk
                .and_then(|chunk| file.write_all(&chunk).map(|()| hasher.update(&chunk)))
                .map_err(Error::at(&path))?;
            if hasher.count() > MOST_BYTES {
                return Err(Error::Unfit { path, cause: TOO_MUCH });
            }
        }
        if hasher.finalize().to_string() != hash {
            return Err(Error::Unfit { path, cause: "what arrived has another hash" });
        }
        file.persist(&path).map(drop).map_err(|error| Error::at(&path)(error.error))
    }

    /// Removes content that nothing has used for 30 days.
    pub fn sweep(&self) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let unused = entry
                .metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
                .and_then(|used| used.elapsed().ok());
            if unused.is_some_and(|unused| unused > KEPT_UNUSED) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

fn walk_error(error: walkdir::Error) -> io::Error {
    error.into_io_error().unwrap_or_else(|| io::Error::other("its links lead in a circle"))
}
