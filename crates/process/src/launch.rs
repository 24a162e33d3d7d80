//! Starts the first process of a tree.

use std::{
    env,
    ffi::CStr,
    io::{self, ErrorKind},
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::Path,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use nix::{
    fcntl::{OFlag, open},
    libc,
    sys::stat::Mode,
    unistd::{setsid, write},
};
use rlimit::Resource;

use crate::{Error, Spec, allow, label::Label};

/// Beside one busy process this gets a tenth of a core, which is what a busy node offers to tests.
/// Any lower, and starved tests would fail on their timing and keep holds open.
const NICE: i32 = 10;
pub(crate) const NICE_TEXT: &str = "10";

/// Whether programs can run there. A folder such as `/root` exists everywhere, but not for every user.
pub fn can_enter(folder: &Path) -> bool {
    !folder.as_os_str().is_empty() && folder.join(".").is_dir()
}

/// With `control`, it starts this process's own binary, which gets that as its standard input.
pub(crate) fn launch(
    spec: &Spec,
    control: Option<OwnedFd>,
    label: Label,
) -> Result<tokio::process::Child, Error> {
    let (program, arguments) = spec.command.split_first().ok_or(Error::EmptyCommand)?;
    let mut command = match control {
        Some(control) => {
            let mut command = Command::new("/proc/self/exe");
            command.arg0(program).stdin(control);
            command
        }
        None => {
            let mut command = Command::new(allow::permitted_program(spec)?);
            command.stdin(Stdio::null());
            command
        }
    };
    command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped());
    if !spec.inherit_env {
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    }
    command.envs(spec.env.iter().map(|(name, value)| (name, value)));
    if let Some(folder) = &spec.folder {
        if !folder.is_dir() {
            return Err(Error::NoFolder { program: program.clone(), folder: folder.clone() });
        }
        command.current_dir(folder);
    }
    detach(&mut command, label.0, spec.low_priority);
    let started = spec.confinement.apply(&mut command).and_then(|()| {
        let mut command = tokio::process::Command::from(command);
        retry_while_busy(|| command.spawn())
    });
    started.map_err(|source| Error::CannotStart { program: program.clone(), source })
}

/// A program that was just written stays busy while a fork by another thread holds its descriptor.
pub fn retry_while_busy<T>(mut spawn: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for pause in (0..10).map(|attempt| Duration::from_millis(1 << attempt)) {
        match spawn() {
            Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => thread::sleep(pause),
            result => return result,
        }
    }
    spawn()
}

/// Gives the process its label and a session of its own, out of reach of the terminal's signals.
#[allow(unsafe_code)]
pub(crate) fn detach(command: &mut Command, label: u64, low_priority: bool) {
    // SAFETY: between fork and exec the closure only makes system calls; it neither allocates nor
    // locks. The scheduling parameter is plain data, for which zero is valid.
    unsafe {
        command.pre_exec(move || {
            setsid()?;
            // Under a finite hard limit the session alone has to identify the tree.
            let _ = Resource::LOCKS.set(label, rlimit::INFINITY);
            if low_priority {
                write_setting(c"/proc/self/oom_score_adj", "1000");
                // Sessions share the CPU equally, whatever the priority of the processes in them.
                write_setting(c"/proc/self/autogroup", NICE_TEXT);
                libc::setpriority(libc::PRIO_PROCESS, 0, NICE);
                // A batch process never pre-empts another when it wakes.
                libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
            }
            Ok(())
        });
    }
}

/// Not every kernel has every setting.
fn write_setting(path: &CStr, value: &str) {
    if let Ok(file) = open(path, OFlag::O_WRONLY | OFlag::O_CLOEXEC, Mode::empty()) {
        let _ = write(file, value.as_bytes());
    }
}
