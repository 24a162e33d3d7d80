//! The gate's own copy of the files in `state`, for when the snapshot turns out to be worthless.
//!
//! Nothing shows that a snapshot is good until the restore has overwritten the live state.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use super::state::log_of;
use crate::server::home::{Home, if_present};

fn folder(home: &Home) -> PathBuf {
    home.state.join("spare")
}

/// Copies each file to its absolute path below the folder. A copy that fails stops no test.
pub async fn make(home: &Home, paths: Vec<PathBuf>) {
    let folder = folder(home);
    let copy = move || {
        if_present(fs::remove_dir_all(&folder))?;
        let paths = paths.iter().flat_map(|path| [path.clone(), log_of(path)]);
        let copied =
            paths.filter(|path| path.exists()).try_for_each(|path| copy_tree(&path, &folder));
        copied.inspect_err(|_| drop(fs::remove_dir_all(&folder)))
    };
    if let Ok(Err(cause)) = tokio::task::spawn_blocking(copy).await {
        tracing::warn!("cannot keep a spare copy of the state: {cause}");
    }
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
