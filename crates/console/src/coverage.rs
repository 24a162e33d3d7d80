//! Call paths: their summary, their table, and how they mark a graph's arrows.

use std::collections::{HashMap, HashSet};

use askama::{Template, filters::HtmlSafe};
use indexmap::IndexSet;
use insitu_model::{CallPath, Coverage, PathEvidence, Percent, Run};

use crate::{
    graph::{self, Card, Cover, Graph},
    links,
    parts::Badge,
    words::{counted, plain},
};

/// In the console. A report lists all.
pub(crate) const MAX_LISTED: usize = 50;

/// `5 call paths of up to 2 calls: 3 declared (60%), 2 witnessed (40%)`.
pub fn summary(coverage: &Coverage) -> String {
    let (all, most) = (coverage.paths.len(), Coverage::MAX_PATHS);
    if all == 0 {
        return format!("Call paths are not counted, as there are more than {most}");
    }
    let share = |count: usize, what: &str, required: Option<Percent>| {
        let required = required.map(|share| format!(", needs {share}")).unwrap_or_default();
        format!("{count} {what} ({}{required})", Percent::of(count, all))
    };
    let watched = || coverage.paths.iter().filter(|path| path.unwatched_at.is_none()).count();
    let (seen, how) = (coverage.witnessed)
        .map_or_else(|| (watched(), "watched by gates or copies"), |count| (count, "witnessed"));
    let cut = (coverage.cut_from())
        .map(|asked| format!(" ({asked} calls would give more than {most})"))
        .unwrap_or_default();
    format!(
        "{} of up to {}{cut}: {}, {}",
        counted(all, "call path"),
        counted(coverage.path_length, "call"),
        share(coverage.declared, "declared", coverage.goal.min_declared),
        share(seen, how, coverage.goal.min_witnessed)
    )
}

/// The headings over [`cells`].
pub fn headings(coverage: &Coverage) -> [&'static str; 3] {
    [
        "Path",
        "Declared by",
        if coverage.witnessed.is_some() { "Evidence" } else { "Gates and copies" },
    ]
}

pub fn cells(path: &CallPath) -> [String; 3] {
    let status_text = match &path.witnessed_by {
        Some(test) => format!("witnessed in {}", plain(test)),
        None => path.status_text(),
    };
    [path.path.clone(), path.declared_by.as_deref().map_or("no test".into(), plain), status_text]
}

/// All of them if they fit. If not, those that lack most: first of all a declared one that was not seen,
/// and single calls before longer paths.
pub fn listed(coverage: &Coverage, most: usize) -> Vec<&CallPath> {
    if coverage.paths.len() <= most {
        return coverage.paths.iter().collect();
    }
    let mut by_lack: [[Vec<_>; 2]; 4] = Default::default();
    for path in &coverage.paths {
        let rank = match (path.evidence, path.declared_by.is_some()) {
            (Some(PathEvidence::Unseen), true) => 0,
            (Some(PathEvidence::Witnessed), _) => 3,
            (_, false) => 1,
            (_, true) => 2,
        };
        by_lack[rank][usize::from(path.as_call().is_none())].push(path);
    }
    by_lack.into_iter().flatten().flatten().take(most).collect()
}

fn cover(path: &CallPath) -> Cover {
    let foreseen = path.unwatched_at.as_ref().map(|_| PathEvidence::Unwatched);
    Cover { is_declared: path.declared_by.is_some(), evidence: path.evidence.or(foreseen) }
}

/// By (caller, called).
pub(crate) fn covers(coverage: Option<&Coverage>) -> HashMap<(&str, &str), Cover> {
    let paths = coverage.into_iter().flat_map(|coverage| &coverage.paths);
    paths.filter_map(|path| Some((path.as_call()?, cover(path)))).collect()
}

/// The affected components, and while there is room for them, the others that they call.
pub(crate) fn drawn<'a>(
    affected: impl Iterator<Item = &'a str>,
    coverage: Option<&'a Coverage>,
) -> IndexSet<&'a str> {
    let calls = coverage.into_iter().flat_map(|all| &all.paths).filter_map(CallPath::as_call);
    let mut rest = affected.chain(calls.map(|(_, called)| called));
    let mut names = IndexSet::new();
    while names.len() < graph::MAX_BOXES
        && let Some(name) = rest.next()
    {
        names.insert(name);
    }
    names
}

/// Drawn from the run alone, as its system may have changed since. Absent if it would be too large.
fn run_graph(run: &Run, coverage: &Coverage, in_console: bool) -> Option<Graph> {
    let calls: Vec<_> = coverage.paths.iter().filter_map(CallPath::as_call).collect();
    let names: IndexSet<_> = calls.iter().flat_map(|&(from, to)| [from, to]).collect();
    if !(1..=graph::MAX_BOXES).contains(&names.len()) || calls.len() > graph::MAX_ARROWS {
        return None;
    }
    let edge = |(from, to): &(&str, &str)| {
        Some(((names.get_index_of(from)?, names.get_index_of(to)?), graph::ANY_KIND))
    };
    let affected: HashSet<_> = run.affected.iter().map(String::as_str).collect();
    let card = |name: &str| {
        let has_changed = run.changed.iter().any(|changed| changed == name);
        Card {
            name: name.into(),
            href: in_console.then(|| links::component(&run.system, name)),
            badge: Badge::of_change(has_changed, affected.contains(name)),
            note: String::new(),
            choosable: false,
            stands_out: has_changed,
        }
    };
    let covers = covers(Some(coverage));
    let cover = |from: &str, to: &str| covers.get(&(from, to)).copied();
    Some(Graph::new(&names, calls.iter().filter_map(edge).collect(), card, cover))
}

struct Row {
    cells: [String; 3],
    is_declared: bool,
    badge: Option<Badge>,
}

#[derive(Template)]
#[template(path = "coverage.html")]
pub(crate) struct Section {
    summary: String,
    graph: Option<Graph>,
    headings: [&'static str; 3],
    rows: Vec<Row>,
    more: usize,
}

impl HtmlSafe for Section {}

impl Section {
    pub fn new(coverage: &Coverage, most: usize) -> Self {
        let row = |path: &CallPath| Row {
            cells: cells(path),
            is_declared: path.declared_by.is_some(),
            badge: cover(path).evidence.map(Badge::of_evidence),
        };
        let rows: Vec<_> = listed(coverage, most).into_iter().map(row).collect();
        Self {
            summary: summary(coverage),
            graph: None,
            headings: headings(coverage),
            more: coverage.paths.len() - rows.len(),
            rows,
        }
    }

    pub fn of_run(run: &Run, in_console: bool) -> Option<Self> {
        let coverage = run.coverage.as_deref()?;
        let listing = Self::new(coverage, if in_console { MAX_LISTED } else { usize::MAX });
        Some(Self { graph: run_graph(run, coverage, in_console), ..listing })
    }
}
