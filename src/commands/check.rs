use std::collections::HashSet;

use insitu_config::{LoadError, Sources};
use insitu_lint::{Reviewed, Severity, advise, review, review_with_gaps, test_data};
use insitu_model::{Definition, Monitor, System};
use serde_json::json;

use super::Global;
use crate::{
    exit::{Exit, Failure},
    models,
    process::Finished,
    report::{self, check, counted},
};

pub fn execute(global: &Global) -> Finished {
    let read = insitu_config::read_definition(&global.file, &|name| std::env::var(name).ok());
    let reviewed = read.and_then(|(definition, sources)| review_with_models(&definition, &sources));
    let Reviewed { system, findings } = reviewed.or_else(|error| refuse(global, error))?;
    let advice = system.as_ref().map(advise).transpose().map_err(Failure::error)?;
    let (advice, untested) = (advice.unwrap_or_default(), system.as_ref().map(untested));
    let untested = untested.unwrap_or_default();
    let data = system.as_ref().map(test_data).unwrap_or_default();

    let mut errors = findings.iter().filter(|finding| finding.severity == Severity::Error);
    let error_count = errors.clone().count();
    let text = || {
        let mut text = check::findings(&findings);
        let (file, warnings) = (global.file.display(), findings.len() - error_count);
        let warnings = counted(warnings, "warning");
        text += &match &system {
            Some(system) if error_count == 0 => {
                let components = counted(system.components.len(), "component");
                let tests = counted(system.all_tests().count(), "test");
                let remark = if findings.is_empty() { "no findings" } else { &warnings };
                format!("{file} is valid: {components}, {tests}, {remark}.\n")
            }
            _ => format!("{file} has {} and {warnings}.\n", counted(error_count, "error")),
        };
        text + &check::advice(&advice, &untested) + &check::data(&data)
    };
    let all = json!({ "findings": findings, "advice": advice, "untested": untested, "data": data });
    report::print(global, &all, text)?;
    match errors.next() {
        None => Ok(Exit::Pass),
        Some(first) => Err(Failure::input(format!(
            "{}:{}: {}{}",
            first.file,
            first.line,
            first.message,
            if error_count > 1 {
                format!(" (and {} more)", error_count - 1)
            } else {
                String::new()
            }
        ))),
    }
}

/// Tests that are not valid are the review's to report, before any are generated.
fn review_with_models(definition: &Definition, sources: &Sources) -> Result<Reviewed, LoadError> {
    let has_models = definition.components.values().any(|component| component.model.is_some());
    match has_models.then(|| System::from_file(definition.clone())) {
        Some(Ok(system)) => {
            let (system, gaps) = models::with_gaps(system, sources)?;
            review_with_gaps(&system, gaps, sources)
        }
        _ => review(definition, sources),
    }
}

/// A program that reads the JSON learns of a broken file in the same form as of a broken test.
fn refuse<T>(global: &Global, error: LoadError) -> Result<T, Failure> {
    let findings = error.diagnostics.iter().map(|fault| {
        json!({
            "rule": fault.rule.map_or("invalid-file".into(), |rule| rule.to_string()),
            "severity": Severity::Error, "test": fault.test, "file": fault.file.to_string_lossy(),
            "line": fault.position.map(|at| at.line), "column": fault.position.map(|at| at.column),
            "message": fault.cause, "remedy": fault.remedy,
        })
    });
    let all = json!({ "findings": findings.collect::<Vec<_>>(), "advice": [], "untested": [] });
    report::print(global, &all, String::new)?;
    Err(error.into())
}

fn untested(system: &System) -> Vec<String> {
    let monitored = Vec::from_iter(system.monitors.values().flat_map(Monitor::covers));
    let tested = system.all_tests().flat_map(|(_, test)| &test.covers);
    let covered: HashSet<_> = tested.chain(&monitored).collect();
    let bare = system
        .components
        .iter()
        .filter(|(name, it)| it.observe.is_none() && !covered.contains(name));
    bare.map(|(name, _)| name.clone()).collect()
}
