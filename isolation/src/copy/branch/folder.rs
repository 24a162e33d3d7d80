//! A folder for copied data, and the account of the server that works in it.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, PermissionsExt, lchown},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use insitu_process::{Confinement, unblock};

use crate::{caller::PrivateSocket, workspace::remove_entry};

/// Servers never run as root. The user is `nobody`, as `initdb` needs one that has a name. The group
/// is one that distributions leave unused, so that other programs of `nobody` cannot get at the
/// server's files through /proc.
const SERVER_ACCOUNT: (u32, u32) = (65534, 65530);

fn server_account() -> Option<(u32, u32)> {
    rustix::process::geteuid().is_root().then_some(SERVER_ACCOUNT)
}

/// It lies below a folder that only the agent's user can enter.
pub(super) struct Folder {
    pub path: PathBuf,
    handle: Arc<File>,
}

impl Folder {
    /// Blocks.
    pub fn open(path: PathBuf) -> io::Result<Self> {
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700))?;
        Ok(Self { handle: File::open(&path)?.into(), path })
    }

    /// A path that also works for the server's user, and is short enough for a Unix socket.
    pub fn alias(&self) -> String {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd())
    }

    pub fn socket(&self, name: &str) -> PrivateSocket {
        PrivateSocket::new(Path::new(&self.alias()).join(name), self.handle.clone())
    }

    pub async fn give_to_server(&self) -> io::Result<()> {
        let path = self.path.clone();
        unblock(move || give_to_server(&path)).await
    }

    pub fn for_server(&self) -> Confinement {
        Confinement { account: server_account(), offline: true, ..self.for_client() }
    }

    pub fn for_client(&self) -> Confinement {
        Confinement { open_folders: vec![self.handle.clone()], ..Confinement::default() }
    }

    /// What stays is removed at the end of the run.
    pub async fn remove(&self) {
        let path = self.path.clone();
        let _ = unblock(move || remove_entry(&path)).await;
    }
}

fn give_to_server(path: &Path) -> io::Result<()> {
    server_account().map_or(Ok(()), |(user, group)| lchown(path, Some(user), Some(group)))
}

/// Copies a stopped server's files. Those in `constant` never change, and are linked. Blocks.
pub(super) fn copy_tree(from: &Path, to: &Path, constant: &Path) -> io::Result<()> {
    fs::DirBuilder::new().mode(0o700).create(to)?;
    give_to_server(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        // A symbolic link is left out: it would be followed with the agent's rights.
        let (kind, target) = (entry.file_type()?, to.join(entry.file_name()));
        if kind.is_dir() {
            copy_tree(&entry.path(), &target, constant)?;
        } else if kind.is_file()
            && (from != constant || fs::hard_link(entry.path(), &target).is_err())
        {
            fs::copy(entry.path(), &target)?;
            give_to_server(&target)?;
        }
    }
    Ok(())
}
