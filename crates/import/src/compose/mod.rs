//! Turns a Compose project into a draft, for an agent on the engine's machine.

mod calls;
mod duplicate;
mod gates;
mod load;
mod merge;
mod mounts;
mod ports;
mod service;
mod variables;

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

pub use self::gates::gated_in;
use self::{
    calls::Use,
    load::{Loader, dot_env, folder_of},
    service::{Service, replicas},
    variables::{Lookup, interpolate},
};
use super::{
    GateFile, Location, Request, Result,
    draft::{Check, Draft, DraftComponent, State, Watch},
    files::Files,
    protocol,
    tree::{self, Node, Value},
};

/// In Compose's order of preference.
const MAIN_FILES: [&str; 4] =
    ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"];
const OVERRIDE_FILES: [&str; 4] = [
    "compose.override.yml",
    "compose.override.yaml",
    "docker-compose.override.yml",
    "docker-compose.override.yaml",
];

/// The Compose files that the request stands for, or `None` if it is not about Compose.
pub fn find(request: &Request<'_>, files: &Files) -> Result<Option<Vec<PathBuf>>> {
    let existing = |folder: &Path, names: [&str; 4]| {
        names.into_iter().map(|name| folder.join(name)).find(|path| path.is_file())
    };
    let with_override = |main: PathBuf| {
        let later = existing(folder_of(&main), OVERRIDE_FILES);
        [main].into_iter().chain(later).collect()
    };
    Ok(match request.paths {
        [folder] if folder.is_dir() => {
            let shell = |name: &str| from_shell(request, name);
            let variables = dot_env(folder, &shell, files)?;
            let listed = shell("COMPOSE_FILE").or_else(|| variables.get("COMPOSE_FILE").cloned());
            match listed.as_ref().and_then(Node::text).filter(|list| !list.is_empty()) {
                Some(list) => {
                    let files = list.split(':').map(|file| folder.join(file));
                    // Gates are put in front of the project as it is without them.
                    Some(
                        files
                            .filter(|it| request.gates.is_none() || !it.ends_with(gates::FILE_NAME))
                            .collect(),
                    )
                }
                None => existing(folder, MAIN_FILES).map(with_override),
            }
        }
        [file] if MAIN_FILES.iter().any(|name| file.ends_with(name)) => {
            Some(with_override(file.clone()))
        }
        [file, ..] if !file.is_dir() => {
            let is_compose = |top: &Node| {
                top.get("kind").is_none() && top.get("services").or(top.get("include")).is_some()
            };
            tree::parse(file, files)?.iter().any(is_compose).then(|| request.paths.to_vec())
        }
        _ => None,
    })
}

fn from_shell(request: &Request<'_>, name: &str) -> Option<Node> {
    let value = (request.environment)(name)?;
    Some(Node::new(Value::Text(value), &Location::of("the environment".as_ref())))
}

pub fn import(
    paths: &[PathBuf],
    request: &Request<'_>,
    files: &Files,
) -> Result<(Draft, Option<GateFile>)> {
    let first = paths.first().map_or(Path::new(""), PathBuf::as_path);
    let (folder, source) = (folder_of(first), Location::of(first));
    let shell = |name: &str| from_shell(request, name);
    let variables = dot_env(folder, &shell, files)?;
    let given = |name: &str| shell(name).or_else(|| variables.get(name).cloned());
    let project = project_name(paths, request, &given, files)?;
    let lookup = |name: &str| match name {
        "COMPOSE_PROJECT_NAME" => Some(Node::new(Value::Text(project.clone()), &source)),
        _ => given(name),
    };
    let model = Loader { files, folder, lookup: &lookup, depth: 0 }.load(paths)?;
    let services = active_services(&model, request, &lookup, files)?;

    let mut parts: Vec<_> =
        services.iter().map(|it| DraftComponent::new(it.name, &it.node.place)).collect();
    let uses = calls::find(&services, &project, &model, &mut parts, files)?;
    let gates = match &request.gates {
        Some(settings) => gates::choose(&services, &uses, &model, settings, &source, files)?,
        None => gates::Gates::new(),
    };
    let awaited = services.iter().flat_map(|service| service.node.entries_at("depends_on"));
    let jobs: HashSet<&str> = awaited
        .filter(|(_, how)| how.text_at("condition") == Some("service_completed_successfully"))
        .map(|(name, _)| name)
        .collect();
    let called: HashSet<usize> = parts.iter().flat_map(|it| it.calls.keys().copied()).collect();
    for (index, (service, part)) in services.iter().zip(&mut parts).enumerate() {
        let published_port = match gates.get(&index) {
            Some(gate) => gate.published_port(),
            None => published_port(service, &services),
        };
        let is_job = jobs.contains(service.name) || service.looks_like_a_job();
        describe(service, &project, published_port, &uses[index], is_job, part);
        if !is_job {
            duplicate::propose(service, &project, called.contains(&index), part);
        }
    }
    let gate_file = (request.gates.as_ref())
        .map(|settings| gates::file(&gates, &services, settings, &parts, paths, request));
    Ok((Draft { name: project, source, parts }, gate_file))
}

