//! Turns Kubernetes manifests into a draft, for agents inside the cluster.

mod checks;
mod objects;
mod services;
mod settings;

use std::collections::{HashMap, HashSet};

use self::{
    objects::{Object, Objects},
    services::{Directory, Service, routes, selector},
    settings::Reader,
};
use super::{
    Location, Request, Result,
    draft::{Check, Draft, DraftComponent, Workload},
    files::Files,
    mentions,
    tree::Node,
};

const WATCHED_KINDS: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];

/// A workload, and the pod that it runs.
struct WorkloadPod<'a> {
    object: &'a Object,
    pod: &'a Node,
}

pub fn import(request: &Request<'_>, files: &Files) -> Result<Draft> {
    let objects = Objects::read(request, files)?;
    let (workloads, stopped): (Vec<_>, Vec<_>) = (objects.all())
        .filter_map(|object| running(object, files))
        .partition(|it| it.object.node.text_at("spec.replicas") != Some("0"));
    for WorkloadPod { object, .. } in &stopped {
        files.warn(
            &object.node.place,
            format!("{} is left out, as it has no replicas", object.name),
        );
    }
    let (by_label, stopped) = (Labels::of(&workloads), Labels::of(&stopped));
    let services = objects.all().filter(|object| object.kind == "Service");
    let mut services: Vec<_> =
        services.map(|object| Service { object, backends: by_label.selected_by(object) }).collect();

    let mut in_front = vec![Vec::new(); workloads.len()];
    for service in &services {
        files.spend(
            service.backends.len() * service.object.node.size(),
            &service.object.node.place,
        )?;
        service.backends.iter().for_each(|&index| in_front[index].push(service.object));
    }
    let parts = workloads.iter().zip(&in_front).map(|(it, services)| part(it, services, files));
    let mut parts = parts.collect::<Result<Vec<_>>>()?;
    let mut owners: Vec<&Object> = workloads.iter().map(|it| it.object).collect();
    for service in services.iter_mut().filter(|service| service.backends.is_empty()) {
        if stopped.selected_by(service.object).is_empty() {
            service.backends.push(parts.len());
            parts.push(external_service(service.object, files)?);
            owners.push(service.object);
        }
    }
    disambiguate(&mut parts, &owners);

    let directory = Directory::new(&services);
    for (workload, part) in workloads.iter().zip(&mut parts) {
        find_calls(workload, &objects, &directory, part, files)?;
    }
    let first = request.paths.first().cloned().unwrap_or_default();
    let name = system_name(&owners, &first);
    Ok(Draft { name, source: Location::of(&first), parts })
}

fn running<'a>(object: &'a Object, files: &Files) -> Option<WorkloadPod<'a>> {
    let Object { kind, name, node, .. } = object;
    let pod = match kind.as_str() {
        "ConfigMap" | "Secret" | "Service" => return None,
        "Job" | "CronJob" => {
            files.warn(
                &node.place,
                format!("{kind} {name} is left out, as it does not keep running"),
            );
            return None;
        }
        "Pod" => Some(node),
        _ => node.at("spec.template"),
    };
    let pod = pod.filter(|pod| !pod.items_at("spec.containers").is_empty());
    if pod.is_none() {
        files.warn(&node.place, format!("{kind} {name} is left out, as it has no containers"));
    }
    Some(WorkloadPod { object, pod: pod? })
}

/// The workloads whose pods have each label, by namespace, key and value.
struct Labels<'a>(HashMap<[&'a str; 3], HashSet<usize>>);

