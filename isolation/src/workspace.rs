//! A trial's folder, and the sweep that removes what dead processes left.
//!
//! ```text
//! ID.lock     locked while the trial's process lives; holds that process's name for its children
//! ID/         the scratch folders
//! ID/docker   exists once the trial may have something in Docker
//! ```

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use insitu_process::{DeathWatchdog, Owner, unblock};

use crate::docker;

const LOCK_EXTENSION: &str = "lock";
const DOCKER_MARK: &str = "docker";

/// Servers that are being killed may still write, so it tries more than once.
const ERASE: &str = r#"PATH=$PATH:/usr/bin:/bin
for attempt in 1 2 3 4 5; do rm -rf -- "$1" && exec rm -f -- "$2"; sleep 1; done"#;

pub(crate) struct Workspace {
    id: String,
    folder: PathBuf,
    lock: File,
    scratches: u32,
}

impl Workspace {
    pub fn create(parent: &Path) -> io::Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
        // The file gets its name only once it is locked, or a sweep could take it for a dead one's.
        let mut file = tempfile::Builder::new().prefix("").rand_bytes(12).tempfile_in(parent)?;
        file.as_file().lock()?;
        write!(file, "{}", Owner::this_process())?;
        let folder = file.path().to_owned();
        let lock = file.persist(folder.with_extension(LOCK_EXTENSION))?;
        fs::create_dir(&folder)?;
        Ok(Self::at(folder, lock))
    }

    fn at(folder: PathBuf, lock: File) -> Self {
        let id = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { id, folder, lock, scratches: 0 }
    }

    pub fn scratch(&mut self) -> io::Result<PathBuf> {
        self.scratches += 1;
        let scratch = self.folder.join(self.scratches.to_string());
        fs::create_dir(&scratch).map(|()| scratch)
    }

    /// Notes that Docker will be used, and returns the label for all that is made there.
    pub fn enter_docker(&self) -> io::Result<String> {
        File::create(self.folder.join(DOCKER_MARK)).map(|_| self.id.clone())
    }

    /// Erases the workspace when this process dies, or when it is triggered.
    pub fn eraser(&self) -> io::Result<DeathWatchdog> {
        // Trials have their own locks, by which a sweep finds this process's children.
        self.lock.set_len(0)?;
        let lock = self.folder.with_extension(LOCK_EXTENSION);
        DeathWatchdog::new(ERASE, &[&self.folder.to_string_lossy(), &lock.to_string_lossy()])
            .map_err(io::Error::other)
    }

    /// Whatever cannot be removed now stays on record for the next sweep.
    pub async fn remove(self) {
        // A later sweep must not end the other children of a process that is still alive.
        let _ = self.lock.set_len(0);
        if self.folder.join(DOCKER_MARK).exists()
            && let Err(error) = docker::remove_all(&self.id).await
        {
            return tracing::warn!(%error, "containers are left until the next start");
        }
        unblock(move || {
            let lock = self.folder.with_extension(LOCK_EXTENSION);
            if let Err(error) = remove_entry(&self.folder).and_then(|()| remove_entry(&lock)) {
                tracing::warn!(%error, folder = %self.folder.display(), "a folder is left");
            }
        })
        .await;
    }
}

/// The workspaces whose lock is free, now locked by this process.
fn abandoned(parent: &Path) -> Vec<Workspace> {
    let paths = fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path());
    let locks = paths.filter(|path| path.extension().is_some_and(|end| end == LOCK_EXTENSION));
    let abandoned = locks.filter_map(|path| {
        let lock = File::options().read(true).write(true).open(&path).ok()?;
        lock.try_lock().ok()?;
        Some(Workspace::at(path.with_extension(""), lock))
    });
    abandoned.collect()
}

pub(crate) async fn sweep(parent: &Path) {
    let parent = parent.to_owned();
    let abandoned = unblock(move || abandoned(&parent)).await;
    futures_util::future::join_all(abandoned.into_iter().map(|workspace| async {
        let owner = io::read_to_string(&workspace.lock).ok().and_then(|text| text.parse().ok());
        if let Some(owner) = owner.filter(|&owner| owner != Owner::this_process()) {
            Owner::kill_leftovers(owner).await;
        }
        workspace.remove().await;
    }))
    .await;
}

/// Removes a file or a folder, also one in which a program made folders read-only.
pub(crate) fn remove_entry(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(entry) if entry.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            make_writable(path);
            fs::remove_dir_all(path)
        }),
        _ => fs::remove_file(path),
    }
}

fn make_writable(top: &Path) {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(inner.map(|entry| entry.path()));
    }
}
