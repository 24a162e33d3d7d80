//! Writes a draft as a system file, with comments on where each fact came from.

use insitu_config::yaml::{one_line, scalar};
use insitu_model::StoreKind;

use crate::{
    draft::{Check, Draft, DraftComponent, State, Watch, Workload},
    probe::Request,
};

/// A component that has just been started gets this long to answer.
const STARTUP_SECONDS: u64 = 20;
const SOURCES_SHOWN: usize = 3;

pub fn system(draft: &Draft, preface: &str) -> String {
    let mut lines = vec![format!("# Derived from {}.", one_line(&draft.source.to_string()))];
    lines.push(format!("{preface}name: {}\n\ncomponents:", scalar(&draft.name)));
    draft.parts.iter().for_each(|part| component(part, draft, &mut lines));
    lines.push("\ntests:".into());
    draft.parts.iter().for_each(|part| test(part, &mut lines));
    lines.join("\n") + "\n"
}

fn component(part: &DraftComponent, draft: &Draft, lines: &mut Vec<String>) {
    lines.push(format!("  {}: # {}", scalar(&part.name), one_line(&part.place.to_string())));
    lines.extend(part.notes.iter().map(|note| format!("    # {}", one_line(note))));
    lines.extend(part.node.iter().map(|node| format!("    node: {}", scalar(node))));
    lines.extend(part.address.iter().map(|address| format!("    address: {}", scalar(address))));
    let aliases = Vec::from_iter(part.also_at.iter().map(|address| scalar(address))).join(", ");
    lines.extend((!aliases.is_empty()).then(|| format!("    also_at: [{aliases}]")));
    lines.extend(part.ready.iter().map(|path| format!("    ready: {}", scalar(path))));
    lines.extend((!part.calls.is_empty()).then(|| "    calls:".into()));
    for (&callee, seen) in &part.calls {
        let seen: Vec<&str> = seen.iter().take(SOURCES_SHOWN).map(String::as_str).collect();
        let callee = scalar(&draft.parts[callee].name);
        lines.push(format!("      - {callee} # {}", one_line(&seen.join(", "))));
    }
    lines.extend(part.isolation.iter().map(|line| format!("    {line}")));
    let store = part.address.as_ref().and_then(|it| StoreKind::at(&it.parse().ok()?));
    if store.is_some() && part.isolation.is_empty() {
        lines.push(
            "    # duplicate: branch # for tests that write, if the agent has its server programs"
                .into(),
        );
    }
    lines.extend(part.watch.iter().map(|it| format!("    watch:\n      {}", watch(it))));
}

fn watch(watch: &Watch) -> String {
    match watch {
        Watch::Compose { project, service } => {
            format!("compose: {{ project: {}, service: {} }}", scalar(project), scalar(service))
        }
        Watch::Container(name) => format!("container: {}", scalar(name)),
        Watch::Kubernetes { workload: Workload { namespace, kind, name }, service } => {
            let service = service
                .iter()
                .map(|(name, port)| format!(", service: {}, port: {port}", scalar(name)));
            let (namespace, name, service) =
                (scalar(namespace), scalar(name), String::from_iter(service));
            format!("kubernetes: {{ namespace: {namespace}, {kind}: {name}{service} }}")
        }
    }
}

fn test(part: &DraftComponent, lines: &mut Vec<String>) {
    let Some((check, place)) = &part.check else { return };
    let (claim, step) = step(check);
    let name = scalar(&format!("{}-{claim}", part.name));
    lines.push(format!("  {name}: # {}", one_line(&place.to_string())));
    lines.push(format!("    covers: [{}]", scalar(&part.name)));
    let mut seconds = STARTUP_SECONDS;
    if let Check::Engine { state: State::Healthy { within_seconds }, .. } = check {
        seconds = seconds.max(*within_seconds);
        lines.push(format!("    timeout: {}s", seconds + 10));
    }
    lines.push(format!("    steps:\n      - {}", step.join("\n        ")));
    lines.push(format!("        eventually: {seconds}s"));
}

/// What a check shows, and the keys of its step.
fn step(check: &Check) -> (&'static str, Vec<String>) {
    let get = |path: &str, statuses: &str| {
        vec![
            format!("http: {{ path: {} }}", scalar(path)),
            format!("expect: {{ status: [{statuses}] }}"),
        ]
    };
    match check {
        Check::Probe(Request::Http { path, must_succeed: true }) => {
            ("is-healthy", get(path, "2xx, 3xx"))
        }
        Check::Probe(Request::Http { path, .. }) => ("answers", get(path, "2xx, 3xx, 4xx")),
        Check::Answers => ("answers", get("/", "2xx, 3xx, 4xx")),
        Check::Probe(Request::Grpc { service: None }) => {
            ("is-healthy", vec!["grpc: health".into()])
        }
        Check::Probe(Request::Grpc { service: Some(name) }) => {
            let step = format!("grpc: {{ method: health, json: {{ service: {} }} }}", scalar(name));
            ("is-healthy", vec![step])
        }
        Check::Connects => ("accepts-connections", vec!["tcp: {}".into()]),
        Check::Engine { project, service, state } => engine(project, service, *state),
        Check::Rollout(Workload { namespace, kind, name }) => {
            let (workload, namespace) = (scalar(&format!("{kind}/{name}")), scalar(namespace));
            let command =
                format!("kubectl, rollout, status, {workload}, -n, {namespace}, --timeout=15s");
            (
                "is-rolled-out",
                vec![format!("exec: {{ command: [{command}] }}"), "read_only: true".into()],
            )
        }
    }
}

/// Every container of the service has one line, and there must be at least one.
fn engine(project: &str, service: &str, state: State) -> (&'static str, Vec<String>) {
    let (claim, status) = match state {
        State::Healthy { .. } => ("is-healthy", r"Up .*\(healthy\)"),
        State::WorkloadPod => ("is-running", r"Up [^(\n]*(\(healthy\))?"),
        State::Completed => ("has-completed", r"Exited \(0\).*"),
    };
    let filter = |label: &str, value: &str| {
        format!(
            "            --filter, {},",
            scalar(&format!("label=com.docker.compose.{label}={value}"))
        )
    };
    let step = vec![
        "exec:".into(),
        "  command: [docker, ps, --all,".into(),
        filter("project", project),
        filter("service", service),
        filter("oneoff", "False"),
        r#"            --format, '{{ "{{.Status}}" }}']"#.into(),
        "read_only: true".into(),
        format!(r"expect: {{ stdout: {{ regex: '^({status}\n?)+$' }} }}"),
    ];
    (claim, step)
}
