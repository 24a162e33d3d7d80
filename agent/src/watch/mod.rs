//! Looks at what components declare, and tells the coordinator what it sees.

mod containers;
mod files;
mod probe;
mod version;

use std::{collections::HashMap, sync::Arc};

use insitu_proto::v1::{Observation, Unready, Watch, Watches, from_agent::Message, watch::Target};
pub(crate) use probe::probe;
use tokio::task::JoinSet;

use crate::Agent;

/// Reports for one watch, but never the same twice in a row.
struct Reporter {
    agent: Arc<Agent>,
    key: String,
    last: Option<Observation>,
}

impl Reporter {
    /// Returns whether this was news.
    fn saw(
        &mut self,
        parts: impl IntoIterator<Item = (String, String)>,
        unready: Option<Unready>,
    ) -> bool {
        let parts = HashMap::from_iter(parts);
        let observation = Observation { key: self.key.clone(), parts, unready };
        let is_news = self.last.as_ref() != Some(&observation);
        if is_news {
            self.agent.send(Message::Observation(observation.clone()));
            self.last = Some(observation);
        }
        is_news
    }
}

/// The watches last until the result is dropped.
pub(crate) fn start(agent: &Arc<Agent>, Watches { watches }: Watches) -> JoinSet<()> {
    let (mut tasks, mut paths, mut services) = (JoinSet::new(), Vec::new(), Vec::new());
    for Watch { key, target } in watches {
        let reporter = Reporter { agent: agent.clone(), key, last: None };
        match target {
            Some(Target::File(path)) => paths.push((path.into(), reporter)),
            Some(Target::Version(poll)) => drop(tasks.spawn(version::watch(poll, reporter))),
            Some(Target::Container(name)) => {
                services.push((containers::Wanted::Named(name), reporter))
            }
            Some(Target::Compose(service)) => {
                services.push((containers::Wanted::Compose(service), reporter));
            }
            None => {}
        }
    }
    if !paths.is_empty() {
        tasks.spawn(files::watch(paths));
    }
    if !services.is_empty() {
        tasks.spawn(containers::watch(services));
    }
    tasks
}
