//! The calls that were seen, and what could not be.

use console::style;
use indexmap::IndexMap;
use insitu_model::Discovery;

use super::{Table, counted, indented, some_of};

pub fn describe(found: &Discovery) -> String {
    let mut table = Table::new(["from", "to", ""]);
    for call in &found.calls {
        let state =
            if call.declared { style("declared") } else { style("undeclared").yellow().bold() };
        table.row([call.from.clone(), call.to.clone(), state.to_string()]);
    }
    for call in &found.never_seen {
        table.row([
            call.from.clone(),
            call.to.clone(),
            style("declared, but not seen").dim().to_string(),
        ]);
    }
    let is_empty = found.calls.is_empty() && found.never_seen.is_empty();
    let mut text = if is_empty {
        "No component was seen to call another.\n".into()
    } else {
        table.to_string()
    };

    let mut outside = IndexMap::<&str, Vec<String>>::new();
    found
        .outside
        .iter()
        .for_each(|it| outside.entry(&it.from).or_default().push(it.address.to_string()));
    let outside = outside
        .into_iter()
        .map(|(from, addresses)| format!("{from} → {}\n", some_of(addresses, 5)));
    let unwatched =
        found.unwatched.iter().map(|it| format!("the calls of {}: {}\n", it.component, it.reason));
    let unattributed = (found.unattributed.iter()).map(|it| {
        format!("who made {} to {}\n", counted(it.connections as usize, "short connection"), it.to)
    });
    let sections: [(_, String); 2] = [
        ("Connections to other addresses", outside.collect()),
        ("Could not see", unwatched.chain(unattributed).collect()),
    ];
    for (heading, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
        text += &format!("\n{heading}:\n{}", indented(lines, 2));
    }
    text
}
