//! Confines a server that holds copied data: its user, its folder, and no network.

use std::{
    fs::File,
    io,
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::Command,
    sync::Arc,
};

use nix::libc;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

#[derive(Clone, Default)]
pub struct Confinement {
    /// The user and group to run as. Only root can change them.
    pub account: Option<(u32, u32)>,
    /// A folder that stays open under the same descriptor, and so can be reached through
    /// `/proc/self/fd` by a user who may not enter the folders above it.
    pub open_folder: Option<Arc<File>>,
    /// The tree can listen on Unix sockets, and connect to nothing.
    pub offline: bool,
}

impl Confinement {
    #[allow(unsafe_code)]
    pub(crate) fn apply(&self, command: &mut Command) -> io::Result<()> {
        let filter = self.offline.then(offline_filter).transpose().map_err(io::Error::other)?;
        let (folder, account) = (self.open_folder.clone(), self.account);
        let check = |result| if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) };
        // SAFETY: between fork and exec the closure only makes system calls; it neither allocates
        // nor locks. It owns the descriptor and the filter that it passes.
        unsafe {
            command.pre_exec(move || {
                if let Some(folder) = &folder {
                    check(libc::fcntl(folder.as_raw_fd(), libc::F_SETFD, 0))?;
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
