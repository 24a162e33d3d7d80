//! Runs the restore command to its end, whatever happens to the gate, and checks the result.

use std::{
    fs::{self, File, TryLockError},
    os::unix::fs::FileExt,
    path::PathBuf,
    process::Stdio,
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{
    commands::{Commands, with_output},
    journal::Journal,
    observer::POLL,
    spare_copy,
    state::{Reading, StateReader},
};
use crate::{Error, server::home::Home};

const ATTEMPTS: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// A restore may have restarted the database that the `state` command asks.
const RESTART_PATIENCE: Duration = Duration::from_secs(5);
const READING_LIMIT: Duration = Duration::from_secs(30);

/// The supervisor would kill the command with the gate, so a shell runs it instead. The shell keeps
/// the lock, which is its input, until it ends whatever the command left running.
const SCRIPT: &str = r#"files=$1; shift
trap : HUP INT TERM
echo $$ >"$files.pid"
env -- "$@" </dev/null
echo $? >"$files.status"
rm -f "$files.pid"
kill -9 0"#;

pub enum Outcome {
    /// With the time of the attempt that worked.
    Restored(Duration),
    /// The state is back, but a second attempt has undone what may be another writer's change.
    Doubtful(String),
    /// The business data is whole, but test data may remain.
    Dirty(String),
    /// With the digest of what is there now, if it can be read.
    Damaged(String, Option<String>),
}

/// Locked for as long as a restore runs, even one whose gate is dead. Siblings in one gates folder
/// share it. It is not empty from the start of a restore until the state is known to be whole.
pub struct RestoreLock(File);

impl RestoreLock {
    /// `None` while a restore is running.
    pub fn try_take(home: &Home, commands: &Commands) -> Result<Option<Self>, Error> {
        let shared =
            format!("{:.16}.restore", blake3::hash(commands.component.as_bytes()).to_hex());
        let path = match commands.terms.siblings {
            true => home.state.with_file_name(shared),
            false => home.state.join("restore"),
        };
        let file = File::options().create(true).truncate(false).read(true).write(true).open(&path);
        let cannot = || Error::cannot(format!("lock {}", path.display()));
        let file = file.map_err(cannot())?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(cannot()(cause)),
        }
    }

    pub async fn take(home: &Home, commands: &Commands) -> Result<Self, Error> {
        loop {
            match Self::try_take(home, commands)? {
                Some(lock) => return Ok(lock),
                None => sleep(POLL).await,
            }
        }
    }

    pub fn shows_damage(&self) -> bool {
        self.0.metadata().map_or(true, |file| file.len() > 0)
    }

    pub fn forget_damage(&self) {
        self.0.set_len(0).ok();
    }
}

impl Drop for RestoreLock {
    fn drop(&mut self) {
        // Unlocked by hand: a child forked just now would otherwise keep the lock for a moment.
        self.0.unlock().ok();
    }
}

/// The names of the shell's files, without their extensions.
pub fn files(home: &Home) -> PathBuf {
    home.state.join("restore")
}

/// Whether the last restore command ran to its end and succeeded.
pub fn succeeded(home: &Home) -> bool {
    exit_status(home).as_deref() == Some("0")
}

fn exit_status(home: &Home) -> Option<String> {
    Some(fs::read_to_string(files(home).with_extension("status")).ok()?.trim().into())
}

pub struct Restore<'a> {
    pub home: &'a Home,
    pub commands: &'a Commands,
    pub reader: &'a StateReader,
    pub saved: &'a Reading,
    /// The state as the test left it.
    pub tested: &'a Reading,
    pub lock: RestoreLock,
}

