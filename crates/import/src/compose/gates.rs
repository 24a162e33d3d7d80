//! The Compose file that puts a gate in front of each HTTP service.
//!
//! A gate takes over the service's published port. Callers get a link that resolves the service's
//! name to the gate, so that no setting has to be rewritten and the service keeps its name.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use indexmap::{IndexMap, IndexSet};
use insitu_config::yaml::scalar;

use super::{
    PublishedPort,
    calls::Use,
    load::folder_of,
    ports::Port,
    protocol_at,
    service::{Service, replicas},
};
use crate::{
    GateFile, GateSettings, Location, Request, Result, draft::DraftComponent, files::Files,
    tree::Node,
};

pub const FILE_NAME: &str = "compose.insitu.yaml";
/// The agent must reach every gate, so one that publishes nothing gets a loopback port from here on.
const FIRST_OWN_PORT: u16 = 18100;

/// By the service's position.
pub type Gates = IndexMap<usize, Gate>;

pub struct Gate {
    /// Where both the service and its gate listen.
    port: u16,
    published: Vec<Port>,
    /// The services that are linked to it, each with its own names for the service.
    callers: IndexMap<usize, IndexSet<String>>,
}

impl Gate {
    pub fn published_port(&self) -> PublishedPort {
        Some((self.port, self.published.iter().find_map(Port::authority)?))
    }
}

pub fn choose(
    services: &[Service<'_>],
    uses: &[Vec<Use>],
    model: &Node,
    settings: &GateSettings<'_>,
    source: &Location,
    files: &Files,
) -> Result<Gates> {
    let names = || services.iter().map(|service| service.name);
    if let Some(unknown) = settings.services.iter().find(|name| !names().any(|it| it == *name)) {
        let remedy = insitu_model::suggest(unknown, names());
        return Err(source.error(format!("no active service is named `{unknown}`; {remedy}")));
    }
    let all_ports = services.iter().flat_map(|service| &service.ports);
    let taken: HashSet<u16> = all_ports.filter_map(Port::fixed).collect();
    let mut free = (FIRST_OWN_PORT..=u16::MAX).filter(|port| !taken.contains(port));
    let mut gates = Gates::new();
    for (index, (service, uses)) in services.iter().zip(uses).enumerate() {
        let is_named = settings.services.iter().any(|name| name == service.name);
        if !is_named && !settings.services.is_empty() {
            continue;
        }
        let port = match http_port(service, uses, model) {
            Ok(port) => port,
            Err(why) => {
                let message = format!("{} gets no gate: {why}", service.name);
                if is_named {
                    return Err(service.node.place.error(message));
                }
                files.warn(&service.node.place, message);
                continue;
            }
        };
        let moved = service.ports.iter().filter(|it| it.is_tcp() && it.target == port);
        let mut published: Vec<_> = moved.cloned().collect();
        if published.iter().all(|it| it.fixed().is_none()) {
            let (ip, own) = (Some([127, 0, 0, 1].into()), free.next().map(|own| own..=own));
            published.push(Port { ip, published: own, target: port, protocol: "tcp".into() });
        }
        let callers = callers(service, port, uses, services, files);
        gates.insert(index, Gate { port, published, callers });
    }
    if gates.is_empty() {
        return Err(source.error("no service can have a gate; `--gates NAME` says why for one"));
    }
    Ok(gates)
}

fn http_port(
    service: &Service<'_>,
    uses: &[Use],
    model: &Node,
) -> std::result::Result<u16, &'static str> {
    let is_internal = |name: &&str| {
        model.get("networks").and_then(|all| all.get(name)?.flag_at("internal")) == Some(true)
    };
    let mut ports = service.listening().into_iter().chain(uses.iter().filter_map(|it| it.port));
    let is_http = |&port: &u16| {
        let (scheme, is_sure) = protocol_at(service, port, uses);
        let is_called_so = uses.iter().any(|it| it.port == Some(port) && it.scheme == Some("http"));
        is_sure || scheme == "grpc" || scheme == "http" && is_called_so
    };
    if replicas(service.node) > 1 {
        Err("each of its replicas would need one")
    } else if service.networks().iter().all(is_internal) {
        Err("it is on no network from which a port can be published")
    } else if model.get("services").and_then(|all| all.get(&gate_name(service))).is_some() {
        Err("the gate's name is taken by another service")
    } else {
        ports.find(is_http).ok_or(
            "nothing shows that a port of it speaks plain HTTP or gRPC (`app_protocol` would)",
        )
    }
}

/// A link sends every port to the gate, so a caller that may use another port gets no link.
fn callers(
    service: &Service<'_>,
    port: u16,
    uses: &[Use],
    services: &[Service<'_>],
    files: &Files,
) -> IndexMap<usize, IndexSet<String>> {
    let mut ports = service.listening().into_iter().chain(uses.iter().filter_map(|it| it.port));
    let has_one_port = ports.all(|other| other == port);
    let mut by_caller = IndexMap::<usize, Vec<&Use>>::new();
    uses.iter().for_each(|it| by_caller.entry(it.caller).or_default().push(it));
    let linked = by_caller.into_iter().filter_map(|(index, uses)| {
        let caller = &services[index];
        let mut named = uses.iter().filter(|it| it.host.is_some()).peekable();
        let names_port = named.peek().is_some() && named.all(|it| it.port == Some(port));
        let hosts = uses.iter().filter_map(|it| it.host.clone());
        let hosts: IndexSet<_> = hosts.chain([service.name.into()]).collect();
        let why = if !caller.shares_network_with(service) {
            "they share no network"
        } else if !has_one_port && !names_port {
            "it may use another port"
        } else if hosts.iter().any(|host| host.parse::<std::net::IpAddr>().is_ok()) {
            "it uses an IP address"
        } else {
            return Some((index, hosts));
        };
        let message = format!("{} goes past the gate of {}: {why}", caller.name, service.name);
        files.warn(&caller.node.place, message);
        None
    });
    linked.collect()
}

fn gate_name(service: &Service<'_>) -> String {
    format!("{}-gate", service.name)
}

fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| literal(item.as_ref())).collect();
    format!("[{}]", items.join(", "))
}

