//! How a planned test differs from the last plan in which it passed.

use std::collections::HashMap;

use insitu_model::{
    ByComponent, Difference, Fingerprint, Learned, Plan, PlannedTest, System, Technique, Test,
    step::PlacedStep,
};
use insitu_proto::v1::Files;
use serde::Serialize;

/// By test name.
pub(super) type FileLists = HashMap<String, Files>;

/// Sets the `differences` in the plan's details.
pub(super) fn compare(
    system: &System,
    files: &FileLists,
    learned: &HashMap<String, Learned>,
    plan: &mut Plan,
) {
    for planned in &plan.tests {
        let name = &planned.name;
        let (Some(test), Some(details)) = (system.test(name), plan.details.get_mut(name)) else {
            continue;
        };
        details.differences = match learned.get(name).map(|learned| &learned.fingerprint) {
            None => vec![Difference::New],
            Some(None) => vec![Difference::Unknown],
            Some(Some(before)) => {
                differences(before, planned, test, files.get(name), &details.commands)
            }
        };
    }
}

pub(super) fn fingerprint(
    system: &System,
    files: &FileLists,
    planned: &PlannedTest,
) -> Option<Fingerprint> {
    let test = system.test(&planned.name)?;
    Some(Fingerprint {
        test: test_digest(test),
        steps: step_digests(test).map(|(_, digest)| digest).collect(),
        parameters: digest(&test.parameters),
        files: files.get(&planned.name).map(files_digest),
        commands: commands_digest(&insitu_planner::commands(system, planned)),
        isolation: writes(&planned.isolation).map(|(name, how)| (name.clone(), how)).collect(),
    })
}

fn differences(
    before: &Fingerprint,
    planned: &PlannedTest,
    test: &Test,
    files: Option<&Files>,
    commands: &[String],
) -> Vec<Difference> {
    let mut found = Vec::new();
    if before.test != test_digest(test) {
        found.extend(changed_steps(&before.steps, test));
        found.extend(
            (before.parameters != digest(&test.parameters)).then_some(Difference::Parameters),
        );
        if found.is_empty() {
            found.push(Difference::Settings);
        }
    }
    if files.is_some_and(|files| before.files != Some(files_digest(files))) {
        found.push(Difference::Files);
    }
    let or_read = |technique: Option<&Technique>| *technique.unwrap_or(&Technique::ReadOnly);
    let gone = before.isolation.keys().filter(|name| !planned.isolation.contains_key(name));
    for name in planned.isolation.keys().chain(gone) {
        let (before, now) =
            (or_read(before.isolation.get(name)), or_read(planned.isolation.get(name)));
        if before != now {
            found.push(Difference::Isolation { component: name.clone(), before, now });
        }
    }
    // Another isolation brings other commands, which needs no second mention.
    let is_isolated_alike = !matches!(found.last(), Some(Difference::Isolation { .. }));
    if is_isolated_alike && before.commands != commands_digest(commands) {
        found.push(Difference::Commands);
    }
    found
}

fn commands_digest(commands: &[String]) -> Option<String> {
    (!commands.is_empty()).then(|| digest(&commands))
}

/// A step that has only moved within its section is not changed.
fn changed_steps(before: &[String], test: &Test) -> Option<Difference> {
    let mut unmatched = HashMap::<&str, usize>::new();
    before.iter().for_each(|digest| *unmatched.entry(digest).or_default() += 1);
    let mut changed = Vec::new();
    for (place, digest) in step_digests(test) {
        match unmatched.get_mut(&*digest) {
            Some(count @ 1..) => *count -= 1,
            _ => changed.push(place),
        }
    }
    let removed = unmatched.values().sum::<usize>().saturating_sub(changed.len());
    (removed > 0 || !changed.is_empty()).then_some(Difference::Steps { changed, removed })
}

fn writes(isolation: &ByComponent<Technique>) -> impl Iterator<Item = (&String, Technique)> {
    isolation.iter().map(|(name, how)| (name, *how)).filter(|(_, how)| *how != Technique::ReadOnly)
}

fn digest(value: &impl Serialize) -> String {
    let mut digest = insitu_state::content_hash(&serde_json::to_vec(value).unwrap_or_default());
    digest.truncate(32);
    digest
}

/// The folder differs between checkouts, and `basis` says only where the steps came from.
fn test_digest(test: &Test) -> String {
    digest(&Test { folder: Default::default(), basis: Vec::new(), ..test.clone() })
}

fn step_digests(test: &Test) -> impl Iterator<Item = (String, String)> {
    test.placed_steps().into_iter().map(|PlacedStep { place, section, step }| {
        (place, digest(&(section, step, test.target_of(step), test.read_only)))
    })
}

fn files_digest(files: &Files) -> String {
    digest(&files.files)
}
