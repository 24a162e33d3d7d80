//! Finds the node's PostgreSQL programs.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use insitu_process::{Confinement, permit, unblock};

use super::{BranchError, Launch, Program, Result};

const NAMES: [&str; 5] = ["initdb", "pg_dump", "pg_restore", "postgres", "psql"];
/// Debian's and Red Hat's packages keep each version off the PATH, in `PARENT/{PREFIX}15/bin`.
const PACKAGED: [(&str, &str); 2] = [("/usr/lib/postgresql", ""), ("/usr", "pgsql-")];

pub(super) struct Programs {
    folder: PathBuf,
    pub version: u32,
}

impl Programs {
    /// Those of the live server's major version, or else of the nearest later one.
    pub async fn find(live_version: u32, launch: Launch<'_>) -> Result<Self> {
        let (mut found, on_path) = unblock(|| (packaged(), on_path())).await;
        if let Some(folder) = on_path.filter(|_| found.iter().all(|it| it.version != live_version))
        {
            let unknown = Self { folder, version: 0 }.permitted().await?;
            let asked = unknown.get("postgres", Confinement::default()).args(["--version"]);
            found.extend(
                major(&asked.run(launch).await?).map(|version| Self { version, ..unknown }),
            );
        }
        let suitable = found.into_iter().filter(|it| it.version >= live_version);
        let nearest =
            suitable.min_by_key(|it| it.version).ok_or_else(|| BranchError::NotInstalled {
                wanted: format!("the server programs of PostgreSQL {live_version}"),
                package: format!("postgresql-{live_version}, or put them on the agent's PATH"),
            });
        nearest?.permitted().await
    }

    pub fn get(&self, name: &str, confinement: Confinement) -> Program {
        Program::new(self.path(name), confinement)
    }

    fn path(&self, name: &str) -> String {
        self.folder.join(name).to_string_lossy().into()
    }

    /// Names all that the allow-list lacks at once.
    async fn permitted(self) -> Result<Self> {
        let mut paths = NAMES.map(|name| self.path(name)).to_vec();
        let refused = unblock(move || {
            paths.retain(|path| permit(path, Path::new("/")).is_err());
            paths
        })
        .await;
        if refused.is_empty() { Ok(self) } else { Err(BranchError::NotAllowed(refused.join(","))) }
    }
}

fn is_complete(folder: &Path) -> bool {
    NAMES.iter().all(|name| folder.join(name).is_file())
}

fn packaged() -> Vec<Programs> {
    let installed = PACKAGED.into_iter().flat_map(|(parent, prefix)| {
        fs::read_dir(parent).into_iter().flatten().flatten().filter_map(move |entry| {
            let version = entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?;
            Some(Programs { folder: entry.path().join("bin"), version })
        })
    });
    installed.filter(|programs| is_complete(&programs.folder)).collect()
}

fn on_path() -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).find(|it| it.is_absolute() && is_complete(it))
}

/// Reads `postgres (PostgreSQL) 15.4 (Debian 15.4-1)`.
fn major(printed: &str) -> Option<u32> {
    printed.split_whitespace().nth(2)?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
