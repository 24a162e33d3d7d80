//! The folder behind `{{ scratch }}`.

use std::{fs::Permissions, os::unix::fs::PermissionsExt};

use insitu_process::DeathWatchdog;
use tempfile::TempDir;

use crate::error::StepError;

/// Removed when it is dropped, or when this process is killed.
pub struct Scratch {
    pub path: String,
    _folder: TempDir,
    _watchdog: Option<DeathWatchdog>,
}

impl Scratch {
    pub fn create() -> Result<Self, StepError> {
        let folder = (tempfile::Builder::new().prefix("insitu-scratch-"))
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .map_err(|error| StepError::error(format!("cannot make a scratch folder: {error}")))?;
        let path = folder.path().to_str().map(String::from);
        let path = path.ok_or_else(|| StepError::error("the name of TMPDIR is not UTF-8"))?;
        let watchdog = DeathWatchdog::new(r#"rm -rf -- "$1""#, &[&path]).ok();
        Ok(Self { path, _folder: folder, _watchdog: watchdog })
    }
}
