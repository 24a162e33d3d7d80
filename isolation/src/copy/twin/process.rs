//! Reads from `/proc` how a live process was started. All of this blocks.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use procfs::process::{FDPermissions, FDTarget, Process};

use super::{LiveProgram, TwinError, environment, memory::Memory};
use crate::seal::{Account, Original, is_database, is_log, is_special};

/// nginx puts its whole command line after this.
const NGINX_TITLE: &str = "nginx: master process ";

const MAX_STORE_FILES: usize = 1000;
const MAX_STORE_BYTES: u64 = 64 << 20;

/// What the system file gives in place of what cannot be read.
#[derive(Clone, Copy)]
pub(super) struct Given {
    pub command: bool,
    pub environment: bool,
}

pub(super) fn read(process: u32, given: Given) -> Result<LiveProgram, TwinError> {
    let entry = |name| PathBuf::from(format!("/proc/{process}/{name}"));
    let unreadable = |source| TwinError::Unreadable { process, source };
    let file = entry("exe").read_link().map_err(unreadable)?;
    if let Some(replaced) = file.to_str().and_then(|name| name.strip_suffix(" (deleted)")) {
        return Err(TwinError::Changed(replaced.into()));
    }
    let mut folder = entry("cwd").read_link().map_err(unreadable)?;
    if !is_same_file(&entry("exe"), &file) {
        return Err(TwinError::OtherRoot);
    }
    if !is_same_file(&entry("cwd"), &folder) {
        return Err(TwinError::Changed(folder));
    }

    let line = fs::read(entry("cmdline")).map_err(unreadable)?;
    let mut arguments: Vec<OsString> =
        line.strip_suffix(&[0]).unwrap_or(&line).split(|&byte| byte == 0).map(os).collect();
    let of_nginx = arguments.first().and_then(|title| title.to_str()?.strip_prefix(NGINX_TITLE));
    let of_nginx = of_nginx.map(|line| nginx_arguments(line.trim_end()));
    let environment = match environment::of(process).map_err(unreadable)? {
        Some(environment) => environment,
        // nginx gives its workers none of it anyway.
        None if given.environment || of_nginx.is_some() => Vec::new(),
        None => return Err(TwinError::NoEnvironment),
    };
    let variable = |name: &str| environment.iter().find(|it| it.0 == name).map(|it| &it.1);

    let first_folder = variable("PWD").map(Path::new);
    let is_readable = |folder: &Path| is_intact(&arguments, &file, folder, variable("PATH"));
    if !(given.command || is_readable(&folder) || first_folder.is_some_and(is_readable)) {
        let recovered = of_nginx.or_else(|| Memory::of(process)?.python_arguments());
        arguments = recovered.ok_or(TwinError::NoCommand)?;
    }
    if !given.command && variable("LISTEN_FDS").is_some() {
        return Err(TwinError::SocketActivated);
    }
    // A program may change its folder after it has started, and the shell has noted the first.
    let found_in = |folder: &Path| {
        arguments
            .iter()
            .map(Path::new)
            .filter(|it| it.is_relative() && folder.join(it).exists())
            .count()
    };
    if let Some(first) = first_folder.filter(|it| found_in(it) > found_in(&folder)) {
        folder = first.into();
    }

    let account =
        Some(account_of(process)?).filter(|it| it.user != rustix::process::geteuid().as_raw());
    let original = Original { arguments, environment, account };
    Ok(LiveProgram { file, folder, original, volumes: Vec::new() })
}

pub(super) fn os(bytes: &[u8]) -> OsString {
    OsStr::from_bytes(bytes).into()
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let [one, other] =
        [one, other].map(|path| fs::metadata(path).map(|it| (it.dev(), it.ino())).ok());
    one.is_some() && one == other
}

