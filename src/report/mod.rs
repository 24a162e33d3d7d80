//! What people and programs read: results on standard output, all else on standard error.

pub mod junit;
pub mod nodes;
pub mod plan;
pub mod progress;
pub mod run;
mod table;
mod trigger;

use std::io::{self, Write};

use console::{StyledObject, style};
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
        // A reader such as `head` has seen enough. The exit code still tells the verdict.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::error(format!("cannot print: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn complain(message: &str) {
    let _ =
        writeln!(io::stderr(), "{} {}", style("error:").for_stderr().red().bold(), plain(message));
}

/// Text from a tested system or a file, which must not steer the terminal.
pub fn plain(text: &str) -> String {
    console::strip_ansi_codes(text)
        .replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "")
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

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn duration(millis: f64) -> String {
    match millis {
        ..9.95 => format!("{millis:.1} ms"),
        ..999.5 => format!("{millis:.0} ms"),
        _ => format!("{:.1} s", millis / 1000.0),
    }
}

/// The first few, and how many more there are.
pub fn some_of<T: AsRef<str>>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(most).map(|item| item.as_ref().to_owned()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

pub fn indented(text: &str, by: usize) -> String {
    plain(text).lines().map(|line| format!("{:by$}{line}\n", "")).collect()
}
