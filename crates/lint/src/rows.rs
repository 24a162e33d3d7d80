//! How many rows of each table a rule may fill in.

use insitu_model::Rule;

use crate::{flow::Flow, names::Names, report::Report};

/// A table multiplies a test's steps. Rows past the first few share one budget of steps.
const FREE_ROWS: usize = 16;
const MAX_STEPS: usize = 250_000;
/// A longer step counts as several.
const STEP_BYTES: usize = 500;

#[derive(Default)]
pub struct Budget {
    spent: usize,
}

impl Budget {
    /// If these are not all of the test's rows, a warning says that only they were `treated`.
    pub fn rows(&mut self, flow: &Flow<'_>, treated: &str, report: &mut Report) -> usize {
        let all = flow.test.parameters.len();
        if all <= FREE_ROWS {
            return all;
        }
        let test = flow.test;
        let length = Names::default().spell(&(&test.steps, &test.finally, &test.parallel)).len();
        let steps = flow.nodes.len().max(length / STEP_BYTES).max(1);
        let more = (all - FREE_ROWS).min((MAX_STEPS - self.spent) / steps);
        self.spent += more * steps;
        let rows = FREE_ROWS + more;
        if rows < all {
            let cause = format!("only the first {rows} rows were {treated}");
            let spot = flow.whole().key("parameters");
            report.warn(Rule::ReviewLimit, spot, cause, "shorten the tables, or silence this rule");
        }
        rows
    }
}
