//! Removes what the gate has kept only as a precaution, as it may hold production data.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use walkdir::WalkDir;

/// Below the state folder: the files that restores have overwritten, a folder for each restore.
pub const OVERWRITTEN: &str = "overwritten";
/// Likewise the tagged writes that may have been business, a folder for each test.
pub const DIVERTED: &str = "diverted";

const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// For each of the two. The oldest folders go first.
const MAX_BYTES: u64 = 1 << 30;
/// What even the smallest file takes.
pub const BLOCK_BYTES: u64 = 4096;
const CHECK_EVERY: Duration = Duration::from_secs(60);

pub async fn expire_regularly(state: PathBuf) {
    loop {
        let state = state.clone();
        let expire = move || {
            for kind in [OVERWRITTEN, DIVERTED] {
                expire(&state.join(kind), SystemTime::now() - KEPT_FOR, MAX_BYTES);
            }
        };
        tokio::task::spawn_blocking(expire).await.ok();
        tokio::time::sleep(CHECK_EVERY).await;
    }
}

fn expire(parent: &Path, oldest: SystemTime, max_bytes: u64) {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let dated = entries.filter_map(|it| Some((it.metadata().ok()?.modified().ok()?, it.path())));
    let mut folders: Vec<_> = dated.collect();
    folders.sort();
    let mut bytes = 0;
    for (time, folder) in folders.into_iter().rev() {
        let files = WalkDir::new(&folder).into_iter().filter_map(|it| it.ok()?.metadata().ok());
        bytes += files.map(|file| file.len().next_multiple_of(BLOCK_BYTES)).sum::<u64>();
        if time < oldest || bytes > max_bytes {
            fs::remove_dir_all(folder).ok();
        }
    }
}

/// A name that sorts by time.
pub fn timestamp() -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    format!("{}.{:09}", now.as_secs(), now.subsec_nanos())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_folders_go_for_their_age_or_for_room() {
        let (parent, now) = (tempfile::tempdir().unwrap(), SystemTime::now());
        let folders = [3, 2, 1].map(|hours| {
            let folder = parent.path().join(hours.to_string());
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("file"), vec![0; 1 << 20]).unwrap();
            let time = now - Duration::from_secs(hours * 3600);
            fs::File::open(&folder).unwrap().set_modified(time).unwrap();
            folder
        });
        for (max_bytes, left) in [(9 << 20, [false, true, true]), (2 << 20, [false, false, true])] {
            expire(parent.path(), now - Duration::from_secs(9000), max_bytes);
            assert_eq!(folders.each_ref().map(|folder| folder.exists()), left);
        }
    }
}
