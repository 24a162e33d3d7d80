//! Faults found in a system's definition, each with the keys that lead to it.

use std::fmt;

use crate::{Invalid, Rule};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {cause}; {remedy}", path.join("."))]
pub struct Problem {
    /// Keys and list positions from the top of the file. The loader turns them into a line.
    pub path: Vec<String>,
    pub cause: String,
    pub remedy: String,
    /// The kind of defect, if it is one that a review of tests knows.
    pub rule: Option<Rule>,
}

impl Problem {
    pub fn new(path: &[&str], cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        let path = path.iter().map(|&key| key.into()).collect();
        Self { path, cause: cause.into(), remedy: remedy.into(), rule: None }
    }

    /// The test that it lies in.
    pub fn test(&self) -> Option<&str> {
        match self.path.as_slice() {
            [section, name, ..] if section == "tests" => Some(name),
            _ => None,
        }
    }
}

/// Walks a definition, keeping the path to where it is, and collects problems.
#[derive(Debug, Default)]
pub struct Checker {
    path: Vec<String>,
    problems: Vec<Problem>,
    rule: Option<Rule>,
    without_rule: usize,
    /// What an earlier release accepted is no problem.
    pub(crate) is_for_stored_system: bool,
}

impl Checker {
    /// More than this many would only bury the first ones.
    pub const MAX_SHOWN: usize = 20;
    /// A review lists more, as long as each has a rule.
    pub const MAX_WITH_RULE: usize = 1000;

    /// What `check` reports is a defect of this kind.
    pub fn by_rule(&mut self, rule: Rule, check: impl FnOnce(&mut Self)) {
        let outer = self.rule.replace(rule);
        check(self);
        self.rule = outer;
    }

    /// Runs `check` one key or list position deeper.
    pub fn within<T>(&mut self, key: impl fmt::Display, check: impl FnOnce(&mut Self) -> T) -> T {
        self.path.push(key.to_string());
        let result = check(self);
        self.path.pop();
        result
    }

    /// Runs `check` on each item of the list under `key`.
    pub fn each<T>(
        &mut self,
        key: &str,
        items: impl IntoIterator<Item = T>,
        mut check: impl FnMut(T, &mut Self),
    ) {
        self.within(key, |checker| {
            for (index, item) in items.into_iter().enumerate() {
                checker.within(index, |checker| check(item, checker));
            }
        });
    }

    /// Reports the error at `key`, if there is one.
    pub fn accept<T>(&mut self, key: impl fmt::Display, result: Result<T, Invalid>) -> Option<T> {
        result.map_err(|error| self.report_at(key, error.cause, error.remedy)).ok()
    }

    pub fn report(&mut self, cause: impl Into<String>, remedy: impl Into<String>) {
        let (path, rule) = (self.path.clone(), self.rule);
        self.without_rule += usize::from(rule.is_none());
        self.problems.push(Problem { path, cause: cause.into(), remedy: remedy.into(), rule });
    }

    pub fn report_at(
        &mut self,
        key: impl fmt::Display,
        cause: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        self.within(key, |checker| checker.report(cause, remedy));
    }

    pub fn has_enough(&self) -> bool {
        self.without_rule >= Self::MAX_SHOWN || self.problems.len() >= Self::MAX_WITH_RULE
    }

    pub fn finish(self) -> Vec<Problem> {
        self.problems
    }
}

/// A remedy for an unknown name: the nearest known one, or else the first few.
pub fn suggest<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 24;
    let known: Vec<&str> = known.into_iter().collect();
    let lower: String = unknown.to_lowercase().chars().take(100).collect();
    let nearest = known
        .iter()
        .map(|name| (strsim::damerau_levenshtein(&lower, &name.to_lowercase()), name))
        .min()
        .filter(|(distance, _)| *distance <= lower.len().div_ceil(3));
    match nearest {
        Some((_, name)) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there are none".into(),
        None => {
            let more = if known.len() > LISTED { ", …" } else { "" };
            format!("use one of: {}{more}", known[..known.len().min(LISTED)].join(", "))
        }
    }
}

/// The first few, and how many more there are.
pub fn some_of<T: AsRef<str>>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(most).map(|item| item.as_ref().to_owned()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
