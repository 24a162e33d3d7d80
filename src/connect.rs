//! Finds the coordinator, or starts one with an agent inside this process.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use insitu_agent::{Agent, Settings};
use insitu_coordinator::{Coordinator, Mode};
use insitu_model::Address;
use insitu_proto::{Credentials, Link, Transport, USER_HEADER, v1::control_client::ControlClient};
use insitu_state::Home;
use tracing::level_filters::LevelFilter;

use crate::{commands::Global, exit::Failure, process};

const EMBEDDED_NODE: &str = "local";

pub struct Connection {
    pub home: Home,
    pub link: Link,
    pub control: ControlClient<Transport>,
    /// The embedded agent, if there is one.
    pub agent: Option<Arc<Agent>>,
    pub embedded: Option<Arc<Coordinator>>,
}

impl Connection {
    pub async fn open(global: &Global) -> Result<Self, Failure> {
        process::start_logs(LevelFilter::ERROR);
        let home = Home::from_environment()?;
        if let Some(address) = global.coordinator()? {
            let link = dial(&home, &address).map_err(Failure::input)?;
            return Ok(Self { home, control: link.control(), link, agent: None, embedded: None });
        }
        let settings = Settings {
            name: EMBEDDED_NODE.into(),
            capacity: Default::default(),
            power_supply: Settings::POWER_SUPPLY.into(),
            watch_gates: false,
        };
        let (coordinator, agent) = tokio::join!(
            Coordinator::open(home.clone(), Mode::Embedded),
            Agent::open(home.clone(), settings)
        );
        let (coordinator, agent) = (coordinator?, agent?);
        let link = coordinator.link();
        let (control, own_link) = (link.control(), link.clone());
        let serving =
            tokio::spawn(agent.clone().serve(move || Ok(link.clone()), std::future::pending()));
        tokio::select! {
            () = agent.registered() => {}
            ended = serving => ended.map_err(Failure::error)??,
        }
        Ok(Self { home, link: own_link, control, agent: Some(agent), embedded: Some(coordinator) })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.embedded.iter().for_each(|coordinator| coordinator.close());
    }
}

/// A request that says who makes it, for the coordinator to record.
pub fn as_user<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    let mut names = ["INSITU_USER", "USER", "LOGNAME"].into_iter().flat_map(std::env::var);
    if let Some(Ok(name)) =
        names.find(|name| !name.is_empty()).map(|name| name.as_bytes().try_into())
    {
        request.metadata_mut().insert(USER_HEADER, name);
    }
    request
}

/// Credentials come from the environment, or else from a coordinator that shares this home.
pub fn dial(home: &Home, address: &Address) -> Result<Link, String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let read = |path: &Path| {
        fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))
    };
    let token = match (variable("INSITU_TOKEN"), variable("INSITU_TOKEN_FILE")) {
        (Some(token), _) => token,
        (None, Some(file)) => read(Path::new(&file))?,
        (None, None) => read(&home.token_file()).map_err(|cause| {
            format!("no token for the coordinator ({cause}); share its INSITU_HOME, or set INSITU_TOKEN to the content of coordinator/token there")
        })?,
    };
    let authority = match variable("INSITU_CA").map(PathBuf::from) {
        Some(file) => Some(read(&file)?),
        None => read(&home.authority_file()).ok(),
    };
    Link::remote(address, &Credentials { token: token.trim().into(), authority })
        .map_err(|error| error.to_string())
}
