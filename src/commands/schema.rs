use super::Global;
use crate::{exit::Exit, process::Finished, report};

pub fn execute(global: &Global) -> Finished {
    let schema = insitu_config::schema();
    report::print(global, &schema, || format!("{:#}\n", schema.as_value()))?;
    Ok(Exit::Pass)
}
