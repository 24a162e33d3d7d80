//! Leads PostgreSQL's Unix socket, which its clients use by default, to where its port leads.

use std::{
    fs::File,
    io,
    os::{fd::AsRawFd, unix::net::UnixListener},
    path::Path,
};

use insitu_host::{is_local, resolve};
use insitu_model::StoreKind;
use rustix::net::SocketAddrUnix;
use tokio::net::UnixStream;
use tokio_util::io::{InspectReader, InspectWriter};

use super::{
    Inner,
    refusals::Refused,
    trap::{Ruling, Stopped},
};
use crate::relay::forward;

/// The server's socket has this name, followed by its port.
const SOCKET_PREFIX: &str = ".s.PGSQL.";
/// The last byte of the server's first message, if that lets the client in.
const AUTHENTICATION_OK: u8 = 0;

impl Inner {
    /// Absent unless this is the socket of a peer that has a copy.
    pub(super) fn connect_to_postgres(&self, stopped: &Stopped, path: &Path) -> Option<Ruling> {
        let port: u16 = path.file_name()?.to_str()?.strip_prefix(SOCKET_PREFIX)?.parse().ok()?;
        let mut routes = self.routes.iter().map(|open| &open.route);
        let route =
            routes.find(|it| it.port == port && resolve(&it.host).into_iter().any(is_local))?;
        let to = route.to.clone().filter(|to| StoreKind::at(to) == Some(StoreKind::Postgres))?;
        let client = self.accept_from(stopped).ok()?;
        let (refusals, path) = (self.refusals.clone(), path.to_owned());
        self.runtime.spawn(async move {
            let (mut asks_for_password, mut messages) = (None, 0);
            let client = InspectReader::new(UnixStream::from_std(client)?, |sent: &[u8]| {
                messages += usize::from(!sent.is_empty());
            });
            let client = InspectWriter::new(client, |received: &[u8]| {
                let is_request = matches!(received, [b'R', _, _, _, _, _, _, _, code, ..] if *code != AUTHENTICATION_OK);
                asks_for_password.get_or_insert(is_request);
            });
            let forwarded = forward(client, (to.host(), to.port())).await;
            // The live server may know the client by its user, which the copy cannot.
            if asks_for_password == Some(true) && messages == 1 {
                refusals.note(Refused::PeerLogin(path));
            }
            forwarded
        });
        Some(Ruling::Return(Ok(())))
    }

    /// Connects the program's socket, and returns the other end.
    fn accept_from(&self, stopped: &Stopped) -> io::Result<std::os::unix::net::UnixStream> {
        let folder = tempfile::tempdir_in(&self.scratch)?;
        // A socket's path has at most 107 bytes.
        let handle = File::open(&folder)?;
        let path = format!("/proc/self/fd/{}/socket", handle.as_raw_fd());
        let listener = UnixListener::bind(&path)?;
        rustix::net::connect(stopped.socket()?, &SocketAddrUnix::new(path)?)?;
        let (client, _) = listener.accept()?;
        client.set_nonblocking(true).map(|()| client)
    }
}
