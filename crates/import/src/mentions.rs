//! Finds what looks like a host in a setting, a command line or a configuration file.

use std::{collections::HashSet, net::IpAddr};

/// Suffixes of setting names whose value is a host.
const HOST_WORDS: &str = "ADDR ADDRESS ADDRESSES HOST HOSTNAME HOSTS PGHOST";
/// Last words that often go with an address, but also with a mode or a switch.
const ADDRESS_WORDS: &str = "BACKEND BROKER BROKERS CONNECT DSN ENDPOINT ENDPOINTS MASTER NODES \
    PEERS REPLICAOF SEEDS SERVER SERVERS SERVICE SLAVEOF UPSTREAM URI URL URLS";
/// Last words of settings whose value often equals a service's name by chance.
const OTHER_WORDS: &str = "ADAPTER APP BUCKET CHANNEL CLIENT COMPONENT DATABASE DB DIALECT DRIVER \
    ENGINE ENV EXTENSION FEATURE GROUP ID LABEL MODE MODULE NAME NAMESPACE PGDATABASE PGUSER PLUGIN \
    PREFIX PROFILE QUEUE ROLE SCHEMA SCOPE TABLE TAG TOPIC TYPE USER USERNAME";
/// Words of settings that list who may call, or what goes past a proxy.
const CALLER_WORDS: &str = "ALLOW ALLOWED ALLOWLIST CORS NOPROXY ORIGINS TRUSTED WHITELIST";
const SECRET_ENDINGS: &str =
    "AUTH CREDENTIAL CREDENTIALS KEY PASS PASSPHRASE PASSWD PASSWORD PW PWD SALT SECRET TOKEN";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mention {
    /// In lower case.
    pub host: String,
    pub port: Option<u16>,
    pub scheme: Option<String>,
    /// It is certainly a host and not part of a password, so it may be shown.
    pub is_certain: bool,
}

impl Mention {
    pub fn is_local(&self) -> bool {
        let ip = self.host.parse::<IpAddr>();
        self.host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
    }
}

/// What a setting's name says of its value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Host,
    Address,
    Secret,
    /// It may look like an address, but is not connected to.
    NotCalled,
    Other,
    Unknown,
}

impl Kind {
    /// Takes `DB_HOST`, `--db-host` and `dbHost` alike.
    fn of(name: &str) -> Self {
        let mut spaced = String::new();
        for letter in name.chars() {
            if letter.is_ascii_uppercase() && spaced.ends_with(|c: char| c.is_ascii_lowercase()) {
                spaced.push(' ');
            }
            spaced.push(if letter.is_ascii_alphabetic() { letter } else { ' ' });
        }
        let spaced =
            spaced.to_uppercase().replace("HOST NAME", "HOST").replace("NO PROXY", "NOPROXY");
        let last = spaced.split_whitespace().next_back();
        let ends_with = |words: &str| words.split(' ').any(|word| Some(word) == last);
        let singular = last.map(|word| word.strip_suffix('S').unwrap_or(word));
        let lists_callers =
            spaced.split_whitespace().any(|word| CALLER_WORDS.split(' ').any(|it| it == word));
        let is_secret = |word: &str| SECRET_ENDINGS.split(' ').any(|end| word.ends_with(end));
        match name {
            "-h" => Self::Host,
            _ if lists_callers || singular == Some("IMAGE") => Self::NotCalled,
            _ if ends_with(HOST_WORDS) => Self::Host,
            _ if ends_with(ADDRESS_WORDS) => Self::Address,
            _ if spaced.split_whitespace().any(is_secret) => Self::Secret,
            _ if OTHER_WORDS.split(' ').any(|word| Some(word) == singular) || name.is_empty() => {
                Self::Other
            }
            _ => Self::Unknown,
        }
    }

    fn announces_address(self) -> bool {
        matches!(self, Self::Host | Self::Address)
    }
}

pub fn names_a_secret(name: &str) -> bool {
    Kind::of(name) == Kind::Secret
}

/// Each with its line, from 1. Comments are left out.
pub fn find_in_file(text: &str) -> Vec<(u32, Mention)> {
    let (mut lines, mut skipped_below) = (Vec::new(), None);
    for (number, whole) in (1..).zip(text.lines()) {
        let line = whole.split(" #").next().unwrap_or_default().trim();
        if line.is_empty() || ["#", ";", "//", "<!--"].iter().any(|it| line.starts_with(it)) {
            continue;
        }
        // In YAML, a list's items may be indented as far as its key.
        let depth = whole.len() - whole.trim_start_matches([' ', '\t', '-']).len();
        if skipped_below.is_none_or(|key| depth <= key) {
            let opens =
                line.strip_suffix([':', '[']).is_some_and(|it| Kind::of(it) == Kind::NotCalled);
            skipped_below = opens.then_some(depth);
            lines.push((number, line));
        }
    }
    // In nginx, `http://NAME` means the servers of `upstream NAME`, if there is one.
    let upstream = |line: &'_ str| {
        Some(line.strip_prefix("upstream ")?.split_once('{')?.0.trim().to_lowercase())
    };
    let upstreams: HashSet<_> = lines.iter().filter_map(|(_, line)| upstream(line)).collect();
    let in_line =
        |(number, line)| scan(Kind::Other, line, true).into_iter().map(move |it| (number, it));
    let is_group =
        |it: &Mention| it.scheme.is_some() && it.port.is_none() && upstreams.contains(&it.host);
    lines.into_iter().flat_map(in_line).filter(|(_, mention)| !is_group(mention)).collect()
}

