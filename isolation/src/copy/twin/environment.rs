//! A live process's environment. It stays on this node, and is masked in messages.

use std::{ffi::OsString, fs, io};

use insitu_model::Secrets;

use super::{memory::Memory, process::os};

pub(super) type Environment = Vec<(OsString, OsString)>;

/// These lead to the live process's own surroundings, which a twin must not use.
const LEFT_OUT: [&str; 9] = [
    "ALL_PROXY",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "LISTEN_FDS",
    "LISTEN_PID",
    "NOTIFY_SOCKET",
    "WATCHDOG_USEC",
];
/// A shorter value is masked only if its name says that it is secret.
const MIN_MASKED_CHARS: usize = 8;
const SECRET_WORDS: [&str; 5] = ["PASS", "SECRET", "TOKEN", "KEY", "CREDENTIAL"];

/// Absent if the process has written over it, and it cannot be found elsewhere. Blocks.
pub(super) fn of(process: u32) -> io::Result<Option<Environment>> {
    let block = fs::read(format!("/proc/{process}/environ"))?;
    let entries = block.strip_suffix(&[0]).into_iter().flat_map(|all| all.split(|&byte| byte == 0));
    let intact: Option<Environment> = entries.map(split).collect();
    Ok(intact
        .filter(|all| block.is_empty() || !all.is_empty())
        .or_else(|| Memory::of(process)?.environment()))
}

pub(super) fn split(entry: &[u8]) -> Option<(OsString, OsString)> {
    let equals = entry.iter().position(|&byte| byte == b'=').filter(|&position| position > 0)?;
    Some((os(&entry[..equals]), os(&entry[equals + 1..])))
}

/// Drops what a twin must not have, and has the rest masked.
pub(super) fn take_over(environment: &mut Environment, secrets: &Secrets) {
    environment.retain(|(name, _)| !LEFT_OUT.iter().any(|left| name.eq_ignore_ascii_case(left)));
    for (name, value) in environment.iter() {
        let (name, value) = (name.to_string_lossy().to_uppercase(), value.to_string_lossy());
        let is_secret = SECRET_WORDS.iter().any(|word| name.contains(word)) && value.len() > 2;
        let is_path = || value.split(':').all(|part| part.starts_with('/')) && !is_secret;
        if (is_secret || value.len() >= MIN_MASKED_CHARS) && !is_path() {
            secrets.hide(&value);
        }
        let login = value.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
        if let Some((_, password)) = login.and_then(|(login, _)| login.split_once(':')) {
            secrets.hide(password);
        }
    }
}
