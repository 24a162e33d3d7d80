//! Puts one target's view together from the mirrors of its namespace.

use std::collections::BTreeMap;

use crate::{
    Endpoint, Error, Kind, Target, View,
    mirror::{Mirror, State},
    objects::{Object, Slice},
};

type Objects = BTreeMap<String, Object>;

/// `None` while a kind has yet to be read.
pub(crate) fn of(target: &Target, mirrors: &BTreeMap<Kind, Mirror>) -> Result<Option<View>, Error> {
    let states: Vec<_> = mirrors.iter().map(|(&kind, mirror)| (kind, mirror.state())).collect();
    let mut kinds = BTreeMap::new();
    for (kind, state) in &states {
        match &**state {
            State::Unread => return Ok(None),
            State::Current(objects) => drop(kinds.insert(*kind, objects)),
            // Many operators grant no access to these, and rollouts can be followed without.
            State::Forbidden if matches!(kind, Kind::ConfigMap | Kind::Secret) => {}
            State::Forbidden => return Err(Error::Forbidden(*kind)),
            State::Lost(cause) => return Err(Error::Disconnected(*kind, cause.clone())),
        }
    }
    Ok(Some(assemble(target, &kinds)))
}

fn assemble(target: &Target, kinds: &BTreeMap<Kind, &Objects>) -> View {
    let Target { kind, name, .. } = target;
    let mut view = View { parts: BTreeMap::new(), unready: None, endpoints: Vec::new() };
    let Some(Object::Workload(workload)) = kinds.get(kind).and_then(|all| all.get(name)) else {
        return View { unready: Some(format!("there is no {kind} {name}")), ..view };
    };
    view.parts.insert("the pod template".into(), workload.template.clone());
    for (kind, name) in &workload.uses {
        let digest = match kinds.get(kind).map(|all| all.get(name)) {
            None => continue,
            Some(Some(Object::Data(digest))) => digest,
            Some(_) => "absent",
        };
        view.parts.insert(format!("{kind} {name}"), digest.into());
    }
    view.unready = workload.unready.as_ref().map(|why| format!("{kind} {name}: {why}"));
    let Some(service) = &target.service else { return view };
    let lacking = match endpoints(service, target.port.as_deref(), kinds) {
        Err(why) => Some(why.to_string()),
        Ok(endpoints) => {
            view.endpoints = endpoints;
            let (ready, replicas) = (view.endpoints.len() as u64, workload.replicas);
            (ready < replicas).then(|| format!("{ready} of {replicas} endpoints are ready"))
        }
    };
    view.unready = view.unready.or(lacking.map(|why| format!("Service {service}: {why}")));
    view
}

#[derive(Debug, thiserror::Error)]
enum ServiceError {
    #[error("it does not exist")]
    Missing,
    #[error("it has not exactly one port; name one under `port`")]
    AmbiguousPort,
    #[error("it has no port {0}")]
    NoSuchPort(String),
}

fn endpoints(
    service: &str,
    port: Option<&str>,
    kinds: &BTreeMap<Kind, &Objects>,
) -> Result<Vec<Endpoint>, ServiceError> {
    let Some(Object::Service(ports)) = kinds.get(&Kind::Service).and_then(|all| all.get(service))
    else {
        return Err(ServiceError::Missing);
    };
    // A slice has the pods' own port numbers, under the names of the Service's ports.
    let (port_name, _) = match (port, &ports[..]) {
        (None, [only]) => only,
        (None, _) => return Err(ServiceError::AmbiguousPort),
        (Some(port), _) => (ports.iter())
            .find(|(name, number)| name == port || number.to_string() == port)
            .ok_or_else(|| ServiceError::NoSuchPort(port.into()))?,
    };
    let all = kinds.get(&Kind::EndpointSlice).into_iter().flat_map(|all| all.values());
    let mut slices: Vec<&Slice> = all
        .filter_map(|object| match object {
            Object::Slice(slice) if slice.service == service => Some(slice),
            _ => None,
        })
        .collect();
    // A dual-stack Service lists each pod once for each family.
    if slices.iter().any(|slice| !slice.is_ipv6) {
        slices.retain(|slice| !slice.is_ipv6);
    }
    let mut endpoints = Vec::new();
    for slice in slices {
        let Some((_, port)) = slice.ports.iter().find(|(name, _)| name == port_name) else {
            continue;
        };
        endpoints.extend(slice.ready.iter().map(|(host, node)| Endpoint {
            authority: if slice.is_ipv6 {
                format!("[{host}]:{port}")
            } else {
                format!("{host}:{port}")
            },
            node: node.clone(),
        }));
    }
    endpoints.sort();
    endpoints.dedup_by(|one, other| one.authority == other.authority);
    Ok(endpoints)
}
