//! Runs searches side by side. Each has its own copy of the budget, so a work budget gives the same results
//! however the threads are scheduled.

use crate::budget::Budget;

/// Less work than this does not pay for starting a thread.
const MIN_WORK_PER_THREAD: u64 = 100_000;
const MAX_THREADS: usize = 64;

/// How many of `threads` are worth starting for this much work each.
pub(crate) fn worthwhile(threads: usize, work: u64) -> usize {
    if work < MIN_WORK_PER_THREAD { 1 } else { threads.clamp(1, MAX_THREADS) }
}

/// Runs `first` here, and `other` on each further thread, given its number from 1. Results keep that order.
pub(crate) fn beside<A, B: Send>(
    threads: usize,
    budget: &mut Budget,
    first: impl FnOnce(&mut Budget) -> A,
    other: impl Fn(u64, &mut Budget) -> B + Sync,
) -> (A, Vec<B>) {
    std::thread::scope(|scope| {
        let spawn = |lane| {
            let (mut budget, other) = (budget.clone(), &other);
            std::thread::Builder::new().spawn_scoped(scope, move || other(lane, &mut budget)).ok()
        };
        let others: Vec<_> = (1..threads as u64).filter_map(spawn).collect();
        let first = first(budget);
        let joined = others.into_iter().map(|other| other.join());
        (
            first,
            joined.map(|ended| ended.unwrap_or_else(|p| std::panic::resume_unwind(p))).collect(),
        )
    })
}
