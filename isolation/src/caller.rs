//! Keeps a node's other users away from copied data, which any of them could reach on loopback.

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use insitu_process::unblock;
use procfs::net::TcpNetEntry;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream},
};

use crate::copy::sockets_of;

/// The kernel's table can skip a socket when others close while it is read.
const LOOKUPS: usize = 3;

/// Who made a connection on loopback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// This process's user, root, or a program that this process started.
    Own,
    OtherUser(u32),
    /// It has closed its socket, which then shows no user.
    Gone,
}

impl Caller {
    pub async fn of(accepted: &TcpStream) -> Self {
        let (Ok(from), Ok(to)) = (accepted.peer_addr(), accepted.local_addr()) else {
            return Self::Gone;
        };
        unblock(move || match (0..LOOKUPS).find_map(|_| find_socket(from, to)) {
            None | Some(TcpNetEntry { inode: 0, .. }) => Self::Gone,
            Some(socket) => {
                let is_own = [0, rustix::process::geteuid().as_raw()].contains(&socket.uid)
                    || sockets_of(&descendants()).contains(&socket.inode);
                if is_own { Self::Own } else { Self::OtherUser(socket.uid) }
            }
        })
        .await
    }
}

fn find_socket(from: SocketAddr, to: SocketAddr) -> Option<TcpNetEntry> {
    let plain = |socket: SocketAddr| SocketAddr::new(socket.ip().to_canonical(), socket.port());
    let tables = [procfs::net::tcp, procfs::net::tcp6];
    let mut sockets = tables.into_iter().flat_map(|read| read().unwrap_or_default());
    sockets.find(|it| plain(it.local_address) == from && plain(it.remote_address) == to)
}

/// A copy that root started may have changed its user.
fn descendants() -> Vec<u32> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    for stat in processes.flat_map(|process| process.stat()) {
        children.entry(stat.ppid.cast_unsigned()).or_default().push(stat.pid.cast_unsigned());
    }
    let (mut found, mut next) = (vec![std::process::id()], 0);
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    found
}

/// A server's Unix socket, to which only [`Caller::Own`] is let through.
pub(crate) struct PrivateSocket {
    path: PathBuf,
    /// The path leads through this descriptor.
    _folder: Arc<std::fs::File>,
    refused: OnceLock<u32>,
}

impl PrivateSocket {
    pub fn new(path: PathBuf, folder: Arc<std::fs::File>) -> Self {
        Self { path, _folder: folder, refused: OnceLock::new() }
    }

    pub async fn admit(&self, client: &TcpStream) -> io::Result<()> {
        match Caller::of(client).await {
            Caller::Own => return Ok(()),
            Caller::OtherUser(user) => drop(self.refused.set(user)),
            Caller::Gone => {}
        }
        Err(io::ErrorKind::PermissionDenied.into())
    }

    /// The first user who was not admitted.
    pub fn refused(&self) -> Option<u32> {
        self.refused.get().copied()
    }

    pub async fn forward(&self, mut client: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let mut server = UnixStream::connect(&self.path).await?;
        tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
    }
}
