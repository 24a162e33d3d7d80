//! The file that `plan -o` writes and `run --plan` reads.
//!
//! It holds only what a reviewer may change and what they agree to. The coordinator plans again and
//! compares, so nothing in the file is taken on trust.

use std::{fmt::Write, path::Path, sync::Arc};

use insitu_config::{Diagnostic, yaml};
use insitu_console::{details, words};
use insitu_model::{AgreedTest, CoverageGoal, Definition, Plan, PlannedTest, Selection, System};
use insitu_proto::{to_json, v1::Submission};
use serde::{Deserialize, Serialize};

use crate::exit::Failure;

const PREFACE: &str = "\
# A plan of insitu's. Run it with `insitu run --plan FILE`.
# To leave a test out, delete its entry. To move its tester, change `node`; delete `node` to let insitu choose.
# Any other edit is refused, and so is this file once the system file or the tests' files change.
";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlanFile {
    system: String,
    #[serde(default)]
    changed: Vec<String>,
    /// What `--test` named.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    only: Vec<String>,
    #[serde(default)]
    strict: bool,
    /// What the flags for coverage asked for.
    #[serde(default, skip_serializing_if = "CoverageGoal::is_unset")]
    coverage: CoverageGoal,
    fingerprint: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tests: Vec<AgreedTest>,
}

/// A digest of the system, its uploaded files and the selection. Folders are left out, so that a
/// plan made in one checkout runs in another.
fn fingerprint(system: &System, files: &Submission, asked: &Selection) -> Result<String, Failure> {
    let mut definition = Definition::clone(system);
    for component in definition.components.values_mut() {
        component.folder.clear();
        // As in the plan files of 0.1.0.
        component.block.iter_mut().for_each(|block| block.max_hold = Some(block.planned_hold()));
    }
    definition.tests.values_mut().for_each(|test| Arc::make_mut(test).folder.clear());
    definition.on_fail.iter_mut().for_each(|on_fail| on_fail.folder.clear());
    let whole = Submission {
        system_json: to_json(&definition)?,
        selection_json: to_json(&(&asked.changed, &asked.tests, asked.strict, asked.coverage))?,
        ..files.clone()
    };
    Ok(insitu_state::content_hash(&whole.canonical_bytes()))
}

fn notes(test: &PlannedTest, plan: &Plan, system: &System) -> Vec<String> {
    let effect = words::effect(test, system);
    let mut notes = vec![format!("Wave {}: {}. It {effect}.", test.wave, test.why)];
    for part in &test.parts {
        notes.push(format!("Its {} needs {}.", words::role(&part.role), words::needs(part)));
    }
    let details = plan.details.get(&test.name).into_iter().flat_map(details::notes);
    notes.extend(details.map(|note| format!("{}: {}.", note.heading, note.text)));
    notes
}

impl PlanFile {
    /// `files` is a submission with its files listed.
    pub fn new(
        plan: &Plan,
        system: &System,
        files: &Submission,
        asked: &Selection,
    ) -> Result<Self, Failure> {
        let planned = plan.tests.iter().map(|test| AgreedTest {
            name: test.name.clone(),
            instance: test.instance.clone(),
            node: Some(test.node.clone()),
            isolation: test.isolation.to_map(),
            steps: plan.details.get(&test.name).map(|details| details.lines().collect()),
            notes: notes(test, plan, system),
        });
        let skipped = plan.skipped.iter().map(|test| AgreedTest {
            name: test.name.clone(),
            instance: test.instance.clone(),
            notes: vec![format!("Cannot run: {}", test.reason)],
            ..AgreedTest::default()
        });
        Ok(Self {
            system: system.name.clone(),
            changed: asked.changed.clone(),
            only: asked.tests.clone(),
            strict: asked.strict,
            coverage: asked.coverage,
            fingerprint: fingerprint(system, files, asked)?,
            tests: planned.chain(skipped).collect(),
        })
    }

    /// With the notes as comments.
    pub fn into_yaml(mut self) -> Result<String, serde_yaml::Error> {
        let tests = std::mem::take(&mut self.tests);
        let mut text = format!("{PREFACE}{}\ntests:", serde_yaml::to_string(&self)?);
        for mut test in tests {
            text.push('\n');
            for note in std::mem::take(&mut test.notes) {
                let _ = writeln!(text, "# {}", yaml::one_line(&note));
            }
            text += &serde_yaml::to_string(&[test])?;
        }
        Ok(text)
    }

    /// JSON is YAML too.
    pub fn read(path: &Path) -> Result<Self, Failure> {
        let text = insitu_config::read_text(path).map_err(|error| {
            Failure::input(format!("cannot read the plan file {}: {error}", path.display()))
        })?;
        yaml::from_str(&text).map_err(|mut error| {
            error.remedy.get_or_insert("write one with `insitu plan -o FILE`".into());
            Failure::input(Diagnostic::new(path, &text, error))
        })
    }

    /// What to ask the coordinator for, if the file is still about this system and these files.
    pub fn into_selection(
        mut self,
        system: &System,
        files: &Submission,
    ) -> Result<Selection, Failure> {
        self.tests.iter_mut().for_each(|test| test.notes.clear());
        let selection = Selection {
            changed: self.changed,
            tests: self.only,
            strict: self.strict,
            coverage: self.coverage,
            agreed: Some(self.tests),
            ..Selection::default()
        };
        if self.system != system.name || self.fingerprint != fingerprint(system, files, &selection)?
        {
            return Err(Failure::input(
                "the plan file is stale: the system file, a test's files or the plan's own heading \
                 changed after it was written; make a new one with `insitu plan -o FILE`",
            ));
        }
        Ok(selection)
    }
}
