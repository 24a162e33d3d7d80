//! Walks the call paths of a graph, up to a length.

use std::collections::BTreeMap;

use insitu_model::CallPath;

use crate::graph::Graph;

/// A path's last step, if that stands for any call that goes deeper.
pub(super) const DEEPER: usize = usize::MAX;

/// Some of a system's calls: for each caller, whom it calls.
pub(super) trait Calls {
    fn of(&self, caller: usize) -> &[usize];

    /// Visits each path of up to `length` calls from `start` that meets no component twice, and
    /// after one of full length that can go on, the same with [`DEEPER`]. It goes beyond a path only
    /// if `visit` says so.
    fn walk(&self, start: usize, length: usize, visit: &mut impl FnMut(&[usize]) -> bool) {
        extend(self, &mut vec![start], length, visit);
    }

    /// Whether the path's last component calls one that is not on it.
    fn goes_on(&self, path: &[usize]) -> bool {
        path.last().is_some_and(|&last| self.of(last).iter().any(|next| !path.contains(next)))
    }
}

impl Calls for Vec<Vec<usize>> {
    fn of(&self, caller: usize) -> &[usize] {
        &self[caller]
    }
}

/// For the calls of one test, which are few beside the system's.
pub(super) type FewCalls = BTreeMap<usize, Vec<usize>>;

impl Calls for FewCalls {
    fn of(&self, caller: usize) -> &[usize] {
        self.get(&caller).map_or(&[], Vec::as_slice)
    }
}

fn extend(
    calls: &(impl Calls + ?Sized),
    path: &mut Vec<usize>,
    calls_left: usize,
    visit: &mut impl FnMut(&[usize]) -> bool,
) {
    let next = match path.last() {
        Some(&last) if calls_left > 0 => calls.of(last),
        _ if calls.goes_on(path) => &[DEEPER],
        _ => return,
    };
    for &step in next {
        if !path.contains(&step) {
            path.push(step);
            if visit(path) && step != DEEPER {
                extend(calls, path, calls_left - 1, visit);
            }
            path.pop();
        }
    }
}

pub(super) fn name<'a>(graph: &Graph<'a>, step: usize) -> &'a str {
    graph.names.get(step).copied().unwrap_or(CallPath::DEEPER)
}

pub(super) fn text(graph: &Graph, path: &[usize]) -> String {
    let mut text = String::with_capacity(path.len() * 16);
    for &step in path {
        if !text.is_empty() {
            text.push_str(CallPath::ARROW);
        }
        text.push_str(name(graph, step));
    }
    text
}
