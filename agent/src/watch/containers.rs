//! Watches Docker containers. The engine's events only say when to look.

use std::{
    collections::{BTreeSet, HashMap},
    pin::pin,
    time::{Duration, SystemTime},
};

use bollard::{
    Docker,
    errors::Error,
    models::{ContainerInspectResponse, HealthStatusEnum},
    query_parameters::{EventsOptions, ListContainersOptions},
};
use futures_util::TryStreamExt;
use insitu_proto::v1::ComposeService;
use serde_json::{Value, json};

use super::Reporter;

const RETRY_EVERY: Duration = Duration::from_secs(2);
const PROJECT: &str = "com.docker.compose.project";
const SERVICE: &str = "com.docker.compose.service";
/// Marks the containers of `docker compose run`, which are no part of the service.
const ONE_OFF: &str = "com.docker.compose.oneoff";
const EVENTS: [&str; 7] = ["start", "die", "rename", "update", "pause", "unpause", "health_status"];

type Labels = HashMap<String, String>;

pub(super) enum Wanted {
    Named(String),
    Compose(ComposeService),
}

impl Wanted {
    fn matches(&self, name: &str, labels: &Labels) -> bool {
        match self {
            Self::Named(wanted) => name.trim_start_matches('/') == wanted,
            Self::Compose(ComposeService { project, service }) => {
                labels.get(PROJECT) == Some(project)
                    && labels.get(SERVICE) == Some(service)
                    && labels.get(ONE_OFF).is_none_or(|one_off| one_off != "True")
            }
        }
    }

    fn filter(&self) -> HashMap<String, Vec<String>> {
        HashMap::from([match self {
            Self::Named(name) => ("name".into(), vec![name.clone()]),
            Self::Compose(compose) => {
                ("label".into(), vec![format!("{SERVICE}={}", compose.service)])
            }
        }])
    }
}

pub(super) async fn watch(mut watched: Vec<(Wanted, Reporter)>) {
    let mut last_complaint = String::new();
    loop {
        if let Err(error) = follow(&mut watched).await
            && last_complaint != error.to_string()
        {
            last_complaint = error.to_string();
            tracing::warn!("cannot watch containers, and trying again: {error}");
        }
        tokio::time::sleep(RETRY_EVERY).await;
    }
}

async fn follow(watched: &mut [(Wanted, Reporter)]) -> Result<(), Error> {
    let docker = Docker::connect_with_unix_defaults()?;
    // The engine replays what happens between the first look and the subscription.
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().to_string();
    for (wanted, reporter) in watched.iter_mut() {
        look(&docker, wanted, reporter).await?;
    }
    let filters = HashMap::from([
        ("type".into(), vec!["container".into()]),
        ("event".into(), EVENTS.map(String::from).into()),
    ]);
    let options = EventsOptions { since: Some(since), until: None, filters: Some(filters) };
    let mut events = pin!(docker.events(Some(options)));
    while let Some(event) = events.try_next().await? {
        let about = event.actor.and_then(|actor| actor.attributes).unwrap_or_default();
        for (wanted, reporter) in watched.iter_mut() {
            let mut names = ["name", "oldName"].iter().filter_map(|key| about.get(*key));
            if names.any(|name| wanted.matches(name, &about)) {
                look(&docker, wanted, reporter).await?;
            }
        }
    }
    Ok(())
}

async fn look(docker: &Docker, wanted: &Wanted, reporter: &mut Reporter) -> Result<(), Error> {
    // The list can lag behind an event, so it is the inspection that says what runs.
    let options =
        ListContainersOptions { all: true, filters: Some(wanted.filter()), ..Default::default() };
    let (mut images, mut settings, mut unready) = (BTreeSet::new(), BTreeSet::new(), None);
    for listed in docker.list_containers(Some(options)).await? {
        let labels = listed.labels.unwrap_or_default();
        if !listed.names.iter().flatten().any(|name| wanted.matches(name, &labels)) {
            continue;
        }
        let container = match docker.inspect_container(&listed.id.unwrap_or_default(), None).await {
            Err(Error::DockerResponseServerError { status_code: 404, .. }) => continue,
            inspected => inspected?,
        };
        let Some(state) = container.state.as_ref().filter(|state| state.running == Some(true))
        else {
            continue;
        };
        let health = state.health.as_ref().and_then(|health| health.status);
        if let Some(health @ (HealthStatusEnum::STARTING | HealthStatusEnum::UNHEALTHY)) = health {
            unready = Some(format!("its container is {health}"));
        } else if state.restarting == Some(true) || state.paused == Some(true) {
            unready = Some("its container is restarting or paused".into());
        }
        settings.insert(configuration(&container));
        images.insert(container.image.unwrap_or_default());
    }
    if images.is_empty() {
        reporter.saw([], Some("no container of it runs".into()));
        return Ok(());
    }
    if images.len() > 1 || settings.len() > 1 {
        unready = Some("old and new containers run side by side".into());
    }
    let parts = [("the container's image", images), ("the container's configuration", settings)];
    reporter.saw(parts.map(|(name, all)| (name.into(), Vec::from_iter(all).join(" "))), unready);
    Ok(())
}

/// A digest of what the operator chose. What differs between replicas and restarts is left out.
fn configuration(container: &ContainerInspectResponse) -> String {
    const OF_CONTAINER: [&str; 4] = ["Cmd", "Entrypoint", "User", "WorkingDir"];
    const OF_HOST: [&str; 7] =
        ["PortBindings", "Memory", "NanoCpus", "CpuQuota", "Privileged", "ReadonlyRootfs", "Tmpfs"];
    let (config, host) = (json!(container.config), json!(container.host_config));
    let unordered = |list: &Value| {
        json!(BTreeSet::from_iter(list.as_array().into_iter().flatten().map(Value::to_string)))
    };
    let lists = [&config["Env"], &host["Binds"], &host["ExtraHosts"], &host["CapAdd"]];
    let mut chosen = json!([
        OF_CONTAINER.map(|key| &config[key]),
        OF_HOST.map(|key| &host[key]),
        lists.map(unordered),
        // Compose's own digest of the service's definition covers the rest.
        config["Labels"]["com.docker.compose.config-hash"],
    ]);
    chosen.sort_all_objects();
    insitu_state::content_hash(chosen.to_string().as_bytes())
}
