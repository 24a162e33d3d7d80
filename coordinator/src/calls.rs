//! Has agents watch which component connects to which.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{join_all, select_ok},
};
use insitu_model::{
    CallPurpose, CallQuery, Component, Definition, Discovery, Mark, NodeStatus, Running, Sightings,
    System, Whereabouts,
};
use insitu_store::{Entry, Store};

use crate::{Error, error::AgentError, registry::Registry};

pub(crate) const MAX_DISCOVERY: Duration = Duration::from_secs(60 * 60);

/// Whose calls to watch, and why.
pub(crate) struct Wanted<'a> {
    pub system: &'a System,
    pub purpose: CallPurpose,
    pub callers: HashSet<&'a str>,
    /// The callees at which connections of unknown owners are counted.
    pub bystanders: HashSet<&'a str>,
}

/// The connected agents, and each node's machine.
pub(crate) struct Fleet {
    nodes: Vec<NodeStatus>,
    hosts: HashMap<String, String>,
    is_local: bool,
}

impl Fleet {
    pub fn of(registry: &Registry) -> Self {
        Self::among(registry.statuses(), registry)
    }

    fn among(mut nodes: Vec<NodeStatus>, registry: &Registry) -> Self {
        let hosts = nodes.iter().map(|it| (it.name.clone(), it.host.clone())).collect();
        nodes.retain(|node| node.online);
        Self { nodes, hosts, is_local: registry.is_local }
    }

    /// Whether, of these agents, the one on a node answers for a component. Several may share a machine.
    pub fn answers_for<'a>(
        &'a self,
        agents: &'a BTreeSet<String>,
    ) -> impl Fn(&str, &Component) -> bool {
        let host = |node: &str| self.hosts.get(node);
        let first: HashMap<_, _> = agents.iter().rev().map(|it| (host(it), it.as_str())).collect();
        move |node, component| {
            let named =
                component.instances().filter_map(|it| it.0).chain(component.node.as_deref());
            let here =
                Vec::from_iter(named.filter(|&it| agents.contains(it) && host(it) == host(node)));
            here.contains(&node) || (here.is_empty() && first.get(&host(node)) == Some(&node))
        }
    }

    /// One agent for each machine.
    fn machines(&self) -> impl Iterator<Item = &NodeStatus> {
        let mut seen = HashSet::new();
        self.nodes.iter().filter(move |node| seen.insert(&node.host))
    }
}

impl<'a> Wanted<'a> {
    pub fn all(system: &'a System, purpose: CallPurpose) -> Self {
        let callers: HashSet<_> = system.components.keys().map(String::as_str).collect();
        let is_counted = purpose == CallPurpose::Discovery;
        let bystanders = if is_counted { callers.clone() } else { HashSet::new() };
        Self { system, purpose, callers, bystanders }
    }

    /// Leaves out the callers that declare every other component.
    pub fn undeclared_only(mut self) -> Self {
        let system = self.system;
        self.callers.retain(|from| system.components.keys().any(|to| system.leaves_out(from, to)));
        self
    }

    /// The agents of the callers' nodes and gates. For a caller that names no node with an agent, also
    /// those of up to `max_others` other machines.
    pub fn nodes(&self, fleet: &Fleet, max_others: usize) -> BTreeSet<String> {
        let mut named = HashSet::new();
        for component in self.callers.iter().filter_map(|&name| self.system.components.get(name)) {
            named.extend(component.instances().map(|(node, _)| node));
            named.extend(component.first_address().is_none().then_some(component.node.as_deref()));
        }
        let is_wanted = |node: &&NodeStatus| {
            let mut gates = node.gates.iter().filter(|it| self.callers.contains(&*it.component));
            named.contains(&Some(&*node.name))
                || gates.any(|it| it.may_serve(self.system, &node.name))
        };
        let mut chosen: Vec<_> = fleet.nodes.iter().filter(is_wanted).collect();
        if named.iter().any(|node| !node.is_some_and(|it| fleet.hosts.contains_key(it))) {
            let covered: HashSet<_> = chosen.iter().map(|node| &node.host).collect();
            chosen
                .extend(fleet.machines().filter(|it| !covered.contains(&it.host)).take(max_others));
        }
        chosen.into_iter().map(|node| node.name.clone()).collect()
    }

    pub fn query(&self, fleet: &Fleet, node: &str) -> CallQuery {
        let host = fleet.hosts.get(node);
        let may_be_here = |named: &str| {
            fleet.is_local || fleet.hosts.get(named).is_none_or(|it| Some(it) == host)
        };
        let whereabouts = |(name, component): (&String, _)| Whereabouts {
            is_caller: self.callers.contains(name.as_str()),
            is_bystander: self.bystanders.contains(name.as_str()),
            ..Whereabouts::of(name, component, may_be_here)
        };
        CallQuery {
            purpose: self.purpose,
            components: self.system.components.iter().map(whereabouts).collect(),
        }
    }
}

