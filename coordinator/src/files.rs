//! The files that tests and copies need. The home has them, and a shared database has them for other coordinators.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures_util::Stream;
use insitu_state::FileStore;
use insitu_store::Store;

use crate::Error;

pub(crate) struct TestFiles {
    files: FileStore,
    store: Arc<Store>,
}

impl TestFiles {
    pub fn new(files: FileStore, store: Arc<Store>) -> Self {
        Self { files, store }
    }

    pub async fn has(&self, hash: &str) -> Result<bool, Error> {
        let (is_in_home, is_shared) = (self.files.has(hash), self.store.database.is_shared());
        if (is_in_home && !is_shared) || self.store.has_file(hash).await? {
            return Ok(true);
        }
        if is_in_home {
            self.store.put_file(&self.files, hash).await?;
        }
        Ok(is_in_home)
    }

    pub async fn receive(
        &self,
        hash: &str,
        content: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<(), Error> {
        self.files.receive(hash, content).await?;
        self.has(hash).await.map(drop)
    }

    pub async fn read(
        &self,
        hash: &str,
    ) -> Result<impl Stream<Item = io::Result<Bytes>> + use<>, Error> {
        if !self.files.has(hash) && self.store.has_file(hash).await? {
            self.store.fetch_file(&self.files, hash).await?;
        }
        Ok(self.files.read(hash).await?)
    }

    /// Removes those that no stored system names, and that nothing has used for long.
    pub async fn sweep(&self) -> Result<(), Error> {
        for hash in self.store.files_in_use().await? {
            self.has(&hash).await?;
        }
        self.store.sweep_files(insitu_state::KEPT_UNUSED).await?;
        let files = self.files.clone();
        Ok(tokio::task::spawn_blocking(move || files.sweep()).await?)
    }
}