fn project_name(
    paths: &[PathBuf],
    request: &Request<'_>,
    lookup: Lookup<'_>,
    files: &Files,
) -> Result<String> {
    let mut names = vec![paths.first().and_then(|first| folder_name(folder_of(first)))];
    for path in paths {
        for mut name in tree::parse(path, files)?.iter().filter_map(|top| top.at("name").cloned()) {
            interpolate(&mut name, lookup, files)?;
            names.push(name.text().map(String::from));
        }
    }
    names.push(lookup("COMPOSE_PROJECT_NAME").and_then(|name| name.text().map(String::from)));
    names.push(request.project.map(String::from));
    let name = names.into_iter().flatten().rfind(|name| !name.is_empty()).unwrap_or_default();
    let name =
        name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c), "");
    match name.trim_start_matches(['-', '_']) {
        "" => {
            Err(Location::of("--project".as_ref())
                .error("the project has no usable name; give one"))
        }
        name => Ok(name.into()),
    }
}

/// `..` has to be resolved, but Compose names a project after a link and not its target.
fn folder_name(folder: &Path) -> Option<String> {
    let absolute = std::path::absolute(folder.join(".")).ok()?;
    let named = if absolute.ends_with("..") { absolute.canonicalize().ok()? } else { absolute };
    Some(named.file_name()?.to_string_lossy().into())
}

fn active_services<'a>(
    model: &'a Node,
    request: &Request<'_>,
    lookup: Lookup<'_>,
    files: &Files,
) -> Result<Vec<Service<'a>>> {
    let listed = lookup("COMPOSE_PROFILES").filter(|_| request.profiles.is_empty());
    let listed =
        listed.iter().filter_map(Node::text).flat_map(|list| list.split(',')).map(str::trim);
    let active: HashSet<&str> = listed.chain(request.profiles.iter().map(String::as_str)).collect();
    let mut services = Vec::new();
    for (name, node) in model.entries_at("services") {
        let profiles: Vec<_> = node.items_at("profiles").iter().filter_map(Node::text).collect();
        let is_active = active.contains("*") || profiles.iter().any(|it| active.contains(it));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        {
            return Err(node
                .place
                .error("a service's name has only letters, digits, `.`, `_` and `-`"));
        } else if let Some(profile) = profiles.first().filter(|_| !is_active) {
            files.warn(
                &node.place,
                format!("{name} is left out; `--profile {profile}` takes it in"),
            );
        } else if replicas(node) == 0 {
            files.warn(&node.place, format!("{name} is left out, as it has no replicas"));
        } else {
            services.push(Service::new(name, node, lookup, files)?);
        }
    }
    Ok(services)
}

/// A port inside the container, and the `host:port` that leads to it from the engine's machine.
type PublishedPort = Option<(u16, String)>;

fn published_port(service: &Service<'_>, services: &[Service<'_>]) -> PublishedPort {
    let owner = service.network_owner().and_then(|name| services.iter().find(|it| it.name == name));
    let mut published = HashMap::new();
    for port in owner.unwrap_or(service).ports.iter().rev() {
        published.extend(port.authority().map(|authority| (port.target, authority)));
    }
    service.listening().into_iter().find_map(|port| match service.is_on_host_network() {
        true => Some((port, format!("127.0.0.1:{port}"))),
        false => Some((port, published.remove(&port)?)),
    })
}

/// The engine accepts connections at a published port even if nothing listens behind it. So where
/// no request is known to work, the test asks the engine about the containers.
fn describe(
    service: &Service<'_>,
    project: &str,
    published_port: PublishedPort,
    uses: &[Use],
    is_job: bool,
    part: &mut DraftComponent,
) {
    part.watch = Some(Watch::Compose { project: project.into(), service: service.name.into() });
    let (mut probe, mut takes_get) = (None, false);
    if let Some((port, authority)) = published_port {
        let scheme;
        (scheme, takes_get) = protocol_at(service, port, uses);
        part.address = Some(format!("{scheme}://{authority}"));
        probe = service.probe.as_ref().filter(|probe| probe.port == port);
        part.ready = probe.and_then(|probe| probe.ready_path());
    } else {
        part.notes.push("It publishes no fixed port, so it has no address.".into());
    }
    let engine =
        |state| Check::Engine { project: project.into(), service: service.name.into(), state };
    let health_check = service.health_check();
    let check = match (probe, health_check) {
        _ if is_job => engine(State::Completed),
        (Some(probe), _) => Check::Probe(probe.request.clone()),
        (None, Some(_)) => {
            engine(State::Healthy { within_seconds: service.seconds_until_healthy() })
        }
        (None, None) if takes_get => Check::Answers,
        (None, None) => engine(State::WorkloadPod),
    };
    part.check = Some((check, health_check.unwrap_or(service.node).place.clone()));
}

fn protocol_at(service: &Service<'_>, port: u16, uses: &[Use]) -> (&'static str, bool) {
    let used = uses.iter().filter(|it| it.port == Some(port)).find_map(|it| it.scheme);
    protocol::of(port, service.declared_protocol(port), used)
}
