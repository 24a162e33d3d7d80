//! The gate itself: its public port, its control socket and its lease.

mod control;
mod dropped;
mod home;
mod late;
mod lease;
mod likeness;
mod port;
mod retention;
mod routing;
mod saved;
mod search;
mod supervisor;
mod tap;
mod tokens;
mod traffic;

use std::{net::SocketAddr, os::fd::AsFd, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    net::{TcpListener, UnixListener},
    sync::Mutex,
    time::{Instant, sleep_until, timeout_at},
};
use tokio_util::sync::CancellationToken;

use self::{
    home::Home,
    late::LateTraffic,
    port::{Handover, Port, Successor},
    routing::Router,
    saved::Saved,
    tap::Taps,
    tokens::Tokens,
    traffic::Traffic,
};
use crate::{
    Config, Error,
    proof::Signer,
    proxy::{Acceptor, Dialer, Forwarded, Limits, Listener, Upstream},
};

/// A drain that takes less is not worth keeping the port open for.
const BRIEF: Duration = Duration::from_millis(50);
/// The least time for the requests that came just before the port closed.
const LAST_REQUESTS: Duration = Duration::from_secs(1);

/// A gate whose port is open. It answers once [`Gate::serve`] is polled.
pub struct Gate {
    shared: Arc<Shared>,
    port: TcpListener,
    control: UnixListener,
    handover: Handover,
    listener: Listener<Router>,
    certificates: Certificates,
}

/// The gate's own certificate, and those that it trusts for its upstream.
#[derive(Clone)]
pub struct Certificates {
    own: Option<Arc<Acceptor>>,
    upstream: Arc<Upstream>,
}

struct Shared {
    config: Config,
    address: SocketAddr,
    home: Home,
    traffic: Arc<Traffic>,
    tokens: Arc<Tokens>,
    late: Arc<LateTraffic>,
    saved: Saved,
    taps: Arc<Taps>,
    signer: Signer,
    /// Locked by the one lease.
    lease: Arc<Mutex<()>>,
    /// Shutdown has begun: the lease ends, and no other starts.
    stopping: CancellationToken,
    stopped: CancellationToken,
}

impl Gate {
    /// Finishes any lease that a crash interrupted, makes the control socket, then opens the port.
    /// A running gate with the same folder, component and address hands its port over and stops.
    pub async fn start(config: Config) -> Result<Self, Error> {
        Self::start_unless(config, std::future::pending()).await
    }

    /// `interrupt` ends the wait for the port, but never the restore of an interrupted lease.
    pub async fn start_unless(
        config: Config,
        interrupt: impl Future<Output = ()>,
    ) -> Result<Self, Error> {
        let dialer = Dialer::new(&config.upstream, config.upstream_ca.as_deref())?;
        let limits = Limits::for_clients(config.max_connections)?;
        let upstream =
            Upstream::limited(dialer, &config.upstream, config.upstream_protocol, limits.clone())?;
        let tls = config.tls.clone().map(Acceptor::new).transpose()?;

        // The port comes first: whoever has it may touch the state.
        let cannot_listen = || Error::cannot(format!("listen on {}", config.listen));
        let port = tokio::select! {
            biased;
            port = Port::acquire(&config) => port.map_err(cannot_listen())?,
            () = interrupt => return Err(cannot_listen()(std::io::ErrorKind::Interrupted.into())),
        };
        let signer = Signer::new()?;
        let home = Home::claim(&config)?;
        let traffic = Traffic::new();
        lease::recover(&config, &home, &traffic).await?;
        let control = home.open_control_socket()?;
        let port = port.listen().map_err(cannot_listen())?;
        let address = port.local_addr().map_err(cannot_listen())?;
        let handover = Handover::offer(&config);
        if config.owns_process {
            supervisor::store_port(port.as_fd());
        }

        let tokens = Tokens::new(traffic.clone());
        let shared = Arc::new(Shared {
            late: LateTraffic::open(config.component.clone(), home.late_traffic(), &tokens),
            saved: Saved::new(&home.state),
            taps: Arc::default(),
            tokens,
            config,
            address,
            home,
            traffic,
            signer,
            lease: Arc::default(),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
        });
        let certificates = Certificates { own: tls.clone(), upstream: upstream.clone() };
        let forwarded = Forwarded::trusting(shared.config.trusted_proxies.clone());
        let router = Arc::new(Router { gate: shared.clone(), upstream, forwarded });
        let listener = Listener::new(router, tls, limits);
        Ok(Self { shared, port, control, handover, listener, certificates })
    }

