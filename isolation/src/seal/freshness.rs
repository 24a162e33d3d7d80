//! Notices when a twin loads code or settings that are newer than the live process. That has read them
//! long ago, so the twin would be another version.

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

/// A server's workers load these after it has opened its port.
const MODULES: [&str; 2] = ["py", "rb"];
/// Once a server runs, it may read these only to send them.
const SCRIPTS: [&str; 8] = ["js", "mjs", "cjs", "ts", "pl", "lua", "sh", "jar"];
const SETTINGS: [&str; 8] = ["conf", "cfg", "env", "ini", "properties", "toml", "yaml", "yml"];
/// The C library reads these again by itself.
const REREAD: [&str; 4] = ["gai.conf", "host.conf", "nsswitch.conf", "resolv.conf"];
/// A program, or the script that starts it, may write its settings as it starts.
const OWN_SETTINGS_WITHIN: Duration = Duration::from_secs(30);

pub(crate) struct Freshness {
    /// When the youngest live process started. A reload starts new workers, which have the new code.
    loaded: SystemTime,
    has_workers: bool,
    is_starting: AtomicBool,
}

impl Freshness {
    pub fn new(loaded: SystemTime, has_workers: bool) -> Self {
        Self { loaded, has_workers, is_starting: AtomicBool::new(true) }
    }

    pub fn has_started(&self) {
        self.is_starting.store(false, Relaxed);
    }

    /// If reading this file loads code or settings: its source, and the latest time at which the
    /// live process can have the same.
    pub(super) fn limit_for(&self, file: &Path) -> Option<(PathBuf, SystemTime)> {
        let name = file.file_name()?.to_str()?;
        let (stem, ending) = name.rsplit_once('.')?;
        let is_starting = self.is_starting.load(Relaxed);
        if ending == "pyc" {
            let module = format!("{}.py", stem.split('.').next()?);
            Some((file.parent()?.with_file_name(module), self.loaded))
        } else if MODULES.contains(&ending) || (is_starting && SCRIPTS.contains(&ending)) {
            Some((file.into(), self.loaded))
        } else if is_starting && SETTINGS.contains(&ending) && !REREAD.contains(&name) {
            let slack = if self.has_workers { Duration::ZERO } else { OWN_SETTINGS_WITHIN };
            Some((file.into(), self.loaded + slack))
        } else {
            None
        }
    }
}
