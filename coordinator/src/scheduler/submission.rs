//! A request to plan or run, validated again on arrival.

use std::sync::Arc;

use insitu_model::{
    Outcome, Plan, PlannedObservation, Run, Selection, System, TestResult, Verdict,
};
use insitu_proto::v1;

use crate::Error;

pub(crate) struct Submission {
    pub system: Arc<System>,
    pub selection: Selection,
    pub wire: v1::Submission,
}

impl Submission {
    pub fn read(wire: v1::Submission) -> Result<Self, Error> {
        let bad = |error: serde_json::Error| Error::BadRequest(error.to_string());
        let lists = wire.test_files.values().chain(wire.copy_files.values());
        for file in lists.flat_map(|list| &list.files) {
            insitu_state::stays_inside(file.path.as_ref())
                .map_err(|error| Error::BadRequest(error.to_string()))?;
        }
        Ok(Self {
            system: serde_json::from_slice(&wire.system_json).map_err(bad)?,
            selection: serde_json::from_slice(&wire.selection_json).map_err(bad)?,
            wire,
        })
    }

    pub(super) fn may_write(&self, test: &str) -> bool {
        self.system.is_built_in(test) || self.system.test(test).is_none_or(|test| test.writes())
    }

    /// The run of this plan, before any test has started.
    pub(super) fn blank_run(&self, plan: &Plan) -> Run {
        let blank = |name: &String, instance: &Option<_>| TestResult {
            name: name.clone(),
            instance: instance.clone(),
            covers: self.system.test(name).map(|test| test.covers.clone()).unwrap_or_default(),
            ..TestResult::default()
        };
        let planned = plan.tests.iter().map(|test| {
            let (node, isolation) = (Some(test.node.clone()), test.isolation.clone());
            let result = TestResult { node, isolation, ..blank(&test.name, &test.instance) };
            let evidence = result.subjects().map(|(name, on)| (name.clone(), on)).collect();
            TestResult { evidence, ..result }
        });
        let skipped = plan.skipped.iter().map(|test| TestResult {
            outcome: Outcome::new(Verdict::Inconc, &test.reason),
            ..blank(&test.name, &test.instance)
        });
        let observation = |planned: &PlannedObservation| TestResult {
            name: planned.label(),
            covers: planned.covers.clone(),
            ..TestResult::default()
        };
        Run {
            system: self.system.name.clone(),
            definition: format!("{:.16}", insitu_state::content_hash(&self.wire.system_json)),
            changed: plan.changed.clone(),
            affected: plan.affected.clone(),
            untested: plan.untested.clone(),
            untested_by_choice: plan.untested_by_choice.clone(),
            coverage: plan.coverage.clone(),
            left_out: plan.left_out.clone(),
            tests: planned.chain(skipped).collect(),
            observations: plan.observations.iter().map(observation).collect(),
            ..Run::default()
        }
    }
}
