use std::collections::BTreeSet;

use console::style;
use insitu_model::{
    CPU, ComponentUse, MEASURED, MEMORY, NodeState, NodeStatus, Resources, show_amount,
};

use super::{Table, plain, some_of};

pub fn describe(nodes: &[NodeStatus]) -> String {
    if nodes.is_empty() {
        return "No agent has connected. Start one with `insitu agent --name NAME`.\n".into();
    }
    let mut table = Table::new([
        "NODE",
        "STATE",
        "RESOURCE",
        "TOTAL",
        "UNUSED",
        "KEEP FREE",
        "RESERVED",
        "FREE FOR TESTS",
        "GATES",
    ]);
    for node in nodes {
        let gates = node.gates.iter().map(|gate| {
            let dirty = if gate.dirty.is_some() { " (dirty)" } else { "" };
            let late = if gate.marks.is_empty() { "" } else { " (late test traffic)" };
            format!("{}{dirty}{late}", gate.component)
        });
        let mut first_row = Some([plain(&node.name), state(node), plain(&some_of(gates, 6))]);
        for resource in resources(node) {
            let [name, state, gates] = first_row.take().unwrap_or_default();
            let amount = |of: &Resources| {
                of.get(resource).map_or("-".into(), |amount| show_amount(resource, amount))
            };
            let mut amounts =
                [&node.total, &node.measured, &node.keep_free, &node.reserved, &node.free]
                    .map(amount);
            if node.state == NodeState::Lost {
                amounts[4] = "-".into();
            } else if node.is_capped(resource) {
                amounts[4] += " (--capacity)";
            }
            table.row([name, state, plain(resource)].into_iter().chain(amounts).chain([gates]));
        }
        // Nothing is known of one that has not connected since the coordinator started.
        if let Some([name, state, gates]) = first_row {
            table.row([name, state].into_iter().chain(["-"; 6].map(String::from)).chain([gates]));
        }
    }
    let marks = nodes.iter().flat_map(|node| &node.gates).flat_map(|gate| &gate.marks);
    marks.fold(table.to_string() + &components(nodes), |text, mark| {
        format!(
            "{text}\n{}: {}\n",
            if mark.is_settled() { "note" } else { "alert" },
            plain(&mark.to_string())
        )
    })
}

fn components(nodes: &[NodeStatus]) -> String {
    if nodes.iter().all(|node| node.components.is_empty()) {
        return String::new();
    }
    let mut table = Table::new(["NODE", "SYSTEM", "COMPONENT", "CPU", "MEMORY"]);
    for node in nodes {
        for ComponentUse { system, name, footprint } in &node.components {
            let amounts = [show_amount(CPU, footprint.cpu), show_amount(MEMORY, footprint.memory)];
            table.row([&node.name, system, name].map(|it| plain(it)).into_iter().chain(amounts));
        }
    }
    format!("\n{table}")
}

pub fn state(node: &NodeStatus) -> String {
    let name = style(node.state.name());
    let name = match node.state {
        NodeState::Online => name.green(),
        NodeState::Stale => name.yellow(),
        NodeState::Lost => name.red(),
    };
    format!("{name}{}", if node.drained { ", drained" } else { "" })
}

/// Those that are measured, then those that are only declared.
pub fn resources(node: &NodeStatus) -> Vec<&str> {
    let listed: BTreeSet<_> =
        node.total.iter().chain(node.offered.iter()).map(|(name, _)| name).collect();
    let mut resources = Vec::from_iter(listed);
    resources
        .sort_by_key(|name| MEASURED.iter().position(|usual| usual == name).unwrap_or(usize::MAX));
    resources
}
