//! Collects what the rules find, and leaves out what a test silences.

use std::fmt;

use insitu_config::Sources;
use insitu_generate::trace_back;
use insitu_model::{Definition, Problem, Rule};
use serde::Serialize;

use crate::flow::Flow;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Likely a mistake. A test can silence it.
    Warning,
    /// The test cannot do what it says.
    Error,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub rule: Rule,
    pub severity: Severity,
    /// `None` if it is about what a model has no test for.
    pub test: Option<String>,
    pub file: String,
    pub line: u32,
    pub column: u32,
    pub message: String,
    pub remedy: String,
}

/// A place in a test.
pub struct Location<'f> {
    pub flow: &'f Flow<'f>,
    pub path: Vec<String>,
}

impl Location<'_> {
    pub fn key(self, key: impl fmt::Display) -> Self {
        self.keys([key])
    }

    pub fn keys(mut self, keys: impl IntoIterator<Item = impl fmt::Display>) -> Self {
        self.path.extend(keys.into_iter().map(|key| key.to_string()));
        self
    }
}

#[derive(Default)]
pub struct Report(Vec<(Severity, Problem)>);

impl Report {
    pub fn add(&mut self, severity: Severity, problem: Problem) {
        self.0.push((severity, problem));
    }

    pub fn note(
        &mut self,
        severity: Severity,
        rule: Rule,
        Location { flow, path }: Location<'_>,
        cause: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        if severity == Severity::Error || !flow.silences(rule) {
            let (cause, remedy) = (cause.into(), remedy.into());
            self.add(severity, Problem { path, cause, remedy, rule: Some(rule) });
        }
    }

    pub fn error(
        &mut self,
        rule: Rule,
        spot: Location<'_>,
        cause: impl Into<String>,
        remedy: &str,
    ) {
        self.note(Severity::Error, rule, spot, cause, remedy);
    }

    pub fn warn(&mut self, rule: Rule, spot: Location<'_>, cause: impl Into<String>, remedy: &str) {
        self.note(Severity::Warning, rule, spot, cause, remedy);
    }

    pub fn retain(&mut self, keeps: impl Fn(&Problem) -> bool) {
        self.0.retain(|(_, problem)| keeps(problem));
    }

    pub fn errors(self) -> impl Iterator<Item = Problem> {
        let errors = self.0.into_iter().filter(|(severity, _)| *severity == Severity::Error);
        errors.map(|(_, problem)| problem)
    }

    pub fn place(self, system: &Definition, sources: &Sources) -> Vec<Finding> {
        let split = |(severity, problem): (Severity, Problem)| {
            ((severity, problem.test().map(String::from)), trace_back(problem, system))
        };
        let (headings, problems): (Vec<_>, Vec<_>) = self.0.into_iter().map(split).unzip();
        let mut findings: Vec<_> = (headings.into_iter().zip(sources.locate(problems)))
            .filter_map(|((severity, test), fault)| {
                let (rule, at) = (fault.rule?, fault.position?);
                let (message, remedy) = (fault.cause, fault.remedy.unwrap_or_default());
                let (file, line, column) = (fault.file.display().to_string(), at.line, at.column);
                Some(Finding { rule, severity, test, file, line, column, message, remedy })
            })
            .collect();
        findings.sort_by(|a, b| (&a.file, a.line, a.column).cmp(&(&b.file, b.line, b.column)));
        findings.dedup();
        findings
    }
}
