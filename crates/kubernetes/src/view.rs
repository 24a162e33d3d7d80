//! Puts one target's view together from the mirrors of its namespace.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;

use crate::{
    Condition, Endpoint, Error, Kind, Memory, Obstacle, Target, View,
    mirror::{Mirror, State},
    objects::{Kinds, Object, Slice, SliceEntry},
    pods::Pods,
};

/// `None` while a kind has yet to be read.
pub(crate) fn of(
    target: &Target,
    mirrors: &BTreeMap<Kind, Mirror>,
    memory: &mut Memory,
) -> Result<Option<View>, Error> {
    let states: Vec<_> = mirrors.iter().map(|(&kind, mirror)| (kind, mirror.state())).collect();
    let mut kinds = BTreeMap::new();
    for (kind, state) in &states {
        match &**state {
            State::Unread => return Ok(None),
            State::Current(objects) => drop(kinds.insert(*kind, objects)),
            // Many operators grant no access to these, and rollouts can be followed without.
            State::Forbidden if kind.loss().is_some() => {}
            State::Forbidden => return Err(Error::Forbidden(*kind)),
            State::Lost(cause) => return Err(Error::Disconnected(*kind, cause.clone())),
        }
    }
    Ok(Some(assemble(target, &kinds, memory)))
}

fn assemble(target: &Target, kinds: &Kinds<'_>, memory: &mut Memory) -> View {
    let Target { kind, name, .. } = target;
    let mut view = View::default();
    let Some(Object::Workload(workload)) = kinds.get(kind).and_then(|all| all.get(name)) else {
        view.obstacles.push(Obstacle::pending(format!("there is no {kind} {name}")));
        return View { memory: memory.clone(), ..view };
    };
    let (pods, now) = (Pods::of(target, workload, kinds), Timestamp::now().as_second());
    let unready = workload.unready.as_ref().map(|why| format!("{kind} {name}: {why}"));
    view.obstacles.extend(unready.map(|why| match workload.has_stalled {
        false => Obstacle::pending(why),
        true => {
            let why = format!("{why}, and its progress deadline has passed");
            Obstacle { pod: None, why, condition: Condition::Crashed }
        }
    }));
    // Until the controller has seen the template, the old pods would count as the new ones.
    let known = pods.as_ref().filter(|_| workload.revision.is_some());
    view.obstacles.extend(known.into_iter().flat_map(|pods| pods.obstacles(now)));
    memory.follow_template(workload, &mut view);
    memory.follow_settings((target, workload), kinds, pods.as_ref(), now, &mut view);
    if let Some(service) = &target.service {
        let lacking = match endpoints(service, target.port.as_deref(), kinds) {
            Err(why) => Some(why.to_string()),
            Ok(serving) => {
                add_endpoints(&serving, workload.replicas, kinds, pods.as_ref(), &mut view)
            }
        };
        view.obstacles
            .extend(lacking.map(|why| Obstacle::pending(format!("Service {service}: {why}"))));
    }
    View { memory: memory.clone(), ..view }
}

/// Returns why they are not all that they should be.
fn add_endpoints(
    serving: &[(String, &SliceEntry)],
    replicas: u64,
    kinds: &Kinds<'_>,
    pods: Option<&Pods<'_>>,
    view: &mut View,
) -> Option<String> {
    let mut has_old = false;
    for (authority, entry) in serving {
        // A slice lags behind its pods.
        let pod = kinds.get(&Kind::Pod).zip(entry.pod.as_ref()).map(|(all, name)| all.get(name));
        let is_going =
            pod.is_some_and(|pod| !matches!(pod, Some(Object::Pod(pod)) if !pod.is_terminating));
        if entry.is_terminating || is_going {
            // One with the present template goes because the workload was scaled down.
            let current = pods.iter().flat_map(|pods| &pods.current);
            has_old |= !current.into_iter().any(|(name, _)| Some(*name) == entry.pod.as_ref());
        } else {
            view.endpoints
                .push(Endpoint { authority: authority.clone(), node: entry.node.clone() });
        }
    }
    view.endpoints.sort();
    view.endpoints.dedup_by(|one, other| one.authority == other.authority);
    let ready = view.endpoints.len() as u64;
    match ready < replicas {
        true => Some(format!("{ready} of {replicas} endpoints are ready")),
        false => has_old.then(|| "an old pod is terminating and still serves".into()),
    }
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

/// Each that serves, with its `host:port`.
fn endpoints<'a>(
    service: &str,
    port: Option<&str>,
    kinds: &Kinds<'a>,
) -> Result<Vec<(String, &'a SliceEntry)>, ServiceError> {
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
        endpoints.extend(slice.serving.iter().map(|entry| match slice.is_ipv6 {
            true => (format!("[{}]:{port}", entry.host), entry),
            false => (format!("{}:{port}", entry.host), entry),
        }));
    }
    Ok(endpoints)
}
