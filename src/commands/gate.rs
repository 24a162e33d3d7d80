use std::{net::SocketAddr, path::PathBuf};

use insitu_gate::{Config, Error, Gate, Identity, Protocol};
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
    /// Serve TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Trust these PEM certificates for an https upstream, instead of the system's
    #[arg(long, value_name = "FILE")]
    upstream_ca: Option<PathBuf>,
    /// Speak HTTP/2 to the upstream for all requests, not only for gRPC
    #[arg(long)]
    upstream_http2: bool,
    /// Clients at once. Further ones wait
    #[arg(long, value_name = "N", default_value_t = Config::DEFAULT_MAX_CONNECTIONS)]
    max_connections: usize,
    /// How long open requests may go on after SIGTERM or Ctrl-C
    #[arg(long, value_name = "TIME", default_value_t = Config::DEFAULT_SHUTDOWN_GRACE.into())]
    shutdown_grace: humantime::Duration,
}

pub async fn execute(args: Args) -> Finished {
    process::start_logs(LevelFilter::INFO);
    let mut interrupts = Interrupts::catch()?;
    let folder = Home::from_environment()?.folder("gates")?;
    let config = Config {
        tls: args
            .tls_cert
            .zip(args.tls_key)
            .map(|(certificate, key)| Identity { certificate, key }),
        upstream_ca: args.upstream_ca,
        upstream_protocol: if args.upstream_http2 { Protocol::Http2 } else { Protocol::Auto },
        max_connections: args.max_connections,
        shutdown_grace: args.shutdown_grace.into(),
        ..Config::new(args.component, args.listen, args.upstream.uri().clone(), folder)
    };
    let gate = Gate::start(config).await.map_err(|error| match error {
        Error::Invalid(_) => Failure::input(error),
        _ => Failure::error(error),
    })?;
    tracing::info!("listening on {}", gate.local_addr());
    gate.serve(interrupts.next()).await;
    Ok(Exit::Pass)
}
