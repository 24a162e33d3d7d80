use std::{
    fs::{self, DirBuilder, File},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use crate::{Error, FileStore};

/// The state folder. Only its user can enter what insitu makes there.
#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    /// `INSITU_HOME`, or else `insitu` in the user's state folder.
    pub fn from_environment() -> Result<Self, Error> {
        let set =
            |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let user_state =
            || set("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        match set("INSITU_HOME").or_else(|| Some(user_state()?.join("insitu"))) {
            Some(path) => Self::at(&path),
            None => Err(Error::Unfit {
                path: "~".into(),
                cause: "there is no home folder; set INSITU_HOME",
            }),
        }
    }

    pub fn at(path: &Path) -> Result<Self, Error> {
        let home = Self(std::path::absolute(path).map_err(Error::at(path))?);
        home.folder("")?;
        Ok(home)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// A folder within, made if need be.
    pub fn folder(&self, name: &str) -> Result<PathBuf, Error> {
        let path = self.0.join(name);
        DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(Error::at(&path))?;
        Ok(path)
    }

    pub fn files(&self) -> Result<FileStore, Error> {
        self.folder("files").map(FileStore::new)
    }

    pub fn token_file(&self) -> PathBuf {
        self.0.join("coordinator/token")
    }

    pub fn authority_file(&self) -> PathBuf {
        self.0.join("coordinator/ca.pem")
    }

    /// There while this home's coordinator keeps its store in a database, which it names.
    pub fn store_note(&self) -> PathBuf {
        self.0.join("coordinator/store")
    }

    /// A file to lock. The system drops a lock when its process ends, however that happens.
    pub fn lock_file(&self, name: &str) -> Result<File, Error> {
        let path = self.folder("locks")?.join(name);
        File::options().append(true).create(true).open(&path).map_err(Error::at(&path))
    }

    /// Takes the lock by which other processes see that this one lives.
    pub async fn claim(&self, name: &str) -> Result<File, Error> {
        let lock = self.lock_file(name)?;
        // Another process holds the lock for an instant when it looks whether the owner lives.
        for _ in 0..50 {
            if lock.try_lock().is_ok() {
                return Ok(lock);
            }
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        Err(Error::InUse(self.0.clone()))
    }

    pub fn remove_lock_file(&self, name: &str) {
        // Only tidiness depends on it.
        let _ = fs::remove_file(self.0.join("locks").join(name));
    }
}

/// Writes a file that only this user can read, and that others see whole or not at all.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Error> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(content.as_ref())?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().map_err(Error::at(path))
}
