use std::path::PathBuf;

use insitu_agent::{Agent, Settings};
use insitu_model::Needs;
use insitu_proto::LinkError;
use insitu_state::Home;
use tracing::level_filters::LevelFilter;

use super::Global;
use crate::{
    connect,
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
}

pub async fn execute(Args { name, capacity, power_supply }: Args, global: &Global) -> Finished {
    let address = global
        .coordinator()?
        .ok_or_else(|| Failure::input("an agent needs --coordinator URL or INSITU_COORDINATOR"))?;
    LinkError::check_encrypted(&address).map_err(Failure::input)?;
    process::start_logs(LevelFilter::INFO);
    let mut interrupts = Interrupts::catch()?;
    let home = Home::from_environment()?;
    let settings = Settings {
        name,
        capacity: capacity.unwrap_or_default().0,
        power_supply,
        watch_gates: true,
    };
    let agent = Agent::open(home.clone(), settings).await?;
    agent.serve(|| connect::dial(&home, &address), interrupts.next()).await?;
    Ok(Exit::Pass)
}
