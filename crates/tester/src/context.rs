//! What all steps of one job share.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use http::HeaderValue;
use insitu_model::{Secrets, step::Tls, tag::Carrier};
use regex::Regex;
use rustls::{ClientConfig, pki_types::CertificateDer};
use tokio::time::Instant;

use crate::{
    Host, Job,
    adapter::{CookieJar, Roots},
    check::Schemas,
    error::StepError,
    lock,
};

const MAX_PATTERNS: usize = 256;

/// The URL, the `Authorization` header and the body of a request for an OAuth2 token.
type TokenRequest = (String, Option<HeaderValue>, Bytes);
/// With the time until which it is used.
type TokenAnswer = (Result<String, StepError>, Instant);
type TlsKey = (Tls, Roots);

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
    pub tls: Mutex<Vec<(TlsKey, Arc<ClientConfig>)>>,
    pub tokens: Mutex<HashMap<TokenRequest, TokenAnswer>>,
    pub cookies: Mutex<CookieJar>,
    pub schemas: Schemas,
    /// How many steps have been taken.
    pub steps_taken: AtomicU64,
    /// The last that each component showed.
    certificates: Mutex<HashMap<String, CertificateDer<'static>>>,
    patterns: Mutex<HashMap<String, Arc<Regex>>>,
}

impl Context {
    pub fn new(job: Job, host: Arc<dyn Host>) -> Self {
        let secrets = Secrets::default();
        host.hidden_values().iter().for_each(|value| secrets.hide(value));
        Self {
            job,
            host,
            secrets,
            wrote: AtomicBool::default(),
            is_unsealed: AtomicBool::default(),
            seeks_residue: AtomicBool::default(),
            carrier: None,
            tls: Default::default(),
            tokens: Default::default(),
            cookies: Default::default(),
            schemas: Default::default(),
            steps_taken: Default::default(),
            certificates: Default::default(),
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

    pub fn note_certificate(&self, component: &str, certificate: CertificateDer<'static>) {
        lock(&self.certificates).insert(component.into(), certificate);
    }

    /// In Unix time. `None` if the component was reached without TLS.
    pub fn certificate_expiry(&self, component: &str) -> Option<i64> {
        insitu_tls::expiry(lock(&self.certificates).get(component)?)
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
