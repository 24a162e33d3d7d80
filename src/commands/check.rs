use insitu_authoring::{Advice, advise};

use super::Global;
use crate::{
    exit::{Exit, Failure},
    process::Finished,
    report::{self, Table, counted, indented},
};

pub fn execute(global: &Global) -> Finished {
    let system = global.load()?.system;
    let advice = advise(&system).map_err(Failure::error)?;
    let (components, tests) = (
        counted(system.components.len(), "component"),
        counted(system.all_tests().count(), "test"),
    );
    let summary = || {
        format!("{} is valid: {components}, {tests}.\n\n{}", global.file.display(), show(&advice))
    };
    report::print(global, &serde_json::json!({ "findings": [], "advice": advice }), summary)?;
    Ok(Exit::Pass)
}

fn show(advice: &[Advice]) -> String {
    let mut table = Table::new(["component", "techniques that hold", "a test that writes there"]);
    let mut details = String::new();
    for Advice { component, holds, writing, reason, options } in advice {
        let holds: Vec<_> = holds.iter().map(ToString::to_string).collect();
        let writing = writing.map_or("would not run".into(), |how| format!("runs, by {how}"));
        table.row([component.clone(), holds.join(", "), writing]);
        if !options.is_empty() {
            details += &format!("\nTo let tests write to {component}, add one of these to it:\n");
        } else if let Some(reason) = reason {
            details += &format!("\nA test at {component} would not run:\n{}", indented(reason, 4));
        }
        for option in options {
            let heading = format!("# {}, only if {}", option.technique, option.only_if);
            details += &indented(&format!("{heading}\n{}", option.yaml), 4);
        }
    }
    format!("{table}{details}")
}
