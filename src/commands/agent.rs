use std::path::PathBuf;

use insitu_agent::{Agent, Settings};
use insitu_model::Needs;
use insitu_proto::LinkError;
use insitu_state::Home;
use tracing::level_filters::LevelFilter;

use super::{
    Global,
    security::{AllowLists, TeamCertificate},
};
use crate::{
    credentials::AgentCredentials,
    exit::{Exit, Failure},
    process::{self, Finished, Interrupts},
};

#[derive(clap::Args)]
pub struct Args {
    /// The node's name, as system files use it
    #[arg(long)]
    name: String,
    /// The most that it offers to tests, and any named resource: cpu=2,memory=1Gi,gpu=1
    #[arg(long, value_name = "AMOUNTS")]
    capacity: Option<Needs>,
    /// Where to read the battery
    #[arg(long, value_name = "FOLDER", default_value = Settings::POWER_SUPPLY)]
    power_supply: PathBuf,
    /// From `insitu token join`. Needed once. INSITU_JOIN_TOKEN_FILE keeps it out of the process list
    #[arg(
        long,
        value_name = "TOKEN",
        env = "INSITU_JOIN_TOKEN",
        hide_env_values = true,
        help_heading = "Security"
    )]
    join: Option<String>,
    #[command(flatten)]
    certificate: TeamCertificate,
    #[command(flatten)]
    allowance: AllowLists,
}

pub async fn execute(args: Args, global: &Global) -> Finished {
    let Args { name, capacity, power_supply, join, certificate, allowance } = args;
    let address = global
        .coordinator()?
        .ok_or_else(|| Failure::input("an agent needs --coordinator URL or INSITU_COORDINATOR"))?;
    LinkError::check_encrypted(&address).map_err(Failure::input)?;
    process::start_logs(LevelFilter::INFO);
    let mut interrupts = Interrupts::catch()?;
    let home = Home::from_environment()?;
    allowance.apply()?;
    let credentials = tokio::select! {
        found = AgentCredentials::find(&home, &name, &address, join, certificate.files()) => found?,
        () = interrupts.next() => return Ok(Exit::Pass),
    };
    let settings = Settings {
        name,
        capacity: capacity.unwrap_or_default().0,
        power_supply,
        is_embedded: false,
        offers_a_seal: true,
    };
    let agent = Agent::open(home.clone(), settings).await?;
    agent.sample_cpu().await;
    tokio::select! {
        served = agent.clone().serve(|| credentials.dial(&home, &address).map_err(|failure| failure.message.into()), interrupts.next()) => served?,
        never = credentials.keep_renewing(&agent.renewal) => match never {},
    }
    Ok(Exit::Pass)
}
