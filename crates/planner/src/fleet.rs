//! The nodes as knapsacks: their room, their links, and what each can run.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
};

use indexmap::{IndexMap, IndexSet};
use insitu_model::{CPU, NodeStatus, Privileges, Resources, SealKind, System, show_amount};
use insitu_placement::{Choice, Network, Tester};

use crate::{Attempts, Error, Snapshot};

pub(crate) const MAX_PROFIT: i64 = 100;
const FEW_AGENTS_DIVISOR: usize = 8;

pub(crate) type Room = Vec<Vec<Option<u64>>>;

pub(crate) struct Fleet<'a> {
    /// Online agents. Their positions are their numbers in the network.
    pub agents: Vec<&'a NodeStatus>,
    /// The agents, then the nodes that only hold components or pass traffic on.
    names: IndexSet<&'a str>,
    offline: Vec<&'a str>,
    pub network: Network,
    /// What some agent has a limited amount of. CPU is first.
    pub resources: Vec<&'a str>,
    /// The most CPU that any one agent offers.
    pub most_cpu: u64,
    pub has_allow_lists: bool,
    embedded: bool,
    /// By `host`, its agents.
    machines: IndexMap<&'a str, Vec<usize>>,
    /// By agent, its position in `machines`.
    machine_of: Vec<usize>,
    forbidden_by: RefCell<HashMap<Limits, Vec<usize>>>,
    pub attempts: &'a HashMap<String, Attempts>,
}

/// What a node must be for one part of a test.
#[derive(Default)]
pub(crate) struct Conditions<'a> {
    /// Nodes to be near to. Each must be reachable.
    pub targets: Vec<usize>,
    pub abilities: Vec<&'a str>,
    /// Empty unless some agent has an allow-list.
    pub privileges: Privileges,
    /// Agents whose machine it must share, each with the reason.
    pub same_host: Vec<(usize, &'static str)>,
    /// The addresses that it connects to, of those that some machines do not reach.
    pub connects_to: Vec<(&'a String, &'a Attempts)>,
    pub only_on: Option<&'a str>,
    /// A reviewer's choice, which holds beside `only_on` and not in its place.
    pub pinned_to: Option<&'a str>,
}

/// All of a part's [`Conditions`] that decides which agents are unsuited. Many parts have the same.
#[derive(PartialEq, Eq, Hash)]
struct Limits {
    abilities: Vec<String>,
    privileges: Privileges,
    machines: Vec<usize>,
    addresses: Vec<String>,
    nodes: [Option<String>; 2],
}

impl<'a> Fleet<'a> {
    pub fn new(system: &'a System, snapshot: &'a Snapshot) -> Result<Self, Error> {
        let (agents, offline): (Vec<_>, Vec<_>) =
            snapshot.nodes.iter().partition(|node| node.online);
        let mut names: IndexSet<&str> = agents.iter().map(|node| node.name.as_str()).collect();
        let mut links = None;
        if !snapshot.embedded {
            for component in system.components.values() {
                names.extend(component.node.as_deref());
                names.extend(component.instances().filter_map(|(node, _)| node));
            }
            links = system.links.as_ref().map(|links| {
                let mut number = |name: &'a String| names.insert_full(name).0;
                let numbered = links
                    .iter()
                    .map(|link| (number(&link.between[0]), number(&link.between[1]), link.length));
                numbered.collect::<Vec<_>>()
            });
        }
        let limited: BTreeSet<&str> =
            agents.iter().flat_map(|node| node.offered.iter()).map(|(name, _)| name).collect();
        let mut machines = IndexMap::<&str, Vec<usize>>::new();
        let mut machine_of = Vec::with_capacity(agents.len());
        for (agent, node) in agents.iter().enumerate() {
            let machine = machines.entry(&node.host);
            machine_of.push(machine.index());
            machine.or_default().push(agent);
        }
        Ok(Self {
            network: match links {
                Some(links) => Network::linked(names.len(), links)?,
                None => Network::complete(names.len()),
            },
            resources: [CPU]
                .into_iter()
                .chain(limited.into_iter().filter(|&name| name != CPU))
                .collect(),
            most_cpu: agents
                .iter()
                .filter_map(|node| node.offered.get(CPU))
                .max()
                .unwrap_or(u64::MAX),
            offline: offline.iter().map(|node| node.name.as_str()).collect(),
            has_allow_lists: agents.iter().any(|node| !node.allows.is_unlimited()),
            embedded: snapshot.embedded,
            attempts: &snapshot.attempts,
            machines,
            machine_of,
            forbidden_by: RefCell::default(),
            agents,
            names,
        })
    }

    pub fn number(&self, node: &str) -> Option<usize> {
        if self.embedded { self.agents.first().map(|_| 0) } else { self.names.get_index_of(node) }
    }

