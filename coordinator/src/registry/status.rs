//! What each node offers to tests.

use std::mem::discriminant;

use insitu_model::{CPU, KeepFree, MEMORY, Mark, MarkKind, NodeStatus, Resources, System};
use insitu_trial::NodeLimits;

use super::{Registry, node::Node};

/// Testers run at low priority, so even a busy node can spare this many millicores.
const CPU_FLOOR: u64 = 100;

/// A mark that a gate keeps.
pub(crate) struct GateMark {
    pub node: String,
    pub id: String,
    pub mark: Mark,
}

impl GateMark {
    /// A gate and the store may both know of the same trouble.
    pub fn add_to(self, marks: &mut Vec<Mark>) {
        let place = |mark: &Mark| {
            let is_hop_wide = mark.suspected_test().is_none();
            (
                mark.component.clone(),
                discriminant(&mark.kind),
                mark.hop_end().map(String::from),
                is_hop_wide,
            )
        };
        if !marks.iter().any(|known| place(known) == place(&self.mark)) {
            marks.push(self.mark);
        }
    }
}

/// Also returns the resources that `--capacity` has limited.
fn offer(node: &Node, keep_free: &Resources) -> (Resources, Vec<String>) {
    let (mut offered, mut capped) = (node.reading.scarce.clone(), Vec::new());
    offered.subtract(keep_free);
    offered.set(CPU, offered.get(CPU).unwrap_or(0).max(CPU_FLOOR));
    for (name, most) in node.capacity.iter() {
        capped.extend((offered.get(name) > Some(most)).then(|| name.into()));
        offered.set(name, offered.get(name).map_or(most, |measured| measured.min(most)));
    }
    (offered, capped)
}

pub(super) fn offered(node: &Node, keep_free: &Resources) -> Resources {
    offer(node, keep_free).0
}

pub(super) fn status(name: &str, node: &Node, keep_free: Resources) -> NodeStatus {
    let (offered, capped) = offer(node, &keep_free);
    let mut reserved = Resources::from_iter([(CPU, 0), (MEMORY, 0)]);
    reserved.add(&node.reserved);
    let mut free = offered.clone();
    free.subtract(&reserved);
    NodeStatus {
        name: name.into(),
        online: node.is_online(),
        state: node.state(),
        drained: node.drained,
        total: node.reading.total.clone(),
        measured: node.reading.free.clone(),
        abilities: node.abilities.clone(),
        gates: node.gates.clone(),
        host: node.host.clone(),
        allows: node.allows.clone(),
        components: Vec::new(),
        keep_free,
        offered,
        capped,
        reserved,
        free,
    }
}

impl Registry {
    /// A local agent stands for every node, and so keeps free the most that any of them would.
    pub(super) fn keep_free(&self, system: &System, name: &str, node: &Node) -> Resources {
        let total = &node.reading.total;
        let declared: Vec<_> = match self.is_local {
            false => system.nodes.get(name).into_iter().collect(),
            true => system.nodes.values().collect(),
        };
        let most = |mut most: Resources, other: Resources| {
            other
                .iter()
                .for_each(|(name, amount)| most.set(name, amount.max(most.get(name).unwrap_or(0))));
            most
        };
        let amounts = declared.iter().map(|settings| settings.keep_free.of(total)).reduce(most);
        amounts.unwrap_or_else(|| KeepFree::default().of(total))
    }

    pub fn statuses_for(&self, system: &System) -> Vec<NodeStatus> {
        let state = self.state.lock();
        state
            .nodes
            .iter()
            .map(|(name, node)| status(name, node, self.keep_free(system, name, node)))
            .collect()
    }

    /// With the `keep_free` of the latest run that named each node.
    pub fn statuses(&self) -> Vec<NodeStatus> {
        let (state, default) = (self.state.lock(), KeepFree::default());
        let keep_free = |name, node: &Node| {
            state.keep_free.get(name).unwrap_or(&default).of(&node.reading.total)
        };
        state.nodes.iter().map(|(name, node)| status(name, node, keep_free(name, node))).collect()
    }

    /// At online nodes. With a system, only the gates that may be its own.
    pub fn gate_marks(&self, system: Option<&System>) -> Vec<GateMark> {
        let state = self.state.lock();
        let online = state.nodes.iter().filter(|(_, node)| node.is_online());
        let gates = online.flat_map(|(name, node)| node.gates.iter().map(move |gate| (name, gate)));
        let mut marks = Vec::new();
        for (node, gate) in gates.filter(|(_, gate)| gate.dirty.is_some() || !gate.marks.is_empty())
        {
            let dirty = (gate.dirty.clone()).map(|reason| Mark {
                component: gate.component.clone(),
                kind: MarkKind::Dirty { reason },
            });
            let is_wanted = |mark: &Mark| {
                system.is_none_or(|it| gate.may_serve(it, node) && mark.stands_in(it))
            };
            let wanted = dirty.into_iter().chain(gate.marks.iter().cloned()).filter(is_wanted);
            marks.extend(wanted.map(|mark| GateMark {
                node: node.clone(),
                id: gate.id.clone(),
                mark,
            }));
        }
        marks
    }

    /// Fires when a node reports other gates, or other marks at them.
    pub fn gate_changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.gates_changed.subscribe()
    }

    pub fn remember_keep_free(&self, system: &System) {
        let declared =
            system.nodes.iter().map(|(name, settings)| (name.clone(), settings.keep_free.clone()));
        self.state.lock().keep_free.extend(declared);
    }

    pub fn limits(&self, system: &System, name: &str) -> NodeLimits {
        let (state, unknown) = (self.state.lock(), Node::default());
        let node = state.nodes.get(name).unwrap_or(&unknown);
        let mut keep_free = self.keep_free(system, name, node);
        let offered_memory = offered(node, &keep_free).get(MEMORY);
        // A test that is let in on the floor of a node that is already this busy has nothing to give way to.
        if node.reading.free.get(CPU) < keep_free.get(CPU) {
            keep_free.set(CPU, 0);
        }
        NodeLimits { offered_memory, keep_free }
    }
}
