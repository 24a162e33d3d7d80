//! The systems that the coordinator knows: those that were applied or have run.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use insitu_model::{System, suggest};
use insitu_proto::v1;
use insitu_store::Store;
use parking_lot::Mutex;

use crate::{Error, triggers::Inbox};

const MAX_CACHED: usize = 128;

/// One definition of a system.
#[derive(Clone)]
pub(crate) struct Known {
    pub hash: String,
    pub system: Arc<System>,
    pub wire: Arc<v1::Submission>,
}

pub(crate) struct Catalog {
    store: Arc<Store>,
    inbox: Arc<Inbox>,
    /// By hash. A live page asks each second, and reading a large system takes many milliseconds.
    cached: Mutex<HashMap<String, Known>>,
}

impl Catalog {
    pub fn new(store: Arc<Store>, inbox: Arc<Inbox>) -> Self {
        Self { store, inbox, cached: Mutex::default() }
    }

    fn get(&self, hash: &str) -> Option<Known> {
        self.cached.lock().get(hash).cloned()
    }

    fn add(&self, hash: String, system: Arc<System>, wire: v1::Submission) -> Known {
        let known = Known { hash, system, wire: Arc::new(wire) };
        let mut cached = self.cached.lock();
        if cached.len() >= MAX_CACHED {
            cached.clear();
        }
        cached.insert(known.hash.clone(), known.clone());
        known
    }

    pub async fn names(&self) -> Result<Vec<String>, Error> {
        let have_run = self.store.systems().await?.into_iter().map(|(name, _)| name);
        let applied =
            self.inbox.applied_systems().into_iter().map(|applied| applied.system.name.clone());
        Ok(have_run.chain(applied).collect::<BTreeSet<_>>().into_iter().collect())
    }

    pub async fn definition(&self, hash: &str) -> Result<Known, Error> {
        if let Some(known) = self.get(hash) {
            return Ok(known);
        }
        let wire = self.store.definition(hash).await?;
        Ok(self.add(hash.into(), serde_json::from_slice(&wire.system_json)?, wire))
    }

    /// As it was last applied, or else as it last ran.
    pub async fn system(&self, name: &str) -> Result<Known, Error> {
        if let Some(applied) = self.inbox.applied(name) {
            let hash = applied.hash.clone();
            let cached = self.get(&hash);
            let add = || self.add(hash, applied.system.clone(), applied.wire.clone());
            return Ok(cached.unwrap_or_else(add));
        }
        let systems = self.store.systems().await?;
        match systems.iter().find(|(known, _)| known == name) {
            Some((_, hash)) => self.definition(hash).await,
            None => {
                let remedy = suggest(name, self.names().await?.iter().map(String::as_str));
                Err(Error::NotFound(format!("no system is named `{name}`; {remedy}")))
            }
        }
    }

    /// Those whose stored definition this version of insitu can read.
    pub async fn all(&self) -> Result<Vec<Arc<System>>, Error> {
        let mut systems = Vec::new();
        for name in self.names().await? {
            systems.extend(self.system(&name).await.map(|known| known.system));
        }
        Ok(systems)
    }
}
