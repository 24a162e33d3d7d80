//! The seal: what keeps a copy or a test's program away from the live system.
//!
//! With namespaces, a keeper process holds a private network and a private view of the files, which
//! each program joins. With Landlock, programs can write only in their own folders. In both, a seccomp
//! filter has the agent rule on each connection: it leads a peer's live address to that peer's
//! stand-in, and refuses and notes any other.

mod authority;
mod files;
mod freshness;
mod helper;
mod keeper;
mod names;
mod network;
mod overlay;
mod postgres_socket;
mod program;
mod protocol;
mod refusals;
mod route;
mod shared_memory;
mod snapshot;
mod supervisor;
mod trap;

use std::{
    collections::HashSet,
    fs, io,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use insitu_host::Network;
use insitu_model::{Address, SealKind};
use insitu_process::{Gauge, Meter, unblock};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::OnceCell,
};

pub use self::program::Outputs;
use self::{
    authority::Authority, keeper::Keeper, names::Names, protocol::Namespaces, refusals::Refusals,
    shared_memory::SharedMemory,
};
pub(crate) use self::{
    freshness::Freshness,
    overlay::{Copying, Overlay, is_log},
    program::Original,
    protocol::{Account, Volume, is_special},
    refusals::{SealReport, Subject},
    route::{Route, Tls},
    snapshot::is_database,
};
use crate::{
    Caller, lock,
    relay::{LOOPBACK, Server},
};

const BUNDLE: &str = "insitu-ca.pem";
const BACKLOG: i32 = 1024;

/// The strongest seal that this machine allows, found by trying.
pub async fn available_seal() -> SealKind {
    static FOUND: OnceCell<SealKind> = OnceCell::const_new();
    let find = async || {
        for kind in [SealKind::Namespaces, SealKind::Landlock] {
            let places = vec![std::env::temp_dir()];
            let tried = async {
                Seal::new(kind, Layout { places, ..Layout::default() }, &mut None)
                    .await?
                    .try_out()
                    .await
            };
            match tried.await {
                Ok(()) => return kind,
                Err(error) => {
                    tracing::debug!(%kind, %error, "this kind of sandbox is not available")
                }
            }
        }
        SealKind::Unconfined
    };
    *FOUND.get_or_init(find).await
}

#[derive(Default)]
pub(crate) struct Layout {
    pub subject: Subject,
    /// The process of a container whose files to show, in place of the node's.
    pub container: Option<u32>,
    pub volumes: Vec<Volume>,
    /// An empty folder on the node, for the seal's own files where there is no namespace.
    pub scratch: PathBuf,
    /// Paths at which programs are likely to write.
    pub places: Vec<PathBuf>,
    /// Paths at which they really write.
    pub shared: Vec<PathBuf>,
    pub routes: Vec<Route>,
    /// Every live address, with its component.
    pub live: Vec<(String, Address)>,
    /// The bytes that private files may take.
    pub room: Option<u64>,
    pub meter: Meter,
    pub copying: Copying,
    /// For a twin whose live process does not reload its files.
    pub freshness: Option<Arc<Freshness>>,
}

/// One network and one view of the files, which several programs can share. Clones are the same seal.
#[derive(Clone)]
pub struct Seal(Arc<Inner>);

struct Inner {
    kind: SealKind,
    keeper: Option<Arc<Keeper>>,
    overlay: Option<Arc<Overlay>>,
    /// For a container: the seal that keeps and counts the private files in its volumes.
    lender: Option<Seal>,
    /// Only under Landlock.
    shared_memory: Option<SharedMemory>,
    copying: Copying,
    freshness: Option<Arc<Freshness>>,
    names: Names,
    routes: Vec<OpenRoute>,
    live: Vec<(String, Address)>,
    /// The network of the live program.
    outside: Network,
    scratch: PathBuf,
    shared: Vec<PathBuf>,
    /// The certificates to trust, as programs find them.
    bundle: Option<PathBuf>,
    /// In a namespace, where programs listen.
    own_sockets: Mutex<HashSet<SocketAddr>>,
    abstract_sockets: Mutex<HashSet<Vec<u8>>>,
    refusals: Arc<Refusals>,
    /// Of the seals that share files, the first counts them.
    gauge: Option<Mutex<Gauge>>,
    runtime: tokio::runtime::Handle,
}

