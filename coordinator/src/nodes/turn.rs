//! Keeps the writing tests of different processes apart, such as two embedded runs in one home.
//!
//! Each component stands for one byte of a shared file, so a test of any reach needs one descriptor.
//! Two components that share a byte only take turns.

use std::fs::File;

use insitu_model::{LockMode, PlannedTest, System};
use insitu_state::{Home, content_hash};
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
    libc,
};

use crate::Error;

const FILE: &str = "writers";
/// So many hexadecimal digits make an offset on 32-bit machines too.
const DIGITS: usize = 7;

/// The sole right to write to a test's live components. It ends with this value or its process.
pub(super) struct Turn(Option<File>);

impl Turn {
    /// All or nothing. The inner error names a component that another process's test writes to.
    pub fn take<'t>(
        home: &Home,
        system: &System,
        test: &'t PlannedTest,
    ) -> Result<Result<Self, &'t str>, Error> {
        let mut written = test.locks.iter().filter(|lock| lock.mode != LockMode::Read).peekable();
        let turn = Self(written.peek().map(|_| home.lock_file(FILE)).transpose()?);
        for lock in written {
            let mut hash = content_hash(format!("{}\n{}", system.name, lock.component).as_bytes());
            hash.truncate(DIGITS);
            let byte = libc::off_t::from_str_radix(&hash, 16).unwrap_or_default();
            match turn.set(libc::F_WRLCK, byte, 1) {
                Ok(()) => {}
                Err(Errno::EAGAIN | Errno::EACCES) => return Ok(Err(&lock.component)),
                Err(cause) => return Err(Error::Lock(cause.into())),
            }
        }
        Ok(Ok(turn))
    }

    fn set(&self, kind: libc::c_int, l_start: libc::off_t, l_len: libc::off_t) -> nix::Result<()> {
        let Some(file) = &self.0 else { return Ok(()) };
        let (l_type, l_whence) = (kind as libc::c_short, libc::SEEK_SET as libc::c_short);
        let range = libc::flock { l_type, l_whence, l_start, l_len, l_pid: 0 };
        fcntl(file, FcntlArg::F_OFD_SETLK(&range)).map(drop)
    }
}

impl Drop for Turn {
    /// Closing would not do: a child that was forked just now shares the locks until it executes.
    fn drop(&mut self) {
        self.set(libc::F_UNLCK, 0, 0).ok();
    }
}