fn literal(text: &str) -> String {
    scalar(&text.replace('$', "$$"))
}

pub fn file(
    gates: &Gates,
    services: &[Service<'_>],
    settings: &GateSettings<'_>,
    parts: &[DraftComponent],
    paths: &[PathBuf],
    request: &Request<'_>,
) -> GateFile {
    let mut links = vec![(Vec::new(), Vec::new()); services.len()];
    for (&index, gate) in gates {
        let name = gate_name(&services[index]);
        for (&caller, hosts) in &gate.callers {
            links[caller].0.extend(hosts.iter().map(|host| format!("{name}:{host}")));
            links[caller].1.push(name.clone());
        }
    }
    let mut text = String::from(
        "# Puts insitu's gates in front of HTTP services. It needs Compose 2.24.4 or later.\n\
         # While the gates run, every `docker compose up` needs this file too: see COMPOSE_FILE.\n\
         services:\n",
    );
    for (index, (service, (aliases, awaited))) in services.iter().zip(links).enumerate() {
        let gate = gates.get(&index);
        let mut keys = String::new();
        if let Some(gate) =
            gate.filter(|gate| gate.published.iter().any(|it| service.ports.contains(it)))
        {
            let kept = service.ports.iter().filter(|port| !gate.published.contains(port));
            keys += &format!("    ports: !override {}\n", list(kept.map(Port::short_form)));
        }
        if !aliases.is_empty() {
            keys += &format!(
                "    external_links: {}\n    depends_on: {}\n",
                list(aliases),
                list(awaited)
            );
        }
        if !keys.is_empty() {
            text += &format!("  {}:\n{keys}", scalar(service.name));
        }
        text.extend(gate.map(|gate| gate_service(service, gate, settings)));
    }
    let path = paths.first().map_or(Path::new(""), |first| folder_of(first)).join(FILE_NAME);
    let gated = gates.keys().filter_map(|&index| parts.get(index));
    let addresses =
        gated.filter_map(|part| Some((part.name.clone(), part.address.clone()?))).collect();
    GateFile { command: command(paths, &path, request), path, text, addresses }
}

fn gate_service(service: &Service<'_>, gate: &Gate, settings: &GateSettings<'_>) -> String {
    let (name, port) = (service.name, gate.port);
    let (listen, upstream) = (format!("0.0.0.0:{port}"), format!("http://{name}:{port}"));
    let profiles: Vec<_> =
        service.node.items_at("profiles").iter().filter_map(Node::text).collect();
    let keys = [
        ("image", "${INSITU_IMAGE:-insitu}".into()),
        // A proxy in another container must keep its forwarding headers.
        (
            "command",
            list([
                "gate",
                name,
                "--listen",
                &listen,
                "--upstream",
                &upstream,
                "--trusted-proxy",
                "private",
            ]),
        ),
        ("user", literal(&settings.user)),
        ("environment", "{ INSITU_HOME: /insitu }".into()),
        ("volumes", list([format!("{}:/insitu/gates", settings.folder.display())])),
        ("ports", list(gate.published.iter().map(Port::short_form))),
        ("networks", list(service.networks())),
        ("profiles", list(profiles)),
        ("restart", "unless-stopped".into()),
        ("stop_grace_period", "35s".into()),
    ];
    let keys = keys.iter().filter(|(_, value)| value != "[]");
    let keys: String = keys.map(|(key, value)| format!("    {key}: {value}\n")).collect();
    format!("  {}:\n{keys}", scalar(&gate_name(service)))
}

fn command(paths: &[PathBuf], own: &Path, request: &Request<'_>) -> String {
    let files = paths.iter().map(PathBuf::as_path).chain([own]);
    let options = (files.map(|path| ("-f", Location::of(path).to_string())))
        .chain(request.project.map(|name| ("-p", name.into())))
        .chain(request.profiles.iter().map(|name| ("--profile", name.clone())));
    let options: String = options
        .map(|(option, value)| {
            format!(" {option} {}", shlex::try_quote(&value).unwrap_or_default())
        })
        .collect();
    format!("docker compose{options} up -d")
}

/// The services that have a gate in an earlier [`file`].
pub fn gated_in(text: &str) -> Vec<String> {
    let root = insitu_config::yaml::parse(text).ok().and_then(|mut documents| documents.pop());
    let services =
        root.iter().flat_map(|root| root.entries()).filter(|(key, ..)| *key == "services");
    let names = services.flat_map(|(.., services)| services.entries()).map(|(name, ..)| name);
    names.filter_map(|name| name.strip_suffix("-gate")).map(String::from).collect()
}
