use std::{net::SocketAddr, time::Duration};

use insitu_coordinator::{Server, Settings};
use insitu_model::{Address, Invalid, invalid};
use insitu_state::Home;
use insitu_store::Retention;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::level_filters::LevelFilter;

use super::{backup::StoreArgs, security::ServerSecurity};
use crate::{
    exit::Exit,
    process::{self, Finished, Interrupts},
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve gRPC and HTTP. Anywhere but on loopback, it serves TLS only
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7470", value_parser = process::listen_address)]
    listen: SocketAddr,
    #[command(flatten)]
    store: StoreArgs,
    /// Where the other coordinators of that database reach this one, if not at its own IP address
    #[arg(long, value_name = "HOST:PORT", env = "INSITU_ADVERTISE", value_parser = host_and_port)]
    advertise: Option<String>,
    /// How many runs the history keeps
    #[arg(long, value_name = "N", env = "INSITU_KEEP_RUNS", default_value_t = Retention::default().runs,
          value_parser = clap::value_parser!(u32).range(1..))]
    keep_runs: u32,
    /// How long the history keeps a run [default: 365d]
    #[arg(long, value_name = "TIME", env = "INSITU_KEEP_FOR", value_parser = any_length_of_time)]
    keep_for: Option<Duration>,
    #[command(flatten)]
    security: ServerSecurity,
}

/// Unlike the times in a system file, this may be longer than a year.
fn any_length_of_time(text: &str) -> Result<Duration, humantime::DurationError> {
    humantime::parse_duration(&text.trim().to_lowercase())
}

fn host_and_port(text: &str) -> Result<String, Invalid> {
    let address: Address = text.parse()?;
    match address.authority().eq_ignore_ascii_case(text.trim()) {
        true => Ok(address.authority()),
        false => Err(invalid!(
            "this is not a host and a port",
            "write one like 10.0.0.5:7470 or [fd00::5]:7470"
        )),
    }
}

pub async fn execute(args: Args) -> Finished {
    process::start_logs(LevelFilter::INFO);
    let mut interrupts = Interrupts::catch()?;
    let home = Home::from_environment()?;
    let (tls, policy) = args.security.apply()?;
    allow_many_connections();
    let settings = Settings {
        listen: args.listen,
        store: args.store.postgres()?,
        advertise: args.advertise,
        retention: Retention {
            runs: args.keep_runs,
            age: args.keep_for.unwrap_or(Retention::default().age),
        },
        tls,
        policy,
    };
    let serving = async {
        let server = Server::bind(home.clone(), settings).await?;
        tracing::info!(token_file = %home.token_file().display(), "listening on {}", server.url());
        server.serve().await
    };
    // Runs that go on are resumed by the next leader, and agents undo what cannot wait for that.
    tokio::select! {
        Err(error) = serving => Err(error.into()),
        () = interrupts.next() => Ok(Exit::Pass),
    }
}

/// Each agent is an open file, and the usual soft limit is 1,024.
fn allow_many_connections() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
