//! Has agents try the connections that a plan needs, and no others, so that no component is flooded.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use futures_util::future::join_all;
use insitu_model::{NodeStatus, Plan, System};
use insitu_planner::Connection;
use tokio::time::timeout;

use crate::{error::AgentError, registry::Registry};

/// When a planned node cannot connect, so many other machines try, until one of them can.
const WAVES: [usize; 2] = [32, 256];
const ANSWER_LIMIT: Duration = Duration::from_millis(2500);

/// By the `host` of the agent that tried.
type Attempts = HashMap<String, Result<(), AgentError>>;

/// What is known of one address.
#[derive(Default)]
pub(super) struct Finding {
    attempts: Attempts,
    /// A node that may be the only one to reach it cannot be asked.
    is_incomplete: bool,
}

impl Finding {
    fn has(&self, outcome: fn(&Result<(), AgentError>) -> bool) -> bool {
        self.attempts.values().any(outcome)
    }

    pub fn is_clear(&self) -> bool {
        !self.has(Result::is_err)
    }

    /// What nobody reaches rules nobody out, as the component is down and its tests must say so.
    /// But if a node could not be asked, the fault may be the network's, and a `fail` may start a rollback.
    pub fn restriction(&self) -> Option<insitu_planner::Attempts> {
        let restricts = self.has(Result::is_err) && (self.has(Result::is_ok) || self.is_incomplete);
        let worded = self.attempts.iter().map(|(host, attempt)| {
            (host.clone(), attempt.clone().map_err(|cause| cause.to_string()))
        });
        restricts.then(|| worded.collect())
    }
}

/// The agent on an instance's own node.
#[derive(Clone, Copy)]
enum Own<'a> {
    Online(&'a NodeStatus),
    /// With its machine, if it has connected to this process.
    Away(Option<&'a str>),
    None,
}

pub(super) struct Survey<'a> {
    pub registry: &'a Registry,
    /// In the order of their names.
    pub nodes: &'a [NodeStatus],
}

impl<'a> Survey<'a> {
    fn node(&self, name: &str) -> Option<&'a NodeStatus> {
        self.nodes.get(self.nodes.binary_search_by(|node| node.name.as_str().cmp(name)).ok()?)
    }

    fn own(&self, name: &str) -> Own<'a> {
        match self.node(name) {
            Some(node) if node.online => Own::Online(node),
            Some(node) => Own::Away(Some(&node.host)),
            None if self.registry.has_history(name) => Own::Away(None),
            None => Own::None,
        }
    }

    pub async fn check(&self, system: &System, plan: &Plan, tried: &mut HashMap<String, Finding>) {
        let is_one_machine = self.nodes.windows(2).all(|pair| pair[0].host == pair[1].host);
        let is_unheard =
            |node: Option<&str>| node.is_some_and(|node| matches!(self.own(node), Own::Away(None)));
        if is_one_machine
            && !system
                .components
                .values()
                .flat_map(|it| it.instances())
                .any(|(node, _)| is_unheard(node))
        {
            return;
        }
        self.try_planned(system, plan, tried).await;
    }

    pub async fn try_planned(
        &self,
        system: &System,
        plan: &Plan,
        tried: &mut HashMap<String, Finding>,
    ) {
        let mut wanted = HashMap::<String, (Vec<_>, Own, bool)>::new();
        let needed = plan.tests.iter().flat_map(|test| insitu_planner::connections(system, test));
        for Connection { from, to, at } in needed {
            let (own, from) = (at.map_or(Own::None, |node| self.own(node)), self.node(from));
            let is_beside = match own {
                Own::Online(node) => from.is_some_and(|from| from.host == node.host),
                Own::Away(host) => from.map(|from| from.host.as_str()) == host,
                Own::None => false,
            };
            if !(to.is_loopback() && is_beside) {
                let first = (Vec::new(), own, to.is_loopback());
                wanted.entry(to.authority()).or_insert(first).0.extend(from);
            }
        }
        let checks = wanted.into_iter().map(|(address, (planned, own, is_loopback))| {
            let mut finding = tried.remove(&address).unwrap_or_default();
            async move {
                self.ask(&address, planned, usize::MAX, &mut finding.attempts).await;
                self.widen(&address, own, &mut finding).await;
                finding.is_incomplete = self.is_incomplete(&finding.attempts, own, is_loopback);
                (address, finding)
            }
        });
        let checks: Vec<_> = checks.collect();
        tried.extend(join_all(checks).await);
    }

    async fn widen(&self, address: &str, own: Own<'a>, finding: &mut Finding) {
        for (number, wave) in WAVES.into_iter().enumerate() {
            let is_settled =
                finding.has(Result::is_ok) && (number > 0 || finding.attempts.len() > wave);
            if finding.has(Result::is_err) && !is_settled {
                let first = if let Own::Online(node) = own { Some(node) } else { None };
                let others = first.into_iter().chain(self.nodes.iter().filter(|node| node.online));
                self.ask(address, others.collect(), wave, &mut finding.attempts).await;
            }
        }
    }

    fn is_incomplete(&self, attempts: &Attempts, own: Own<'_>, is_loopback: bool) -> bool {
        let any = |cause| attempts.values().any(|attempt| attempt.as_ref().err() == Some(&cause));
        match own {
            Own::Online(node) => {
                attempts.get(&node.host).is_none_or(|attempt| *attempt == Err(AgentError::Silent))
            }
            Own::Away(_) => true,
            // A refusal comes from the instance's machine, so the way there is open.
            Own::None if any(AgentError::ConnectionRefused) && !is_loopback => false,
            Own::None => {
                any(AgentError::Silent)
                    || self
                        .nodes
                        .iter()
                        .any(|node| !attempts.contains_key(&node.host) && !node.online)
            }
        }
    }

    /// Has up to `most` of these try, one for each machine that has not yet.
    async fn ask(
        &self,
        address: &str,
        nodes: Vec<&NodeStatus>,
        most: usize,
        attempts: &mut Attempts,
    ) {
        let (mut hosts, mut tries) = (HashSet::new(), Vec::new());
        for node in nodes {
            if tries.len() < most && !attempts.contains_key(&node.host) && hosts.insert(&node.host)
            {
                tries.push(async move {
                    let attempt =
                        timeout(ANSWER_LIMIT, self.registry.connect(&node.name, address)).await;
                    let attempt = match attempt {
                        Ok(Err(AgentError::Lost(_))) | Err(_) => Err(AgentError::Silent),
                        Ok(answer) => answer,
                    };
                    (node.host.clone(), attempt)
                });
            }
        }
        attempts.extend(join_all(tries).await);
    }
}
