//! Reviews tests for defects that make a verdict mean less than it seems to.
//!
//! Each test becomes a [`Flow`], the graph of its paths, and each module holds a few rules. Defects
//! that leave a test without a meaning are found by the model's validation, and only listed here.

mod advice;
mod branches;
mod claims;
mod codes;
mod contradictions;
mod data;
mod duplicates;
mod fact;
mod flow;
mod names;
mod parts;
mod read_only;
mod report;
mod rows;
mod timing;
mod variables;
mod verdicts;

use std::collections::HashSet;

use insitu_config::{LoadError, Loaded, Sources};
use insitu_model::{Checker, Definition, Problem, Rule, System};

use self::{flow::Flow, report::Report, rows::Budget};
pub use advice::{Advice, Remedy, advise};
pub use data::{Cleanup, TestData, test_data};
use insitu_generate::trace_back;
pub use report::{Finding, Severity};

pub struct Reviewed {
    /// `None` if a finding leaves a test without a meaning.
    pub system: Option<System>,
    /// In the order of the files' names, and of their lines.
    pub findings: Vec<Finding>,
}

/// Fails if the definition has a fault that is of no rule.
pub fn review(definition: &Definition, sources: &Sources) -> Result<Reviewed, LoadError> {
    review_with_gaps(definition, Vec::new(), sources)
}

/// As [`review`], with a finding for each of the `gaps` that generating its models' tests left.
pub fn review_with_gaps(
    definition: &Definition,
    gaps: Vec<Problem>,
    sources: &Sources,
) -> Result<Reviewed, LoadError> {
    let (system, mut refusals) = match System::with_all_problems(definition.clone()) {
        Ok(system) => (Some(system), Vec::new()),
        Err(problems) => (None, problems),
    };
    if refusals.iter().any(|problem| problem.rule.is_none() || problem.test().is_none()) {
        refusals.sort_by_key(|problem| problem.rule.is_some());
        refusals.truncate(Checker::MAX_SHOWN);
        return Err(sources.error(refusals));
    }
    let mut report = Report::default();
    if refusals.len() >= Checker::MAX_WITH_RULE {
        // The rest has not been validated, so the rules could not rely on it.
        refusals.push(Problem {
            path: refusals.last().map(|last| last.path.clone()).unwrap_or_default(),
            cause: format!("the review stopped here, after {} errors", refusals.len()),
            remedy: "mend those, and check again".into(),
            rule: Some(Rule::ReviewLimit),
        });
    } else {
        apply_rules(definition, &mut report);
    }
    let refused: HashSet<_> = refusals.iter().map(|it| (it.test(), it.rule)).collect();
    report.retain(|problem| !refused.contains(&(problem.test(), problem.rule)));
    refusals.into_iter().for_each(|problem| report.add(Severity::Error, problem));
    let rule = Rule::UntestedBehaviour;
    for gap in gaps {
        let component = gap.path.get(1).and_then(|name| definition.components.get(name));
        if !component.and_then(|it| it.model.as_ref()).is_some_and(|it| it.silence.contains(&rule))
        {
            report.add(Severity::Warning, Problem { rule: Some(rule), ..gap });
        }
    }
    Ok(Reviewed { system, findings: report.place(definition, sources) })
}

fn apply_rules(definition: &Definition, report: &mut Report) {
    let flows: Vec<_> = definition.tests.iter().map(|(name, test)| Flow::new(name, test)).collect();
    let created = read_only::Created::by(&flows);
    let mut budget = Budget::default();
    for flow in &flows {
        let can_end_unchecked = parts::review(flow, report);
        verdicts::review(flow, can_end_unchecked, report);
        branches::review(flow, report);
        timing::review(flow, report);
        variables::review(flow, report);
        read_only::review(flow, definition, &created, &mut budget, report);
    }
    duplicates::review(&flows, report);
    contradictions::review(&flows, definition, report);
}

/// Rejects a system in which a `read_only` step would write to live state. Other findings do no
/// harm, so they do not stop a run.
pub fn refuse_unsafe(Loaded { system, sources }: &Loaded) -> Result<(), LoadError> {
    let (mut report, mut budget) = (Report::default(), Budget::default());
    for (name, test) in system.tests.iter().filter(|(_, test)| read_only::is_declared_in(test)) {
        let created = read_only::Created::default();
        read_only::review(&Flow::new(name, test), system, &created, &mut budget, &mut report);
    }
    let errors = report.errors().take(Checker::MAX_SHOWN);
    match sources.locate(errors.map(|problem| trace_back(problem, system)).collect()) {
        diagnostics if diagnostics.is_empty() => Ok(()),
        diagnostics => Err(LoadError { diagnostics }),
    }
}
