//! The seal's own processes. Namespaces can be made and joined only by a process with one thread,
//! so the agent starts its own binary again, which turns off here before `main`.

mod init;
mod keeper;
mod network;
mod restrict;
mod view;

use std::{
    fmt::Display,
    io,
    os::{fd::AsFd, unix::net::UnixStream},
};

use super::protocol::{Request, receive, send};

/// Set in a helper's otherwise empty environment.
pub(super) const MARKER: &str = "INSITU_SEAL_HELPER";

#[allow(unsafe_code)]
#[ctor::ctor]
fn become_helper_if_asked() {
    if std::env::var_os(MARKER).is_none() {
        return;
    }
    if let Ok(agent) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from) {
        let served = receive(&agent).and_then(|(request, _)| match request {
            Request::Keep(namespaces) => keeper::keep(&agent, &namespaces),
            Request::Run(program) => init::run(&agent, &program),
        });
        if let Err(error) = served {
            let _ = send(&agent, &Err::<(), _>(error.to_string()), &[]);
        }
    }
    std::process::exit(1);
}

/// For `map_err`: says what could not be done.
fn cannot<E: Into<io::Error>>(action: impl Display) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("cannot {action}: {error}"))
    }
}

#[allow(unsafe_code)]
fn unshare(namespaces: rustix::thread::UnshareFlags) -> rustix::io::Result<()> {
    // SAFETY: only unsharing the table of descriptors is unsafe, which no caller asks for.
    unsafe { rustix::thread::unshare_unsafe(namespaces) }
}

fn join(process: i32, namespaces: rustix::thread::ThreadNameSpaceType) -> io::Result<()> {
    use rustix::process::{Pid, PidfdFlags, pidfd_open};
    let process = Pid::from_raw(process).ok_or(io::ErrorKind::InvalidInput)?;
    let process = pidfd_open(process, PidfdFlags::empty())?;
    Ok(rustix::thread::move_into_thread_name_spaces(process.as_fd(), namespaces)?)
}