    /// The number of this node if an agent is online there.
    pub fn agent(&self, node: &str) -> Option<usize> {
        self.number(node).filter(|&number| number < self.agents.len())
    }

    /// Every part needs some CPU, so a node without an agent, which has none, takes no part.
    pub fn room(&self, of: impl Fn(&NodeStatus) -> &Resources) -> Room {
        let mut room: Room = self
            .agents
            .iter()
            .map(|node| self.resources.iter().map(|name| of(node).get(name)).collect())
            .collect();
        room.resize(self.names.len(), vec![Some(0); self.resources.len()]);
        room
    }

    pub fn amounts(&self, needs: &Resources) -> Vec<u64> {
        self.resources.iter().map(|name| needs.get(name).unwrap_or(0)).collect()
    }

    /// The sum of the distances from an agent to the targets, if it reaches them all.
    pub fn distance(&self, agent: usize, conditions: &Conditions) -> Option<u64> {
        conditions.targets.iter().map(|&target| self.network.distance(target, agent)).sum()
    }

    /// A part as the solver takes it. It lists the agents that may have it where those are few, and
    /// else those that may not, so that no part costs a look at every agent of a large fleet.
    pub fn item(&self, conditions: Conditions<'a>, needs: Vec<u64>) -> Tester {
        let Some(candidates) = self.few_candidates(&conditions) else {
            let forbidden = self.forbidden(&conditions);
            return Tester::Near { needs, forbidden, targets: conditions.targets };
        };
        let suited =
            candidates.into_iter().filter(|&agent| self.unsuited(agent, &conditions).is_none());
        let choice = |node| {
            let profit = MAX_PROFIT.saturating_sub_unsigned(self.distance(node, &conditions)?);
            Some(Choice { node, profit, needs: needs.clone() })
        };
        Tester::Options(suited.filter_map(choice).collect())
    }

    /// The agents to which one of the conditions confines a part, if they are a small share of all.
    fn few_candidates(&self, conditions: &Conditions) -> Option<Vec<usize>> {
        let most = self.agents.len() / FEW_AGENTS_DIVISOR;
        let on = |host: &str| self.machines.get(host).into_iter().flatten().copied();
        let mut candidates: Vec<_> = if let Some(node) = conditions.only_on.or(conditions.pinned_to)
        {
            self.agent(node).into_iter().collect()
        } else if let Some(&(agent, _)) = conditions.same_host.first() {
            let machine = &self.machines[self.machine_of[agent]];
            (machine.len() <= most).then(|| machine.clone())?
        } else {
            let (_, attempts) = conditions.connects_to.first()?;
            attempts
                .iter()
                .filter(|(_, found)| found.is_ok())
                .flat_map(|(host, _)| on(host))
                .collect()
        };
        candidates.sort_unstable();
        (candidates.len() <= most).then_some(candidates)
    }

    /// Agents that the conditions rule out, whatever their room and links.
    fn forbidden(&self, conditions: &Conditions<'a>) -> Vec<usize> {
        let Conditions { abilities, same_host, connects_to, only_on, pinned_to, .. } = conditions;
        let limits = Limits {
            abilities: abilities.iter().map(|&ability| ability.into()).collect(),
            privileges: conditions.privileges.clone(),
            machines: same_host.iter().map(|&(agent, _)| self.machine_of[agent]).collect(),
            addresses: connects_to.iter().map(|&(address, _)| address.clone()).collect(),
            nodes: [only_on, pinned_to].map(|node| node.map(String::from)),
        };
        let is_unsuited = |&agent: &usize| self.unsuited(agent, conditions).is_some();
        let find = || (0..self.agents.len()).filter(is_unsuited).collect();
        self.forbidden_by.borrow_mut().entry(limits).or_insert_with(find).clone()
    }

