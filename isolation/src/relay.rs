//! Listeners that end, with all their connections, when they are dropped.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream, ToSocketAddrs},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

pub(crate) const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// Further clients wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 1024;
/// Accepting fails when descriptors run out, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Server {
    pub socket: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    /// Listens on a free port of `ip`.
    pub async fn start<F>(
        ip: IpAddr,
        serve: impl Fn(TcpStream) -> F + Send + 'static,
    ) -> io::Result<Self>
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        Self::on(TcpListener::bind((ip, 0)).await?, serve)
    }

    pub fn on<F>(
        listener: TcpListener,
        serve: impl Fn(TcpStream) -> F + Send + 'static,
    ) -> io::Result<Self>
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let socket = listener.local_addr()?;
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    Some(_) = connections.join_next() => {}
                    accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                        match accepted {
                            Ok((client, _)) => {
                                let _ = client.set_nodelay(true);
                                connections.spawn(serve(client));
                            }
                            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
                        }
                    }
                }
            }
        });
        Ok(Self { socket, _task: AbortOnDropHandle::new(task) })
    }
}

pub(crate) async fn forward(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    target: impl ToSocketAddrs,
) -> io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
