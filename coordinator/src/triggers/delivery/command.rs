//! Runs `on_fail`, with the coordinator's environment and priority.

use insitu_model::{OnFail, Run};
use insitu_process::{Child, Spec, can_enter};

use super::Outcome;

const LOGGED_BYTES: usize = 4096;

pub(super) async fn execute(on_fail: &OnFail, run: &Run) -> Outcome {
    let variables = [
        ("INSITU_RUN", run.id.to_string()),
        ("INSITU_SYSTEM", run.system.clone()),
        ("INSITU_CHANGED", run.changed.join(" ")),
        ("INSITU_SUSPECTS", run.suspects.join("\n")),
    ];
    let spec = Spec {
        folder: can_enter(&on_fail.folder).then(|| on_fail.folder.clone()),
        env: variables.map(|(name, value)| (name.into(), value)).into(),
        inherit_env: true,
        ..Spec::new(&on_fail.command)
    };
    let mut child = match Child::spawn(spec).await {
        Ok(child) => child,
        Err(error) => return Outcome::TryAgain(error.to_string()),
    };
    match tokio::time::timeout(*on_fail.timeout, child.wait()).await {
        Ok(Ok(exit)) if exit.ending.is_success() => Outcome::Done(exit.ending.to_string()),
        Ok(Ok(exit)) => {
            // Its output may hold secrets of its environment, so that stays out of the store.
            let said = exit.output.stderr.rchunks(LOGGED_BYTES).next().unwrap_or_default();
            let said = String::from_utf8_lossy(said);
            tracing::error!(run = %run.id, "on_fail {}: {:?}", exit.ending, said.trim());
            Outcome::TryAgain(exit.ending.to_string())
        }
        Ok(Err(error)) => Outcome::GiveUp(error.to_string()),
        Err(_) => {
            child.kill().await;
            Outcome::TryAgain(format!("was ended after {}", on_fail.timeout))
        }
    }
}
