//! The rules for `cleanup` and `residue`, whose steps go to live state without isolation.

use crate::{Checker, Test, step::Step};

pub(crate) fn validate(test: &Test, checker: &mut Checker) {
    let mut writes = test.fresh;
    test.walk_tested(|step| writes |= step.writes() && !test.read_only);
    for (key, steps) in [("cleanup", &test.cleanup), ("residue", &test.residue)] {
        if !writes && !steps.is_empty() {
            let remedy = format!("remove `{key}`");
            checker.report_at(key, "the test only reads, so it leaves no data", remedy);
        }
        checker.each(key, steps, |step, checker| {
            if !is_one_exchange(step) {
                let cause = format!("a step under `{key}` sends one request, or runs one program");
                checker.report(cause, "move this one to `finally`");
            } else if step.needs_copy() {
                let cause = "this step changes stored data, so it runs only on a copy";
                checker.report(cause, "remove it: a copy is erased when its test ends");
            } else if step.writes() && key == "residue" {
                checker.report("this step may write", "if it only reads, add `read_only: true`");
            } else if step.writes() && !step.names_token() {
                checker.report(
                    "this step is not isolated, and nothing limits it to the test's data",
                    "select that data by `{{ test.token }}`, or move the step to `finally`",
                );
            }
        });
    }
}

fn is_one_exchange(step: &Step) -> bool {
    step.alt.is_empty() && step.action().is_some_and(|it| it.has_target() && !it.listens())
}
