//! The gate's own copies of the files in `state`.
//!
//! One is from before the test, as nothing shows that a snapshot is good until the restore has
//! overwritten the live state. Another has what a restore overwrites, as a write by someone else
//! during a test's request looks like the test's.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use super::state::log_of;
use crate::server::{
    home::{Home, if_present},
    retention::{OVERWRITTEN, timestamp},
};

/// Copying more would lengthen the hold too much.
const MAX_OVERWRITTEN_BYTES: u64 = 256 << 20;

fn folder(home: &Home) -> PathBuf {
    home.state.join("spare")
}

/// Copies each file to its absolute path below the folder. A copy that fails stops no test.
pub async fn make(home: &Home, paths: Vec<PathBuf>) {
    let folder = folder(home);
    let copy = move || {
        if_present(fs::remove_dir_all(&folder))?;
        copy_all(&paths, &folder)
    };
    if let Ok(Err(cause)) = tokio::task::spawn_blocking(copy).await {
        tracing::warn!("cannot keep a spare copy of the state: {cause}");
    }
}

/// Returns the folder, unless there is nothing to keep or too much.
pub async fn keep_overwritten(home: &Home, files: Vec<PathBuf>) -> io::Result<Option<PathBuf>> {
    let folder = home.state.join(OVERWRITTEN).join(timestamp());
    let copy = move || {
        let bytes: u64 = with_logs(&files).filter_map(|it| Some(it.metadata().ok()?.len())).sum();
        if bytes > MAX_OVERWRITTEN_BYTES {
            tracing::warn!("the restore overwrites {bytes} bytes, which is too much to keep");
            return Ok(None);
        }
        copy_all(&files, &folder).map(|()| folder.exists().then_some(folder))
    };
    tokio::task::spawn_blocking(copy).await?
}

/// For the end of a message about another writer.
pub fn earlier_losses(home: &Home) -> String {
    let folder = home.state.join(OVERWRITTEN);
    match fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some()) {
        true => format!(". What earlier restores overwrote is in {}", folder.display()),
        false => String::new(),
    }
}

fn with_logs(paths: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    paths.iter().flat_map(|path| [path.clone(), log_of(path)]).filter(|path| path.exists())
}

fn copy_all(paths: &[PathBuf], folder: &Path) -> io::Result<()> {
    // A database may remove its log at any time.
    let copied = with_logs(paths).try_for_each(|it| if_present(copy_tree(&it, folder)).map(drop));
    copied.inspect_err(|_| drop(fs::remove_dir_all(folder)))
}

fn copy_tree(root: &Path, folder: &Path) -> io::Result<()> {
    for entry in WalkDir::new(root.canonicalize()?) {
        let entry = entry?;
        let target = folder.join(entry.path().strip_prefix("/").map_err(io::Error::other)?);
        if entry.file_type().is_file() {
            target.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}

/// What an operator can repair the state from, for the end of a message about damage.
pub fn sources(home: &Home) -> String {
    let folder = folder(home);
    if folder.exists() {
        format!("the gate's copy of the files from before the test in {}", folder.display())
    } else {
        "the snapshot, if that is good".into()
    }
}

/// Keeps the copy from the next hold, which makes a new one.
pub async fn set_aside(home: &Home) {
    let (folder, kept) = (folder(home), home.state.join("spare.kept"));
    if folder.exists() {
        tokio::fs::remove_dir_all(&kept).await.ok();
        tokio::fs::rename(folder, kept).await.ok();
    }
}

pub async fn remove(home: &Home) {
    tokio::fs::remove_dir_all(folder(home)).await.ok();
}
