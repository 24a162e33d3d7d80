//! How a gate is set up.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use ipnet::IpNet;

#[derive(Clone, Debug)]
pub struct Config {
    pub component: String,
    /// Port 0 picks a free port.
    pub listen: SocketAddr,
    /// An `http` or `https` URL. Its path, if any, is put before each request's.
    pub upstream: http::Uri,
    /// Where gates and agents find each other: `INSITU_HOME/gates`.
    pub folder: PathBuf,
    /// Serves TLS instead of plain HTTP.
    pub tls: Option<Identity>,
    /// PEM certificates to trust for the upstream, instead of the system's.
    pub upstream_ca: Option<PathBuf>,
    pub upstream_protocol: Protocol,
    /// The proxies, besides those at localhost, whose `X-Forwarded-For` and the like are kept.
    pub trusted_proxies: Vec<IpNet>,
    /// Further clients wait in the kernel's queue.
    pub max_connections: usize,
    /// How long open requests may go on after shutdown is asked for.
    pub shutdown_grace: Duration,
    /// The gate is all that its process does. It may then share its port with systemd, and end
    /// the process at shutdown while a child finishes the open requests.
    pub owns_process: bool,
}

impl Config {
    pub const DEFAULT_MAX_CONNECTIONS: usize = 20_000;
    pub const DEFAULT_SHUTDOWN_GRACE: Duration = Duration::from_secs(30);

    pub fn new(
        component: impl Into<String>,
        listen: SocketAddr,
        upstream: http::Uri,
        folder: impl Into<PathBuf>,
    ) -> Self {
        Self {
            component: component.into(),
            listen,
            upstream,
            folder: folder.into(),
            tls: None,
            upstream_ca: None,
            upstream_protocol: Protocol::Auto,
            trusted_proxies: Vec::new(),
            max_connections: Self::DEFAULT_MAX_CONNECTIONS,
            shutdown_grace: Self::DEFAULT_SHUTDOWN_GRACE,
            owns_process: false,
        }
    }
}

/// PEM files with a certificate chain and its private key.
#[derive(Clone, Debug)]
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// What the gate speaks to its upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// HTTP/2 for gRPC, HTTP/1.1 for all else.
    Auto,
    /// HTTP/2 for all but upgrades.
    Http2,
}