/// `name` is the variable's, or empty for a command line.
pub fn find(name: &str, text: &str) -> Vec<Mention> {
    match Kind::of(name) {
        Kind::NotCalled => Vec::new(),
        kind => scan(kind, text, false),
    }
}

fn scan(kind: Kind, text: &str, is_in_file: bool) -> Vec<Mention> {
    // Such as `db` or `one:9092,two:9092`. A list of bare words is one only if the name says so.
    let is_host_list = text.chars().all(|c| in_host(c) || matches!(c, ',' | ':' | ' '))
        && (kind.announces_address() || kind == Kind::Unknown && !text.contains([' ', ',']));
    // All before it may be a user and a password.
    let last_at = text.rfind('@');
    let (mut found, mut previous, mut previous_label, mut offset) =
        (Vec::new(), "", Kind::Other, 0);
    while let Some(mut start) = text[offset..].find(in_host).map(|skipped| offset + skipped) {
        let gap = &text[offset..start];
        let is_url = gap == "://" || gap == ":///" && previous == "dns";
        let scheme = is_url.then(|| previous.to_lowercase());
        let label = match gap {
            _ if is_url || gap == ":" && previous_label == Kind::NotCalled => previous_label,
            _ if gap.chars().all(|c| "=:\"' \t".contains(c)) => Kind::of(previous),
            // Its later items, and the first one after a bracket.
            _ if previous_label == Kind::NotCalled
                && gap.contains(',')
                && !is_key(&text[start..]) =>
            {
                previous_label
            }
            _ if gap.contains('[') && Kind::of(previous) == Kind::NotCalled => Kind::NotCalled,
            _ => Kind::Other,
        };
        // A file's `backend: redis` or `service: web` names a kind or a section as often as a host.
        let is_vague = is_in_file && label == Kind::Address && previous != "server";
        if is_url {
            start += credentials(&text[start..]).unwrap_or(0);
        }
        let word = text[start..].split(|c| !in_host(c)).next().unwrap_or_default();
        (previous, previous_label, offset) = (word, label, start + word.len());
        let (after, port) = (&text[offset..], port(&text[offset..]));
        let is_listed = is_host_list && gap != ":" && (port.is_some() || !after.starts_with(':'));
        let is_announced = label.announces_address() && !is_vague;
        let is_candidate = is_url || is_listed || is_announced || gap == "@" || port.is_some();
        let is_secret = kind == Kind::Secret || label == Kind::Secret;
        if after.starts_with("://")
            || label == Kind::NotCalled
            || is_secret && !is_url && port.is_none()
        {
            continue;
        }
        if is_candidate || word.parse::<IpAddr>().is_ok() {
            let is_host = is_url
                || is_listed && kind == Kind::Host
                || port.is_some() && (is_announced || is_listed && kind == Kind::Address);
            found.extend(mention(
                word,
                port,
                scheme,
                is_host && !is_secret && last_at < Some(start),
            ));
        }
    }
    found
}

/// Whether the text starts with the next key of a map, as in `url: ` or `url":`.
fn is_key(text: &str) -> bool {
    let after = text.trim_start_matches(in_host);
    [": ", "\":", "="].iter().any(|it| after.starts_with(it))
}

fn in_host(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_' | '.')
}

fn mention(
    host: &str,
    port: Option<u16>,
    scheme: Option<String>,
    is_certain: bool,
) -> Option<Mention> {
    let host = host.trim_end_matches('.').to_lowercase();
    let is_name = host.starts_with(|c: char| c.is_ascii_alphanumeric())
        && host.len() <= 253
        && (host.contains(|c: char| c.is_ascii_alphabetic()) || host.parse::<IpAddr>().is_ok());
    let is_file = matches!(scheme.as_deref(), Some("file" | "sqlite" | "unix"));
    (is_name && !is_file).then_some(Mention { host, port, scheme, is_certain })
}

/// Reads `:5432` from the start of the text.
fn port(text: &str) -> Option<u16> {
    text.strip_prefix(':')?.split(|c| !in_host(c)).next()?.parse().ok()
}

/// The length of `user:password@` at the start of what follows `://`. People leave `@` and `/` in
/// passwords unescaped, so this goes to the last `@` that cannot belong to a path or another URL.
fn credentials(rest: &str) -> Option<usize> {
    let url = rest.split("://").next()?.split(char::is_whitespace).next()?;
    let (before, _) = url.rsplit_once('@')?;
    let has_path = before.split_once('/').is_some_and(|(authority, _)| {
        !authority.contains('@')
            && authority.split_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok())
    });
    (!has_path).then_some(before.len() + 1)
}
