//! All that one agent needs for its part in a trial.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use insitu_model::{
    Address, Block, Component, Duplicate, HostName, LockMode, Login, Loss, MEMORY, Mark, Needs,
    Resources, Role, Route, RunId, System, Test, TestFile, WriteValues, step::Tls, tag::Carrier,
};
use serde::{Deserialize, Serialize};

use crate::{TagLoss, Trial, marks_for, unmarked::unmarked_writes};

/// The maps' keys are positions among the test's parts or gates, by which orders name them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Share {
    pub system: String,
    /// The run whose tests share the content of their branches, if this share has one.
    pub branches_of: Option<RunId>,
    pub limits: NodeLimits,
    /// The trial ends as soon as the coordinator is out of reach.
    pub needs_coordinator: bool,
    /// As [`Trial::keeps_replies`]. Its result never goes to disk.
    pub keeps_replies: bool,
    pub testers: BTreeMap<usize, TesterShare>,
    pub copies: BTreeMap<usize, CopyShare>,
    pub gates: BTreeMap<usize, GateShare>,
    /// In place of testers and copies.
    pub probe: Option<ProbeShare>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeLimits {
    /// The trial yields when the node stays below these amounts.
    pub keep_free: Resources,
    pub offered_memory: Option<u64>,
}

/// An address that keeps its component's `host` on the way to an agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedAddress(#[serde(with = "insitu_model::named_address")] pub Address);

