//! The settings of one Compose service.

use std::{collections::HashMap, path::Path};

use indexmap::{IndexMap, IndexSet};

use super::{
    ports::{self, Port},
    variables::{Lookup, read_env_file},
};
use crate::{
    Result,
    files::Files,
    probe::Probe,
    protocol,
    tree::{Node, Value},
};

pub struct Service<'a> {
    pub name: &'a str,
    pub node: &'a Node,
    pub environment: IndexMap<String, Node>,
    pub ports: IndexSet<Port>,
    /// Its health check, if that is a plain request.
    pub probe: Option<Probe>,
    /// By port inside the container.
    app_protocols: HashMap<u16, &'static str>,
}

pub fn replicas(service: &Node) -> u32 {
    let count = service.text_at("deploy.replicas").or(service.text_at("scale"));
    count.and_then(|count| count.parse().ok()).unwrap_or(1)
}

impl<'a> Service<'a> {
    pub fn new(name: &'a str, node: &'a Node, lookup: Lookup<'_>, files: &Files) -> Result<Self> {
        let environment = environment(node, lookup, files)?;
        let (mut ports, mut app_protocols) = (IndexSet::new(), HashMap::new());
        for entry in node.items_at("ports") {
            for port in ports::parse(entry, files)? {
                let declared = entry.text_at("app_protocol").and_then(protocol::named);
                app_protocols.extend(declared.map(|scheme| (port.target, scheme)));
                ports.insert(port);
            }
        }
        let mut service = Self { name, node, environment, ports, probe: None, app_protocols };
        service.probe = service.health_check().and_then(|test| probe(test, name));
        Ok(service)
    }

    /// The `test` of a health check that is switched on.
    pub fn health_check(&self) -> Option<&'a Node> {
        let test = self.node.at("healthcheck.test")?;
        let is_off = self.node.flag_at("healthcheck.disable") == Some(true)
            || test.items().first().and_then(Node::text).is_none_or(|first| first == "NONE");
        (!is_off).then_some(test)
    }

    /// How long a new container may take to be judged: its start period, and two checks.
    pub fn seconds_until_healthy(&self) -> u64 {
        let seconds = |key: &str, default: u64| {
            let text = self.node.at("healthcheck").and_then(|check| check.text_at(key));
            let period = text.and_then(|text| text.parse::<insitu_model::Period>().ok());
            period.map_or(default, |period| period.as_secs().min(3600))
        };
        seconds("start_period", 0) + 2 * seconds("interval", 30)
    }

    /// It is told not to restart, though that is the default, and nothing says that it serves.
    pub fn looks_like_a_job(&self) -> bool {
        self.node.text_at("restart") == Some("no")
            && self.health_check().is_none()
            && self.listening().is_empty()
    }

    pub fn declared_protocol(&self, port: u16) -> Option<&'static str> {
        let probed = self.probe.as_ref().filter(|probe| probe.port == port).map(Probe::scheme);
        self.app_protocols.get(&port).copied().or(probed)
    }

    /// The TCP ports that it is known to listen on, the health check's first and then web ports.
    pub fn listening(&self) -> IndexSet<u16> {
        let published = self.ports.iter().filter(|port| port.is_tcp()).map(|port| port.target);
        let exposed = self.node.items_at("expose").iter().filter_map(Node::text);
        let exposed = exposed.filter_map(|port| port.trim_end_matches("/tcp").parse::<u16>().ok());
        let mut ports: Vec<u16> = published.chain(exposed).collect();
        ports.sort_by_key(|&port| !protocol::of(port, self.declared_protocol(port), None).1);
        self.probe.iter().map(|probe| probe.port).chain(ports).collect()
    }

    /// The service whose network stack it shares.
    pub fn network_owner(&self) -> Option<&'a str> {
        self.node.text_at("network_mode")?.strip_prefix("service:")
    }

    pub fn is_on_host_network(&self) -> bool {
        self.node.text_at("network_mode") == Some("host")
    }

    pub fn networks(&self) -> Vec<&'a str> {
        let named: Vec<_> = self.node.entries_at("networks").map(|(name, _)| name).collect();
        match (self.node.at("network_mode"), named.is_empty()) {
            (Some(_), _) => Vec::new(),
            (None, true) => vec!["default"],
            (None, false) => named,
        }
    }

    pub fn shares_network_with(&self, other: &Self) -> bool {
        let theirs = other.networks();
        self.networks().iter().any(|network| theirs.contains(network))
    }

    /// The name of its first container.
    pub fn container(&self, project: &str) -> String {
        let given = self.node.text_at("container_name").map(String::from);
        given.unwrap_or_else(|| format!("{project}-{}-1", self.name))
    }

    /// All that other containers can call it, in lower case.
    pub fn host_names(&self, project: &str) -> IndexSet<String> {
        let container = self.container(project);
        let on_networks = self.node.entries_at("networks").flat_map(|(_, network)| {
            network.items_at("aliases").iter().chain(network.at("ipv4_address"))
        });
        let others = on_networks.chain(self.node.at("hostname")).filter_map(Node::text);
        [self.name, &container].into_iter().chain(others).map(str::to_lowercase).collect()
    }

    /// Each `links` entry: the service, the name that it goes by here, and the entry.
    pub fn links(&self) -> impl Iterator<Item = (&'a str, &'a str, &'a Node)> {
        self.node.items_at("links").iter().filter_map(|link| {
            let text = link.text()?;
            let (service, alias) = text.split_once(':').unwrap_or((text, text));
            Some((service, alias, link))
        })
    }
}

/// `environment` wins over `env_file`, and a later file over an earlier one.
fn environment(node: &Node, lookup: Lookup<'_>, files: &Files) -> Result<IndexMap<String, Node>> {
    let mut variables = IndexMap::new();
    for entry in node.items_at("env_file") {
        let path = Path::new(entry.text_at("path").unwrap_or_default());
        if path.exists() {
            let raw = entry.text_at("format") == Some("raw");
            read_env_file(path, raw, lookup, &mut variables, files)?;
        } else if entry.flag_at("required") != Some(false) {
            let message = format!("{} is missing, so its addresses are not seen", path.display());
            files.warn(&entry.place, message);
        }
    }
    for (name, value) in node.entries_at("environment") {
        let value = match value.value {
            Value::Null => {
                Node { place: value.place.clone(), ..lookup(name).unwrap_or(value.clone()) }
            }
            _ => value.clone(),
        };
        files.spend(value.size(), &value.place)?;
        variables.insert(name.into(), value);
    }
    Ok(variables)
}

fn probe(test: &Node, own_name: &str) -> Option<Probe> {
    let words = test.items().iter().map(|word| word.text().filter(|_| !word.is_secret));
    match (test.text(), &words.collect::<Option<Vec<_>>>()?[..]) {
        (Some(_), [script]) | (None, ["CMD-SHELL", script]) => Probe::from_shell(script, own_name),
        (None, ["CMD", command @ ..]) => Probe::from_command(command, own_name),
        _ => None,
    }
}
