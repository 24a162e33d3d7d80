use std::fmt::Write;

use console::style;
use insitu_console::{
    details,
    words::{self, needs},
};
use insitu_model::{Plan, PlannedTest, Role, System, TestDetails, label};

use super::{Table, indented, plain, some_of};

pub fn describe(plan: &Plan, system: &System) -> String {
    outline(plan, &words::holds(plan, system))
}

/// `holds` says for how long business traffic is held, which only the system file knows.
pub fn outline(plan: &Plan, holds: &[String]) -> String {
    let mut text = String::new();
    for (heading, names) in [
        ("Changed", &plan.changed),
        ("Affected", &plan.affected),
        ("Untested", &plan.untested),
        ("Left out", &plan.left_out),
    ] {
        if !names.is_empty() {
            let _ = writeln!(text, "{:9} {}", format!("{heading}:"), some_of(names, 30));
        }
    }
    if !plan.tests.is_empty() {
        let mut table = Table::new(["WAVE", "TEST", "NODE", "NEEDS", "ISOLATION", "WHY"]);
        plan.tests.iter().for_each(|test| add_test(&mut table, test));
        let _ = write!(text, "\n{table}");
    }
    if plan.tests.iter().flat_map(|test| &test.parts).any(|part| !part.learned.is_empty()) {
        text += "* learned from the last passing run\n";
    }
    for (test, details) in details::of_each_test(plan) {
        add_details(&mut text, test, details);
    }
    if let Some(coverage) = &plan.coverage {
        let _ = write!(text, "\n{}", super::coverage::describe(coverage));
    }
    for sentence in
        details::concerns(plan).chain(holds.iter().cloned()).chain(words::observations(plan))
    {
        let _ = write!(text, "\n{sentence}");
    }
    for skipped in &plan.skipped {
        let name = label(&skipped.name, skipped.instance.as_ref());
        let _ = write!(
            text,
            "\n{} {name}\n{}",
            style("Cannot run").yellow().bold(),
            indented(&skipped.reason.replace("; ", ";\n"), 2)
        );
    }
    let uncovered = words::uncovered(plan).map(|why| format!(" {why}")).unwrap_or_default();
    format!("{text}\n{}.{uncovered}\n", words::extent(plan))
}

fn add_details(text: &mut String, test: &PlannedTest, details: &TestDetails) {
    let marked = |line, stands_out| if stands_out { style(line).yellow() } else { style(line) };
    let _ = writeln!(text, "\n{}", style(plain(&test.name)).bold());
    for (line, writes_live) in details::lines(details) {
        let _ = writeln!(text, "  {}", marked(line, writes_live));
    }
    for details::Note { heading, text: note, stands_out } in details::notes(details) {
        let heading = style(format!("{heading}:")).dim();
        let _ = writeln!(text, "  {heading:21} {}", marked(note, stands_out));
    }
}

fn add_test(table: &mut Table, test: &PlannedTest) {
    for part in &test.parts {
        let (node, needs) = (words::sealed(plain(&part.node), part), needs(part));
        if part.role == Role::Tester {
            let (wave, name) = (test.wave.to_string(), label(&test.name, test.instance.as_ref()));
            let isolation = words::abridged_isolation(&test.isolation, test.more_isolated);
            table.row([wave, name, node, needs, isolation, test.why.clone()]);
        } else {
            table.row([String::new(), format!("  {}", words::role(&part.role)), node, needs]);
        }
    }
    for part in test.rehearsal.iter().flat_map(|it| &it.test.parts) {
        let (role, node) = (words::role(&part.role), words::sealed(plain(&part.node), part));
        table.row([String::new(), format!("  rehearsal: {role}"), node, needs(part)]);
    }
}
