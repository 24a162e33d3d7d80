//! Derives a system file from a Compose project, from Kubernetes manifests, or from what runs.
//!
//! Each importer fills a [`draft::Draft`], and `render` writes that. Only names, ports and health
//! paths pass from the one to the other, so that no setting's value can reach the file.

mod compose;
mod draft;
mod files;
mod kubernetes;
mod mentions;
mod probe;
mod protocol;
mod render;
mod running;
mod starter;
mod tree;

use std::{fmt, path::PathBuf, sync::Arc};

use insitu_model::Environment;

pub use self::compose::gated_in;
use self::files::Files;
pub use self::{running::from_running, starter::starter};

const PREFACE: &str = "\
# Every dependency is under `calls`, which assumes that it may be written to. `insitu discover --write`
# adds those that only code names. `insitu check` says what tests that write would need.
";

pub struct Request<'a> {
    /// Files and folders. Later Compose files override earlier ones.
    pub paths: &'a [PathBuf],
    /// Fills Compose's `${VARIABLE}`.
    pub environment: Environment<'a>,
    /// The Compose project's name, if the files do not settle it.
    pub project: Option<&'a str>,
    pub profiles: &'a [String],
    /// For manifests that name none.
    pub namespace: &'a str,
    pub gates: Option<GateSettings<'a>>,
}

/// Asks for the Compose file that puts gates in place.
pub struct GateSettings<'a> {
    /// Without any, every service that can have a gate gets one.
    pub services: &'a [String],
    /// The folder that gates share with the agent.
    pub folder: PathBuf,
    /// The agent's `UID:GID`.
    pub user: String,
}

#[derive(Debug)]
pub struct Imported {
    /// The text of the system file.
    pub system: String,
    pub gates: Option<GateFile>,
    pub files_read: Vec<PathBuf>,
    pub components: usize,
    pub dependencies: usize,
    pub tests: usize,
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub struct GateFile {
    pub path: PathBuf,
    pub text: String,
    /// Each gated service, with its gate's address.
    pub addresses: Vec<(String, String)>,
    /// Starts the project with its gates.
    pub command: String,
}

/// A file, and a line in it unless that is 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    file: Arc<str>,
    line: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}:{line}", self.file),
        }
    }
}

impl Location {
    fn of(path: &std::path::Path) -> Self {
        Self { file: path.strip_prefix(".").unwrap_or(path).to_string_lossy().into(), line: 0 }
    }

    fn at_line(&self, line: u32) -> Self {
        Self { file: self.file.clone(), line }
    }

    fn error(&self, cause: impl Into<String>) -> Error {
        Error { place: self.clone(), cause: cause.into() }
    }
}

/// It never quotes a value from the input, which might be a secret.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    place: Location,
    cause: String,
}

type Result<T> = std::result::Result<T, Error>;

pub fn import(request: &Request<'_>) -> Result<Imported> {
    let files = Files::default();
    let first = Location::of(request.paths.first().map_or("--from".as_ref(), PathBuf::as_path));
    let (mut draft, gates) = match compose::find(request, &files)? {
        Some(paths) => compose::import(&paths, request, &files)?,
        None if request.gates.is_some() => {
            return Err(first.error("gates can be put in place only for a Compose project"));
        }
        None => (kubernetes::import(request, &files)?, None),
    };
    if draft.parts.is_empty() {
        let hints: String = files.warnings().iter().map(|hint| format!("\n  {hint}")).collect();
        let cause = "found no Compose service and no Kubernetes workload that would run";
        return Err(first.error(format!("{cause}{hints}")));
    }
    draft.finish(&files);
    Ok(Imported {
        system: render::system(&draft, PREFACE),
        gates,
        files_read: files.paths(),
        components: draft.parts.len(),
        dependencies: draft.parts.iter().map(|part| part.calls.len()).sum(),
        tests: draft.parts.iter().filter(|part| part.check.is_some()).count(),
        warnings: files.warnings(),
    })
}
