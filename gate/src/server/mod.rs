//! The gate itself: its public port, its control socket and its lease.

mod control;
mod home;
mod lease;
mod routing;
mod traffic;

use std::{io, net::SocketAddr, sync::Arc};

use tokio::{
    net::{TcpListener, TcpSocket, UnixListener},
    sync::Mutex,
};
use tokio_util::sync::CancellationToken;

use self::{home::Home, routing::Router, traffic::Traffic};
use crate::{
    Config, Error,
    proof::Signer,
    proxy::{self, Dialer, Listener, Upstream},
};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;
/// Descriptors kept back for the journal, the commands and the control socket.
const OWN_DESCRIPTORS: u64 = 128;

/// A gate whose port is open. It answers once [`Gate::serve`] is polled.
pub struct Gate {
    shared: Arc<Shared>,
    port: TcpListener,
    control: UnixListener,
    listener: Listener<Router>,
}

struct Shared {
    config: Config,
    address: SocketAddr,
    home: Home,
    traffic: Arc<Traffic>,
    signer: Signer,
    /// Locked by the one lease.
    lease: Arc<Mutex<()>>,
    /// Shutdown has begun: the lease ends, and no other starts.
    stopping: CancellationToken,
    stopped: CancellationToken,
}

impl Gate {
    /// Finishes any lease that a crash interrupted, makes the control socket, then opens the port.
    pub async fn start(config: Config) -> Result<Self, Error> {
        let dialer = Dialer::new(&config.upstream, config.upstream_ca.as_deref())?;
        let (clients, onward) = connection_limits(config.max_connections)?;
        let upstream =
            Upstream::limited(dialer, &config.upstream, config.upstream_protocol, onward)?;
        let tls = config.tls.as_ref().map(proxy::acceptor).transpose()?;

        // Binding comes first, so that a gate started twice fails before it touches any state.
        let cannot_listen = || Error::cannot(format!("listen on {}", config.listen));
        let (socket, address) = reserve(config.listen).map_err(cannot_listen())?;
        let signer = Signer::new()?;
        let home = Home::claim(&config)?;
        let traffic = Traffic::new();
        lease::recover(&config, &home, &traffic).await?;
        let control = home.open_control_socket()?;
        let port = socket.listen(BACKLOG).map_err(cannot_listen())?;

        let shared = Arc::new(Shared {
            config,
            address,
            home,
            traffic,
            signer,
            lease: Arc::default(),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
        });
        let router = Arc::new(Router { gate: shared.clone(), upstream });
        Ok(Self { shared, port, control, listener: Listener::new(router, tls, clients) })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.shared.address
    }

    /// Serves until `shutdown`. Then it undoes any lease, closes the port and lets open requests
    /// finish.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) {
        let Self { shared, port, control, mut listener } = self;
        let _on_any_exit = [&shared.stopping, &shared.stopped].map(|end| end.clone().drop_guard());
        tokio::spawn(control::serve(shared.clone(), control));
        let undone = async {
            shutdown.await;
            shared.stopping.cancel();
            drop(shared.lease.lock().await);
        };
        listener.accept(port, undone).await;
        let _draining = shared.home.hand_over();
        listener.finish(shared.config.shutdown_grace).await;
    }
}

fn reserve(address: SocketAddr) -> io::Result<(TcpSocket, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Clients inherit this. One that vanished mid-stream would otherwise prevent every drain.
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket, address))
}

/// Shares the descriptors between clients and upstream connections, so that neither runs out.
/// Clients get more, since held and idle ones need no upstream connection.
fn connection_limits(wanted: usize) -> Result<(usize, usize), Error> {
    if wanted == 0 {
        return Err(Error::Invalid("the gate must allow at least one connection".into()));
    }
    let ample = (wanted as u64).saturating_mul(3).saturating_add(OWN_DESCRIPTORS);
    let granted = rlimit::increase_nofile_limit(ample)
        .map_err(Error::cannot("raise the limit on open files"))?;
    let usable =
        usize::try_from(granted.saturating_sub(OWN_DESCRIPTORS)).unwrap_or(usize::MAX).max(3);
    let clients = wanted.min(usable / 3 * 2);
    if clients < wanted {
        tracing::info!("the limit of {granted} open files allows {clients} clients at once");
    }
    Ok((clients, usable - clients))
}
