//! The serving coordinator: it stands by until it leads, and leads until it is deposed.

mod alerts;
mod calls;
mod footprints;
mod leader;
mod node_alerts;
mod port;
mod routing;
mod standby;
mod strangers;

use std::{convert::Infallible, fs::File, net::SocketAddr, sync::Arc, time::Duration};

use insitu_state::Home;
use insitu_store::{Database, Lease, Postgres, Retention, SERVER, Store};
use parking_lot::Mutex;
use tokio::{
    runtime::{Builder, Runtime},
    sync::watch,
};

use self::{port::Port, routing::Routing};
use crate::{
    Error, Policy, TlsOptions,
    access::{Access, Tls},
    api,
};

/// Lets another coordinator try first, and keeps a lasting fault from filling the log.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Settings {
    pub listen: SocketAddr,
    /// Without it, the store is SQLite in the home.
    pub store: Option<Postgres>,
    /// The `host:port` at which the store's other coordinators reach this one.
    pub advertise: Option<String>,
    pub retention: Retention,
    pub tls: TlsOptions,
    pub policy: Policy,
}

/// What outlasts each time as the leader.
struct Process {
    home: Home,
    _home_lock: File,
    database: Database,
    port: Port,
    settings: Settings,
}

pub struct Server(Arc<Process>);

impl Server {
    /// The credentials are in place before the port opens, whether or not this one will lead.
    pub async fn bind(home: Home, mut settings: Settings) -> Result<Self, Error> {
        let _home_lock = home.claim(SERVER).await?;
        let store = Store::prepare(&home, settings.store.clone(), SERVER).await?;
        let database = store.database.clone();
        let address = settings.listen;
        settings
            .tls
            .hosts
            .extend((!address.ip().is_unspecified()).then(|| address.ip().to_string()));
        let access = Access::new(home.clone(), store.into(), settings.policy);
        access.place_credentials().await?;
        match &settings.store {
            Some(shared) => insitu_state::write_private(&home.store_note(), shared.to_string())?,
            None => drop(std::fs::remove_file(home.store_note())),
        }
        Tls::new(&access, settings.tls.clone()).await?;
        let port = Port::open(address).map_err(|source| Error::Listen { address, source })?;
        Ok(Self(Arc::new(Process { home, _home_lock, database, port, settings })))
    }

    pub fn url(&self) -> String {
        let port = &self.0.port;
        format!("{}://{}", if port.takes_plain() { "http" } else { "https" }, port.address)
    }

    /// Serves until it is dropped.
    pub async fn serve(self) -> Result<Infallible, Error> {
        loop {
            let term = Term::new().map_err(Error::Threads)?;
            let ended = term.run(self.0.clone()).await;
            drop(term);
            match ended {
                Ok(()) => tracing::warn!(
                    "this coordinator has lost its database session, and no longer leads"
                ),
                Err(error) if self.0.database.is_shared() => {
                    tracing::error!("this coordinator cannot lead: {error}");
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

/// One time as the leader. It has a runtime of its own, so that every task and connection ends with it.
struct Term {
    runtime: Option<Runtime>,
    lease: Arc<Mutex<Option<Arc<Lease>>>>,
}

impl Term {
    fn new() -> std::io::Result<Self> {
        let runtime = Builder::new_multi_thread().enable_all().build()?;
        Ok(Self { runtime: Some(runtime), lease: Arc::default() })
    }

    /// Returns when the lead is lost.
    async fn run(&self, process: Arc<Process>) -> Result<(), Error> {
        let of_term = self.lease.clone();
        let serving = async move {
            let (routing, present) = watch::channel(Routing::Wait);
            let standing_by_and_leading = async {
                let store = match process.database.is_shared() {
                    true => standby::wait_for_lead(&process, &routing).await,
                    false => Store::open(&process.database, SERVER)?,
                };
                let lease = of_term.lock().insert(store.lease.clone()).clone();
                tokio::select! {
                    Err(error) = take_lead(&process, store, &routing) => Err(error),
                    () = lease.ended() => Ok(()),
                }
            };
            tokio::select! {
                ended = standing_by_and_leading => ended,
                Err(source) = process.port.accept(move |incoming| routing::receive(incoming, present)) => {
                    Err(Error::Listen { address: process.port.address, source })
                }
            }
        };
        self.runtime.as_ref().ok_or(insitu_store::Error::Closed)?.spawn(serving).await?
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        // First, as a dropped trial would tell its agents to forget results that the next leader wants.
        self.lease.lock().iter().for_each(|lease| lease.end());
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

async fn take_lead(
    process: &Process,
    store: Store,
    routing: &watch::Sender<Routing>,
) -> Result<(), Error> {
    let api = leader::wire(&process.home, store, process.settings.policy)?;
    let tls = Tls::new(&api.access, process.settings.tls.clone()).await?;
    let router = api::router(&api).await?;
    leader::take_over(&api, process.settings.retention).await?;
    routing.send_replace(Routing::Serve(tls, router));
    Ok(())
}
