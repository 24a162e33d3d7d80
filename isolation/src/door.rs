//! A copy's address. It exists before the copy does, so that copies that call each other can start
//! together, and it stays the same if the copy has to move to another port.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use tokio::{net::TcpStream, sync::watch};
use tokio_util::io::InspectReader;

use crate::relay::{LOOPBACK, Server, forward};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unclaimed,
    Starting,
    Open(SocketAddr),
    /// Another program may have the copy's port by now.
    Closed,
}

pub(crate) struct Door {
    server: Server,
    state: watch::Sender<State>,
    used_connections: Arc<AtomicU64>,
}

impl Door {
    pub async fn new() -> io::Result<Self> {
        let (state, watcher) = watch::channel(State::Unclaimed);
        let used_connections = Arc::new(AtomicU64::new(0));
        let count = used_connections.clone();
        let serve = move |client| let_in(client, watcher.clone(), count.clone());
        Ok(Self { server: Server::start(LOOPBACK, serve).await?, state, used_connections })
    }

    pub fn socket(&self) -> SocketAddr {
        self.server.socket
    }

    /// Nothing if the door has had a copy already.
    pub fn claim(&self) -> Option<Claim> {
        let claimed = self.state.send_if_modified(|state| {
            let free = *state == State::Unclaimed;
            if free {
                *state = State::Starting;
            }
            free
        });
        claimed.then(|| Claim(self.state.clone()))
    }

    /// The connections on which something was sent to the copy.
    pub fn used_connections(&self) -> u64 {
        self.used_connections.load(Ordering::Relaxed)
    }
}

/// The right to be what is behind a door. Dropping it closes the door for good.
pub(crate) struct Claim(watch::Sender<State>);

impl Claim {
    pub fn open_to(&self, copy: SocketAddr) {
        self.0.send_replace(State::Open(copy));
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.send_replace(State::Closed);
    }
}

async fn let_in(
    client: TcpStream,
    mut state: watch::Receiver<State>,
    used_connections: Arc<AtomicU64>,
) -> io::Result<()> {
    let settled = state.wait_for(|state| matches!(state, State::Open(_) | State::Closed));
    let Ok(State::Open(copy)) = settled.await.map(|state| *state) else { return Ok(()) };
    let mut uncounted = Some(used_connections);
    let client = InspectReader::new(client, move |bytes: &[u8]| {
        if let Some(count) = uncounted.take_if(|_| !bytes.is_empty()) {
            count.fetch_add(1, Ordering::Relaxed);
        }
    });
    forward(client, copy).await
}
