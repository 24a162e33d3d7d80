use std::{io, path::PathBuf};

use insitu_model::Address;

use crate::docker::DockerError;

const NAME_IT: &str = "name its `container`, `unit` or `pid_file` under `twin`";

/// Why insitu cannot be sure of starting the same program as the live one.
#[derive(Debug, thiserror::Error)]
pub enum TwinError {
    #[error(
        "no process or container on this node listens at {0}; set the component's `node`, or {NAME_IT}"
    )]
    NotHere(Box<Address>),
    #[error("different programs listen on port {0}; {NAME_IT}")]
    Several(u16),
    #[error(
        "the process {process} does not listen on port {port}, where the component's address leads"
    )]
    ListensElsewhere { process: u32, port: u16 },
    #[error(transparent)]
    NotFound(#[from] insitu_host::LocateError),
    #[error(
        "cannot look into the process {process}: {source}; run the agent as its user, or as root"
    )]
    Unreadable { process: u32, source: io::Error },
    #[error(
        "{} has changed since the live process started, so a twin would be another version; restart \
         the component",
        .0.display()
    )]
    Changed(PathBuf),
    #[error(
        "the live process sees other files than the agent does, as in a chroot or another kind of container"
    )]
    OtherRoot,
    #[error(
        "the live process has overwritten its command line; give it as `twin: {{ command: [...] }}`, or for Redis and PostgreSQL use `duplicate: branch`"
    )]
    NoCommand,
    #[error(
        "systemd hands the live process its socket; give `twin` a `command` with which it listens itself"
    )]
    SocketActivated,
    #[error(
        "the live process has overwritten its environment; give its settings under `duplicate.env`"
    )]
    NoEnvironment,
    #[error("the container {0} is not running")]
    NotRunning(String),
    #[error(
        "the agent cannot enter the container {0}; it must run as root on Docker's own machine, and see \
         all its processes"
    )]
    OutOfReach(String),
    #[error("cannot copy {}: {source}", path.display())]
    Data { path: PathBuf, source: io::Error },
    #[error(transparent)]
    NotAllowed(#[from] insitu_process::Error),
    #[error(transparent)]
    Docker(#[from] DockerError),
}
