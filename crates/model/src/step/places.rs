//! Names for the places of a test's steps.

use super::Step;
use crate::{MAIN_PART, Script, Test};

impl Test {
    /// Every step with its place, such as `step 2`, `finally 1` or `part nurse step 1 branch 2`.
    pub fn steps_by_place(&self) -> Vec<(String, &Step)> {
        let mut all = Vec::new();
        // No `..` here, so that a new list of steps cannot stay hidden from reviewers.
        for Script { name, steps, finally, cleanup, residue } in self.scripts() {
            let part = if name == MAIN_PART { String::new() } else { format!("part {name} ") };
            for (list, steps) in
                [("step", steps), ("finally", finally), ("cleanup", cleanup), ("residue", residue)]
            {
                add(&part, list, steps, &mut all);
            }
        }
        all
    }
}

fn add<'a>(outer: &str, list: &str, steps: &'a [Step], all: &mut Vec<(String, &'a Step)>) {
    for (number, step) in (1usize..).zip(steps) {
        all.push((format!("{outer}{list} {number}"), step));
        if !step.alt.is_empty() || !step.then.is_empty() {
            let outer = format!("{outer}{list} {number} ");
            add(&outer, "branch", &step.alt, all);
            add(&outer, "then", &step.then, all);
        }
    }
}
