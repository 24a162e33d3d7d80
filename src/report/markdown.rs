//! A plan as GitHub-flavoured Markdown, for a pull request.

use std::fmt::Write;

use insitu_model::{Plan, System, label};
use insitu_views::words;

use super::{plain, some_of};

/// A comment on GitHub holds 65,536 characters.
const LONGEST_LIST: usize = 28_000;

/// Names and reasons stay text: they make no markup, link or mention, and end no cell.
fn text(raw: &str) -> String {
    let mut escaped = String::new();
    for c in plain(raw).chars() {
        match c {
            '\n' | '\t' => escaped.push(' '),
            '@' => escaped += "@&#8203;",
            _ if "\\`*_[]<>|~&#!$".contains(c) => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}

fn as_many_as_fit(mut lines: impl Iterator<Item = String>) -> String {
    let mut fitting = String::new();
    while fitting.len() < LONGEST_LIST
        && let Some(line) = lines.next()
    {
        let _ = writeln!(fitting, "{line}");
    }
    match lines.count() {
        0 => fitting,
        more => format!("{fitting}\nAnd {more} more.\n"),
    }
}

pub fn describe(plan: &Plan, system: &System) -> String {
    let mut page =
        format!("### Test plan for {}\n\n{}.\n\n", text(&plan.system), words::extent(plan));
    for (heading, names) in
        [("Changed", &plan.changed), ("Affected", &plan.affected), ("Untested", &plan.untested)]
    {
        if !names.is_empty() {
            let _ = writeln!(page, "- **{heading}:** {}", text(&some_of(names, 30)));
        }
    }
    for warning in words::uncovered(plan).into_iter().chain(words::holds(plan, system)).take(20) {
        let _ = writeln!(page, "\n> {}", text(&warning));
    }
    if !plan.tests.is_empty() {
        page += "\n| Wave | Test | Node | Isolation | Effect on business | Why |\n";
        page += "|--:|---|---|---|---|---|\n";
        page += &as_many_as_fit(plan.tests.iter().map(|test| {
            let cells = [
                &label(&test.name, test.instance.as_ref()),
                &test.node,
                &words::isolation(&test.isolation),
                &words::effect(test, system),
                &test.why,
            ];
            format!("| {} | {} |", test.wave, cells.map(|cell| text(cell)).join(" | "))
        }));
    }
    if !plan.skipped.is_empty() {
        page += "\n#### Cannot run\n\n";
        page += &as_many_as_fit(plan.skipped.iter().map(|test| {
            let name = label(&test.name, test.instance.as_ref());
            format!("- **{}**: {}", text(&name), text(&test.reason))
        }));
    }
    page
}
