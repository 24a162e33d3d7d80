//! Which components a test gets to live, and which as copies.

use insitu_model::{ByComponent, MAX_NAMED, Reach, Technique};

use crate::graph::Graph;

const MAX_WRITES_NAMED: usize = 50;

pub(super) fn follow(
    graph: &Graph<'_>,
    entries: &[usize],
    barred: &[String],
    isolation: &ByComponent<Technique>,
) -> Reach {
    let (mut copied, mut written) = (graph.empty_set(), graph.empty_set());
    let mut crossed = graph.empty_set();
    let mut starts = entries.to_vec();
    for (index, technique) in isolation.numbers(graph.system) {
        match technique {
            Technique::ReadOnly => continue,
            Technique::Duplicate => copied.insert(index),
            Technique::Forward => crossed.insert(index),
            // A live component writes to its live stores, even to one that is copied for another.
            Technique::Tag | Technique::Block | Technique::BuiltIn => {
                written.extend(graph.stores[index].iter().copied().chain([index]));
            }
        }
        starts.push(index);
    }
    let mut seen = graph.empty_set();
    seen.extend(barred.iter().filter_map(|name| graph.index(name)));
    let mut reached: Vec<_> = starts.into_iter().filter(|&index| !seen.put(index)).collect();
    let (mut reach, mut next) = (Reach::default(), 0);
    while let Some(&index) = reached.get(next) {
        next += 1;
        let name = || graph.names[index].to_owned();
        if written.contains(index) && reach.live_writes.len() < MAX_WRITES_NAMED {
            reach.live_writes.push(name());
        } else if written.contains(index) {
            reach.more_live_writes += 1;
        }
        if copied.contains(index) && graph.is_stub(index) {
            reach.stubs.push(name());
            continue;
        } else if copied.contains(index) {
            reach.copies.push(name());
        } else if crossed.contains(index) {
            reach.forwarded_by.push(name());
        } else if !written.contains(index) {
            if reach.live_reads.len() < MAX_NAMED {
                reach.live_reads.push(name());
            } else {
                reach.more_live_reads += 1;
            }
        }
        reached.extend(graph.dependencies[index].iter().filter(|&&other| !seen.put(other)));
    }
    reach
}
