//! A component's address and first test, from its probes and its Services.

use super::services::{Route, container_port};
use crate::{
    Location, Result,
    draft::{Check, DraftComponent, Watch, Workload},
    probe::Probe,
    protocol,
    tree::Node,
};

/// What a container's probe says of one of its ports.
struct Probed {
    port: u16,
    scheme: Option<&'static str>,
    /// If a test can make the same request.
    probe: Option<Probe>,
    is_readiness: bool,
    place: Location,
}

/// `workload` is given if it is of a kind that can be watched.
pub fn describe(
    part: &mut DraftComponent,
    workload: Option<Workload>,
    containers: &[&Node],
    routes: &[Route<'_>],
) -> Result<()> {
    let mut probes = Vec::new();
    for key in ["readinessProbe", "livenessProbe", "startupProbe"] {
        for &container in containers {
            let Some(probe) = container.at(key) else { continue };
            probes.extend(read(probe, container, key == "readinessProbe")?);
        }
    }
    probes.sort_by_key(|probed| probed.probe.is_none());
    let probed = probes.iter().find_map(|probed| {
        Some((routes.iter().find(|route| route.target == probed.port)?, Some(probed)))
    });
    let chosen = probed.or(routes.first().map(|route| (route, None)));
    let service = chosen.map(|(route, _)| (route.service.name.clone(), route.port));
    part.watch = workload.clone().map(|workload| Watch::Kubernetes { workload, service });
    let Some((route, probed)) = chosen else {
        part.notes.push("No Service leads to a TCP port of it, so it has no address.".into());
        part.check = workload.map(|workload| (Check::Rollout(workload), part.place.clone()));
        return Ok(());
    };
    let declared = probed.and_then(|it| it.scheme).or(route.declared);
    let (scheme, _) = protocol::of(route.target, declared, None);
    part.address = Some(format!("{scheme}://{}", route.authority()));
    // Only ready pods are endpoints, so a connection carries the verdict of any readiness probe.
    part.check = Some(match probed {
        Some(Probed { probe: Some(probe), is_readiness, place, .. }) => {
            part.ready = probe.ready_path().filter(|_| *is_readiness);
            (Check::Probe(probe.request.clone()), place.clone())
        }
        _ => (Check::Connects, route.service.node.place.clone()),
    });
    Ok(())
}

fn read(node: &Node, container: &Node, is_readiness: bool) -> Result<Option<Probed>> {
    let port = |key: &str| match node.at(key) {
        Some(port) => container_port(port, [container]),
        None => Ok(None),
    };
    let (port, scheme, probe) = if let Some(port) = port("httpGet.port")? {
        // The kubelet accepts any certificate, which a test never does. Headers may hold a secret.
        let is_tls = node.text_at("httpGet.scheme") == Some("HTTPS");
        let is_plain = !is_tls && node.items_at("httpGet.httpHeaders").is_empty();
        let probe = Probe::http(port, node.text_at("httpGet.path").unwrap_or("/"), true);
        let probe = probe.filter(|_| is_plain && node.text_at("httpGet.host").is_none());
        (port, Some(if is_tls { "https" } else { "http" }), probe)
    } else if let Some(port) = port("grpc.port")? {
        (port, Some("grpc"), Probe::grpc(port, node.text_at("grpc.service")))
    } else if let Some(port) = port("tcpSocket.port")? {
        (port, None, None)
    } else {
        let words: Vec<_> = node.items_at("exec.command").iter().filter_map(Node::text).collect();
        let Some(probe) = Probe::from_command(&words, "localhost") else { return Ok(None) };
        (probe.port, Some(probe.scheme()), Some(probe))
    };
    Ok(Some(Probed { port, scheme, probe, is_readiness, place: node.place.clone() }))
}
