//! The call paths of a plan or a run.

use insitu_console::coverage::{cells, headings, listed, summary};
use insitu_model::Coverage;

use super::Table;

pub const MAX_LISTED: usize = 20;

pub fn describe(coverage: &Coverage) -> String {
    let paths = listed(coverage, MAX_LISTED);
    let summary = summary(coverage);
    if paths.is_empty() {
        return format!("{summary}.\n");
    }
    let mut table = Table::new(headings(coverage).map(str::to_uppercase));
    paths.iter().for_each(|path| table.row(cells(path)));
    match coverage.paths.len() - paths.len() {
        0 => format!("{table}{summary}.\n"),
        more => format!("{table}and {more} more, which --json lists\n{summary}.\n"),
    }
}
