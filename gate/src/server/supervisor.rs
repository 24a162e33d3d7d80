//! The gate's dealings with whatever started its process: systemd, a container or a shell.

use std::{
    env, fs, io,
    net::{SocketAddr, TcpListener},
    os::{
        fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::{net, process::parent_id},
    },
    sync::Once,
    time::Duration,
};

use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    unistd::{ForkResult, fork},
};

use super::port::send_socket;

const FIRST_PASSED_DESCRIPTOR: i32 = 3;

/// The socket that systemd passes, from a socket unit or from the gate's previous run.
#[allow(unsafe_code)]
pub fn stored_port(address: SocketAddr) -> Option<OwnedFd> {
    static TAKEN: Once = Once::new();
    let number = |name| env::var(name).ok()?.parse::<u32>().ok();
    let mut port = None;
    if number("LISTEN_PID")? == std::process::id() && number("LISTEN_FDS")? > 0 {
        // SAFETY: these variables give the descriptor to this process, which takes it only once.
        TAKEN.call_once(|| {
            port = Some(unsafe { TcpListener::from_raw_fd(FIRST_PASSED_DESCRIPTOR) })
        });
    }
    let port = port?;
    fcntl(&port, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).ok()?;
    if port.local_addr().is_ok_and(|stored| stored == address) {
        return Some(port.into());
    }
    tracing::info!("the socket from systemd is not for {address}");
    systemd().and_then(|systemd| systemd.send(b"FDSTOREREMOVE=1\nFDNAME=port")).ok();
    None
}

/// systemd then keeps the port open while the gate restarts, and after it has crashed.
pub fn store_port(port: BorrowedFd<'_>) {
    if env::var_os("NOTIFY_SOCKET").is_some()
        && let Err(cause) =
            systemd().and_then(|it| send_socket(it.as_fd(), b"FDSTORE=1\nFDNAME=port", port))
    {
        tracing::warn!("cannot leave the port with systemd: {cause}");
    }
}

fn systemd() -> io::Result<net::UnixDatagram> {
    let path = env::var("NOTIFY_SOCKET").map_err(io::Error::other)?;
    let socket = net::UnixDatagram::unbound()?;
    match path.strip_prefix('@') {
        Some(name) => socket.connect_addr(&net::SocketAddr::from_abstract_name(name)?)?,
        None => socket.connect(path)?,
    }
    Ok(socket)
}

/// Whether a child would survive this process. In a container it would not, nor under a systemd
/// unit other than ours.
pub fn spares_children() -> bool {
    match parent_id() {
        0 => false,
        1 => env::var_os("NOTIFY_SOCKET").is_some(),
        _ => true,
    }
}

/// Ends this process and goes on in a child, so that a restart need not wait for open requests.
#[allow(unsafe_code)]
pub async fn detach() {
    // Helper threads end soon after their work.
    while fs::read_dir("/proc/self/task").map_or(true, |threads| threads.count() > 1) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    // SAFETY: this is the only thread, so the child is a complete copy.
    match unsafe { fork() } {
        Ok(ForkResult::Child) => {}
        Ok(ForkResult::Parent { child }) => {
            tracing::info!("process {child} finishes the open requests");
            std::process::exit(0);
        }
        Err(cause) => tracing::warn!("cannot finish the open requests in the background: {cause}"),
    }
}
