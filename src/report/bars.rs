//! Nodes as bars. Each use has a character of its own, so they read without colour too.

use console::{style, truncate_str};
use insitu_model::NodeStatus;
use insitu_model::Usage;

use super::{Table, counted, nodes, plain};

const WIDTH: u16 = 24;
const LEGEND: &str = "█ business  ▓ reserved for tests  · free  ░ kept free";

fn bar(usage: Usage) -> String {
    let [business, reserved, kept] = usage.shares(WIDTH).map(usize::from);
    let left = usize::from(WIDTH).saturating_sub(business + reserved);
    let kept = kept.min(left);
    format!(
        "{}{}{}{}",
        "█".repeat(business),
        style("▓".repeat(reserved)).cyan(),
        style("·".repeat(left - kept)).dim(),
        style("░".repeat(kept)).yellow()
    )
}

/// Within a terminal's (rows, columns), so that it can be drawn over.
pub fn draw(all: &[NodeStatus], size: Option<(u16, u16)>) -> String {
    if all.is_empty() {
        return nodes::describe(all);
    }
    let (rows, columns) = size.unwrap_or((u16::MAX, u16::MAX));
    let mut table = Table::new(["NODE", "STATE", "RESOURCE", "USE", "FREE"]);
    let (mut rows_left, mut shown) = (usize::from(rows).saturating_sub(4), 0);
    for node in all {
        let usages: Vec<_> =
            nodes::resources(node).into_iter().filter_map(|name| Usage::of(node, name)).collect();
        let Some(left) = rows_left.checked_sub(usages.len().max(1)) else { break };
        (rows_left, shown) = (left, shown + 1);
        let mut first_row = Some([plain(&node.name), nodes::state(node)]);
        for usage in usages {
            let heading = first_row.take().unwrap_or_default();
            table.row(heading.into_iter().chain([
                plain(usage.resource),
                bar(usage),
                usage.brief(),
            ]));
        }
        first_row.into_iter().for_each(|heading| table.row(heading));
    }
    let more = match all.len() - shown {
        0 => String::new(),
        more => format!("and {} that a taller terminal would show\n", counted(more, "node")),
    };
    let text = format!("{table}{more}{}\n", style(LEGEND).dim());
    text.lines().map(|line| format!("{}\n", truncate_str(line, columns.into(), "…"))).collect()
}
