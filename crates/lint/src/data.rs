//! What a user should know about the data that tests put into the live system.

use std::collections::{HashMap, HashSet};

use insitu_model::{System, Technique};
use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct TestData {
    /// The tests with a write that can cross a hop between live components, and that does not name
    /// `{{ test.token }}`. If the tag were lost there, no gate could stop it.
    pub unmarked: Vec<String>,
    /// What to do about those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<&'static str>,
    pub cleanup: Vec<Cleanup>,
}

/// A step that writes to live state without isolation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Cleanup {
    pub test: String,
    pub at: String,
    pub action: String,
}

const MARK_THE_DATA: &str = "Put `{{ test.token }}` in the path, a header or the body of each write. \
     A gate can then stop it if a component drops the tag.";

pub fn test_data(system: &System) -> TestData {
    let (risky, mut data) = (leading_to_live_hop(system), TestData::default());
    for (name, test) in &system.tests {
        let is_risky = || test.entries().iter().any(|it| it.writes && risky.contains(it.component));
        if !test.marks_its_writes() && is_risky() {
            data.unmarked.push(name.clone());
            data.remedy = Some(MARK_THE_DATA);
        }
        data.cleanup.extend(test.cleanup.iter().filter(|step| step.writes()).filter_map(|step| {
            let (at, action) = (test.target_of(step)?.into(), step.action()?.to_string());
            Some(Cleanup { test: name.clone(), at, action })
        }));
    }
    data
}

/// The components from which `calls` lead to a live one that must pass the tag on.
fn leading_to_live_hop(system: &System) -> HashSet<&str> {
    let (mut callers, mut waiting) = (HashMap::<&str, Vec<&str>>::new(), Vec::new());
    for (name, component) in &system.components {
        component.calls.iter().for_each(|callee| callers.entry(callee).or_default().push(name));
        let may_be_live = (component.test_aware || component.forwards_tag)
            && component.isolation != Some(Technique::Duplicate);
        waiting.extend((may_be_live && !component.calls.is_empty()).then_some(name.as_str()));
    }
    let mut found = HashSet::new();
    while let Some(name) = waiting.pop() {
        if found.insert(name) {
            waiting.extend(callers.get(name).into_iter().flatten());
        }
    }
    found
}
