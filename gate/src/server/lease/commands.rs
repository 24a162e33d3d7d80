//! Runs the commands that a lease's terms name.

use std::{path::Path, time::Duration};

use insitu_process::{Child, Spec, can_enter};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::timetable::{LONGEST_HOLD, Timetable, before};
use crate::{Config, Error, Terms};

const QUOTED_OUTPUT_BYTES: usize = 400;
/// Giving up on a release leaves business traffic held, so each attempt gets a whole `max_hold`.
const SHORTEST_RELEASE_LIMIT: Duration = Duration::from_secs(2);
const RELEASE_ATTEMPTS: usize = 3;

pub struct Commands<'a> {
    pub config: &'a Config,
    pub terms: &'a Terms,
}

impl Commands<'_> {
    pub fn validate(terms: &Terms) -> Result<(), Error> {
        if terms.snapshot.is_empty() || terms.restore.is_empty() {
            return Err(Error::Invalid("a lease needs a snapshot and a restore command".into()));
        }
        if terms.hold.is_some() != terms.release.is_some() {
            return Err(Error::Invalid("hold and release commands go together".into()));
        }
        Ok(())
    }

    pub async fn hold(&self, deadline: Instant, stop: &CancellationToken) -> Result<(), Error> {
        let Some(command) = &self.terms.hold else { return Ok(()) };
        self.run("hold", command, deadline, stop).await.map_err(|error| match error {
            Error::Expired(why) => Error::NotDrained(why),
            other => other,
        })
    }

    pub async fn snapshot(&self, deadline: Instant, stop: &CancellationToken) -> Result<(), Error> {
        self.run("snapshot", &self.terms.snapshot, deadline, stop).await
    }

    pub async fn restore(&self, timetable: &Timetable) -> Result<(), Error> {
        let too_late = |what| Error::Command(format!("{what} other instances may have released"));
        let deadline = timetable.restore_deadline();
        if Instant::now() >= deadline {
            return Err(too_late("the restore was left out, since"));
        }
        self.run_to_end("restore", &self.terms.restore, deadline).await?;
        if timetable.siblings_may_have_released() {
            return Err(too_late("the restore was not seen to end before"));
        }
        Ok(())
    }

    pub async fn release(&self) -> Result<(), Error> {
        let Some(command) = &self.terms.release else { return Ok(()) };
        let limit = self.terms.max_hold.clamp(SHORTEST_RELEASE_LIMIT, LONGEST_HOLD);
        let mut outcome = Ok(());
        for _ in 0..RELEASE_ATTEMPTS {
            outcome = self.run_to_end("release", command, Instant::now() + limit).await;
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
        let upstream = self.config.upstream.to_string().trim_end_matches('/').to_owned();
        vec![
            ("INSITU_COMPONENT".into(), self.config.component.clone()),
            ("INSITU_UPSTREAM".into(), upstream),
        ]
    }

    /// For undoing, where being too slow is a failure like any other.
    async fn run_to_end(&self, role: &str, command: &[String], by: Instant) -> Result<(), Error> {
        let outcome = self.run(role, command, by, &CancellationToken::new()).await;
        outcome.map_err(|error| match error {
            Error::Expired(why) => Error::Command(why),
            other => other,
        })
    }

    /// Returns only once the command's whole process tree is gone.
    async fn run(
        &self,
        role: &str,
        command: &[String],
        deadline: Instant,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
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
            return Ok(());
        }
        let mut message = format!("the {role} command {}", exit.ending);
        if let Some(tail) = exit.output.stderr.trim_ascii().rchunks(QUOTED_OUTPUT_BYTES).next() {
            message = format!("{message}: {}", String::from_utf8_lossy(tail));
        }
        Err(Error::Command(message))
    }
}