impl Restore<'_> {
    /// `found` is the state now, if it can be read.
    pub async fn run(self, journal: &Journal, found: Option<Reading>) -> Outcome {
        fs::remove_file(files(self.home).with_extension("status")).ok();
        let asked = Instant::now();
        if let Err(error) = self.prepare(journal, found.as_ref()).await {
            let failure = format!("nothing was restored: {error}");
            return match self.lock.shows_damage() {
                true => self.assess(failure, found),
                false => Outcome::Dirty(failure),
            };
        }
        let keeping = asked.elapsed();
        self.lock.0.write_all_at(b"!", 0).ok();
        let (mut attempt, mut doubt) = (1, None);
        loop {
            let began = Instant::now();
            let ran = self.run_command().await;
            let found = self.read().await;
            let has_run = ran.is_ok();
            let failure = match (ran, &found) {
                (Err(failure), _) => failure.to_string(),
                (Ok(()), Err(failure)) => format!("after the restore, {failure}"),
                (Ok(()), Ok(found)) if found.digest != self.saved.digest => {
                    "the restore command succeeded, but did not bring the `state` back".into()
                }
                (Ok(()), Ok(_)) => {
                    self.lock.forget_damage();
                    let restored = Outcome::Restored(keeping + began.elapsed());
                    return doubt.map_or(restored, Outcome::Doubtful);
                }
            };
            if attempt == ATTEMPTS {
                return self.assess(format!("{failure}, in {ATTEMPTS} attempts"), found.ok());
            }
            tracing::warn!("{failure}; trying again");
            sleep(RETRY_PAUSE * attempt).await;
            attempt += 1;
            if has_run
                && let Ok(found) = self.read().await
                && ![self.saved, self.tested].iter().any(|it| it.digest == found.digest)
            {
                let kept = self.keep(&found).await.ok().flatten();
                let kept = kept.map(|it| format!(". What it overwrote is in {}", it.display()));
                doubt = Some(format!(
                    "the state changed during the restore, and a second restore undid that. If another \
                     program writes there, use `duplicate`{}",
                    kept.unwrap_or_default()
                ));
            }
        }
    }

    /// Copying and flushing take time, so the state is read once more just before the command.
    async fn prepare(&self, journal: &Journal, found: Option<&Reading>) -> Result<(), Error> {
        if let Some(found) = found {
            self.keep(found).await?;
        }
        journal.announce_restore(&self.tested.digest).await?;
        if self.reader.read(Instant::now() + READING_LIMIT).await.ok().as_ref() != found {
            return Err(Error::Refused("the state changed just before the restore".into()));
        }
        Ok(())
    }

    async fn keep(&self, state: &Reading) -> Result<Option<PathBuf>, Error> {
        let keeping =
            spare_copy::keep_overwritten(self.home, state.files_changed_since(self.saved));
        keeping.await.map_err(Error::cannot("keep the files that the restore would overwrite"))
    }

    /// What a restore that did not work has left.
    pub fn assess(&self, failure: String, found: Option<Reading>) -> Outcome {
        if found.as_ref().is_some_and(|it| it.keeps(self.saved) || it.digest == self.tested.digest)
        {
            self.lock.forget_damage();
            return Outcome::Dirty(failure);
        }
        let reason = format!(
            "{failure}. The state is damaged, so the gate answers 503: first restore it by hand from {}",
            spare_copy::sources(self.home)
        );
        Outcome::Damaged(reason, found.map(|found| found.digest))
    }

    pub async fn read(&self) -> Result<Reading, Error> {
        let began = Instant::now();
        loop {
            let limit = READING_LIMIT.max(self.commands.terms.max_hold);
            match self.reader.read_fully(began + limit).await {
                Err(_) if began.elapsed() < RESTART_PATIENCE => sleep(RETRY_PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    async fn run_command(&self) -> Result<(), Error> {
        let (files, commands) = (files(self.home), self.commands);
        // A pipe would break with the gate, and end the command at its next message.
        let log = files.with_extension("log");
        let run = async {
            fs::remove_file(files.with_extension("status")).ok();
            let mut shell = tokio::process::Command::new("/bin/sh");
            shell.args(["-c", SCRIPT, "insitu-restore"]).arg(&files).args(&commands.terms.restore);
            shell
                .current_dir(commands.folder().unwrap_or(".".as_ref()))
                .envs(commands.environment());
            shell.stdin(self.lock.0.try_clone()?).stdout(Stdio::null()).stderr(File::create(&log)?);
            shell.process_group(0).status().await
        };
        run.await.map_err(Error::cannot("start the restore command"))?;
        let ending = match exit_status(self.home) {
            Some(status) if status == "0" => return Ok(()),
            Some(status) => format!("exited with code {status}"),
            None => "was killed".into(),
        };
        Err(with_output(
            format!("the restore command {ending}"),
            &fs::read(log).unwrap_or_default(),
        ))
    }
}
