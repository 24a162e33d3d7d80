use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use insitu_gate::{Config, Error, Gate, Identity, IpNet, Protocol};
use insitu_model::Address;
use insitu_state::Home;
use tokio::signal::unix::{SignalKind, signal};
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
    /// Serve TLS with this PEM certificate chain. SIGHUP reads it again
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
    /// Keep X-Forwarded-For and the like from this address or network, or from all `private` ones
    #[arg(long, value_name = "NETWORK", value_delimiter = ',', value_parser = networks)]
    trusted_proxy: Vec<Networks>,
    /// Clients at once. Further ones wait
    #[arg(long, value_name = "N", default_value_t = Config::DEFAULT_MAX_CONNECTIONS)]
    max_connections: usize,
    /// How long open requests may go on after SIGTERM or Ctrl-C
    #[arg(long, value_name = "TIME", default_value_t = Config::DEFAULT_SHUTDOWN_GRACE.into())]
    shutdown_grace: humantime::Duration,
}

#[derive(Clone)]
struct Networks(Vec<IpNet>);

fn networks(text: &str) -> Result<Networks, &'static str> {
    const PRIVATE: &str =
        "10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fc00::/7";
    let network = |text: &str| text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let networks = match text.trim() {
        text if text.eq_ignore_ascii_case("private") => PRIVATE.split(' ').map(network).collect(),
        text => network(text).map(|one| vec![one]),
    };
    networks
        .map(Networks)
        .map_err(|_| "write an address, a network such as 10.0.0.0/8, or `private`")
}

pub async fn execute(args: Args) -> Finished {
    process::start_logs(LevelFilter::INFO);
    let mut interrupts = Interrupts::catch()?;
    let mut hangups = signal(SignalKind::hangup()).map_err(Failure::error)?;
    let folder = Home::from_environment()?.folder("gates")?;
    let config = Config {
        tls: args
            .tls_cert
            .zip(args.tls_key)
            .map(|(certificate, key)| Identity { certificate, key }),
        upstream_ca: args.upstream_ca,
        upstream_protocol: if args.upstream_http2 { Protocol::Http2 } else { Protocol::Auto },
        trusted_proxies: args.trusted_proxy.into_iter().flat_map(|networks| networks.0).collect(),
        owns_process: true,
        max_connections: args.max_connections,
        shutdown_grace: args.shutdown_grace.into(),
        ..Config::new(args.component, args.listen, args.upstream.uri().clone(), folder)
    };
    let gate =
        Gate::start_unless(config, interrupts.next()).await.map_err(|error| match error {
            Error::Invalid(_) => Failure::input(error),
            _ => Failure::error(error),
        })?;
    tracing::info!("listening on {}", gate.local_addr());
    let certificates = gate.certificates();
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            match certificates.reload() {
                Ok(()) => tracing::info!("reloaded the certificates"),
                Err(cause) => tracing::error!("keeping the old certificates: {cause}"),
            }
        }
    });
    gate.serve(interrupts.next()).await;
    Ok(Exit::Pass)
}
