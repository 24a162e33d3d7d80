//! A copy's address. It exists before the copy does, so that copies that call each other can start
//! together, and it stays the same if the copy has to move to another port.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use tokio::{net::TcpStream, sync::watch};
use tokio_util::io::InspectReader;

use crate::{
    lock,
    relay::{LOOPBACK, Server},
    upstream::Upstream,
};

#[derive(Clone)]
enum State {
    Unclaimed,
    Starting,
    Open(Upstream),
    /// Another program may have the copy's port by now.
    Closed,
}

#[derive(Default)]
struct Use {
    /// How often the count has begun anew. A connection that stays open counts again after each.
    round: u32,
    connections: u64,
}

pub(crate) struct CopyListener {
    server: Server,
    state: watch::Sender<State>,
    used: Arc<Mutex<Use>>,
}

impl CopyListener {
    pub async fn new() -> io::Result<Self> {
        let (state, watcher) = watch::channel(State::Unclaimed);
        let used = Arc::new(Mutex::default());
        let count = used.clone();
        let serve = move |client| let_in(client, watcher.clone(), count.clone());
        Ok(Self { server: Server::start(LOOPBACK, serve).await?, state, used })
    }

    pub fn socket(&self) -> SocketAddr {
        self.server.socket
    }

    /// Nothing if the listener has had a copy already.
    pub fn claim(&self) -> Option<Claim> {
        let claimed = self.state.send_if_modified(|state| {
            let free = matches!(state, State::Unclaimed);
            if free {
                *state = State::Starting;
            }
            free
        });
        claimed.then(|| Claim(self.state.clone()))
    }

    /// The connections on which something was sent to the copy.
    pub fn used_connections(&self) -> u64 {
        lock(&self.used).connections
    }

    pub fn forget_use(&self) {
        let mut used = lock(&self.used);
        *used = Use { round: used.round + 1, connections: 0 };
    }
}

/// The right to be what is behind a listener. Dropping it closes the listener for good.
pub(crate) struct Claim(watch::Sender<State>);

impl Claim {
    pub fn open_to(&self, copy: Upstream) {
        self.0.send_replace(State::Open(copy));
    }

    pub fn close(&self) {
        self.0.send_replace(State::Closed);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.close();
    }
}

async fn let_in(
    client: TcpStream,
    mut state: watch::Receiver<State>,
    used: Arc<Mutex<Use>>,
) -> io::Result<()> {
    let settled = state.wait_for(|state| matches!(state, State::Open(_) | State::Closed));
    let Ok(State::Open(copy)) = settled.await.map(|state| state.clone()) else { return Ok(()) };
    if let Upstream::Private(copy) = &copy {
        copy.admit(&client).await?;
    }
    let mut counted_in = None;
    let client = InspectReader::new(client, move |bytes: &[u8]| {
        let mut used = lock(&used);
        if !bytes.is_empty() && counted_in.replace(used.round) != Some(used.round) {
            used.connections += 1;
        }
    });
    copy.forward(client).await
}
