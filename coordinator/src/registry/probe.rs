//! Asks the agents that can tell whether one instance is up.
//!
//! "Down" leads to `fail` and so to a rollback. It therefore takes a refusal or an error status,
//! seen by an agent whose request must have reached the instance's machine.

use std::{collections::HashSet, time::Duration};

use futures_util::future::join_all;
use insitu_fetch::StatusCode;
use insitu_model::{Address, Component};
use insitu_proto::v1::{Probe, probe_result::Outcome};
use tokio::time::timeout;

use super::Registry;
use crate::error::AgentError;

/// Longer than an agent waits for the instance.
const ANSWER_LIMIT: Duration = Duration::from_secs(4);
/// How many machines try an address that means the same on all of them.
const MAX_ASKED: usize = 4;
/// How many try a loopback address whose node is not declared.
const MAX_ASKED_ON_LOOPBACK: usize = 32;

/// Why an instance does not count as up.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ProbeError {
    #[error("{0}")]
    Down(String),
    /// The fault may be insitu's or the network's.
    #[error("{0}")]
    Unknown(String),
}

enum Question {
    /// A GET of `ready`.
    Ready(Probe),
    /// A GET of `/`, to which a sound component may give almost any status.
    Root(Probe),
    Version(Probe),
    /// A TCP connection to `host:port`.
    Connect(String),
}

/// The agents to ask, one for each machine, with the best placed first.
struct Askers {
    nodes: Vec<String>,
    /// Why their failure to connect would prove nothing.
    doubt: Option<String>,
}

fn get(component: &Component, address: &Address, path: &str) -> Probe {
    let host = component.host.as_ref().map(ToString::to_string);
    let tls = Some(&component.tls).filter(|tls| address.is_tls() && **tls != Default::default());
    let tls = tls.map(|tls| serde_json::json!(tls.in_folder(&component.folder)).to_string());
    Probe { url: format!("{address}{path}"), host, tls, ..Probe::default() }
}

pub(crate) fn version_probe(component: &Component, address: &Address) -> Option<Probe> {
    let endpoint = component.watch.version.as_ref()?;
    let json_path = endpoint.json.as_ref().map(|path| path.template().to_string());
    Some(Probe { wants_version: true, json_path, ..get(component, address, &endpoint.path) })
}

impl Registry {
    /// `node` and `address` are one of [`Component::instances`]. Returns within eight seconds.
    ///
    /// An HTTP instance is up if `ready` answers 2xx or, without `ready`, if `/` answers anything
    /// but 502, 503 or 504. Any other instance is up if it accepts a connection.
    pub async fn probe_instance(
        &self,
        component: &Component,
        node: Option<&str>,
        address: &Address,
    ) -> Result<(), ProbeError> {
        let question = match &component.ready {
            _ if !address.scheme().starts_with("http") => Question::Connect(address.authority()),
            Some(path) => Question::Ready(get(component, address, path)),
            None => Question::Root(get(component, address, "/")),
        };
        self.ask_around(node, address, &question).await.map(drop)
    }

    /// Absent if the component has no `watch.version`.
    pub async fn probe_version(
        &self,
        component: &Component,
        node: Option<&str>,
        address: &Address,
    ) -> Result<Option<String>, ProbeError> {
        let Some(probe) = version_probe(component, address) else { return Ok(None) };
        self.ask_around(node, address, &Question::Version(probe)).await.map(Some)
    }

    /// Returns the version, if that is the question.
    async fn ask_around(
        &self,
        node: Option<&str>,
        address: &Address,
        question: &Question,
    ) -> Result<String, ProbeError> {
        let Askers { nodes, mut doubt } = self.askers(node, address);
        let Some((first, others)) = nodes.split_first() else {
            let why = doubt.as_deref().unwrap_or("no agent is connected");
            return Err(ProbeError::Unknown(format!("{question}: {why}")));
        };
        let mut outcomes = vec![self.ask(first, question).await];
        if matches!(outcomes[..], [Outcome::Refused(_) | Outcome::Unknown(_)]) {
            outcomes.extend(join_all(others.iter().map(|node| self.ask(node, question))).await);
        }
        // Each machine has its own loopback, so one that could not tell may have the instance.
        if address.is_loopback() && outcomes.iter().any(|it| matches!(it, Outcome::Unknown(_))) {
            doubt.get_or_insert_with(|| "the agent of another machine could not tell".into());
        }
        let judged = outcomes.into_iter().map(|outcome| question.judge(outcome, doubt.as_deref()));
        let best = judged.min_by_key(|judged| match judged {
            Ok(_) => 0,
            Err(ProbeError::Down(_)) => 1,
            Err(ProbeError::Unknown(_)) => 2,
        });
        best.unwrap_or_else(|| Err(ProbeError::Unknown(AgentError::Silent.to_string())))
    }

