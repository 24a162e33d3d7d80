//! What all steps of one job share.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use insitu_model::{Secrets, tag::Carrier};
use regex::Regex;

use crate::{Host, Job, error::StepError, lock};

const MAX_PATTERNS: usize = 256;

pub struct Context {
    pub job: Job,
    pub host: Arc<dyn Host>,
    pub secrets: Secrets,
    /// Whether a writing step may have reached the system.
    pub wrote: AtomicBool,
    /// Set for `cleanup` and `residue`, whose programs must get to the live system.
    pub is_unsealed: AtomicBool,
    /// While set, steps go to the live system without the tag.
    pub seeks_residue: AtomicBool,
    /// The only header that carries the token, for a probe.
    pub carrier: Option<Carrier>,
    pub tls: tokio::sync::OnceCell<Arc<rustls::ClientConfig>>,
    patterns: Mutex<HashMap<String, Arc<Regex>>>,
}

impl Context {
    pub fn new(job: Job, host: Arc<dyn Host>) -> Self {
        Self {
            job,
            host,
            secrets: Secrets::default(),
            wrote: AtomicBool::default(),
            is_unsealed: AtomicBool::default(),
            seeks_residue: AtomicBool::default(),
            carrier: None,
            tls: Default::default(),
            patterns: Mutex::default(),
        }
    }

    pub fn secret(&self, name: &str) -> Result<String, StepError> {
        let secret = self.secrets.get(name, &|variable| self.host.variable(variable));
        secret.map_err(|error| StepError::error(error.to_string()))
    }

    pub fn tagging_only_in(self, carrier: Option<Carrier>) -> Self {
        Self { carrier, ..self }
    }

    pub fn seeks_residue(&self) -> bool {
        self.seeks_residue.load(Ordering::Relaxed)
    }

    /// Where programs run. The test's own folder exists only on some nodes.
    pub fn folder(&self) -> Option<&Path> {
        let own = self.job.test.folder.as_path();
        self.job.folder.as_deref().or_else(|| insitu_process::can_enter(own).then_some(own))
    }

    /// Finds one of the test's files.
    pub fn file(&self, path: impl AsRef<Path>) -> PathBuf {
        self.job.folder.as_ref().unwrap_or(&self.job.test.folder).join(path)
    }

    pub fn regex(&self, pattern: String) -> Result<Arc<Regex>, StepError> {
        let mut patterns = lock(&self.patterns);
        if let Some(known) = patterns.get(&pattern) {
            return Ok(known.clone());
        }
        let regex = Regex::new(&pattern).map_err(|error| {
            StepError::error(format!("cannot use a regular expression: {error}"))
        })?;
        if patterns.len() == MAX_PATTERNS {
            patterns.clear();
        }
        Ok(patterns.entry(pattern).or_insert(Arc::new(regex)).clone())
    }
}
