//! Finds PostgreSQL's programs, in the store's container or on the node.

use std::{
    fs,
    path::{Path, PathBuf},
};

use insitu_model::Address;
use insitu_process::{Confinement, permit, unblock};

use super::{BranchError, Image, Launch, Program, Result};

const NAMES: [&str; 5] = ["initdb", "pg_dump", "pg_restore", "postgres", "psql"];
/// Debian's and Red Hat's packages keep each version off the PATH, in `PARENT/{PREFIX}15/bin`.
const PACKAGED: [(&str, &str); 2] = [("/usr/lib/postgresql", ""), ("/usr", "pgsql-")];

pub(super) struct Programs {
    image: Image,
    folder: PathBuf,
    pub version: u32,
}

impl Programs {
    pub async fn find(store: &Address, live_version: u32, launch: Launch<'_>) -> Result<Self> {
        // What listens in the container may be only a pooler.
        if let Some(image) = Image::of_store(store).await
            && let Ok(programs) = Self::find_in(image, live_version, launch).await
        {
            return Ok(programs);
        }
        Self::find_in(Image::default(), live_version, launch).await
    }

    /// Those of the live server's major version, or else of the nearest later one.
    async fn find_in(image: Image, live_version: u32, launch: Launch<'_>) -> Result<Self> {
        let searched = image.clone();
        let (mut found, on_path) =
            unblock(move || (packaged(&searched), searched.folder_with(&NAMES))).await;
        if let Some(folder) = on_path.filter(|_| found.iter().all(|it| it.version != live_version))
        {
            let unknown = Self { image, folder, version: 0 }.permitted().await?;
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
        Program::new(self.path(name), self.image.around(confinement))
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

fn packaged(image: &Image) -> Vec<Programs> {
    let installed = PACKAGED.into_iter().flat_map(|(parent, prefix)| {
        fs::read_dir(image.reach(parent.as_ref())).into_iter().flatten().flatten().filter_map(
            move |entry| {
                let version = entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?;
                Some(Programs {
                    image: image.clone(),
                    folder: Path::new(parent).join(entry.file_name()).join("bin"),
                    version,
                })
            },
        )
    });
    installed.filter(|programs| image.has(&programs.folder, &NAMES)).collect()
}

/// Reads `postgres (PostgreSQL) 15.4 (Debian 15.4-1)`.
fn major(printed: &str) -> Option<u32> {
    printed.split_whitespace().nth(2)?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
