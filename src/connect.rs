//! Finds the coordinator, or starts one with an agent inside this process.

use std::{sync::Arc, time::Duration};

use futures_util::future::select_all;
use insitu_agent::{Agent, Settings};
use insitu_coordinator::Embedded;
use insitu_model::Period;
use insitu_proto::{Coordinators, Link, LinkError, Transport, v1::control_client::ControlClient};
use insitu_state::Home;
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};
use tracing::level_filters::LevelFilter;

use crate::{
    commands::Global,
    credentials::{self, dial},
    exit::Failure,
    process,
};

const EMBEDDED_NODE: &str = "local";
const RETRY_EVERY: Duration = Duration::from_millis(50);
const QUIET_WAIT: Duration = Duration::from_secs(2);

pub struct Connection {
    pub home: Home,
    pub link: Link,
    pub control: ControlClient<Transport>,
    /// The embedded agent, if there is one.
    pub agent: Option<Arc<Agent>>,
    pub embedded: Option<Embedded>,
}

impl Connection {
    /// For a command that plans no test.
    pub async fn open(global: &Global) -> Result<Self, Failure> {
        Self::open_for_tests(global, false).await
    }

    /// Lets an embedded agent undo the trials that were given up, and erase what they copied.
    pub async fn wind_down(&self) {
        if let Some(agent) = &self.agent {
            agent.undo_all().await;
        }
    }

    pub async fn open_for_tests(global: &Global, may_need_a_seal: bool) -> Result<Self, Failure> {
        process::start_logs(LevelFilter::ERROR);
        let home = Home::from_environment()?;
        if let Some(address) = global.coordinator()? {
            wait_for(&address, *global.connect_timeout).await?;
            let link = credentials::with_user(dial(&home, &address)?);
            return Ok(Self { home, control: link.control(), link, agent: None, embedded: None });
        }
        if std::env::var_os("INSITU_STORE").is_some_and(|store| !store.is_empty()) {
            return Err(Failure::input(
                "INSITU_STORE names a database, which only a coordinator uses; give --coordinator URL",
            ));
        }
        let settings = Settings {
            name: EMBEDDED_NODE.into(),
            capacity: Default::default(),
            power_supply: Settings::POWER_SUPPLY.into(),
            is_embedded: true,
            offers_a_seal: may_need_a_seal,
        };
        let (coordinator, agent) =
            tokio::join!(Embedded::open(home.clone()), Agent::open(home.clone(), settings));
        let (coordinator, agent) = (coordinator?, agent?);
        let link = credentials::with_user(coordinator.link());
        let of_agent = link.clone();
        let serving =
            tokio::spawn(agent.clone().serve(move || Ok(of_agent.clone()), std::future::pending()));
        tokio::select! {
            () = agent.registered() => {}
            ended = serving => ended.map_err(Failure::error)??,
        }
        Ok(Self {
            home,
            control: link.control(),
            link,
            agent: Some(agent),
            embedded: Some(coordinator),
        })
    }
}

/// A coordinator opens its port once its tokens are in place. If none does, the first call says why.
async fn wait_for(coordinators: &Coordinators, patience: Duration) -> Result<(), Failure> {
    LinkError::check_encrypted(coordinators).map_err(Failure::input)?;
    let attempts = coordinators.iter().map(|address| {
        Box::pin(async move {
            while TcpStream::connect(address.authority()).await.is_err() {
                sleep(RETRY_EVERY).await;
            }
        })
    });
    let mut first = select_all(attempts);
    if timeout(patience.min(QUIET_WAIT), &mut first).await.is_err() && patience > QUIET_WAIT {
        crate::report::warn(&format!("waiting up to {} for the coordinator", Period(patience)));
        timeout(patience - QUIET_WAIT, first).await.ok();
    }
    Ok(())
}
