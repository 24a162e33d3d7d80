//! Gets the gate's listening socket, and passes it on so that a restart refuses no client.

use std::{
    io::{self, ErrorKind, IoSlice, IoSliceMut},
    net::SocketAddr,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
};

use nix::{
    sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg},
    unistd::geteuid,
};
use ring::digest::{SHA256, digest};
use tokio::{
    io::Interest,
    net::{TcpListener, TcpSocket, UnixListener, UnixStream},
    time::sleep,
};

use super::supervisor;
use crate::{Config, proxy::ACCEPT_PAUSE};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;
/// A predecessor may be just about to close the port.
const BIND_ATTEMPTS: u32 = 25;

/// A bound socket. One that was handed over has been queueing clients all along.
pub struct Port(TcpSocket);

impl Port {
    pub async fn acquire(config: &Config) -> io::Result<Self> {
        let mut stored =
            config.owns_process.then(|| supervisor::stored_port(config.listen)).flatten();
        let mut attempts = 1;
        loop {
            // A running gate is asked first, or both would accept from the stored socket.
            if let Some(socket) = ask_predecessor(config).await.ok().or(stored.take()) {
                return Self::adopt(socket);
            }
            match Self::bind(config.listen) {
                Err(cause) if cause.kind() == ErrorKind::AddrInUse && attempts < BIND_ATTEMPTS => {}
                bound => return bound,
            }
            attempts += 1;
            sleep(ACCEPT_PAUSE).await;
        }
    }

    pub fn listen(self) -> io::Result<TcpListener> {
        // Clients inherit this. One that vanished mid-stream would otherwise prevent every drain.
        self.0.set_keepalive(true)?;
        self.0.listen(BACKLOG)
    }

    fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self(socket))
    }

    fn adopt(socket: OwnedFd) -> io::Result<Self> {
        let socket = std::net::TcpStream::from(socket);
        socket.set_nonblocking(true)?;
        Ok(Self(TcpSocket::from_std_stream(socket)))
    }
}

/// Where a gate with the same folder, component and address asks for the port.
pub struct Handover(Option<UnixListener>);

pub struct Successor(UnixStream);

impl Handover {
    pub fn offer(config: &Config) -> Self {
        let bind = || UnixListener::bind(handover_address(config)?);
        let listener = (config.listen.port() != 0).then(bind).transpose();
        Self(listener.unwrap_or_else(|cause| {
            tracing::warn!("no successor will be able to take the port over: {cause}");
            None
        }))
    }

    pub async fn successor(&self) -> Successor {
        let Some(listener) = &self.0 else { return std::future::pending().await };
        loop {
            match listener.accept().await.and_then(|(stream, _)| of_same_user(stream)) {
                Ok(stream) => return Successor(stream),
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        }
    }
}

impl Successor {
    pub fn give(self, port: TcpListener) {
        match send_socket(self.0.as_fd(), b"port", port.as_fd()) {
            Ok(()) => tracing::info!("handed the port to a successor"),
            Err(cause) => tracing::error!("cannot hand the port to the successor: {cause}"),
        }
    }

    pub fn is_waiting(&self) -> bool {
        let peek = MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT;
        nix::sys::socket::recv(self.0.as_raw_fd(), &mut [0], peek) == Err(nix::Error::EAGAIN)
    }
}

pub fn send_socket(over: BorrowedFd<'_>, text: &[u8], socket: BorrowedFd<'_>) -> io::Result<()> {
    let rights = [ControlMessage::ScmRights(&[socket.as_raw_fd()])];
    sendmsg::<()>(over.as_raw_fd(), &[IoSlice::new(text)], &rights, MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}

async fn ask_predecessor(config: &Config) -> io::Result<OwnedFd> {
    let stream = of_same_user(UnixStream::connect(handover_address(config)?).await?)?;
    tracing::info!("waiting for the running gate to hand over {}", config.listen);
    stream.async_io(Interest::READABLE, || receive_socket(&stream)).await
}

#[allow(unsafe_code)]
fn receive_socket(stream: &UnixStream) -> io::Result<OwnedFd> {
    let (mut text, mut space) = ([0; 4], nix::cmsg_space!(RawFd));
    let (text, flags) = (&mut [IoSliceMut::new(&mut text)], MsgFlags::MSG_CMSG_CLOEXEC);
    match recvmsg::<()>(stream.as_raw_fd(), text, Some(&mut space), flags)?.cmsgs()?.next() {
        Some(ControlMessageOwned::ScmRights(sockets)) if sockets.len() == 1 => {
            // SAFETY: the kernel has just made this descriptor, and nothing else knows of it.
            Ok(unsafe { OwnedFd::from_raw_fd(sockets[0]) })
        }
        _ => Err(ErrorKind::UnexpectedEof.into()),
    }
}

/// An abstract name. Like the port, it belongs to one network namespace, so gates with the same
/// settings in different containers do not meet.
fn handover_address(Config { folder, component, listen, .. }: &Config) -> io::Result<String> {
    let identity = format!("{}\n{component}\n{listen}", std::path::absolute(folder)?.display());
    Ok(format!("\0insitu-gate-{}", hex::encode(digest(&SHA256, identity.as_bytes()))))
}

/// An abstract name has no permissions.
fn of_same_user(stream: UnixStream) -> io::Result<UnixStream> {
    let is_same = stream.peer_cred()?.uid() == geteuid().as_raw();
    is_same.then_some(stream).ok_or(ErrorKind::PermissionDenied.into())
}