/// Whether the command line still starts with a name of the program, and not with a title.
fn is_intact(arguments: &[OsString], file: &Path, folder: &Path, path: Option<&OsString>) -> bool {
    let Some(name) = arguments.first().map(Path::new) else { return false };
    let is_padded = arguments.iter().rev().take_while(|word| word.is_empty()).count() > 1;
    let paths = path.cloned().into_iter().chain(env::var_os("PATH"));
    let mut places: Vec<_> =
        paths.flat_map(|it| env::split_paths(&it).collect::<Vec<_>>()).collect();
    places.push(folder.into());
    // A title may end with a path, as nginx's does.
    let is_title = name.as_os_str().as_bytes().windows(2).any(|pair| pair == b": ");
    !(is_padded || is_title)
        && (name.file_name() == file.file_name()
            || places.iter().any(|place| is_same_file(&place.join(name), file)))
}

/// The title has spaces between the arguments, and also within an option's value.
fn nginx_arguments(line: &str) -> Vec<OsString> {
    let mut options = line.split(" -");
    let mut arguments = Vec::from_iter(options.next().map(OsString::from));
    for option in options {
        let (name, value) = option.split_once(' ').map_or((option, None), |(a, b)| (a, Some(b)));
        arguments.extend([format!("-{name}").into()].into_iter().chain(value.map(Into::into)));
    }
    arguments
}

pub(super) fn account_of(process: u32) -> Result<Account, TwinError> {
    let status = Process::new(process.cast_signed()).and_then(|it| it.status());
    let status = status
        .map_err(|error| TwinError::Unreadable { process, source: std::io::Error::other(error) })?;
    Ok(Account { user: status.euid, group: status.egid, groups: status.groups })
}

/// The files that these processes have open to write, as they see them, and apart from those, their logs.
pub(super) fn written_files(family: &[u32]) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let mut written = Vec::new();
    for process in family {
        let descriptors = Process::new(process.cast_signed()).and_then(|it| it.fd());
        written.extend(descriptors.into_iter().flatten().flatten().filter_map(|open| {
            let may_write = open.fd > 2 && open.mode().contains(FDPermissions::WRITE);
            let file = fs::metadata(format!("/proc/{process}/fd/{}", open.fd)).ok()?;
            let FDTarget::Path(path) = open.target else { return None };
            let is_data = file.is_file() && file.nlink() > 0 && !is_special(&path);
            (may_write && is_data).then_some(path)
        }));
    }
    written.sort();
    written.dedup();
    written.into_iter().partition(|path| !is_log(path))
}

/// A store's files may have to fit together, as an index does with its segments. So where an open file
/// has a small folder of files around it, that folder takes its place.
pub(super) fn with_their_folders(files: Vec<PathBuf>, process: u32, own: &Path) -> Vec<PathBuf> {
    let seen = |path: &Path| PathBuf::from(format!("/proc/{process}/root{}", path.display()));
    let size = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry.ok().filter(|it| it.file_type().is_ok_and(|it| it.is_file()))?;
        let path = entry.path();
        fs::File::open(&path)
            .ok()
            .filter(|_| !is_database(&path))?
            .metadata()
            .ok()
            .map(|it| it.len())
    };
    let is_a_store = |folder: &Path| {
        let is_public = fs::metadata(seen(folder)).is_ok_and(|it| it.mode() & 0o002 != 0);
        let entries = fs::read_dir(seen(folder)).into_iter().flatten();
        let sizes: Option<Vec<_>> = entries.take(MAX_STORE_FILES + 1).map(size).collect();
        let is_small = |it: Vec<u64>| {
            (1..=MAX_STORE_FILES).contains(&it.len()) && it.iter().sum::<u64>() <= MAX_STORE_BYTES
        };
        folder != own && !is_public && sizes.is_some_and(is_small)
    };
    let widened = |file: &PathBuf| file.parent().filter(|it| is_a_store(it)).unwrap_or(file).into();
    let mut paths: Vec<PathBuf> = files.iter().map(widened).collect();
    paths.dedup();
    paths
}
