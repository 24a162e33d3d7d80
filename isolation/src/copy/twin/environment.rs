//! A live process's environment. It stays on this node, and is masked in messages.

use std::{ffi::OsString, fs, io};

use insitu_model::Secrets;

use super::{memory::Memory, process::os};
use crate::seal::Original;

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
const MIN_SECRET_CHARS: usize = 6;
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

/// Drops what a twin must not have, and has the rest masked in what it prints. Returns the passwords
/// and keys among its variables and options, which are also masked in its replies.
pub(super) fn take_over(original: &mut Original, printed: &Secrets) -> Vec<String> {
    let Original { arguments, environment, .. } = original;
    environment.retain(|(name, _)| !LEFT_OUT.iter().any(|left| name.eq_ignore_ascii_case(left)));
    let text = |word: &OsString| word.to_string_lossy().into_owned();
    let variables: Vec<_> =
        environment.iter().map(|(name, value)| (text(name), text(value))).collect();
    let is_path = |value: &str| value.split(':').all(|part| part.starts_with('/'));
    let long =
        variables.iter().filter(|(_, value)| value.len() >= MIN_MASKED_CHARS && !is_path(value));
    long.for_each(|(_, value)| printed.hide(value));

    let options = arguments.windows(2).map(|pair| {
        let (before, word) = (text(&pair[0]), text(&pair[1]));
        match word.split_once('=').filter(|_| word.starts_with('-')) {
            Some((name, value)) => (name.into(), value.into()),
            None if before.starts_with('-') && !before.contains('=') && !word.starts_with('-') => {
                (before, word)
            }
            None => (String::new(), word),
        }
    });
    let secrets = variables.iter().cloned().chain(options).filter_map(|(name, value)| {
        let login = value.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
        let password = login.and_then(|(login, _)| login.split_once(':')).map(|it| it.1.to_owned());
        let is_secret = SECRET_WORDS.iter().any(|word| name.to_uppercase().contains(word));
        // A number or a switch, as in TOKEN_LIFETIME=60, would be masked wherever it occurs.
        let is_setting =
            is_path(&value) || value.parse::<u32>().is_ok() || value.len() < MIN_SECRET_CHARS;
        password.or((is_secret && !is_setting).then_some(value)).filter(|it| !it.is_empty())
    });
    secrets.inspect(|secret| printed.hide(secret)).collect()
}