    fn unsuited(&self, agent: usize, conditions: &Conditions<'a>) -> Option<Refusal<'a>> {
        let node = self.agents[agent];
        // An embedded agent stands for the file's nodes, but not for one that a reviewer asks for.
        let pinned_elsewhere = conditions.pinned_to.filter(|&pin| pin != node.name);
        let needed_elsewhere = conditions.only_on.filter(|only| self.agent(only) != Some(agent));
        if let Some(only) = needed_elsewhere.or(pinned_elsewhere) {
            return Some(Refusal::NotThe(only));
        }
        if node.drained {
            return Some(Refusal::Drained);
        }
        let lacking = conditions
            .abilities
            .iter()
            .find(|needed| !node.abilities.iter().any(|has| has == *needed));
        let machine = self.machine_of[agent];
        let apart =
            || conditions.same_host.iter().find(|(other, _)| self.machine_of[*other] != machine);
        let unconnected =
            |&(address, attempts): &(&'a String, &'a Attempts)| match attempts.get(&node.host) {
                Some(Ok(())) => None,
                Some(Err(cause)) => Some(Refusal::CannotConnect(address, cause)),
                None => Some(Refusal::Untried(address)),
            };
        lacking
            .map(|ability| Refusal::Lacks(ability))
            .or_else(|| node.allows.refusal(&conditions.privileges).map(Refusal::NotAllowed))
            .or_else(|| apart().map(|&(other, why)| Refusal::OtherHost(other, why)))
            .or_else(|| conditions.connects_to.iter().find_map(unconnected))
    }

    fn refusal(
        &self,
        agent: usize,
        conditions: &Conditions<'a>,
        needs: &'a Resources,
    ) -> Option<Refusal<'a>> {
        let cut_off = || {
            conditions
                .targets
                .iter()
                .find(|&&target| self.network.distance(target, agent).is_none())
        };
        let short = || self.agents[agent].offered.shortfalls(needs).next();
        self.unsuited(agent, conditions)
            .or_else(|| cut_off().map(|&target| Refusal::CutOff(target)))
            .or_else(|| {
                short().map(|(resource, needed, room)| {
                    Refusal::Short(resource, needed, room, self.agents[agent].is_capped(resource))
                })
            })
    }

    pub fn why_not(
        &self,
        agent: usize,
        conditions: &Conditions<'a>,
        needs: &'a Resources,
    ) -> Option<String> {
        self.refusal(agent, conditions, needs).map(|refusal| self.describe(&refusal))
    }

    /// Why no node could take this part even with nothing else running, if that is so.
    pub fn why_nowhere(&self, conditions: &Conditions<'a>, needs: &'a Resources) -> Option<String> {
        const LISTED: usize = 8;
        let mut likely = self.few_candidates(conditions).into_iter().flatten();
        if likely.any(|agent| self.refusal(agent, conditions, needs).is_none()) {
            return None;
        }
        let refusals: Option<Vec<_>> =
            (0..self.agents.len()).map(|agent| self.refusal(agent, conditions, needs)).collect();
        let mut refusals: Vec<_> =
            refusals?.into_iter().zip(self.agents.iter().map(|node| node.name.as_str())).collect();
        refusals.extend(self.offline.iter().map(|&name| (Refusal::Offline, name)));
        if refusals.is_empty() {
            return Some("no agent is connected: start one with `insitu agent`".into());
        }
        // Nodes that lack only capacity come first, as that is the easiest to fix.
        refusals.sort_by_key(|(refusal, _)| {
            !matches!(refusal, Refusal::Short(..) | Refusal::Offline | Refusal::Drained)
        });
        let mut lines: Vec<_> = refusals
            .iter()
            .take(LISTED)
            .map(|(refusal, node)| format!("{node} {}", self.describe(refusal)))
            .collect();
        lines.extend(
            (refusals.len() > LISTED).then(|| format!("and {} more", refusals.len() - LISTED)),
        );
        Some(lines.join("; "))
    }

    fn describe(&self, refusal: &Refusal) -> String {
        match *refusal {
            Refusal::Offline => "is offline".into(),
            Refusal::Drained => "is drained".into(),
            Refusal::NotThe(node) if self.embedded => {
                format!("is not {node}, where it must run, and only a coordinator has other nodes")
            }
            Refusal::NotThe(node) => format!("is not {node}, where it must run"),
            Refusal::Lacks(ability) => SealKind::remedy(ability)
                .map_or_else(|| format!("cannot run {ability}"), Into::into),
            Refusal::OtherHost(other, why) => {
                format!("is not on the machine of {}, {why}", self.names[other])
            }
            Refusal::CannotConnect(address, cause) => {
                format!("cannot connect to {address}: {cause}")
            }
            Refusal::NotAllowed((ref name, option)) => {
                format!("refuses it, as `{name}` is not among the {option}")
            }
            Refusal::Untried(address) => format!("is not known to reach {address}"),
            Refusal::CutOff(target) => format!("has no link to {}", self.names[target]),
            Refusal::Short(resource, needed, room, is_capped) => format!(
                "offers {} {resource} of the {} needed{}",
                show_amount(resource, room),
                show_amount(resource, needed),
                if is_capped { ", as its --capacity allows no more" } else { "" }
            ),
        }
    }
}

enum Refusal<'a> {
    Offline,
    Drained,
    NotThe(&'a str),
    Lacks(&'a str),
    OtherHost(usize, &'static str),
    CannotConnect(&'a str, &'a str),
    Untried(&'a str),
    CutOff(usize),
    Short(&'a str, u64, u64, bool),
    NotAllowed((String, &'static str)),
}
