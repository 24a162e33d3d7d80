use std::fmt::Write;

use console::style;
use insitu_model::{Part, Plan, PlannedTest, Role, System, Technique, label, show_amount};

use super::{Table, counted, indented, plain, some_of};

pub fn describe(plan: &Plan, system: &System) -> String {
    let mut text = String::new();
    for (heading, names) in
        [("Changed", &plan.changed), ("Affected", &plan.affected), ("Untested", &plan.untested)]
    {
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
    for (name, block) in system
        .components
        .iter()
        .filter_map(|(name, component)| Some((name, component.block.as_ref()?)))
    {
        let holds = plan
            .tests
            .iter()
            .filter(|test| test.isolation.get(name) == Some(&Technique::Block))
            .count();
        if holds > 0 {
            let _ = write!(
                text,
                "\nHolds business traffic to {name} for at most {}, {}.",
                block.max_hold,
                counted(holds, "time")
            );
        }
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
    let waves = plan.tests.last().map_or(0, |test| test.wave as usize);
    let _ = write!(text, "\n{} in {}", counted(plan.tests.len(), "test"), counted(waves, "wave"));
    if !plan.skipped.is_empty() {
        let _ = write!(text, ", and {} that cannot run", plan.skipped.len());
    }
    if !plan.must_be_tested.is_empty() {
        let _ = write!(
            text,
            ". The run cannot pass, because no test covers {}",
            some_of(&plan.must_be_tested, 30)
        );
    }
    text + ".\n"
}

fn add_test(table: &mut Table, test: &PlannedTest) {
    for part in &test.parts {
        let (node, needs) = (plain(&part.node), needs(part));
        match &part.role {
            Role::Tester => {
                let name = label(&test.name, test.instance.as_ref());
                table.row([
                    test.wave.to_string(),
                    name,
                    node,
                    needs,
                    isolation(&test.isolation),
                    test.why.clone(),
                ]);
            }
            Role::Parallel(name) => {
                table.row([String::new(), format!("  part {}", plain(name)), node, needs])
            }
            Role::Copy(name) => {
                table.row([String::new(), format!("  copy of {name}"), node, needs])
            }
        }
    }
}

fn needs(part: &Part) -> String {
    let amounts = part.needs.iter().map(|(name, amount)| {
        let learned = if part.learned.iter().any(|learned| learned == name) { "*" } else { "" };
        format!("{} {}{learned}", plain(name), show_amount(name, amount))
    });
    some_of(amounts, 6)
}

pub fn isolation(techniques: &indexmap::IndexMap<String, Technique>) -> String {
    if !techniques.is_empty()
        && techniques.values().all(|&technique| technique == Technique::ReadOnly)
    {
        return Technique::ReadOnly.to_string();
    }
    some_of(techniques.iter().map(|(name, technique)| format!("{name}: {technique}")), 6)
}