    async fn ask(&self, node: &str, question: &Question) -> Outcome {
        let asking = async {
            match question {
                Question::Ready(probe) | Question::Root(probe) | Question::Version(probe) => {
                    self.probe(node, probe.clone()).await
                }
                Question::Connect(authority) => {
                    self.connect(node, authority).await.map(|()| Outcome::Status(200))
                }
            }
        };
        match timeout(ANSWER_LIMIT, asking).await.unwrap_or(Err(AgentError::Silent)) {
            Ok(outcome) => outcome,
            Err(refused @ AgentError::ConnectionRefused) => Outcome::Refused(refused.to_string()),
            Err(error) => Outcome::Unknown(error.to_string()),
        }
    }

    /// It runs for each instance, so it copies nothing of a large fleet.
    fn askers(&self, node: Option<&str>, address: &Address) -> Askers {
        // The local agent stands for every node.
        let (node, is_loopback) = (node.filter(|_| !self.is_local), address.is_loopback());
        let is_remembered = node.is_some_and(|name| self.has_history(name));
        let state = self.state.lock();
        let own = node.and_then(|name| state.nodes.get_key_value(name));
        let is_known = own.is_some() || is_remembered;
        let online = || state.nodes.iter().filter(|(_, it)| it.is_online());
        let nearest = own.filter(|(_, own)| own.is_online()).or_else(|| {
            let (_, own) = own?;
            online().find(|(_, it)| it.host == own.host)
        });
        let limit = match (is_loopback, is_known) {
            (true, true) => usize::from(nearest.is_some()),
            (true, false) => MAX_ASKED_ON_LOOPBACK,
            (false, _) => MAX_ASKED,
        };
        let mut hosts = HashSet::new();
        let asked = nearest.into_iter().chain(online()).filter(|(_, it)| hosts.insert(&it.host));
        let nodes = asked.take(limit).map(|(name, _)| name.clone()).collect();

        let doubt = match node {
            _ if nearest.is_some() => None,
            Some(node) if is_known => Some(format!("the agent of its node {node} is away")),
            _ if !is_loopback => None,
            Some(node) => Some(format!("its node {node} has no agent")),
            None => {
                let unasked = state.nodes.iter().find(|(_, it)| !hosts.contains(&it.host));
                let unasked = unasked.map(|(name, _)| name.clone());
                drop(state);
                let absent = || self.absent_nodes(&self.statuses()).pop().map(|it| it.name);
                let name = unasked.or_else(absent);
                name.map(|name| format!("it may run on {name}, whose agent was not asked"))
            }
        };
        Askers { nodes, doubt }
    }
}

impl Question {
    fn judge(&self, outcome: Outcome, doubt: Option<&str>) -> Result<String, ProbeError> {
        let down = |why: String| Err(ProbeError::Down(format!("{self}: {why}")));
        let unknown = |why: String| Err(ProbeError::Unknown(format!("{self}: {why}")));
        match (outcome, doubt) {
            (Outcome::Version(version), _) => Ok(version),
            (Outcome::Refused(why), None) => down(why),
            (Outcome::Refused(why), Some(doubt)) => unknown(format!("{why}, but {doubt}")),
            (Outcome::Unreadable(_), _) if matches!(self, Self::Root(_)) => Ok(String::new()),
            (Outcome::Unreadable(why) | Outcome::Unknown(why), _) => unknown(why),
            (Outcome::Status(status), _) => match (self, status) {
                (Self::Root(_), 502..=504) => down(status_text(status)),
                (Self::Root(_) | Self::Connect(_), _) | (Self::Ready(_), 200..=299) => {
                    Ok(String::new())
                }
                // These turn the agent away, and say nothing of the instance's health.
                (_, 401 | 403 | 407 | 421 | 429) => unknown(status_text(status)),
                (Self::Ready(_), 400..) | (_, 500..) => down(status_text(status)),
                _ => unknown(status_text(status)),
            },
        }
    }
}

impl std::fmt::Display for Question {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ready(probe) | Self::Root(probe) | Self::Version(probe) => {
                write!(f, "GET {}", probe.url)
            }
            Self::Connect(authority) => write!(f, "connecting to {authority}"),
        }
    }
}

fn status_text(status: u32) -> String {
    let known = u16::try_from(status).ok().and_then(|code| StatusCode::from_u16(code).ok());
    known.map_or_else(|| status.to_string(), |known| known.to_string())
}

#[cfg(test)]
mod tests;
