//! Why coverage keeps a run from passing.

use indexmap::IndexMap;
use insitu_model::{CallPath, Coverage, PathEvidence, Percent};

const MAX_NAMED: usize = 10;

/// Before the run it tells only of a shortfall that is certain.
pub(super) fn shortfall(coverage: &Coverage) -> Option<String> {
    let [declared, witnessed] =
        [coverage.goal.min_declared, coverage.goal.min_witnessed].map(Option::unwrap_or_default);
    if let Some(asked) = coverage.cut_from() {
        let remedy = match coverage.path_length {
            0 => "test a smaller change, or remove the threshold".into(),
            fits => format!("set `path_length` to {fits}"),
        };
        return (declared.max(witnessed) > Percent::default()).then(|| {
            format!(
                "its coverage cannot be checked: `path_length` {asked} gives more than {} call paths; {remedy}",
                Coverage::MAX_PATHS
            )
        });
    }
    let undeclared = |path: &CallPath| path.declared_by.is_none().then(String::new);
    let unwitnessed = |path: &CallPath| {
        let is_missing = (path.evidence)
            .map_or(path.unwatched_at.is_some(), |evidence| evidence != PathEvidence::Witnessed);
        is_missing.then(|| format!(" ({})", path.status_text()))
    };
    let saw = match coverage.witnessed {
        Some(_) => "gates and copies witnessed",
        None => "gates and copies can witness only",
    };
    let lacks = [
        lack(coverage, declared, "its tests declare", undeclared),
        lack(coverage, witnessed, saw, unwitnessed),
    ];
    lacks.into_iter().flatten().reduce(|first, second| format!("{first}; and {second}"))
}

/// For each uncovered path, `missing` gives the text to follow it. Paths with the same text are
/// named together.
fn lack(
    coverage: &Coverage,
    required: Percent,
    subject: &str,
    missing: impl Fn(&CallPath) -> Option<String>,
) -> Option<String> {
    if required == Percent::default() {
        return None;
    }
    let mut missing: Vec<_> =
        coverage.paths.iter().filter_map(|path| Some((path, missing(path)?))).collect();
    let (all, covered) = (coverage.paths.len(), coverage.paths.len() - missing.len());
    let share = Percent::of(covered, all);
    if share >= required {
        return None;
    }
    // A longer path cannot be covered before its parts are.
    missing.sort_by_cached_key(|(path, _)| path.steps().count());
    let mut by_cause = IndexMap::<&str, Vec<&str>>::new();
    for (path, cause) in missing.iter().take(MAX_NAMED) {
        by_cause.entry(cause).or_default().push(&path.path);
    }
    let mut named: Vec<_> =
        by_cause.iter().map(|(cause, paths)| paths.join(", ") + cause).collect();
    named.extend(
        (missing.len() > MAX_NAMED).then(|| format!("and {} more", missing.len() - MAX_NAMED)),
    );
    Some(format!(
        "{subject} {covered} of {all} call paths, {share} where {required} is required; missing: {}",
        named.join("; ")
    ))
}
