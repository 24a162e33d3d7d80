//! The folder that gates share with their agent.
//!
//! ```text
//! ID.sock     the control socket
//! ID.dirty    the dirty mark, holding its reason
//! state/ID/   the lock, the journal and the relay sockets
//! ```
//! Agents rediscover whenever a direct entry changes, so all else happens under `state/`.

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use tokio::net::{UnixListener, UnixStream};

pub const SOCKET_EXTENSION: &str = "sock";
pub const RELAY_PREFIX: &str = "relay-";

/// Removed on drop. Both its ends keep one, as either may be killed.
#[derive(Debug)]
pub struct RelaySocket(pub PathBuf);

impl Drop for RelaySocket {
    fn drop(&mut self) {
        std::fs::remove_file(&self.0).ok();
    }
}

pub fn state_of(folder: &Path, id: &str) -> PathBuf {
    folder.join("state").join(id)
}

pub fn bind(path: &Path) -> io::Result<UnixListener> {
    let (_parent, short) = shorten(path)?;
    UnixListener::bind(short)
}

pub async fn connect(path: &Path) -> io::Result<UnixStream> {
    let (_parent, short) = shorten(path)?;
    UnixStream::connect(short).await
}

/// A socket's address holds 108 bytes, so name it through its open parent folder.
fn shorten(path: &Path) -> io::Result<(File, PathBuf)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let parent = File::open(parent)?;
    let short = Path::new("/proc/self/fd").join(parent.as_raw_fd().to_string()).join(name);
    Ok((parent, short))
}
