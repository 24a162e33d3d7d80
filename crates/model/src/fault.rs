//! Points at the file and line of what is wrong.

use std::{
    collections::HashMap,
    fmt,
    path::{Path, PathBuf},
};

use crate::{
    Problem, Rule,
    yaml::{Document, Locator, Position},
};

/// How many characters of a line are shown.
const SHOWN: usize = 120;

/// The text of each file that was read.
#[derive(Debug, Default)]
pub struct Sources(pub(crate) Vec<(PathBuf, String)>);

#[derive(Debug)]
pub struct Fault {
    pub file: PathBuf,
    pub position: Option<Position>,
    pub cause: String,
    pub remedy: Option<String>,
    pub rule: Option<Rule>,
    pub test: Option<String>,
    /// The line around the position, in two halves.
    excerpt: (String, String),
}

#[derive(Debug, thiserror::Error)]
#[error("{}", .faults.iter().map(Fault::to_string).collect::<Vec<_>>().join("\n\n"))]
pub struct LoadError {
    pub faults: Vec<Fault>,
}

impl From<Fault> for LoadError {
    fn from(fault: Fault) -> Self {
        Self { faults: vec![fault] }
    }
}

fn without_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

fn excerpt(text: &str, offset: usize) -> (String, String) {
    let (before, after) = text.split_at_checked(offset).unwrap_or((text, ""));
    let in_line = |c: &char| !matches!(c, '\n' | '\r');
    let before: Vec<char> = before.chars().rev().take_while(in_line).take(SHOWN / 2).collect();
    let after = after.chars().take_while(in_line).take(SHOWN - before.len()).collect();
    (before.into_iter().rev().collect(), after)
}

impl Fault {
    pub(crate) fn new(
        file: &Path,
        text: &str,
        position: Option<Position>,
        cause: String,
        remedy: Option<String>,
    ) -> Self {
        let excerpt = position.and_then(|Position { line, column }| {
            let line = without_mark(text).lines().nth(line.saturating_sub(1))?;
            let offset = line.char_indices().nth(column.saturating_sub(1));
            Some(excerpt(line, offset.map_or(line.len(), |(offset, _)| offset)))
        });
        let excerpt = excerpt.unwrap_or_default();
        Self { file: file.to_owned(), position, cause, remedy, rule: None, test: None, excerpt }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        if let Some(Position { line, column }) = self.position {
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
    /// Finds the file and line of each problem, and keeps their order.
    pub fn place(&self, problems: Vec<Problem>) -> Vec<Fault> {
        let mut spots: Vec<_> =
            self.spots(&problems).into_iter().zip(problems).enumerate().collect();
        // In the order of the text, so that lines are counted once.
        spots.sort_by_key(|(_, (spot, _))| *spot);
        let (mut last, mut position) = ((0, 0), Position::START);
        let mut faults = Vec::with_capacity(spots.len());
        for (rank, ((source, offset), problem)) in spots {
            let test = problem.test().map(String::from);
            let Problem { cause, remedy, rule, .. } = problem;
            let Some((file, text)) = self.0.get(source) else { continue };
            let text = without_mark(text);
            if source != last.0 {
                (last.1, position) = (0, Position::START);
            }
            position = position.after(text.get(last.1..offset).unwrap_or_default());
            last = (source, offset);
            let (file, remedy, excerpt) = (file.clone(), Some(remedy), excerpt(text, offset));
            let position = Some(position);
            faults.push((rank, Fault { file, position, cause, remedy, rule, test, excerpt }));
        }
        faults.sort_by_key(|(rank, _)| *rank);
        faults.into_iter().map(|(_, fault)| fault).collect()
    }

    /// For each problem, the source that holds the most of its path, and the offset there.
    fn spots(&self, problems: &[Problem]) -> Vec<(usize, usize)> {
        if problems.is_empty() {
            return Vec::new();
        }
        let documents: Vec<_> = (self.0.iter().enumerate())
            .filter_map(|(source, (_, text))| Some((source, Document::parse(text).ok()?)))
            .collect();
        let mut locators: Vec<_> =
            documents.iter().map(|(source, document)| (*source, Locator::new(document))).collect();
        let mut homes = HashMap::new();
        for (index, (_, locator)) in locators.iter_mut().enumerate() {
            homes.extend(locator.names_under("tests").into_iter().map(|test| (test, index)));
        }
        let spot = |problem: &Problem| {
            let home = problem.test().and_then(|test| homes.get(test));
            let candidates = match home {
                Some(&home) => &mut locators[home..=home],
                None => &mut locators[..],
            };
            (candidates.iter_mut())
                .map(|(source, locator)| (*source, locator.locate(&problem.path)))
                .max_by_key(|(_, (depth, _))| *depth)
                .map_or((0, 0), |(source, (_, offset))| (source, offset))
        };
        problems.iter().map(spot).collect()
    }
}
