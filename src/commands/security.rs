//! The options by which a coordinator or an agent is secured.

use std::path::PathBuf;

use insitu_coordinator::{Policy, TlsOptions};
use insitu_model::{Period, Secrets};

use crate::exit::Failure;

const NOTHING: &str = "none";
const MIN_CERTIFICATE_LIFETIME: Period = Period::from_millis(2000);

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
pub struct TeamCertificate {
    /// Your own certificate chain, in PEM. It is read again when it is replaced
    #[arg(long, value_name = "FILE", env = "INSITU_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", env = "INSITU_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl TeamCertificate {
    pub fn files(self) -> Option<(PathBuf, PathBuf)> {
        self.tls_cert.zip(self.tls_key)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
pub struct AllowLists {
    /// Start only these: names on PATH, paths, and docker:IMAGE; or `none`
    #[arg(long, value_name = "LIST", env = "INSITU_ALLOW_PROGRAMS", value_delimiter = ',')]
    allow_programs: Option<Vec<String>>,
    /// Give out only these: names of secrets, and paths of TLS keys on this machine; or `none`
    #[arg(long, value_name = "LIST", env = "INSITU_ALLOW_SECRETS", value_delimiter = ',')]
    allow_secrets: Option<Vec<String>>,
}

impl AllowLists {
    /// Applies the lists to this whole process.
    pub fn apply(self) -> Result<(), Failure> {
        let entries = |list: Vec<String>| {
            let trimmed = list.into_iter().map(|entry| entry.trim().to_owned());
            trimmed.filter(|entry| !entry.is_empty() && entry != NOTHING).collect::<Vec<_>>()
        };
        if let Some(secrets) = self.allow_secrets {
            Secrets::allow_only(entries(secrets));
        }
        let Some(programs) = self.allow_programs else { return Ok(()) };
        insitu_process::allow_only(&entries(programs)).map_err(Failure::input)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
pub struct ServerSecurity {
    /// A host name or address to put in the coordinator's own certificate, for curl and browsers
    #[arg(long, value_name = "HOST", env = "INSITU_TLS_NAMES", value_delimiter = ',')]
    tls_name: Vec<String>,
    /// Your own authority: each client certificate that it signs stands for the node that it names
    #[arg(long, value_name = "FILE", env = "INSITU_AGENT_CA")]
    agent_ca: Option<PathBuf>,
    /// How long the certificate of an agent that has joined lasts
    #[arg(long, value_name = "TIME", default_value = "30d")]
    certificate_lifetime: Period,
    /// For each token and each node. A burst may have five times as many
    #[arg(long, value_name = "N", default_value_t = Policy::default().requests_per_second,
          value_parser = clap::value_parser!(u32).range(1..))]
    requests_per_second: u32,
    #[command(flatten)]
    certificate: TeamCertificate,
    #[command(flatten)]
    allowance: AllowLists,
}

impl ServerSecurity {
    pub fn apply(self) -> Result<(TlsOptions, Policy), Failure> {
        if self.certificate_lifetime < MIN_CERTIFICATE_LIFETIME {
            let cause = format!("--certificate-lifetime is at least {MIN_CERTIFICATE_LIFETIME}");
            return Err(Failure::input(cause));
        }
        self.allowance.apply()?;
        let tls = TlsOptions {
            hosts: self.tls_name,
            identity: self.certificate.files(),
            agent_authority: self.agent_ca,
        };
        let policy = Policy {
            certificate_lifetime: *self.certificate_lifetime,
            requests_per_second: self.requests_per_second,
        };
        Ok((tls, policy))
    }
}
