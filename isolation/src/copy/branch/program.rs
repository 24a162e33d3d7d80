//! Runs a store's programs within the copy's limits.

use std::time::Duration;

use insitu_process::{Child, Confinement, Exit, Spec};
use tokio::time::{Instant, timeout};

use super::{BranchError, Folder, Launch, Result};
use crate::copy::{
    process::{describe, spawn_tracked},
    ready::pause,
};

const ONE_ATTEMPT: Duration = Duration::from_secs(5);

pub(super) struct Program(Spec);

impl Program {
    pub fn new(path: impl Into<String>, confinement: Confinement) -> Self {
        // Without this, clients would use the passwords and settings in the agent's home.
        let env = vec![("HOME".into(), "/nonexistent".into())];
        let folder = Some("/".into());
        Self(Spec { folder, env, confinement, low_priority: true, ..Spec::new([path]) })
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.command.extend(arguments.into_iter().map(Into::into));
        self
    }

    pub fn env(mut self, variables: impl IntoIterator<Item = (String, String)>) -> Self {
        self.0.env.extend(variables);
        self
    }

    /// Lets it use the folder's alias.
    pub fn with(mut self, folder: &Folder) -> Self {
        self.0.confinement.open_folders.extend(folder.for_client().open_folders);
        self
    }

    async fn spawn(self, Launch { order, setup, .. }: Launch<'_>) -> Result<(String, Child)> {
        let name = self.0.command.first().cloned().unwrap_or_default();
        let (meter, memory_limit) = (Some(order.meter.clone()), order.memory_limit);
        Ok((
            name,
            spawn_tracked(setup, Child::spawn(Spec { meter, memory_limit, ..self.0 })).await?,
        ))
    }

    /// Returns what it printed.
    pub async fn run(self, launch: Launch<'_>) -> Result<String> {
        let (name, mut child) = self.spawn(launch).await?;
        let exit = child.wait().await?;
        if !exit.ending.is_success() {
            return Err(failure(&name, &exit, launch));
        }
        Ok(String::from_utf8_lossy(&exit.output.stdout).into())
    }

    /// Starts a server, and tries `connect` until that gives a connection.
    pub async fn serve<T, F: Future<Output = Option<T>>>(
        self,
        launch: Launch<'_>,
        connect: impl Fn() -> F,
    ) -> Result<(Child, T)> {
        let (name, mut server) = self.spawn(launch).await?;
        let began = Instant::now();
        while server.ending().is_none() {
            if let Ok(Some(connection)) = timeout(ONE_ATTEMPT, connect()).await {
                return Ok((server, connection));
            }
            pause(began).await;
        }
        Err(failure(&name, &server.wait().await?, launch))
    }
}

fn failure(name: &str, exit: &Exit, launch: Launch<'_>) -> BranchError {
    BranchError::Program(describe(launch.order, format!("{name} {}", exit.ending), &exit.output))
}
