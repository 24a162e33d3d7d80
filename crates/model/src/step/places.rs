//! Names for the places of a test's steps.

use super::Step;
use crate::{MAIN_PART, Test};

pub struct PlacedStep<'a> {
    /// Such as `step 2`, `cleanup 1` or `part nurse step 1 branch 2`.
    pub place: String,
    /// The key of the list that it is in, or that its outermost step is in.
    pub section: &'static str,
    pub step: &'a Step,
}

impl Test {
    /// Every step of every part, also those within branches.
    pub fn placed_steps(&self) -> Vec<PlacedStep<'_>> {
        let mut all = Vec::new();
        for script in self.scripts() {
            let name = script.name;
            let part = if name == MAIN_PART { String::new() } else { format!("part {name} ") };
            for (section, steps) in script.sections() {
                let list = if section == "steps" { "step" } else { section };
                add([&part, list], section, steps, &mut all);
            }
        }
        all
    }
}

fn add<'a>(
    [outer, list]: [&str; 2],
    section: &'static str,
    steps: &'a [Step],
    all: &mut Vec<PlacedStep<'a>>,
) {
    for (number, step) in (1usize..).zip(steps) {
        all.push(PlacedStep { place: format!("{outer}{list} {number}"), section, step });
        if !step.alt.is_empty() || !step.then.is_empty() {
            let outer = format!("{outer}{list} {number} ");
            add([&outer, "branch"], section, &step.alt, all);
            add([&outer, "then"], section, &step.then, all);
        }
    }
}
