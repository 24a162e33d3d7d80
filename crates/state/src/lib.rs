//! What insitu's processes keep under `INSITU_HOME`: credentials, lock files and travelling files.

mod files;
mod home;

use std::{
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

pub use files::{FileStore, KEPT_UNUSED, stays_inside};
pub use home::{Home, write_private};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{}: {cause}", path.display())]
    Unfit { path: PathBuf, cause: &'static str },
    #[error("another coordinator already serves from {}; give this one its own INSITU_HOME", .0.display())]
    InUse(PathBuf),
    #[error("the system gives no random numbers: {0}")]
    Random(getrandom::Error),
}

impl Error {
    /// For `map_err`: names the path in an I/O error.
    pub fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }
}

/// 128 unguessable bits, in hexadecimal.
pub fn random_token() -> Result<String, Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(Error::Random)?;
    Ok(hex::encode(bytes))
}

/// The name under which content is stored.
pub fn content_hash(content: &[u8]) -> String {
    blake3::hash(content).to_string()
}

/// Milliseconds since 1970, as all stored times are.
pub fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
