//! Clean-up that runs after this process has died.

use std::{
    process::{Child, Command, Stdio},
    sync::{Mutex, PoisonError},
    thread,
};

use nix::{sys::wait::waitpid, unistd::Pid};

use crate::{
    Error,
    label::{Owner, SERIAL_DIGITS},
    launch,
};

/// A shell script that runs if this process dies while the value is alive. Dropping it cancels it.
///
/// The shell waits on a pipe that only this process can write to, so it learns of any kind of death.
pub struct DeathWatchdog {
    shell: Child,
}

impl DeathWatchdog {
    /// The script reads `arguments` as `$1`, `$2` and so on. Blocks while the shell starts.
    pub fn new(script: &str, arguments: &[&str]) -> Result<Self, Error> {
        let script = format!("trap '' HUP INT TERM; read -r _\n{script}");
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &script, "insitu-watchdog"]).args(arguments).current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // Without a label, it outlives a supervisor above this process that ends our whole tree.
        launch::detach(&mut command, rlimit::INFINITY, false);
        command.spawn().map(|shell| Self { shell }).map_err(Error::NoWatchdog)
    }

    /// Starts the script now, without waiting for it.
    pub fn trigger(mut self) {
        self.shell.stdin = None;
        self.reap();
    }

    fn reap(&self) {
        let shell = Pid::from_raw(self.shell.id().cast_signed());
        let _ = thread::Builder::new().spawn(move || waitpid(shell, None));
    }

    fn is_waiting(&mut self) -> bool {
        matches!(self.shell.try_wait(), Ok(None))
    }
}

impl Drop for DeathWatchdog {
    fn drop(&mut self) {
        if self.shell.stdin.is_some() && self.is_waiting() && self.shell.kill().is_ok() {
            self.reap();
        }
    }
}

/// Kills each process whose limits match `$1`, with its group if it leads one, until none is new.
const KILL_LABELLED: &str = r#"PATH=$PATH:/usr/bin:/bin
before=
while found=$(grep -lsE "$1" /proc/[0-9]*/limits); [ "$found" != "$before" ]; do
  for file in $found; do pid=${file#/proc/}; pid=${pid%/*}; kill -9 "-$pid"; kill -9 "$pid"; done
  before=$found
done"#;

/// Makes sure that one watchdog is waiting to kill all children of this process.
pub(crate) fn ensure_watchdog() -> Result<(), Error> {
    static WATCHDOG: Mutex<Option<DeathWatchdog>> = Mutex::new(None);
    // The kernel ends everything in a container when its first process dies.
    if std::process::id() == 1 {
        return Ok(());
    }
    let mut watchdog = WATCHDOG.lock().unwrap_or_else(PoisonError::into_inner);
    if !watchdog.as_mut().is_some_and(DeathWatchdog::is_waiting) {
        let ours = format!("^Max file locks +{}[0-9]{{{SERIAL_DIGITS}}} ", Owner::this_process());
        *watchdog = Some(DeathWatchdog::new(KILL_LABELLED, &[&ours])?);
    }
    Ok(())
}
