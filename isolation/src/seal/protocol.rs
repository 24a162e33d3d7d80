//! What the agent and its helper processes say to each other, over the helper's standard input.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::{Path, PathBuf},
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// In the keeper's mount namespace, the memory file system that has all private files. It covers
/// `/dev`, which every machine and container has and which the seal replaces anyway.
pub(super) const STORE: &str = "/dev";
/// What sealed programs get as `/`.
pub(super) const VIEW: &str = "/dev/root";
/// The one folder under `/dev` that has files. The keeper still finds the live one there.
pub(super) const SHARED_MEMORY: &str = "/dev/shm";
/// In the mount namespace of a container's keeper, the store of the node's keeper.
pub(super) const NODE_STORE: &str = "/dev/node";
const MAX_DESCRIPTORS: usize = 3;

/// Where the changes to the overlay with this number go.
pub(super) fn upper_folder(layer: usize) -> PathBuf {
    format!("{STORE}/upper{layer}").into()
}

/// Whether it is the kernel's or the seal's own, and so no file of the live system.
pub(crate) fn is_special(path: &Path) -> bool {
    ["/dev", "/proc", "/sys"].iter().any(|folder| path.starts_with(folder))
        && !path.starts_with(SHARED_MEMORY)
}

/// Where a container's keeper finds what the node's keeper has at this path in its store.
pub(super) fn in_node_store(path: &Path) -> PathBuf {
    Path::new(NODE_STORE).join(path.strip_prefix(STORE).unwrap_or(path))
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Keep(Namespaces),
    Run(Box<Program>),
}

/// Asks for a seal's namespaces. The answer is a [`Kept`].
#[derive(Serialize, Deserialize)]
pub(super) struct Namespaces {
    /// The process of a container whose files to show, in place of the node's.
    pub container: Option<i32>,
    /// Paths at which programs are likely to write.
    pub places: Vec<PathBuf>,
    /// The folders above those that have another owner or group. A user namespace shows them all as
    /// nobody's, who may be the user.
    pub foreign: BTreeSet<PathBuf>,
    /// The bytes that private files may take.
    pub room: Option<u64>,
    /// Another keeper, whose view of the files to share, and what that has by now.
    pub joins: Option<(i32, Kept)>,
    /// The keeper of the node's files, and the container's folders to take from its view.
    pub borrows: Option<(i32, Vec<Volume>)>,
}

/// A folder of the node that is mounted in a container.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Volume {
    pub inside: PathBuf,
    pub on_node: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Kept {
    /// The folders that have an overlay, by its number.
    pub layers: Vec<PathBuf>,
    /// A container's writable mounts of single files, which the view lacks until they are copied.
    pub mounted_files: Vec<PathBuf>,
    /// The `setns` flags with which a program joins.
    pub namespaces: u32,
}

/// Asks the keeper for a socket in the seal's network.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct NewSocket {
    pub is_v6: bool,
    pub is_datagram: bool,
}

/// The answer comes with the seccomp listener, and pidfds of the program and of its parent.
#[derive(Serialize, Deserialize)]
pub(super) struct Program {
    /// Absent in a test of whether programs can be sealed.
    pub file: Option<OsString>,
    /// From `argv[0]` on.
    pub arguments: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub folder: Option<PathBuf>,
    pub account: Option<Account>,
    /// It has not ended while any of its descendants runs.
    pub may_daemonize: bool,
    /// It also stops when it opens a file only to read.
    pub traps_reads: bool,
    pub walls: Walls,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Account {
    pub user: u32,
    pub group: u32,
    pub groups: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Walls {
    Namespaces {
        keeper: i32,
        namespaces: u32,
        layers: Vec<PathBuf>,
        /// Each a path that the keeper sees, and where the program gets it.
        binds: Vec<(PathBuf, PathBuf)>,
    },
    Landlock {
        writable: Vec<PathBuf>,
    },
}

pub(super) fn send(
    mut socket: &UnixStream,
    message: &impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let body = serde_json::to_vec(message)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    let length = body.len().to_ne_bytes();
    rustix::io::retry_on_intr(|| {
        sendmsg(socket, &[IoSlice::new(&length)], &mut control, SendFlags::NOSIGNAL)
    })?;
    socket.write_all(&body)
}

pub(super) fn receive<T: DeserializeOwned>(
    mut socket: &UnixStream,
) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut length = 0usize.to_ne_bytes();
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
    let received = rustix::io::retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut length)], &mut control, flags)
    })?;
    if received.bytes < length.len() {
        return Err(io::Error::new(
            io::ErrorKind::UnexpectedEof,
            "the sandbox's process has ended",
        ));
    }
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    let mut body = vec![0; usize::from_ne_bytes(length)];
    socket.read_exact(&mut body)?;
    Ok((serde_json::from_slice(&body)?, descriptors))
}

/// Sends a request, and waits for the helper's answer or its error.
pub(super) fn ask<T: DeserializeOwned>(
    socket: &UnixStream,
    request: &impl Serialize,
) -> io::Result<(T, Vec<OwnedFd>)> {
    send(socket, request, &[])?;
    let (answer, descriptors): (Result<T, String>, _) = receive(socket)?;
    Ok((answer.map_err(io::Error::other)?, descriptors))
}

pub(super) fn answer(
    socket: &UnixStream,
    value: impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    send(socket, &Ok::<_, String>(value), descriptors)
}
