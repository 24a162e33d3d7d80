use std::net::SocketAddr;

use insitu_coordinator::{Coordinator, Mode, Server};
use insitu_state::Home;
use tracing::level_filters::LevelFilter;

use super::security::Serving;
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
    security: Serving,
}

pub async fn execute(args: Args) -> Finished {
    process::start_logs(LevelFilter::INFO);
    let mut interrupts = Interrupts::catch()?;
    let home = Home::from_environment()?;
    let (tls, policy) = args.security.impose()?;
    let coordinator = Coordinator::open(home.clone(), Mode::Server).await?;
    let server = Server::bind(&coordinator, args.listen, tls, policy).await?;
    tracing::info!(token_file = %home.token_file().display(), "listening on {}", server.url());
    // Runs that go on are resumed at the next start, and agents undo what cannot wait for that.
    tokio::select! {
        () = server.serve() => {}
        () = interrupts.next() => {}
    }
    Ok(Exit::Pass)
}
