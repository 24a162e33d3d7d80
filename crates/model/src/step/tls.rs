//! The TLS settings that all protocols share.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Checker, Template};

/// How to trust a component, and how to prove who calls. A copy is reached without TLS.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tls {
    /// The authorities to trust in place of the node's: a PEM file, or a secret that holds PEM.
    pub ca: Option<Template>,
    /// The client's certificate chain: a PEM file, or a secret that holds PEM.
    pub cert: Option<Template>,
    /// The client's key: a secret that holds PEM, or a file on the node. It never travels.
    pub key: Option<Template>,
    /// The name that the server's certificate must bear, if not the address's host.
    pub server_name: Option<String>,
}

impl Tls {
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let files = self.ca.iter().chain(&self.cert).filter_map(Template::literal);
        // An absolute path refers to a file on the node, which is not uploaded.
        files
            .filter(|text| !text.contains("-----BEGIN"))
            .map(Path::new)
            .filter(|path| path.is_relative())
    }

    /// These settings, and those of `defaults` that they leave open.
    pub fn or(&self, defaults: &Self) -> Self {
        let Self { cert, key, .. } = if self.cert.is_some() { self } else { defaults };
        Self {
            ca: self.ca.as_ref().or(defaults.ca.as_ref()).cloned(),
            cert: cert.clone(),
            key: key.clone(),
            server_name: self.server_name.as_ref().or(defaults.server_name.as_ref()).cloned(),
        }
    }

    /// With each relative path made one from `folder`.
    pub fn in_folder(&self, folder: &Path) -> Self {
        let anchor = |source: &Template| match source.literal() {
            Some(path) if !path.contains("-----BEGIN") => {
                Template::data(folder.join(path).to_string_lossy())
            }
            _ => source.clone(),
        };
        let [ca, cert, key] = [&self.ca, &self.cert, &self.key].map(|it| it.as_ref().map(anchor));
        Self { ca, cert, key, server_name: self.server_name.clone() }
    }

    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        [&self.ca, &self.cert, &self.key].into_iter().flatten()
    }

    pub(crate) fn validate(&self, checker: &mut Checker) {
        if self.cert.is_some() != self.key.is_some() {
            checker.report("`cert` and `key` go together", "give both or neither");
        }
        if self.key.as_ref().is_some_and(|key| key.to_string().contains("-----BEGIN")) {
            let cause = "a key that is written here would be stored with the system";
            checker.report_at("key", cause, "write {{ secret.NAME }}");
        }
    }
}
