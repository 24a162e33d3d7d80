//! Releases a team's own proxy if the gate dies and does not come back within `max_hold`.
//!
//! Whoever removes the claim file decides: a restarted gate, which may then restore, or the
//! watchdog, after which nobody may.

use std::{fs, path::PathBuf};

use insitu_process::{DeathWatchdog, unblock};
use tokio::time::Instant;

use super::{commands::Commands, journal::uptime, restore, schedule::Schedule};
use crate::{Error, server::home::Home};

/// The claim file holds the deadline, in the hundredths of a second that `/proc/uptime` counts.
/// A restore that outlives the gate is waited for, and one that failed leaves the proxy holding.
const SCRIPT: &str = r#"claim=$1 deadline=$2 restore=$3; cd "$4"; shift 4
while read -r current 2>/dev/null <"$claim" && [ "$current" = "$deadline" ]; do
  read -r up idle </proc/uptime
  if [ "${up%.*}${up#*.}" -ge "$deadline" ] && [ ! -e "$restore.pid" ]; then
    read -r status 2>/dev/null <"$restore.status" || status=0
    [ "$status" = 0 ] && rm "$claim" && exec env "$@"
    exit
  fi
  sleep 0.02
done"#;

pub struct ReleaseWatchdog {
    claim: PathBuf,
    _watchdog: DeathWatchdog,
}

impl ReleaseWatchdog {
    pub async fn arm(
        home: &Home,
        commands: &Commands,
        schedule: &Schedule,
    ) -> Result<Option<Self>, Error> {
        let Some(release) = &commands.terms.release else { return Ok(None) };
        let deadline = uptime() + schedule.release_at.duration_since(Instant::now());
        let deadline = (deadline.as_millis() / 10).to_string();
        let folder = std::path::absolute(commands.folder().unwrap_or(".".as_ref()))
            .map_err(Error::cannot("find the commands' folder"))?;
        let (claim, restore) = (claim_file(home), restore::files(home));
        let mut arguments = vec![
            claim.display().to_string(),
            deadline.clone(),
            restore.display().to_string(),
            folder.display().to_string(),
        ];
        let environment = commands.environment().into_iter();
        arguments.extend(environment.map(|(name, value)| format!("{name}={value}")));
        arguments.extend(release.iter().cloned());
        unblock(move || {
            fs::write(&claim, format!("{deadline}\n"))
                .map_err(Error::cannot("write the claim file"))?;
            for stale in ["pid", "status"] {
                fs::remove_file(restore.with_extension(stale)).ok();
            }
            let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
            let watchdog = DeathWatchdog::new(SCRIPT, &arguments)
                .map_err(|cause| Error::System(cause.to_string()))?;
            Ok(Some(Self { claim, _watchdog: watchdog }))
        })
        .await
    }

    /// True if a dead gate's watchdog has not released, and now never will.
    pub fn cancel(home: &Home) -> bool {
        fs::remove_file(claim_file(home)).is_ok()
    }
}

impl Drop for ReleaseWatchdog {
    fn drop(&mut self) {
        fs::remove_file(&self.claim).ok();
    }
}

fn claim_file(home: &Home) -> PathBuf {
    home.state.join("claim")
}
