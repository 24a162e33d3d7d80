//! A rehearsal runs a writing test on copies alone, before it may write to a test-aware component.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ByComponent, Component, Definition, Duplicate, PlannedTest, System, Technique, Test, step::Step,
};

/// How a planned test is rehearsed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rehearsal {
    /// The test-aware components whose twins call for it.
    pub twins: Vec<String>,
    /// Components without a `duplicate`, for which a stub answers.
    pub stubbed: Vec<String>,
    /// On [`System::for_rehearsal`].
    pub test: PlannedTest,
}

impl Component {
    /// Whether a test runs on its twin before it writes here with the tag.
    pub fn calls_for_rehearsal(&self) -> bool {
        self.test_aware && self.duplicate.as_ref().is_some_and(Duplicate::is_twin)
    }
}

impl System {
    /// The components that would get the test's writes live, and have a twin to try them on.
    pub fn twins_to_rehearse(&self, isolation: &ByComponent<Technique>) -> Vec<String> {
        let tagged = isolation.numbers(self).filter(|(_, technique)| *technique == Technique::Tag);
        let tagged = tagged.filter_map(|(number, _)| self.components.get_index(number));
        tagged.filter(|(_, it)| it.calls_for_rehearsal()).map(|(name, _)| name.clone()).collect()
    }
}

impl Definition {
    pub(crate) fn for_rehearsal(&self, test: &str) -> Self {
        let components = self.components.iter().map(|(name, it)| (name.clone(), copied(it)));
        let test = self.tests.get_key_value(test);
        Self {
            name: self.name.clone(),
            nodes: self.nodes.clone(),
            links: self.links.clone(),
            components: components.collect(),
            tests: test
                .map(|(name, it)| (name.clone(), Arc::new(rehearsed(it))))
                .into_iter()
                .collect(),
            ..Self::default()
        }
    }
}

/// Only a proxy without state can stay live.
fn copied(live: &Component) -> Component {
    let mut component = Component { built_in_test: None, ..live.clone() };
    let seems_stateless = live.forwards_tag && !live.test_aware && live.block.is_none();
    let only_forwards = live.isolation.map_or(seems_stateless, |it| it == Technique::Forward);
    if live.duplicate.is_none() && only_forwards {
        return component;
    }
    if live.duplicate.is_none() && live.first_address().is_some_and(|it| it.is_http()) {
        component.duplicate = Some(Duplicate::accepting_stub());
    }
    Component { isolation: Some(Technique::Duplicate), ..component }
}

/// `cleanup` and `residue` are for live state, and limits on time for the live component.
fn rehearsed(live: &Test) -> Test {
    let mut test = Test { cleanup: Vec::new(), residue: Vec::new(), ..live.clone() };
    test.covers.truncate(1);
    let parts = test.parallel.values_mut().flat_map(|part| [&mut part.steps, &mut part.finally]);
    parts.chain([&mut test.steps, &mut test.finally]).flatten().for_each(drop_time_limits);
    test
}

fn drop_time_limits(step: &mut Step) {
    step.latency = None;
    step.expect.iter_mut().for_each(|expect| expect.within = None);
    step.alt.iter_mut().chain(&mut step.then).for_each(drop_time_limits);
}
