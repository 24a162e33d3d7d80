use super::Global;
use crate::{
    exit::Exit,
    process::Finished,
    report::{self, counted},
};

pub fn execute(global: &Global) -> Finished {
    let system = global.load()?.system;
    let (components, tests) = (
        counted(system.components.len(), "component"),
        counted(system.all_tests().count(), "test"),
    );
    let summary = || format!("{} is valid: {components}, {tests}.\n", global.file.display());
    report::print(global, &serde_json::json!({ "findings": [] }), summary)?;
    Ok(Exit::Pass)
}