/// Where the test's traffic for a component goes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    Live(#[serde(with = "insitu_model::named_address")] Address),
    /// The live address gives only the scheme and the base path.
    Copy {
        copy: CopyPlace,
        live: Option<Address>,
    },
    /// The test declares that it never gets there, so connections are refused.
    Unreachable(Address),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopyPlace {
    pub component: String,
    pub node: String,
    /// It holds live data, so other users of a node may not connect to it.
    pub is_private: bool,
    /// It has the live settings, and so expects the live host name.
    pub is_twin: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TesterShare {
    pub test: Arc<Test>,
    /// Absent for the main tester.
    pub part: Option<String>,
    pub targets: Vec<(String, Target)>,
    /// Where `residue` looks. A held component is left out, as its gate checks the restore.
    pub live_targets: Vec<(String, NamedAddress)>,
    /// How long `cleanup` and `residue` wait for late writes. Business must not wait for that.
    pub late_writes: Duration,
    /// The gates at which a write that is not marked with the token could arrive untagged.
    pub watched_gates: Vec<(String, Address)>,
    /// Present if its programs run in a seal.
    pub surroundings: Option<Surroundings>,
    pub files: Vec<TestFile>,
    pub memory_limit: Option<u64>,
    /// The figures that latency checks compare with.
    pub baseline: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopyShare {
    pub component: String,
    pub duplicate: Duplicate,
    pub login: Option<Login>,
    pub ready: Option<String>,
    pub folder: PathBuf,
    pub files: Vec<TestFile>,
    pub host: Option<HostName>,
    pub calls: Vec<String>,
    pub consumes: Vec<String>,
    /// By peer, for those that have such settings. The paths are absolute.
    pub peer_tls: BTreeMap<String, Tls>,
    /// In a rehearsal: a call that it does not tag by itself is reported.
    pub must_tag: bool,
    pub surroundings: Surroundings,
    pub memory_limit: Option<u64>,
}

/// What a copy or a test's program may connect to, and what it might try to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Surroundings {
    pub peers: Vec<(String, Target)>,
    /// Every live address of the system, with its component.
    pub live: Vec<(String, Address)>,
}

impl Surroundings {
    fn new(system: &System, peers: impl Iterator<Item = (String, Target)>) -> Self {
        Self {
            peers: peers.collect(),
            live: system.components.iter().flat_map(live_addresses).collect(),
        }
    }

    /// A program may go where the steps go, and wherever the test's writes are isolated.
    fn of_programs(trial: &Trial, system: &System, targets: &[(String, Target)]) -> Self {
        let further = trial.test.isolation.iter().filter_map(|(name, technique)| {
            let is_new = technique.writes() && !targets.iter().any(|(entered, _)| entered == name);
            let is_isolated =
                |target: &Target| !matches!(target, Target::Live(at) if !at.is_http());
            Some((
                name.clone(),
                target(trial, system, name).filter(|it| is_new && is_isolated(it))?,
            ))
        });
        Self::new(system, targets.iter().cloned().chain(further))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GateShare {
    pub component: String,
    pub address: Address,
    pub route: Route,
    /// The marks that a lost tag would earn.
    pub hops: Vec<Mark>,
    /// Empty unless a live caller could send these on without the tag.
    pub unmarked: Vec<WriteValues>,
    /// Where the gate diverts to.
    pub copy: Option<CopyPlace>,
    /// How the gate holds.
    pub block: Option<Block>,
    pub folder: PathBuf,
    pub version: Option<String>,
    /// How many the component has, on all nodes. They may share its state.
    pub instances: usize,
}

/// The tag probe of one instance.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProbeShare {
    /// Lends its TLS settings.
    pub test: Arc<Test>,
    pub files: Vec<TestFile>,
    pub component: String,
    #[serde(with = "insitu_model::named_address")]
    pub address: Address,
    pub paths: Vec<String>,
    /// Absent if the token goes in all three.
    pub carrier: Option<Carrier>,
    /// These would see it if the instance kept the tag.
    pub callee_gates: Vec<(String, Address)>,
}

impl Share {
    /// Absent if the trial names something that the system lacks.
    pub fn of(
        trial: &Trial,
        system: &System,
        node: &str,
        mut limits: NodeLimits,
        baseline: &BTreeMap<String, f64>,
    ) -> Option<Self> {
        let (planned, test) = (&trial.test, system.test(&trial.test.name)?);
        let files = |part| trial.files.get(&part).cloned().unwrap_or_default();
        // Only declared memory is enforced; a learned figure may be too low.
        let memory_limit = |declared: &Needs| declared.get(MEMORY).or(limits.offered_memory);
        let mut share = Self::default();

        for (position, part) in trial.testers().filter(|(_, part)| part.node == node) {
            let is_own = |name: &str| matches!(&part.role, Role::Parallel(own) if own == name);
            let parallel = test.parts().into_iter().find(|parallel| is_own(parallel.name));
            let targets = test.entries().into_iter().filter_map(|entry| {
                let is_first = test.covers.first().is_some_and(|first| first == entry.component);
                let host = system.components.get(entry.component)?.host.as_ref();
                let instance = planned.instance.as_ref().filter(|_| is_first);
                let instance = instance.map(|address| Target::Live(address.named(host)));
                let target = instance.or_else(|| target(trial, system, entry.component))?;
                Some((entry.component.to_owned(), target))
            });
            let targets: Vec<_> = targets.collect();
            let is_sealed = system.seals_programs_of(&planned.name);
            let tester = TesterShare {
                surroundings: is_sealed.then(|| Surroundings::of_programs(trial, system, &targets)),
                test: trial.last_step.map_or_else(|| test.clone(), |last| shortened(test, last)),
                part: parallel.as_ref().map(|parallel| parallel.name.into()),
                targets,
                live_targets: live_targets(trial, system, test),
                late_writes: if trial.holds().next().is_some() {
                    Duration::ZERO
                } else {
                    test.linger()
                },
                watched_gates: watched_gates(trial, system, test),
                files: files(position),
                memory_limit: memory_limit(parallel.map_or(&test.needs, |parallel| parallel.needs)),
                baseline: baseline.clone(),
            };
            share.testers.insert(position, tester);
        }

        for (position, name, _) in trial.copies().filter(|(.., part)| part.node == node) {
            let component = system.components.get(name)?;
            let duplicate = component.duplicate.clone()?;
            let peers = component.dependencies().filter_map(|peer| {
                let live = system.components.get(peer)?.first_address();
                let barred = live.filter(|_| test.never_reaches.contains(peer));
                let barred = barred.cloned().map(Target::Unreachable);
                Some((peer.clone(), barred.or_else(|| target(trial, system, peer))?))
            });
            // It may call itself at its public address.
            let itself = target(trial, system, name).map(|target| (name.into(), target));
            let itself = itself.filter(|_| duplicate.is_twin());
            let copy = CopyShare {
                component: name.into(),
                memory_limit: memory_limit(&duplicate.needs),
                duplicate,
                login: component.login.clone(),
                ready: component.ready.clone(),
                folder: component.folder.clone(),
                files: files(position),
                host: component.host.clone(),
                calls: component.calls.clone(),
                consumes: component.consumes.clone(),
                peer_tls: (component.dependencies())
                    .filter_map(|peer| system.components.get_key_value(peer))
                    .filter(|(_, peer)| peer.tls != Tls::default())
                    .map(|(name, peer)| (name.clone(), peer.tls.in_folder(&peer.folder)))
                    .collect(),
                must_tag: planned.must_tag.iter().any(|it| it == name),
                surroundings: Surroundings::new(system, peers.chain(itself)),
            };
            share.copies.insert(position, copy);
        }

        share.gates = gate_shares(trial, system, node)?;

        // A node that only drives gates has nothing to give way with.
        if share.testers.is_empty() && share.copies.is_empty() {
            limits.keep_free = Resources::default();
        }
        let (system, needs_coordinator) = (system.name.clone(), trial.needs_coordinator());
        let (keeps_replies, needs_coordinator) =
            (trial.keeps_replies, needs_coordinator || trial.keeps_replies);
        Some(Self { system, limits, needs_coordinator, keeps_replies, ..share })
    }
}

fn shortened(test: &Test, last_step: usize) -> Arc<Test> {
    let mut test = test.clone();
    test.steps.truncate(last_step);
    test.into()
}

pub(crate) fn gate_shares(
    trial: &Trial,
    system: &System,
    node: &str,
) -> Option<BTreeMap<usize, GateShare>> {
    let own = trial.test.gates.iter().enumerate().filter(|(_, gate)| gate.node == node);
    own.map(|(position, gate)| {
        let (name, component) = system.components.get_key_value(&gate.component)?;
        let share = GateShare {
            component: name.clone(),
            address: gate.address.clone(),
            route: gate.role,
            hops: marks_for(system, trial, &TagLoss { at: name.clone(), loss: Loss::Stopped }),
            unmarked: match trial.test.has_live_caller(system, name) {
                true => unmarked_writes(system.test(&trial.test.name)?),
                false => Vec::new(),
            },
            copy: match gate.role {
                Route::Divert => Some(copy_of(trial, system, name)?),
                _ => None,
            },
            block: component.block.clone().filter(|_| gate.role == Route::Admit),
            folder: component.folder.clone(),
            version: component.version.clone(),
            instances: component.instances().count(),
        };
        Some((position, share))
    })
    .collect()
}

fn live_targets(trial: &Trial, system: &System, test: &Test) -> Vec<(String, NamedAddress)> {
    let is_held = |name: &str| {
        let mut locks = trial.test.locks.iter();
        locks.any(|(component, mode)| component == name && *mode == LockMode::Hold)
    };
    let names = test.residue.iter().filter_map(|step| test.target_of(step));
    let address = |name: &str| Some((name.into(), NamedAddress(first_instance(system, name)?)));
    names.filter(|name| !is_held(name)).filter_map(address).collect()
}

fn watched_gates(trial: &Trial, system: &System, test: &Test) -> Vec<(String, Address)> {
    if !test.writes() || test.marks_its_writes() {
        return Vec::new();
    }
    let gates = trial.test.gates.iter().filter(|gate| gate.role != Route::Admit);
    gates
        .filter(|gate| trial.test.has_live_caller(system, &gate.component))
        .map(|gate| (gate.component.clone(), gate.address.clone()))
        .collect()
}

fn copy_of(trial: &Trial, system: &System, name: &str) -> Option<CopyPlace> {
    let (.., part) = trial.copies().find(|(_, copied, _)| *copied == name)?;
    let duplicate = system.components.get(name)?.duplicate.as_ref()?;
    let (is_private, is_twin) = (duplicate.is_branch(), duplicate.is_twin());
    Some(CopyPlace { component: name.into(), node: part.node.clone(), is_private, is_twin })
}

fn first_instance(system: &System, name: &str) -> Option<Address> {
    let component = system.components.get(name)?;
    Some(component.first_address()?.named(component.host.as_ref()))
}

/// The component's copy if it has one, and else its first instance.
fn target(trial: &Trial, system: &System, name: &str) -> Option<Target> {
    let live = first_instance(system, name);
    match copy_of(trial, system, name) {
        Some(copy) => Some(Target::Copy { copy, live }),
        None => live.map(Target::Live),
    }
}

fn live_addresses<'a>(
    (name, component): (&'a String, &'a Component),
) -> impl Iterator<Item = (String, Address)> + 'a {
    let instances = component.instances().map(|(_, address)| address);
    let all = instances.chain(&component.also_at).chain(&component.canary);
    let named = component.first_address().zip(component.host.as_ref());
    let named = named.and_then(|(first, host)| format!("{}://{host}", first.scheme()).parse().ok());
    all.cloned().chain(named).map(|address| (name.clone(), address))
}
