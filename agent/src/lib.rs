//! The agent: it measures its node, dials the coordinator, and carries out its orders.

mod calls;
mod gates;
mod measure;
mod membership;
mod orders;
mod session;
mod share;
mod spool;
mod tap;
mod watch;

use std::{collections::HashMap, io, path::PathBuf, sync::Arc, time::Duration};

use futures_util::future::join_all;
use insitu_isolation::Isolator;
use insitu_model::{Resources, Token};
use insitu_process::Usage;
use insitu_proto::{
    Link,
    v1::{FromAgent, Reading, from_agent::Message},
};
use insitu_state::{FileStore, Home};
pub use membership::Membership;
use parking_lot::Mutex;
pub use session::Retries;
use tokio::{
    sync::{mpsc, watch::Sender},
    time::{Instant, MissedTickBehavior},
};

use crate::{calls::CallWatches, measure::Instruments, share::RunningShare, spool::ResultSpool};

pub struct Settings {
    pub name: String,
    /// The most that it offers to tests. A resource that nothing measures is offered as stated.
    pub capacity: Resources,
    /// Where Linux describes batteries: `/sys/class/power_supply`.
    pub power_supply: PathBuf,
    /// It lives in one command, with its coordinator: gates stay as they are, and no result waits.
    pub is_embedded: bool,
    /// Finding out which seal the machine allows takes some milliseconds, which a command may not need.
    pub offers_a_seal: bool,
}

impl Settings {
    pub const POWER_SUPPLY: &str = "/sys/class/power_supply";
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    State(#[from] insitu_state::Error),
    #[error(transparent)]
    Isolation(#[from] insitu_isolation::Error),
    #[error("cannot measure this node: {0}")]
    Measure(#[from] sysinfo::Error),
    #[error("{}: {}", .0.display(), .1)]
    Membership(PathBuf, io::Error),
    #[error("{0}")]
    Rejected(String),
}

pub struct Agent {
    settings: Settings,
    incarnation: String,
    home: Home,
    files: FileStore,
    isolator: Isolator,
    instruments: Mutex<Instruments>,
    reading: Mutex<Reading>,
    /// Present while the coordinator is listening.
    connection: Sender<Option<Connection>>,
    shares: Mutex<HashMap<Token, Arc<RunningShare>>>,
    spool: Option<ResultSpool>,
    meters: calls::Meters,
    /// Fires when the coordinator asks for a new certificate.
    pub renewal: tokio::sync::Notify,
    call_watches: CallWatches,
}

#[derive(Clone)]
struct Connection {
    link: Link,
    outbox: mpsc::UnboundedSender<FromAgent>,
}

impl Agent {
    /// Removes what dead agents left in this home, and takes a first reading.
    pub async fn open(home: Home, settings: Settings) -> Result<Arc<Self>, Error> {
        let mut instruments = Instruments::new(home.path(), &settings.power_supply)?;
        Ok(Arc::new(Self {
            incarnation: insitu_state::random_token()?,
            files: home.files()?,
            isolator: Isolator::open(home.path()).await?,
            reading: Mutex::new(instruments.read(Usage::default())),
            instruments: Mutex::new(instruments),
            connection: Sender::new(None),
            shares: Mutex::default(),
            meters: Default::default(),
            renewal: Default::default(),
            call_watches: CallWatches::default(),
            spool: (!settings.is_embedded)
                .then(|| ResultSpool::open(&home, &settings.name))
                .transpose()?,
            settings,
            home,
        }))
    }

    /// Serves a coordinator until `shutdown`, then undoes every share. `dial` is asked again for each
    /// attempt, as the coordinator may make its credentials later than this agent starts.
    pub async fn serve(
        self: Arc<Self>,
        dial: impl Fn() -> Result<Link, Box<dyn std::error::Error + Send + Sync>>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let wind_down = async {
            shutdown.await;
            self.undo_all().await;
            // The coordinator collects the results and then lets each trial be forgotten.
            let deadline = Instant::now() + Duration::from_secs(2);
            while self.is_connected() && !self.shares.lock().is_empty() && Instant::now() < deadline
            {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            let uncollected: Vec<_> = self.shares.lock().values().cloned().collect();
            for share in uncollected {
                share.abandon(&self.shutdown_reason()).await;
                share.spool(&self).await;
            }
        };
        tokio::select! {
            rejection = session::stay_connected(&self, dial) => Err(rejection),
            () = self.measure_each_second() => Ok(()),
            () = gates::report_changes(&self), if !self.settings.is_embedded => Ok(()),
            () = wind_down => Ok(()),
        }
    }

    /// Ends every share, and erases what runs have copied.
    pub async fn undo_all(&self) {
        let shares: Vec<_> = self.shares.lock().values().cloned().collect();
        let reason = self.shutdown_reason();
        join_all(shares.iter().map(|share| share.abandon(&reason))).await;
        self.isolator.end_runs().await;
    }

    fn shutdown_reason(&self) -> String {
        format!("the agent {} was shut down", self.settings.name)
    }

    /// Returns once a coordinator has registered this agent.
    pub async fn registered(&self) {
        let _ = self.connection.subscribe().wait_for(Option::is_some).await;
    }

    /// Replaces the first reading, whose CPU use is the average since the machine started.
    pub async fn sample_cpu(&self) {
        // The kernel counts in hundredths of a second.
        tokio::time::sleep(Duration::from_millis(200)).await;
        self.report_reading();
    }

    /// Takes a reading and sends it. CPU use is the average since the one before.
    fn report_reading(&self) -> Reading {
        let by_tests = self.shares.lock().values().map(|share| share.usage()).sum();
        let is_testing = !self.shares.lock().is_empty();
        let mut instruments = self.instruments.lock();
        let reading = instruments.read(by_tests);
        instruments.has_seen_tests = is_testing;
        drop(instruments);
        self.reading.lock().clone_from(&reading);
        self.send(Message::Reading(reading.clone()));
        reading
    }

    async fn measure_each_second(&self) {
        let second = Duration::from_secs(1);
        let mut seconds = tokio::time::interval_at(Instant::now() + second, second);
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            seconds.tick().await;
            let reading = self.report_reading();
            let connected = self.is_connected();
            self.meters.forget_unused();
            self.shares
                .lock()
                .retain(|_, share| share.tick(&self.settings.name, &reading, connected));
        }
    }

    fn share(&self, token: &Token) -> Option<Arc<RunningShare>> {
        self.shares.lock().get(token).cloned()
    }

    fn is_connected(&self) -> bool {
        self.connection.borrow().is_some()
    }

    fn link(&self) -> Option<Link> {
        self.connection.borrow().as_ref().map(|connection| connection.link.clone())
    }

    /// What is sent while the coordinator is away is dropped. It asks again for what it needs.
    fn send(&self, message: Message) {
        if let Some(connection) = &*self.connection.borrow() {
            let _ = connection.outbox.send(FromAgent { message: Some(message) });
        }
    }
}