    pub fn certificates(&self) -> Certificates {
        self.certificates.clone()
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.shared.address
    }

    /// Serves until `shutdown`, or until a successor asks for the port. Then it undoes any lease,
    /// gives up the port and lets open requests finish.
    pub fn serve<'a>(self, shutdown: impl Future<Output = ()> + Send + 'a) -> BoxFuture<'a, ()> {
        self.serve_boxed(shutdown.boxed())
    }

    /// An `async fn` is compiled in the crate that awaits it, which may be optimised for size.
    fn serve_boxed(self, shutdown: BoxFuture<'_, ()>) -> BoxFuture<'_, ()> {
        self.serve_until(shutdown).boxed()
    }

    async fn serve_until(self, shutdown: BoxFuture<'_, ()>) {
        let Self { shared, port, control, handover, mut listener, .. } = self;
        let _on_any_exit = [&shared.stopping, &shared.stopped].map(|end| end.clone().drop_guard());
        tokio::spawn(control::serve(shared.clone(), control));
        let expiry = retention::expire_regularly(shared.home.state.clone());
        tokio::spawn(shared.stopped.clone().run_until_cancelled_owned(expiry));
        let mut successor = listener.accept(&port, shared.until_stopped(shutdown, &handover)).await;
        let draining = shared.home.hand_over();

        let Config { owns_process, shutdown_grace, .. } = shared.config;
        let (deadline, detaches) = (Instant::now() + shutdown_grace, supervisor::spares_children());
        // No successor is started before this process ends, so it serves for as long as it stays.
        while owns_process && !detaches && successor.is_none() {
            let (began, drained) = (Instant::now(), timeout_at(deadline, listener.drain()));
            let next = async {
                tokio::select! { _ = drained => None, next = handover.successor() => Some(next) }
            };
            successor = listener.accept(&port, next).await;
            if began.elapsed() < BRIEF || Instant::now() >= deadline {
                break;
            }
        }
        let successor = successor.or_else(|| handover.successor().now_or_never());
        drop(handover);
        match successor {
            Some(successor) => successor.give(port),
            None => listener.close(port),
        }

        let background = async {
            if owns_process && detaches {
                supervisor::detach().await;
            }
            sleep_until(deadline.max(Instant::now() + LAST_REQUESTS.min(shutdown_grace))).await;
            tracing::warn!("cutting the requests that are still open after {shutdown_grace:?}");
        };
        tokio::select! { biased; () = listener.drain() => {}, () = background => {} }
        if let Some(draining) = draining.filter(|_| shared.traffic.in_flight() > 0) {
            draining.prolong();
        }
    }
}

impl Shared {
    /// Ready once there is a reason to stop and no lease. Returns the successor, if that was it.
    async fn until_stopped(
        &self,
        shutdown: impl Future<Output = ()>,
        handover: &Handover,
    ) -> Option<Successor> {
        let mut successor = None;
        let replaced = async {
            loop {
                let next = successor.insert(handover.successor().await);
                // A lease runs its course, so a successor that gives up meanwhile changes nothing.
                let _no_lease = self.lease.lock().await;
                if next.is_waiting() {
                    return self.stopping.cancel();
                }
            }
        };
        tokio::select! { () = shutdown => self.stopping.cancel(), () = replaced => {} }
        drop(self.lease.lock().await);
        successor.filter(Successor::is_waiting)
    }
}

impl Certificates {
    /// Reads the files again, for new connections. What cannot be read stays as it was.
    pub fn reload(&self) -> Result<(), Error> {
        let own = self.own.as_ref().map_or(Ok(()), |own| own.reload());
        own.and(self.upstream.reload_certificates())
    }
}
