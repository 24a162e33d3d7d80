//! Limits the programs that this process starts. Every child passes this check.

use std::{
    env,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use crate::{Error, Spec};

/// Variables that would make an allowed program load or start code of the caller's choice.
const CODE_LOADING_VARIABLES: [&str; 6] =
    ["PATH", "GCONV_PATH", "GLIBC_TUNABLES", "LOCPATH", "BASH_ENV", "ENV"];
const LOADER_PREFIX: &str = "LD_";
const IMAGE_PREFIX: &str = "docker:";

struct Allowed {
    programs: Vec<PathBuf>,
    images: Vec<String>,
}

static ALLOWED: OnceLock<Allowed> = OnceLock::new();

/// From now on only these programs start, and containers of those listed as `docker:NAME`. A bare
/// name is resolved on `PATH` here, once, so that neither an uploaded file nor a child's own `PATH`
/// can replace it. A second call changes nothing.
pub fn allow_only(listed: &[String]) -> Result<(), Error> {
    let find = |program: &String| {
        let found = if program.contains('/') {
            settled(Path::new(program)).filter(|path| path.is_file())
        } else {
            let folders = env::var_os("PATH").unwrap_or_default();
            let places = env::split_paths(&folders).filter(|folder| folder.is_absolute());
            places.filter_map(|folder| settled(&folder.join(program))).find(|path| path.is_file())
        };
        found.ok_or_else(|| Error::NoSuchProgram(program.clone()))
    };
    let programs = listed.iter().filter(|entry| !entry.starts_with(IMAGE_PREFIX));
    let programs = programs.map(find).collect::<Result<_, _>>()?;
    let images = listed.iter().filter_map(|entry| entry.strip_prefix(IMAGE_PREFIX));
    ALLOWED.get_or_init(|| Allowed { programs, images: images.map(Into::into).collect() });
    Ok(())
}

/// The file names of the allowed programs, and each `docker:NAME`. Absent without a list.
pub fn allowed_names() -> Option<impl Iterator<Item = String>> {
    let Allowed { programs, images } = ALLOWED.get()?;
    let names = programs.iter().filter_map(|path| Some(path.file_name()?.to_string_lossy().into()));
    Some(names.chain(images.iter().map(|image| format!("{IMAGE_PREFIX}{image}"))))
}

pub fn has_allow_list() -> bool {
    ALLOWED.get().is_some()
}

/// The program to start in place of this one, whose relative path starts from `folder`.
pub fn permit(program: &str, folder: &Path) -> Result<PathBuf, Error> {
    let Some(Allowed { programs: allowed, .. }) = ALLOWED.get() else { return Ok(program.into()) };
    let found = if program.contains('/') {
        let asked = settled(&folder.join(program));
        allowed.iter().find(|&path| Some(path) == asked.as_ref())
    } else {
        allowed.iter().find(|path| path.file_name().is_some_and(|name| name == program))
    };
    found.cloned().ok_or_else(|| Error::NotAllowed(program.into()))
}

/// Takes an image's name, or that of the container whose image is copied.
pub fn permit_image(name: &str) -> Result<(), Error> {
    match ALLOWED.get() {
        Some(allowed) if !allowed.images.iter().any(|image| image == name) => {
            Err(Error::NotAllowed(format!("{IMAGE_PREFIX}{name}")))
        }
        _ => Ok(()),
    }
}

/// The program that `spec` would start, if it may.
pub fn permitted_program(spec: &Spec) -> Result<PathBuf, Error> {
    let program = spec.command.first().ok_or(Error::EmptyCommand)?;
    check_environment(spec)?;
    permit(program, spec.folder.as_deref().unwrap_or(".".as_ref()))
}

pub fn check_environment(spec: &Spec) -> Result<(), Error> {
    let steers = |(name, value): &&(String, String)| {
        // The kernel gets `name=value` as one string.
        let is_special = name.contains('=') || name.starts_with(LOADER_PREFIX);
        (is_special || CODE_LOADING_VARIABLES.contains(&name.as_str()))
            && env::var(name).as_ref() != Ok(value)
    };
    match ALLOWED.get().and_then(|_| spec.env.iter().find(steers)) {
        Some((name, _)) => Err(Error::Steered(name.clone())),
        None => Ok(()),
    }
}

/// Follows links in the folder only: one file may be many programs, by the name it is called by.
fn settled(path: &Path) -> Option<PathBuf> {
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}
