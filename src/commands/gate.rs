use std::net::SocketAddr;

use insitu_gate::{Config, Gate};
use insitu_model::Address;
use insitu_state::Home;
use tracing::level_filters::LevelFilter;

use crate::{
    exit::{Exit, Failure},
    process::{self, Finished, Interrupts},
};

#[derive(clap::Args)]
pub struct Args {
    /// The component, as the system file names it
    component: String,
    /// Where callers reach the component
    #[arg(long, value_name = "ADDR", value_parser = process::listen_address)]
    listen: SocketAddr,
    /// Where the component itself listens
    #[arg(long, value_name = "URL")]
    upstream: Address,
}

pub async fn execute(args: Args) -> Finished {
    process::start_logs(LevelFilter::INFO);
    let mut interrupts = Interrupts::catch()?;
    let folder = Home::from_environment()?.folder("gates")?;
    let config = Config::new(args.component, args.listen, args.upstream.uri().clone(), folder);
    let gate = Gate::start(config).await.map_err(Failure::error)?;
    tracing::info!("listening on {}", gate.local_addr());
    gate.serve(interrupts.next()).await;
    Ok(Exit::Pass)
}
