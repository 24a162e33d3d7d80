//! The programs of a store that runs in a container. They have the live version, extensions and locales.

use std::{
    env,
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use insitu_model::Address;
use insitu_process::Confinement;

use crate::docker::{Containers, LiveContainer};

/// Where a branch's programs come from. The default is the node.
#[derive(Clone, Default)]
pub(super) struct Image {
    /// The container's mount namespace, which lasts even if the container stops.
    mounts: Option<Arc<File>>,
    /// Leads to its files.
    root: PathBuf,
    search_path: Option<String>,
}

impl Image {
    /// Absent if the store is in no container that the agent can enter.
    pub async fn of_store(address: &Address) -> Option<Self> {
        if !rustix::process::geteuid().is_root() || insitu_process::has_allow_list() {
            return None;
        }
        let (id, _) = Containers::list().await.ok()?.at(address).await?;
        let container = LiveContainer::named(&id).await.ok()?;
        let process = container.visible_process()?;
        let mounts = Some(File::open(format!("/proc/{process}/ns/mnt")).ok()?.into());
        let search_path = container.environment.iter().find_map(|it| it.strip_prefix("PATH="));
        let search_path = Some(search_path.unwrap_or("/usr/local/bin:/usr/bin:/bin").into());
        Some(Self { mounts, root: format!("/proc/{process}/root").into(), search_path })
    }

    /// Where the agent finds what the programs have at `path`.
    pub fn reach(&self, path: &Path) -> PathBuf {
        let mut reached = self.root.clone().into_os_string();
        reached.push(path);
        reached.into()
    }

    /// The first folder on its `PATH` that has all of these. Blocks.
    pub fn folder_with(&self, names: &[&str]) -> Option<PathBuf> {
        let folders = self.search_path.clone().map(Into::into).or_else(|| env::var_os("PATH"))?;
        env::split_paths(&folders).find(|folder| folder.is_absolute() && self.has(folder, names))
    }

    pub fn has(&self, folder: &Path, names: &[&str]) -> bool {
        names.iter().all(|name| self.reach(&folder.join(name)).symlink_metadata().is_ok())
    }

    pub fn around(&self, confinement: Confinement) -> Confinement {
        Confinement { files_of: self.mounts.clone(), ..confinement }
    }
}
