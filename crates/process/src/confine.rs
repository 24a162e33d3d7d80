//! Confines a server that holds copied data: its user, its files, and no network.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::process::CommandExt,
    },
    process::Command,
    sync::Arc,
};

use nix::libc;
use rustix::{
    fs::CWD,
    mount::{
        MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount_change, move_mount, open_tree,
    },
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

#[derive(Clone, Default)]
pub struct Confinement {
    /// The user and group to run as. Only root can change them.
    pub account: Option<(u32, u32)>,
    /// Folders that stay open under the same descriptors, and so can be reached through
    /// `/proc/self/fd` in a container, or by a user who may not enter the folders above them.
    pub open_folders: Vec<Arc<File>>,
    /// The mount namespace of a container, whose files it gets, read-only. Only root can enter one.
    pub files_of: Option<Arc<File>>,
    /// The tree can listen on Unix sockets, and connect to nothing.
    pub offline: bool,
}

impl Confinement {
    #[allow(unsafe_code)]
    pub(crate) fn apply(&self, command: &mut Command) -> io::Result<()> {
        let filter = self.offline.then(offline_filter).transpose().map_err(io::Error::other)?;
        let (folders, account) = (self.open_folders.clone(), self.account);
        let container = self.files_of.clone();
        // SAFETY: between fork and exec the closure only makes system calls; it neither allocates
        // nor locks. It owns the descriptor and the filter that it passes.
        unsafe {
            command.pre_exec(move || {
                for folder in &folders {
                    check(libc::fcntl(folder.as_raw_fd(), libc::F_SETFD, 0))?;
                }
                if let Some(container) = &container {
                    enter_read_only(container)?;
                }
                // `Command::uid` would take effect before the priority is lowered, which needs /proc.
                if let Some((user, group)) = account {
                    check(libc::setgroups(0, std::ptr::null()))?;
                    check(libc::setgid(group))?;
                    check(libc::setuid(user))?;
                }
                let applied = filter.as_deref().map_or(Ok(()), seccompiler::apply_filter);
                applied.map_err(|_| io::Error::last_os_error())
            });
        }
        Ok(())
    }
}

fn check(result: impl Into<i64>) -> io::Result<()> {
    if result.into() == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Neither allocates nor locks.
#[allow(unsafe_code)]
fn enter_read_only(mounts: &File) -> io::Result<()> {
    // The container's own /proc does not show this process, which reaches its folder through it.
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    let processes = open_tree(CWD, c"/proc", flags)?;
    // SAFETY: these calls take no pointer.
    unsafe {
        check(libc::setns(mounts.as_raw_fd(), libc::CLONE_NEWNS))?;
        check(libc::unshare(libc::CLONE_NEWNS))?;
    }
    mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    make_read_only(open_tree(CWD, c"/", OpenTreeFlags::OPEN_TREE_CLOEXEC)?.as_fd())?;
    Ok(move_mount(processes, c"", CWD, c"/proc", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// For a mount and all below it.
#[allow(unsafe_code)]
pub fn make_read_only(tree: BorrowedFd<'_>) -> io::Result<()> {
    let attr_set = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID;
    let change = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (tree, flags) = (tree.as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_RECURSIVE);
    let (empty, size) = (c"".as_ptr(), size_of_val(&change));
    // SAFETY: the kernel only reads the path and `change`, whose size is given.
    check(unsafe { libc::syscall(libc::SYS_mount_setattr, tree, empty, flags, &change, size) })
}

fn offline_filter() -> Result<BpfProgram, seccompiler::BackendError> {
    let unix = u64::from(libc::AF_UNIX.cast_unsigned());
    let other_family = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, unix)?;
    let refused = [
        (libc::SYS_socket, vec![SeccompRule::new(vec![other_family])?]),
        (libc::SYS_connect, Vec::new()),
        // A ring can open and connect sockets without either call.
        (libc::SYS_io_uring_setup, Vec::new()),
    ];
    let refusal = SeccompAction::Errno(libc::EACCES.cast_unsigned());
    let machine = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(refused.into(), SeccompAction::Allow, refusal, machine)?.try_into()
}

/// Has the kernel free a System V segment when its last user ends. It would outlast a kill.
#[allow(unsafe_code)]
pub fn release_shared_memory(segment: i32) {
    // SAFETY: this command does not use the buffer.
    unsafe { libc::shmctl(segment, libc::IPC_RMID, std::ptr::null_mut()) };
}
