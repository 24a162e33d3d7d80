//! Recognises health check commands that are no more than one request to the container itself.
//!
//! Any other command stays where it is: it may write, and it may hold a password.

use insitu_model::step::stray_path;

/// Options that change neither the request nor who may make it.
const CURL_FLAGS: [&str; 9] = [
    "--fail",
    "--fail-with-body",
    "--silent",
    "--show-error",
    "--location",
    "--head",
    "--include",
    "--verbose",
    "--no-progress-meter",
];
const CURL_VALUES: [&str; 6] =
    ["-o", "--output", "-m", "--max-time", "--connect-timeout", "--retry"];
const WGET_FLAGS: [&str; 5] = ["--spider", "--quiet", "--no-verbose", "-nv", "--server-response"];
const WGET_VALUES: [&str; 6] = ["-O", "--output-document", "-T", "--timeout", "-t", "--tries"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// `must_succeed` is false for `curl` without `--fail`, which takes any answer.
    Http {
        path: String,
        must_succeed: bool,
    },
    Grpc {
        service: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub port: u16,
    pub request: Request,
}

impl Probe {
    /// A query is never taken over, as that is where tokens go.
    pub fn http(port: u16, path: &str, must_succeed: bool) -> Option<Self> {
        let path = format!("/{}", path.strip_prefix('/').unwrap_or(path));
        let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.~%".contains(c));
        (is_plain && stray_path(&path).is_none())
            .then_some(Self { port, request: Request::Http { path, must_succeed } })
    }

    pub fn grpc(port: u16, service: Option<&str>) -> Option<Self> {
        let is_name =
            |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let request = Request::Grpc { service: service.map(String::from) };
        service.is_none_or(is_name).then_some(Self { port, request })
    }

    pub fn scheme(&self) -> &'static str {
        match self.request {
            Request::Http { .. } => "http",
            Request::Grpc { .. } => "grpc",
        }
    }

    /// A path that is fit for `ready`, which needs a 2xx. A probe of a page may get a redirect.
    pub fn ready_path(&self) -> Option<String> {
        let Request::Http { path, must_succeed: true } = &self.request else { return None };
        let lower = path.to_lowercase();
        let words = ["health", "ready", "readiness", "live", "ping", "status"];
        words.iter().any(|word| lower.contains(word)).then(|| path.clone())
    }

    /// `own_name` is a host by which the container may ask itself.
    pub fn from_shell(script: &str, own_name: &str) -> Option<Self> {
        let words = shlex::split(script)?;
        let mut words: Vec<&str> = words.iter().map(String::as_str).collect();
        if let [.., "||", "exit", code] = words[..]
            && code != "0"
        {
            words.truncate(words.len() - 3);
        }
        words.retain(|word| !matches!(*word, ">" | ">/dev/null" | "2>/dev/null" | "2>&1"));
        Self::from_program(&words, own_name)
    }

    pub fn from_command(words: &[&str], own_name: &str) -> Option<Self> {
        match words {
            [shell, "-c", script] if shell.ends_with("sh") => Self::from_shell(script, own_name),
            _ => Self::from_program(words, own_name),
        }
    }

    fn from_program(words: &[&str], own_name: &str) -> Option<Self> {
        let (program, arguments) = words.split_first()?;
        let (url, must_succeed) = match program.rsplit('/').next()? {
            "curl" => {
                let fails = |word: &&str| {
                    word.starts_with("--fail")
                        || word.starts_with('-') && !word.starts_with("--") && word.contains('f')
                };
                let url = sole_url(arguments, "fsSLIiv4", &CURL_FLAGS, &CURL_VALUES)?;
                (url, arguments.iter().any(fails))
            }
            "wget" => (sole_url(arguments, "qS4", &WGET_FLAGS, &WGET_VALUES)?, true),
            "grpc_health_probe" | "grpc-health-probe" => return grpc_probe(arguments, own_name),
            _ => return None,
        };
        let url = url.strip_prefix("http://").unwrap_or(url);
        let (authority, path) = url.split_once('/').unwrap_or((url, ""));
        Self::http(own_port(authority, own_name)?, path, must_succeed)
    }
}

fn own_port(authority: &str, own_name: &str) -> Option<u16> {
    let hosts = ["localhost", "127.0.0.1", "0.0.0.0", "[::1]", own_name, ""];
    hosts.into_iter().find_map(|host| match authority.strip_prefix(host)? {
        "" => Some(80),
        rest => rest.strip_prefix(':')?.parse().ok(),
    })
}

/// The one argument that is no option, provided that all options are known to be harmless.
fn sole_url<'a>(
    arguments: &[&'a str],
    letters: &str,
    flags: &[&str],
    with_value: &[&str],
) -> Option<&'a str> {
    let (mut url, mut arguments) = (None, arguments.iter().copied());
    while let Some(argument) = arguments.next() {
        if flags.contains(&argument) || argument == "/dev/null" {
            continue;
        }
        let (option, has_value) = if argument.starts_with("--") {
            argument
                .split_once('=')
                .map_or((argument.into(), false), |(name, _)| (name.into(), true))
        } else if let Some(cluster) = argument.strip_prefix('-') {
            let mut rest = cluster.trim_start_matches(|c| letters.contains(c)).chars();
            let Some(letter) = rest.next() else { continue };
            (format!("-{letter}"), rest.next().is_some())
        } else if url.replace(argument).is_some() {
            return None;
        } else {
            continue;
        };
        if !with_value.contains(&option.as_str()) || !has_value && arguments.next().is_none() {
            return None;
        }
    }
    url
}

fn grpc_probe(arguments: &[&str], own_name: &str) -> Option<Probe> {
    let (mut port, mut service, mut arguments) = (None, None, arguments.iter().copied());
    while let Some(argument) = arguments.next() {
        let option = argument.trim_start_matches('-');
        match option.split_once('=').or_else(|| Some((option, arguments.next()?)))? {
            ("addr", authority) => port = own_port(authority, own_name),
            ("service", name) => service = Some(name),
            ("connect-timeout" | "rpc-timeout", _) => {}
            _ => return None,
        }
    }
    Probe::grpc(port?, service)
}
