//! Services: which pods they select, at which ports, and by which names they are found.

use std::collections::HashMap;

use super::objects::Object;
use crate::{Result, protocol, tree::Node};

pub struct Service<'a> {
    pub object: &'a Object,
    /// The components behind it, by position.
    pub backends: Vec<usize>,
}

/// A TCP port of a Service, as it leads to one workload.
pub struct Route<'a> {
    pub service: &'a Object,
    pub port: u16,
    /// In the pod.
    pub target: u16,
    pub declared: Option<&'static str>,
}

impl Route<'_> {
    /// Without the cluster's domain, which every pod's resolver adds. The name of a headless
    /// Service leads straight to the pods.
    pub fn authority(&self) -> String {
        let Object { name, namespace, node, .. } = self.service;
        let is_headless = node.text_at("spec.clusterIP") == Some("None");
        format!("{name}.{namespace}.svc:{}", if is_headless { self.target } else { self.port })
    }
}

/// The selector's labels. Without any, a Service selects nothing.
pub fn selector(service: &Object) -> Vec<(&str, &str)> {
    let is_alias = service.node.text_at("spec.type") == Some("ExternalName");
    let labels = service.node.entries_at("spec.selector").filter(|_| !is_alias);
    labels.map(|(key, value)| (key, value.text().unwrap_or_default())).collect()
}

/// A port's number, or its name among these containers' ports.
pub fn container_port<'a>(
    port: &Node,
    containers: impl IntoIterator<Item = &'a Node>,
) -> Result<Option<u16>> {
    let Some(name) = port.text().filter(|text| text.contains(|c: char| c.is_ascii_alphabetic()))
    else {
        return port.port().map(Some);
    };
    let mut ports = containers.into_iter().flat_map(|container| container.items_at("ports"));
    let named = ports.find(|port| port.text_at("name") == Some(name));
    named.and_then(|port| port.at("containerPort")).map(Node::port).transpose()
}

/// A port whose `targetPort` names nothing in the pod does not lead there.
pub fn routes<'a>(service: &'a Object, containers: Option<&[&Node]>) -> Result<Vec<Route<'a>>> {
    let mut routes = Vec::new();
    for entry in service.node.items_at("spec.ports") {
        let port = entry.at("port").unwrap_or(entry).port()?;
        let target =
            match entry.at("targetPort").filter(|it| it.text() != Some("0")).zip(containers) {
                Some((target, containers)) => container_port(target, containers.iter().copied())?,
                None => Some(port),
            };
        let names =
            ["appProtocol", "name", "targetPort"].into_iter().filter_map(|key| entry.text_at(key));
        let declared = names.into_iter().find_map(|name| match name {
            "kubernetes.io/h2c" | "http2" | "tcp" => Some("tcp"),
            name => protocol::named(name),
        });
        if let Some(target) =
            target.filter(|_| entry.text_at("protocol").is_none_or(|it| it == "TCP"))
        {
            routes.push(Route { service, port, target, declared });
        }
    }
    Ok(routes)
}

pub struct Directory<'a> {
    /// By namespace and name.
    by_name: HashMap<(&'a str, &'a str), &'a Service<'a>>,
    by_ip: HashMap<&'a str, &'a Service<'a>>,
    /// By namespace: `NAME_SERVICE_HOST` and `NAME_SERVICE_PORT`.
    pub variables: HashMap<&'a str, HashMap<String, String>>,
}

impl<'a> Directory<'a> {
    pub fn new(services: &'a [Service<'a>]) -> Self {
        let (mut by_name, mut by_ip) = (HashMap::new(), HashMap::new());
        let mut variables = HashMap::<_, HashMap<_, _>>::new();
        for service in services {
            let Object { name, namespace, node, .. } = service.object;
            by_name.insert((namespace.as_str(), name.as_str()), service);
            by_ip.extend(node.text_at("spec.clusterIP").map(|ip| (ip, service)));
            let prefix = name.to_uppercase().replace('-', "_");
            let port = node.items_at("spec.ports").first().and_then(|first| first.text_at("port"));
            let known = variables.entry(namespace.as_str()).or_default();
            known.insert(format!("{prefix}_SERVICE_HOST"), name.clone());
            known.extend(port.map(|port| (format!("{prefix}_SERVICE_PORT"), port.into())));
        }
        Self { by_name, by_ip, variables }
    }

    /// Follows a pod's search path: `[POD.]SERVICE[.NAMESPACE[.svc[.DOMAIN]]]`.
    pub fn resolve(&self, host: &str, own_namespace: &str) -> Option<&'a Service<'a>> {
        let named = |namespace: &str, name: &str| {
            let by_name: &HashMap<(&str, &str), &'a Service<'a>> = &self.by_name;
            by_name.get(&(namespace, name)).copied()
        };
        // Only a headless Service has names for its pods.
        let of_pod = |namespace: &str, name: &str| {
            named(namespace, name)
                .filter(|it| it.object.node.text_at("spec.clusterIP") == Some("None"))
        };
        let labels: Vec<&str> = host.split('.').collect();
        let by_name = match labels[..] {
            [name] => named(own_namespace, name),
            [first, second] => of_pod(own_namespace, second).or_else(|| named(second, first)),
            [name, namespace, "svc", ..] => named(namespace, name),
            [_, name, namespace] | [_, name, namespace, "svc", ..] => of_pod(namespace, name),
            _ => None,
        };
        by_name.or_else(|| self.by_ip.get(host).copied())
    }
}
