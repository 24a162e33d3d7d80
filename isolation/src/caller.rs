//! Keeps a node's other users away from copied data, which any of them could reach on loopback.

use std::{
    io,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use insitu_host::{Connection, Network, Query, descendants, open_in};
use insitu_process::unblock;
use tokio::net::{TcpStream, UnixStream};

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
            None | Some(Connection { inode: 0, .. }) => Self::Gone,
            Some(socket) => {
                // A copy that root started may have changed its user.
                let is_own = [0, rustix::process::geteuid().as_raw()].contains(&socket.user)
                    || open_in(&descendants(std::process::id())).contains(&socket.inode);
                if is_own { Self::Own } else { Self::OtherUser(socket.user) }
            }
        })
        .await
    }
}

fn find_socket(from: SocketAddr, to: SocketAddr) -> Option<Connection> {
    let sockets = Network::own().table(Query { ports: &[from.port()], with_closed: true });
    sockets.connections.into_iter().find(|it| (it.local, it.remote) == (from, to))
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

    pub async fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(&self.path).await
    }
}
