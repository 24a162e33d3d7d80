//! Runs the commands that a lease's terms name, apart from the restore.

use std::{path::Path, sync::Arc, time::Duration};

use insitu_process::{Child, Output, Spec, can_enter};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::schedule::{LONGEST_HOLD, before};
use crate::{Config, Error, Terms};

const QUOTED_OUTPUT_BYTES: usize = 400;
/// Giving up on a release leaves business traffic held, so each attempt gets a whole `max_hold`.
const SHORTEST_RELEASE_LIMIT: Duration = Duration::from_secs(2);
const RELEASE_ATTEMPTS: usize = 3;

#[derive(Clone)]
pub struct Commands {
    pub terms: Arc<Terms>,
    pub component: String,
    upstream: String,
}

impl Commands {
    pub fn new(config: &Config, terms: Terms) -> Result<Self, Error> {
        let why = if terms.max_hold.is_zero() || terms.max_hold > LONGEST_HOLD {
            format!("max_hold must be above zero and at most {LONGEST_HOLD:?}")
        } else if terms.settle > terms.max_hold {
            "settle must be below max_hold".into()
        } else if terms.snapshot.is_empty() || terms.restore.is_empty() {
            "a hold needs a snapshot and a restore command".into()
        } else if terms.state.files.is_empty() == terms.state.command.is_empty() {
            "a hold needs a `state`, with either files or a command".into()
        } else if terms.hold.is_some() != terms.release.is_some() {
            "hold and release commands go together".into()
        } else {
            return Ok(Self::unchecked(config, terms));
        };
        Err(Error::Invalid(why))
    }

    /// For terms from the journal.
    pub fn unchecked(config: &Config, terms: Terms) -> Self {
        let upstream = config.upstream.to_string().trim_end_matches('/').to_owned();
        Self { terms: terms.into(), component: config.component.clone(), upstream }
    }

    pub async fn hold(&self, deadline: Instant, stop: &CancellationToken) -> Result<(), Error> {
        let Some(command) = &self.terms.hold else { return Ok(()) };
        self.run("hold", command, deadline, stop).await.map(drop).map_err(|error| match error {
            Error::Expired(why) => Error::NotDrained(why),
            other => other,
        })
    }

    pub async fn snapshot(&self, deadline: Instant, stop: &CancellationToken) -> Result<(), Error> {
        self.run("snapshot", &self.terms.snapshot, deadline, stop).await.map(drop)
    }

    /// What the `state` command prints. Dropping the future kills it.
    pub async fn state(&self) -> Result<Vec<u8>, Error> {
        let (by, stop) = (Instant::now() + LONGEST_HOLD, CancellationToken::new());
        let output = self.run("state", &self.terms.state.command, by, &stop).await?;
        if output.stdout_cut {
            let why = "the state command prints over 1 MiB: pipe it through `sha256sum`";
            return Err(Error::Command(why.into()));
        }
        Ok(output.stdout)
    }

    pub async fn release(&self) -> Result<(), Error> {
        let Some(command) = &self.terms.release else { return Ok(()) };
        let limit = self.terms.max_hold.clamp(SHORTEST_RELEASE_LIMIT, LONGEST_HOLD);
        let mut outcome = Ok(());
        for _ in 0..RELEASE_ATTEMPTS {
            let (by, stop) = (Instant::now() + limit, CancellationToken::new());
            outcome = self.run("release", command, by, &stop).await.map(drop);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    pub fn folder(&self) -> Option<&Path> {
        Some(self.terms.folder.as_path()).filter(|folder| can_enter(folder))
    }

    /// Tells a script that serves several instances which one is meant.
    pub fn environment(&self) -> Vec<(String, String)> {
        vec![
            ("INSITU_COMPONENT".into(), self.component.clone()),
            ("INSITU_UPSTREAM".into(), self.upstream.clone()),
        ]
    }

    /// Returns only once the command's whole process tree is gone.
    async fn run(
        &self,
        role: &str,
        command: &[String],
        deadline: Instant,
        stop: &CancellationToken,
    ) -> Result<Output, Error> {
        let began = Instant::now();
        let failed = |cause| Error::Command(format!("the {role} command failed: {cause}"));
        let mut child = Child::spawn(Spec {
            folder: self.folder().map(Path::to_owned),
            env: self.environment(),
            inherit_env: true,
            ..Spec::new(command)
        })
        .await
        .map_err(failed)?;
        let Some(exit) = before(deadline, stop.run_until_cancelled(child.wait())).await.flatten()
        else {
            child.kill().await;
            let why =
                format!("the {role} command was killed, unfinished after {:.0?}", began.elapsed());
            return Err(Error::Expired(why));
        };
        let exit = exit.map_err(failed)?;
        if exit.ending.is_success() {
            return Ok(exit.output);
        }
        Err(with_output(format!("the {role} command {}", exit.ending), &exit.output.stderr))
    }
}

/// A command's failure, with the end of what it printed.
pub fn with_output(failure: String, stderr: &[u8]) -> Error {
    Error::Command(match stderr.trim_ascii().rchunks(QUOTED_OUTPUT_BYTES).next() {
        Some(tail) => format!("{failure}: {}", String::from_utf8_lossy(tail)),
        None => failure,
    })
}
