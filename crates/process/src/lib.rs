//! The one supervisor of child processes, for Linux.
//!
//! A [`Child`] stands for a whole process tree. The tree ends when its first process exits, when
//! the `Child` is dropped, and when the owning process dies, even by `kill -9`.

mod allow;
mod cgroup;
mod child;
mod confine;
mod label;
mod launch;
mod meter;
mod output;
mod sampler;
mod tree;
mod watchdog;

use std::{fmt, io, path::PathBuf};

pub use allow::{
    allow_only, allowed_names, check_environment, has_allow_list, permit, permit_image,
    permitted_program,
};
pub use child::Child;
pub use confine::{Confinement, make_read_only, release_shared_memory};
pub use label::{Owner, have_one_owner};
pub use launch::{can_enter, retry_while_busy};
pub use meter::{Gauge, Meter, Usage};
pub use output::{OUTPUT_LIMIT, Output};
pub use watchdog::DeathWatchdog;

/// Runs blocking work, such as file access, off the async threads. The work is not cancelled if the
/// caller stops waiting.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// What to run, and under which limits.
#[derive(Clone, Default)]
pub struct Spec {
    /// The program and its arguments. A relative path to the program starts from `folder`.
    pub command: Vec<String>,
    pub folder: Option<PathBuf>,
    pub env: Vec<(String, String)>,
    /// When false, the child gets only `PATH` and `env`.
    pub inherit_env: bool,
    /// The tree yields the CPU to all other work, and goes first when the machine is out of memory.
    pub low_priority: bool,
    /// The bytes that the tree may hold, not counting files that it maps.
    pub memory_limit: Option<u64>,
    pub meter: Option<Meter>,
    pub confinement: Confinement,
}

impl Spec {
    /// Runs `command` at normal priority in the current folder, with only `PATH` set.
    pub fn new(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { command: command.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

#[derive(Clone, Debug)]
pub struct Exit {
    pub ending: Ending,
    pub output: Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Code(i32),
    Signal(i32),
    OverMemory { limit: u64 },
}

impl Ending {
    pub fn is_success(self) -> bool {
        self == Self::Code(0)
    }
}

/// Completes a sentence that starts with the program's name.
impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => write!(f, "was ended by signal {signal}"),
            Self::OverMemory { limit } => {
                write!(f, "was ended for passing its memory limit of {}Mi", limit.div_ceil(1 << 20))
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the command is empty")]
    EmptyCommand,
    #[error("cannot start `{program}`: {source}")]
    CannotStart { program: String, source: io::Error },
    #[error("cannot start `{program}`: the folder {} does not exist", folder.display())]
    NoFolder { program: String, folder: PathBuf },
    #[error("cannot start /bin/sh, which cleans up if this process is killed: {0}")]
    NoWatchdog(#[source] io::Error),
    #[error(
        "`{0}` is not among the --allow-programs of the agent or coordinator that would start it"
    )]
    NotAllowed(String),
    #[error("{0} cannot be set under --allow-programs, as it would let other code run")]
    Steered(String),
    #[error("--allow-programs names `{0}`, and there is no such program here")]
    NoSuchProgram(String),
    #[error("lost track of a child process")]
    Lost,
}