impl<'a> Labels<'a> {
    fn of(workloads: &[WorkloadPod<'a>]) -> Self {
        let mut labels = HashMap::<_, HashSet<_>>::new();
        for (index, WorkloadPod { object, pod }) in workloads.iter().enumerate() {
            for (key, value) in pod.entries_at("metadata.labels") {
                let label = [&object.namespace, key, value.text().unwrap_or_default()];
                labels.entry(label).or_default().insert(index);
            }
        }
        Self(labels)
    }

    fn selected_by(&self, service: &'a Object) -> Vec<usize> {
        let labels = selector(service).into_iter();
        let sets = labels.map(|(key, value)| self.0.get(&[&service.namespace, key, value]));
        let sets: Vec<_> = sets.collect::<Option<_>>().unwrap_or_default();
        let smallest = sets.iter().copied().min_by_key(|set| set.len()).into_iter().flatten();
        let mut selected: Vec<_> =
            smallest.copied().filter(|index| sets.iter().all(|set| set.contains(index))).collect();
        selected.sort_unstable();
        selected
    }
}

fn part(
    WorkloadPod { object, pod }: &WorkloadPod<'_>,
    services: &[&Object],
    files: &Files,
) -> Result<DraftComponent> {
    let Object { kind, namespace, name, node } = object;
    let mut part = DraftComponent::new(name, &node.place);
    let is_sidecar = |container: &&Node| container.text_at("restartPolicy") == Some("Always");
    let sidecars = pod.items_at("spec.initContainers").iter().filter(is_sidecar);
    let containers: Vec<_> = pod.items_at("spec.containers").iter().chain(sidecars).collect();
    let mut all_routes = Vec::new();
    for service in services {
        all_routes.extend(routes(service, Some(&containers))?);
    }
    // A Service that others share could answer in this workload's place.
    all_routes.sort_by_key(|route| std::cmp::Reverse(selector(route.service).len()));
    let workload = WATCHED_KINDS.contains(&kind.as_str()).then(|| Workload {
        namespace: namespace.clone(),
        kind: kind.to_lowercase(),
        name: name.clone(),
    });
    if workload.is_none() {
        files.warn(&node.place, format!("{name} is not watched, as it is a {kind}"));
    }
    checks::describe(&mut part, workload, &containers, &all_routes)?;
    if matches!(part.check, Some((Check::Rollout(_), _))) {
        if node.text_at("spec.updateStrategy.type") == Some("OnDelete") {
            part.check = None;
        } else {
            files.warn(&node.place, format!("{name} has no Service, so its test needs kubectl"));
        }
    }
    Ok(part)
}

/// A Service for something outside these manifests, such as a managed database.
fn external_service(service: &Object, files: &Files) -> Result<DraftComponent> {
    let mut part = DraftComponent::new(&service.name, &service.node.place);
    if !selector(service).is_empty() {
        let message = format!("Service {} selects pods that nothing defines", service.name);
        files.warn(&service.node.place, message);
    }
    part.notes
        .push("No workload of the manifests is behind this Service, so it is not watched.".into());
    checks::describe(&mut part, None, &[], &routes(service, None)?).map(|()| part)
}

/// Names that occur in several namespaces get the namespace added.
fn disambiguate(parts: &mut [DraftComponent], owners: &[&Object]) {
    let mut namespaces = HashMap::<&str, HashSet<&str>>::new();
    for owner in owners {
        namespaces.entry(&owner.name).or_default().insert(&owner.namespace);
    }
    for (part, Object { name, namespace, .. }) in parts.iter_mut().zip(owners) {
        if namespaces.get(name.as_str()).is_some_and(|all| all.len() > 1) {
            part.name = format!("{name}.{namespace}");
        }
    }
}

fn find_calls(
    WorkloadPod { object: workload, pod }: &WorkloadPod<'_>,
    objects: &Objects,
    directory: &Directory<'_>,
    part: &mut DraftComponent,
    files: &Files,
) -> Result<()> {
    let none = HashMap::new();
    let service_variables = directory.variables.get(workload.namespace.as_str()).unwrap_or(&none);
    let reader = Reader { objects, workload, service_variables, files };
    for setting in reader.settings(pod.at("spec").unwrap_or(pod))? {
        let (label, value) = (setting.label.as_str(), &setting.value);
        let name = if setting.is_variable { label } else { "" };
        // A file's comments and examples name many hosts that are never called.
        let is_file = !setting.is_variable && !matches!(label, "command" | "args");
        let text = value.text().unwrap_or_default().trim();
        let found = match is_file {
            true => mentions::find_in_file(text).into_iter().map(|(_, mention)| mention).collect(),
            false => mentions::find(name, text),
        };
        for mention in found {
            match directory.resolve(&mention.host, &workload.namespace) {
                Some(service) => {
                    files.spend(service.backends.len() * label.len(), &value.place)?;
                    service
                        .backends
                        .iter()
                        .for_each(|&callee| part.call(callee, label, &value.place));
                }
                None if is_file => {}
                None if value.is_secret && mention.is_certain && !mention.is_local() => {
                    let message = format!(
                        "{} has a secret address in {label}, which nothing defines",
                        part.name
                    );
                    files.warn(&value.place, message);
                }
                None => part.unknown_host(&mention, label, &value.place),
            }
        }
    }
    Ok(())
}

/// The one namespace if that has a name of its own, or else the file's or folder's name.
fn system_name(owners: &[&Object], path: &std::path::Path) -> String {
    let namespaces: HashSet<&str> = owners.iter().map(|owner| owner.namespace.as_str()).collect();
    match Vec::from_iter(namespaces)[..] {
        [only] if only != "default" || path.starts_with("/dev") => only.into(),
        _ => {
            let path = path.canonicalize().ok().filter(|_| !path.starts_with("/dev"));
            let stem = path.as_deref().and_then(|path| path.file_stem());
            stem.map_or("default".into(), |stem| stem.to_string_lossy().into())
        }
    }
}
