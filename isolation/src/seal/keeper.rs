//! The agent's end of the process that holds a seal's namespaces.

use std::{
    io,
    net::SocketAddr,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    sync::Mutex,
};

use insitu_process::{Child, Spec, unblock};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex as AsyncMutex;

use super::{
    helper::MARKER,
    protocol::{Kept, Namespaces, NewSocket, Request, Walls, ask},
};
use crate::lock;

/// A helper process that has carried out its request.
pub(super) struct Helper<T> {
    pub child: Child,
    /// The helper ends when this is closed.
    pub control: UnixStream,
    pub answer: T,
    pub descriptors: Vec<OwnedFd>,
}

impl<T: DeserializeOwned + Send + 'static> Helper<T> {
    /// Of `limits`, only the priority, the memory limit and the meter count.
    pub async fn start(limits: Spec, request: Request) -> io::Result<Self> {
        let (control, theirs) = UnixStream::pair()?;
        let (command, env) = (vec!["insitu-seal".into()], vec![(MARKER.into(), "1".into())]);
        let spec = Spec { command, env, folder: None, inherit_env: false, ..limits };
        let child = Child::spawn_self(spec, theirs.into()).await.map_err(io::Error::other)?;
        let asked = unblock(move || ask(&control, &request).map(|answer| (answer, control)));
        let ((answer, descriptors), control) = asked.await?;
        Ok(Self { child, control, answer, descriptors })
    }
}

pub(super) struct Keeper {
    pub process: i32,
    pub kept: Kept,
    control: Mutex<UnixStream>,
    child: AsyncMutex<Child>,
}

impl Keeper {
    pub async fn start(wanted: Namespaces) -> io::Result<Self> {
        let Helper { child, control, answer, .. } =
            Helper::start(Spec::default(), Request::Keep(wanted)).await?;
        let process = child.id().cast_signed();
        Ok(Self { process, kept: answer, control: control.into(), child: child.into() })
    }

    /// A socket in the seal's network, of the family of `address`. Blocks.
    pub fn socket(&self, address: SocketAddr, is_datagram: bool) -> io::Result<OwnedFd> {
        let request = NewSocket { is_v6: address.is_ipv6(), is_datagram };
        let ((), mut descriptors) = ask(&lock(&self.control), &request)?;
        let socket = descriptors.pop().ok_or(rustix::io::Errno::MFILE)?;
        rustix::io::ioctl_fionbio(&socket, true)?;
        Ok(socket)
    }

    /// By this the agent reaches what the keeper sees at `path`, which must lead through no link.
    pub fn reach(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        Path::new(&format!("/proc/{}/root", self.process))
            .join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn walls(&self, layers: Vec<PathBuf>, binds: Vec<(PathBuf, PathBuf)>) -> Walls {
        Walls::Namespaces { keeper: self.process, namespaces: self.kept.namespaces, layers, binds }
    }

    pub async fn stop(&self) {
        self.child.lock().await.kill().await;
    }
}
