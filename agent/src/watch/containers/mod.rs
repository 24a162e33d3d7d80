//! Watches Docker containers. The engine's events say when to look.

mod digest;
mod history;
mod survey;

use std::{
    collections::HashMap,
    pin::pin,
    time::{Duration, SystemTime},
};

use bollard::{
    Docker,
    errors::Error,
    query_parameters::{EventsOptions, ListContainersOptions},
};
use futures_util::TryStreamExt;
use insitu_proto::v1::ComposeService;

use self::{
    history::History,
    survey::{Container, Survey, survey},
};
use super::Reporter;

const RETRY_EVERY: Duration = Duration::from_secs(2);
/// No event says that a start failed, or that a restarted container has stayed up.
const RECHECK_EVERY: Duration = Duration::from_millis(500);
const PROJECT: &str = "com.docker.compose.project";
const SERVICE: &str = "com.docker.compose.service";
/// Marks the containers of `docker compose run`, which are no part of the service.
const ONE_OFF: &str = "com.docker.compose.oneoff";
const EVENTS: [&str; 11] = [
    "create",
    "start",
    "kill",
    "stop",
    "die",
    "destroy",
    "rename",
    "update",
    "pause",
    "unpause",
    "health_status",
];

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

struct Watched {
    wanted: Wanted,
    reporter: Reporter,
    history: History,
    needs_recheck: bool,
}

pub(super) async fn watch(watches: Vec<(Wanted, Reporter)>) {
    let begin = |(wanted, reporter)| Watched {
        wanted,
        reporter,
        history: History::default(),
        needs_recheck: false,
    };
    let mut watched: Vec<_> = watches.into_iter().map(begin).collect();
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

async fn follow(watched: &mut [Watched]) -> Result<(), Error> {
    let docker = Docker::connect_with_unix_defaults()?;
    // The engine replays what happens between the first look and the subscription.
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().to_string();
    for one in watched.iter_mut() {
        one.look(&docker).await?;
    }
    let filters = HashMap::from([
        ("type".into(), vec!["container".into()]),
        ("event".into(), EVENTS.map(String::from).into()),
    ]);
    let options = EventsOptions { since: Some(since), until: None, filters: Some(filters) };
    let mut events = pin!(docker.events(Some(options)));
    let mut recheck = tokio::time::interval(RECHECK_EVERY);
    recheck.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let event = tokio::select! {
            event = events.try_next() => event?,
            _ = recheck.tick(), if watched.iter().any(|one| one.needs_recheck) => {
                for one in watched.iter_mut().filter(|one| one.needs_recheck) {
                    one.look(&docker).await?;
                }
                continue;
            }
        };
        let Some(event) = event else { return Ok(()) };
        let (action, actor) = (event.action.unwrap_or_default(), event.actor.unwrap_or_default());
        let (id, about) = (actor.id.unwrap_or_default(), actor.attributes.unwrap_or_default());
        for one in watched.iter_mut() {
            let mut names = ["name", "oldName"].iter().filter_map(|key| about.get(*key));
            if names.any(|name| one.wanted.matches(name, &about)) {
                one.history.note(&action, &id, &about);
                one.look(&docker).await?;
            }
        }
    }
}

impl Watched {
    async fn look(&mut self, docker: &Docker) -> Result<(), Error> {
        // The list can lag behind an event, so it is the inspection that says what runs.
        let filters = Some(self.wanted.filter());
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let mut containers = Vec::new();
        for listed in docker.list_containers(Some(options)).await? {
            let labels = listed.labels.unwrap_or_default();
            if !listed.names.iter().flatten().any(|name| self.wanted.matches(name, &labels)) {
                continue;
            }
            match docker.inspect_container(&listed.id.unwrap_or_default(), None).await {
                Err(Error::DockerResponseServerError { status_code: 404, .. }) => {}
                inspected => {
                    containers.push(Container::new(inspected?, listed.created.unwrap_or_default()))
                }
            }
        }
        let Survey { parts, unready, needs_recheck } = survey(&containers, &mut self.history);
        self.needs_recheck = needs_recheck;
        self.reporter.saw(parts, unready);
        Ok(())
    }
}
