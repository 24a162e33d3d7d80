//! One gate's share of the gates folder: its id, its control socket and its dirty mark.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Mutex,
    time::SystemTime,
};

use ring::digest::{SHA256, digest};
use tokio::net::UnixListener;

use super::routing::UNANSWERED_WRITE;
use crate::{Config, Error, folder, lock};

pub struct Home {
    pub id: String,
    pub state: PathBuf,
    socket: PathBuf,
    mark: PathBuf,
    /// The mark counts even if the disk would not take it.
    dirty: Mutex<Option<String>>,
    system: Mutex<Option<String>>,
    claim: Mutex<Option<File>>,
}

/// Keeps a successor from taking a lease while this gate's requests are inside the upstream.
pub struct Draining(File);

impl Draining {
    /// For requests that may run on after this process has ended.
    pub fn prolong(self) {
        self.0.set_modified(SystemTime::now() + UNANSWERED_WRITE).ok();
    }
}

impl Home {
    pub fn claim(config: &Config) -> Result<Self, Error> {
        let action = format!("keep state in {}", config.folder.display());
        Self::claim_free_id(config).map_err(Error::cannot(action))
    }

    fn claim_free_id(config: &Config) -> io::Result<Self> {
        let folder = std::path::absolute(&config.folder)?;
        let mut private = DirBuilder::new();
        private.recursive(true).mode(0o700).create(&folder)?;
        if folder.metadata()?.permissions().mode() & 0o077 != 0 {
            fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        }
        let place = match config.listen.port() {
            0 => config.upstream.to_string(),
            _ => config.listen.to_string(),
        };
        let name = digest(&SHA256, format!("{}\n{place}", config.component).as_bytes());
        // Gates in different containers can have the same settings.
        for twin in 0..u16::MAX {
            let id = format!("{:.16}-{twin}", hex::encode(name));
            let state = folder::state_of(&folder, &id);
            private.create(&state)?;
            let Some(claim) = try_lock(&state.join("lock"))? else { continue };
            let socket = folder.join(&id).with_extension(folder::SOCKET_EXTENSION);
            let mark = socket.with_extension("dirty");
            let dirty = if_present(fs::read(&mark))?;
            let dirty = dirty.map(|reason| String::from_utf8_lossy(&reason).into_owned());
            return Ok(Self {
                system: fs::read_to_string(state.join("system"))
                    .ok()
                    .filter(|name| !name.is_empty())
                    .into(),
                id,
                state,
                socket,
                mark,
                dirty: dirty.into(),
                claim: Some(claim).into(),
            });
        }
        Err(ErrorKind::ResourceBusy.into())
    }

    /// The socket is moved into place once it listens, so whoever sees it can connect.
    pub fn open_control_socket(&self) -> Result<UnixListener, Error> {
        let open = || {
            let staged = self.state.join("control");
            for entry in fs::read_dir(&self.state)?.flatten() {
                let name = entry.file_name();
                if name == "control" || name.to_string_lossy().starts_with(folder::RELAY_PREFIX) {
                    if_present(fs::remove_file(entry.path()))?;
                }
            }
            let listener = folder::bind(&staged)?;
            fs::set_permissions(&staged, Permissions::from_mode(0o600))?;
            fs::rename(&staged, &self.socket)?;
            Ok(listener)
        };
        open().map_err(Error::cannot(format!("listen on {}", self.socket.display())))
    }

    /// Frees the id for a successor.
    pub fn hand_over(&self) -> Option<Draining> {
        let draining = open(&self.draining()).ok().filter(|file| file.try_lock_shared().is_ok());
        self.leave();
        draining.map(Draining)
    }

    /// Whether an earlier gate with this id may still have requests inside the upstream.
    pub fn predecessor_is_draining(&self) -> bool {
        let file = match try_lock(&self.draining()) {
            Ok(Some(file)) => file,
            other => return other.is_ok(),
        };
        // Unlocked by hand: a child forked just now would otherwise keep the lock for a moment.
        file.unlock().ok();
        let until = file.metadata().and_then(|file| file.modified()).ok();
        let left = until.and_then(|until| until.duration_since(SystemTime::now()).ok());
        // A longer time means that the clock was set back.
        left.is_some_and(|left| left <= UNANSWERED_WRITE)
    }

    pub fn late_traffic(&self) -> PathBuf {
        self.socket.with_extension("late")
    }

    fn draining(&self) -> PathBuf {
        self.state.join("draining")
    }

    fn leave(&self) {
        if let Some(claim) = lock(&self.claim).take() {
            fs::remove_file(&self.socket).ok();
            claim.unlock().ok();
        }
    }

    /// The system whose test last held this gate, and to which a dirty mark so belongs.
    pub fn system(&self) -> Option<String> {
        lock(&self.system).clone()
    }

    /// A name that the disk does not take only makes a dirty mark count for more systems.
    pub async fn set_system(&self, name: &str) {
        if lock(&self.system).replace(name.into()).is_none_or(|before| before != name) {
            tokio::fs::write(self.state.join("system"), name).await.ok();
        }
    }

    pub fn dirty(&self) -> Option<String> {
        lock(&self.dirty).clone()
    }

    pub async fn mark_dirty(&self, reason: String) -> io::Result<()> {
        tracing::error!("marked dirty: {reason}");
        *lock(&self.dirty) = Some(reason.clone());
        let (staged, mark) = (self.state.join("dirty"), self.mark.clone());
        tokio::task::spawn_blocking(move || {
            let mut file = File::create(&staged)?;
            file.write_all(reason.as_bytes())?;
            file.sync_all()?;
            fs::rename(&staged, &mark)?;
            mark.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
        })
        .await?
    }

    pub fn clear(&self) -> Result<(), Error> {
        // Locked throughout, so that an agent woken by the removal reads the new state.
        let mut dirty = lock(&self.dirty);
        if_present(fs::remove_file(&self.mark)).map_err(Error::cannot("remove the dirty mark"))?;
        *dirty = None;
        Ok(())
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        self.leave();
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

pub fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
