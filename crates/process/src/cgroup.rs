//! Ends a test before its container runs out of memory. Kubernetes has the kernel kill all of a
//! container's processes at once, so the agent would go too.

use std::{
    fs,
    future::pending,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::sleep;

/// In a container, its own cgroup: of version 2, and of version 1. With the file that has the limit,
/// and the entries of `memory.stat` that the kernel cannot reclaim.
const LAYOUTS: [(&str, &str, [&str; 2]); 2] = [
    ("/sys/fs/cgroup", "memory.max", ["anon", "shmem"]),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", ["total_rss", "total_shmem"]),
];
/// Version 1 writes no limit as a number near 2^63.
const UNLIMITED: u64 = 1 << 62;
/// This share of the limit is kept free, and at least `MIN_RESERVE` of a limit that allows it.
const RESERVE_DIVISOR: u64 = 8;
const MIN_RESERVE: u64 = 48 << 20;
/// About as fast as programs can fill new memory.
const BYTES_A_MILLISECOND: u64 = 16 << 20;
const MAX_PAUSE_MILLISECONDS: u64 = 100;

static WATCHERS: AtomicU64 = AtomicU64::new(0);

struct Watcher;

impl Drop for Watcher {
    fn drop(&mut self) {
        WATCHERS.fetch_sub(1, Relaxed);
    }
}

/// The bytes in use, and how many may be.
fn read() -> Option<(u64, u64)> {
    LAYOUTS.into_iter().find_map(|(folder, limit, entries)| {
        let limit = fs::read_to_string(format!("{folder}/{limit}")).ok()?;
        let limit = limit.trim().parse::<u64>().ok().filter(|&limit| limit < UNLIMITED)?;
        let stat = fs::read_to_string(format!("{folder}/memory.stat")).ok()?;
        let pairs = stat.lines().filter_map(|line| line.split_once(' '));
        let used =
            pairs.filter(|(name, _)| entries.contains(name)).flat_map(|it| it.1.parse::<u64>());
        Some((used.sum(), limit - (limit / RESERVE_DIVISOR).max(MIN_RESERVE.min(limit / 2))))
    })
}

/// Completes when the container is nearly full and this tree is among those that fill it. Returns
/// what `measure` found the tree to hold.
pub(crate) async fn until_filled_by<F: Future<Output = u64>>(measure: impl Fn() -> F) -> u64 {
    WATCHERS.fetch_add(1, Relaxed);
    let _watcher = Watcher;
    while let Some((used, allowed)) = read() {
        if used > allowed {
            let own = measure().await;
            if own.saturating_mul(2 * WATCHERS.load(Relaxed)) >= used {
                return own;
            }
        }
        let soonest = allowed.saturating_sub(used) / BYTES_A_MILLISECOND;
        sleep(Duration::from_millis(soonest.clamp(1, MAX_PAUSE_MILLISECONDS))).await;
    }
    pending().await
}
