use clap::CommandFactory;
use clap_complete::Shell;

use super::Global;
use crate::{Cli, exit::Exit, process::Finished, report};

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn execute(Args { shell }: Args, global: &Global) -> Finished {
    // Not straight to standard output, as the generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "insitu", &mut script);
    let script = String::from_utf8_lossy(&script);
    report::print(global, &script, || script.to_string())?;
    Ok(Exit::Pass)
}
