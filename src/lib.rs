//! The `insitu` command line: arguments, terminal output and exit codes.

mod commands;
mod connect;
mod credentials;
mod exit;
mod follow;

mod models;
mod plan_file;
mod process;
mod report;
mod submit;

use std::process::ExitCode;

use clap::Parser;

use crate::{commands::Command, exit::Exit};

/// Retests a live distributed system after it changes, without harming its traffic or data.
#[derive(Parser)]
#[command(
    name = "insitu",
    version,
    after_help = "Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 inconc or none, 4 error.\n\
                  State is kept under INSITU_HOME (default: ~/.local/state/insitu)."
)]
struct Cli {
    #[command(flatten)]
    global: commands::Global,
    #[command(subcommand)]
    command: Command,
}

pub fn main() -> ExitCode {
    let Cli { global, command } = Cli::parse();
    process::choose_log_format(global.log_format);
    let exit: Exit = command.execute(&global).unwrap_or_else(|failure| {
        report::print_error(&failure.message);
        failure.exit
    });
    ExitCode::from(exit as u8)
}
