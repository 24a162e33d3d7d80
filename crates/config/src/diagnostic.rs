//! Errors that point at a file and line.

use std::{
    collections::HashMap,
    fmt,
    path::{Path, PathBuf},
};

use insitu_model::{Problem, Rule};

use crate::yaml::{self, Node, Position};

/// How many characters of a line are shown.
const EXCERPT_LENGTH: usize = 120;

/// The path and text of each file that was read.
#[derive(Debug, Default)]
pub struct Sources(pub(crate) Vec<(PathBuf, String)>);

#[derive(Debug)]
pub struct Diagnostic {
    pub file: PathBuf,
    pub position: Option<Position>,
    pub cause: String,
    pub remedy: Option<String>,
    pub rule: Option<Rule>,
    pub test: Option<String>,
    /// The line before and after the position.
    excerpt: (String, String),
}

#[derive(Debug, thiserror::Error)]
#[error("{}", .diagnostics.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n\n"))]
pub struct LoadError {
    pub diagnostics: Vec<Diagnostic>,
}

impl From<Diagnostic> for LoadError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self { diagnostics: vec![diagnostic] }
    }
}

impl Diagnostic {
    /// `text` is the content of `file`.
    pub fn new(
        file: &Path,
        text: &str,
        yaml::Error { cause, remedy, position, .. }: yaml::Error,
    ) -> Self {
        let split = position.and_then(|at| text.split_at_checked(at.offset as usize));
        let (before, after) = split.unwrap_or_default();
        let in_line = |c: &char| !matches!(c, '\n' | '\r');
        let before: Vec<char> =
            before.chars().rev().take_while(in_line).take(EXCERPT_LENGTH / 2).collect();
        let after = after.chars().take_while(in_line).take(EXCERPT_LENGTH - before.len()).collect();
        let excerpt = (before.into_iter().rev().collect(), after);
        Self { file: file.to_owned(), position, cause, remedy, rule: None, test: None, excerpt }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        if let Some(Position { line, column, .. }) = self.position {
            write!(f, ":{line}:{column}")?;
        }
        write!(f, ": {}", self.cause)?;
        self.rule.iter().try_for_each(|rule| write!(f, " [{rule}]"))?;
        if let Some(Position { line, .. }) = self.position {
            let (before, after) = &self.excerpt;
            let caret = before.chars().count() + 1;
            write!(f, "\n{line:>5} | {before}{after}\n      | {:>caret$}", "^")?;
        }
        self.remedy.iter().try_for_each(|remedy| write!(f, "\n help: {remedy}"))
    }
}

impl Sources {
    pub fn error(&self, problems: Vec<Problem>) -> LoadError {
        LoadError { diagnostics: self.locate(problems) }
    }

    /// Finds the file and line of each problem, and keeps their order.
    pub fn locate(&self, problems: Vec<Problem>) -> Vec<Diagnostic> {
        if problems.is_empty() {
            return Vec::new();
        }
        let roots: Vec<_> = self.0.iter().map(|(_, text)| yaml::parse(text).ok()?.pop()).collect();
        let mut tests = HashMap::new();
        for (index, root) in roots.iter().enumerate() {
            let section = root.iter().filter_map(|root| root.child("tests"));
            let entries = section.flat_map(|(_, section)| section.entries());
            tests.extend(entries.map(|(name, position, test)| (name, (index, position, test))));
        }
        let in_any_file = |path: &[String]| {
            let roots = roots.iter().enumerate();
            let found = roots.filter_map(|(index, root)| {
                root.as_ref().map(|root| (index, follow(root.position, root, path)))
            });
            found.max_by_key(|(_, (depth, _))| *depth).unwrap_or((0, (0, Position::START)))
        };
        let locate = |problem: Problem| {
            let test = problem.test().map(String::from);
            let (index, (_, position)) = match test.as_deref().and_then(|test| tests.get(test)) {
                Some(&(index, at, test)) => (index, follow(at, test, &problem.path[2..])),
                None => in_any_file(&problem.path),
            };
            let (file, text) = self.0.get(index)?;
            let error = yaml::Error::new(problem.cause, problem.remedy).at(position);
            Some(Diagnostic { rule: problem.rule, test, ..Diagnostic::new(file, text, error) })
        };
        problems.into_iter().filter_map(locate).collect()
    }
}

/// Follows keys and list indexes as far as they exist: how many did, and where the last one is.
fn follow(mut position: Position, mut node: &Node, path: &[String]) -> (usize, Position) {
    for (depth, step) in path.iter().enumerate() {
        match node.child(step) {
            Some(child) => (position, node) = child,
            // One bare value stands for a list.
            None if step == "0" => {}
            None => return (depth, position),
        }
    }
    (path.len(), position)
}
