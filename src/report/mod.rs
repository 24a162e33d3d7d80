//! Output: results go to standard output, all else to standard error.

pub mod access;
pub mod bars;
pub mod check;
mod coverage;
pub mod discovery;
pub mod file;
pub mod junit;
pub mod markdown;
pub mod nodes;
pub mod plan;
pub mod progress;
pub mod run;
mod table;
mod trigger;

use std::io::{self, Write};

use console::{StyledObject, style};
pub use insitu_console::words::{counted, duration, plain, some_of};
use insitu_model::Verdict;
use serde::Serialize;
pub use table::Table;

use crate::{commands::Global, exit::Failure};

/// Prints the value as JSON, or else the text for people.
pub fn print(
    global: &Global,
    value: &impl Serialize,
    text: impl FnOnce() -> String,
) -> Result<(), Failure> {
    let output = if global.json {
        serde_json::to_string_pretty(value).map_err(Failure::error)? + "\n"
    } else {
        text()
    };
    let mut stdout = io::stdout().lock();
    match stdout.write_all(output.as_bytes()).and_then(|()| stdout.flush()) {
        // A closed pipe, as with `head`, is not an error. The exit code still gives the verdict.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::error(format!("cannot print: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn print_error(message: &str) {
    let _ =
        writeln!(io::stderr(), "{} {}", style("error:").for_stderr().red().bold(), plain(message));
}

pub fn warn(message: &str) {
    let heading = style("warning:").for_stderr().yellow().bold();
    let _ = writeln!(io::stderr(), "{heading} {}", plain(message));
}

pub fn coloured(verdict: Verdict) -> StyledObject<&'static str> {
    let name = style(verdict.name()).bold();
    match verdict {
        Verdict::Pass => name.green(),
        Verdict::None | Verdict::Inconc => name.yellow(),
        Verdict::Fail => name.red(),
        Verdict::Error => name.magenta(),
    }
}

pub fn indented(text: &str, by: usize) -> String {
    plain(text).lines().map(|line| format!("{:by$}{line}\n", "")).collect()
}