/// The agents stop watching when this is dropped.
pub(crate) struct CallWatch {
    registry: Arc<Registry>,
    token: String,
    nodes: Vec<String>,
}

impl CallWatch {
    /// Returns once each node has begun, or has failed to.
    pub async fn start(
        registry: &Arc<Registry>,
        queries: Vec<(String, CallQuery)>,
    ) -> Result<Self, Error> {
        let nodes = queries.iter().map(|(node, _)| node.clone()).collect();
        let watch =
            Self { registry: registry.clone(), token: insitu_state::random_token()?, nodes };
        let starts =
            queries.iter().map(|(node, query)| registry.watch_calls(node, &watch.token, query));
        join_all(starts).await;
        Ok(watch)
    }

    pub async fn of(
        registry: &Arc<Registry>,
        wanted: &Wanted<'_>,
        max_others: usize,
    ) -> Result<Self, Error> {
        // A test asks few machines, and must not wait for a copy of a large fleet.
        let is_for_a_test = matches!(wanted.purpose, CallPurpose::Test { .. });
        let shortlist = is_for_a_test.then(|| registry.shortlist(wanted.system)).flatten();
        let fleet = Fleet::among(shortlist.unwrap_or_else(|| registry.statuses()), registry);
        let query = |node: String| (node.clone(), wanted.query(&fleet, &node));
        Self::start(registry, wanted.nodes(&fleet, max_others).into_iter().map(query).collect())
            .await
    }

    /// All that was seen until now. A node that was lost has seen nothing.
    pub async fn read(&self) -> Sightings {
        let reads =
            self.nodes.iter().map(|node| self.registry.read_calls(node, &self.token, false));
        join_all(reads).await.into_iter().flatten().fold(Sightings::default(), Sightings::merge)
    }

    /// What one node has seen, once that has a new undeclared call. Fails when no node watches any more.
    pub async fn next_undeclared(&self) -> Result<Sightings, AgentError> {
        if self.nodes.is_empty() {
            return Err(AgentError::Silent);
        }
        let reads =
            self.nodes.iter().map(|node| self.registry.read_calls(node, &self.token, true).boxed());
        select_ok(reads).await.map(|(first, _)| first)
    }
}

impl Drop for CallWatch {
    fn drop(&mut self) {
        self.nodes.iter().for_each(|node| self.registry.end_call_watch(node, &self.token));
    }
}

/// Stores a mark for each undeclared call, and returns those that are new.
pub(crate) async fn mark(
    store: &Store,
    system: &Definition,
    seen: &Sightings,
) -> Result<Vec<Mark>, Error> {
    let (known, mut marks) = (store.marks(&system.name).await?, seen.marks(system));
    marks.retain(|mark| !known.contains(mark));
    for mark in marks.clone() {
        store.record(Entry::Mark { system: system.name.clone(), mark }).await?;
    }
    Ok(marks)
}

/// Watches all components for this long. With `store`, what the file leaves out is marked there.
pub(crate) async fn discover(
    registry: &Arc<Registry>,
    store: Option<&Store>,
    system: &System,
    duration: Duration,
) -> Result<Discovery, Error> {
    if duration > MAX_DISCOVERY {
        return Err(Error::BadRequest(
            "a discovery lasts an hour at most; a coordinator keeps watching an applied system"
                .into(),
        ));
    }
    let end = tokio::time::Instant::now() + duration;
    let watch =
        CallWatch::of(registry, &Wanted::all(system, CallPurpose::Discovery), usize::MAX).await?;
    tokio::time::sleep_until(end).await;
    let seen = watch.read().await;
    if let Some(store) = store {
        mark(store, system, &seen).await?;
    }
    Ok(Discovery::new(system, &seen))
}

/// The servers and containers of all machines that have an agent.
pub(crate) async fn running(registry: &Registry) -> Result<Vec<Running>, Error> {
    let fleet = Fleet::of(registry);
    let is_spread = fleet.machines().count() > 1;
    let lists = fleet.machines().map(async |node| {
        let mut list = registry.list_running(&node.name, is_spread).await?;
        list.iter_mut().for_each(|it| it.node = is_spread.then(|| node.name.clone()));
        Ok::<_, Error>(list)
    });
    Ok(futures_util::future::try_join_all(lists).await?.concat())
}