struct OpenRoute {
    route: Arc<Route>,
    /// Absent if programs connect by themselves, or not at all.
    server: Option<Server>,
}

impl Seal {
    /// `of_node` has the view of the node's files that the test's seals share, once there is one.
    pub(crate) async fn new(
        kind: SealKind,
        layout: Layout,
        of_node: &mut Option<Arc<Overlay>>,
    ) -> io::Result<Self> {
        let Layout {
            subject,
            container,
            mut volumes,
            scratch,
            places,
            shared,
            mut routes,
            live,
            room,
            meter,
            copying,
            freshness,
        } = layout;
        let (mut keeper, mut overlay, mut names) = (None, None, Names::default());
        let mut lender = None;
        if kind == SealKind::Namespaces && !volumes.is_empty() {
            let layout = Layout { room, meter: meter.clone(), ..Layout::default() };
            lender = Some(Box::pin(Self::new(kind, layout, of_node)).await?);
        }
        let joined = of_node.clone().filter(|_| container.is_none());
        let gauge = joined.is_none().then(|| meter.gauge().into());
        match kind {
            SealKind::Namespaces => {
                let borrowed = of_node.clone().zip(container).map(|(node, container)| {
                    volumes.retain(|volume| node.can_lend(volume, container));
                    (node, volumes)
                });
                let borrows =
                    borrowed.as_ref().map(|(node, it)| (node.keeper_process(), it.clone()));
                let container = container.map(u32::cast_signed);
                let real = places.iter().flat_map(|place| place.canonicalize());
                let above = real.flat_map(|it| Vec::from_iter(it.ancestors().map(PathBuf::from)));
                let foreign = above.filter(|folder| overlay::is_foreign(folder)).collect();
                let joins = joined.as_deref().map(Overlay::invitation);
                let started = Arc::new(
                    Keeper::start(Namespaces { container, places, foreign, room, joins, borrows })
                        .await?,
                );
                let files =
                    joined.unwrap_or_else(|| Overlay::new(started.clone(), borrowed).into());
                lock(&files.layers).clone_from(&started.kept.layers);
                if container.is_none() {
                    *of_node = Some(files.clone());
                }
                overlay = Some(files);
                names = Names::serve(started.clone()).await?;
                keeper = Some(started);
            }
            SealKind::Landlock => {}
            SealKind::Unconfined => routes.clear(),
        }
        let ends_tls = |tls| routes.iter().any(|route| route.tls == tls);
        let authority = (ends_tls(Tls::Always) || ends_tls(Tls::OnRequest)).then(Authority::new);
        let authority = authority.transpose()?.map(Arc::new);
        let mut inner = Inner {
            kind,
            overlay,
            lender,
            shared_memory: (kind == SealKind::Landlock).then(SharedMemory::new),
            copying,
            freshness,
            keeper,
            names,
            routes: Vec::new(),
            live,
            outside: container.map_or_else(Network::own, Network::of),
            scratch,
            shared,
            bundle: None,
            own_sockets: Mutex::default(),
            abstract_sockets: Mutex::default(),
            refusals: Arc::new(Refusals::of(subject)),
            gauge,
            runtime: tokio::runtime::Handle::current(),
        };
        let trusted = authority.clone().filter(|_| ends_tls(Tls::Always));
        let opened = unblock(move || {
            inner.overlay.iter().try_for_each(|it| it.copy_mounted_files(copying))?;
            inner.bundle = trusted.map(|authority| inner.write_bundle(&authority)).transpose()?;
            let open = |route| inner.open(route, authority.clone());
            inner.routes = routes.into_iter().map(open).collect::<io::Result<_>>()?;
            Ok(Self(Arc::new(inner)))
        });
        opened.await
    }

    pub(crate) fn kind(&self) -> SealKind {
        self.0.kind
    }

    pub(crate) fn is_in_container(&self) -> bool {
        self.0.is_in_container()
    }

    /// Connects to what listens at this address inside.
    pub(crate) async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let Some(keeper) = self.0.keeper.clone() else { return TcpStream::connect(address).await };
        let socket = unblock(move || keeper.socket(address, false)).await?;
        TcpSocket::from_std_stream(socket.into()).connect(address).await
    }

    /// A program is going to listen here, so trying it before then is no attempt to get out.
    pub(crate) fn expect_listener(&self, address: SocketAddr) {
        lock(&self.0.own_sockets).insert(address);
    }

    /// Gives the programs a consistent copy of a live file or folder, as it is now.
    pub(crate) async fn copy_in(&self, path: PathBuf) -> io::Result<()> {
        let seal = self.0.clone();
        unblock(move || {
            let copied =
                seal.overlay.as_ref().ok_or(io::ErrorKind::Unsupported)?.copy(&path, seal.copying);
            seal.measure_files();
            copied
        })
        .await
    }

    /// Writes what programs have put at this path to the same path outside.
    pub async fn copy_out(&self, path: PathBuf) -> io::Result<()> {
        let seal = self.0.clone();
        unblock(move || seal.overlay.as_ref().map_or(Ok(()), |overlay| overlay.export(&path))).await
    }

    pub(crate) fn report(&self) -> SealReport {
        self.0.measure_files();
        self.0.refusals.report()
    }

    /// Its private files go with its last program.
    pub(crate) async fn close(&self) {
        for keeper in [self].into_iter().chain(&self.0.lender).flat_map(|it| &it.0.keeper) {
            keeper.stop().await;
        }
        self.0.shared_memory.iter().for_each(SharedMemory::clear);
    }
}

impl Inner {
    fn is_in_container(&self) -> bool {
        self.outside != Network::own()
    }

    fn write_bundle(&self, authority: &Authority) -> io::Result<PathBuf> {
        let (Some(keeper), Some(overlay)) = (&self.keeper, &self.overlay) else {
            let path = self.scratch.join(BUNDLE);
            return fs::write(&path, authority.bundle()).map(|()| path);
        };
        // A twin may be a user who cannot enter the agent's folders.
        let (folder, name) = (Path::new("/dev"), format!("{}-{BUNDLE}", keeper.process));
        fs::write(overlay.in_view(folder)?.handle().join(&name), authority.bundle())?;
        Ok(folder.join(name))
    }

    /// Blocks.
    fn open(&self, route: Route, authority: Option<Arc<Authority>>) -> io::Result<OpenRoute> {
        let route = Arc::new(route);
        let any_port = SocketAddr::new(LOOPBACK, 0);
        let listener = match &self.keeper {
            _ if route.to.is_none() => return Ok(OpenRoute { route, server: None }),
            None if route.is_direct() => return Ok(OpenRoute { route, server: None }),
            None => std::net::TcpListener::bind(any_port)?,
            Some(keeper) => {
                let socket = keeper.socket(any_port, false)?;
                rustix::net::bind(&socket, &any_port)?;
                rustix::net::listen(&socket, BACKLOG)?;
                socket.into()
            }
        };
        listener.set_nonblocking(true)?;
        let (served, refusals) = (route.clone(), self.refusals.clone());
        let is_on_the_node = self.keeper.is_none();
        let server = Server::on(TcpListener::from_std(listener)?, move |client| {
            let (route, authority, refusals) =
                (served.clone(), authority.clone(), refusals.clone());
            async move {
                // The route may lead to copied data, which the node's other users must not get.
                if is_on_the_node && Caller::of(&client).await != Caller::Own {
                    return Ok(());
                }
                route.carry(client, authority.as_deref(), &refusals).await
            }
        });
        Ok(OpenRoute { route, server: Some(server?) })
    }
}
