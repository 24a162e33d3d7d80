//! Measures a running tree, and keeps it within its limits.

use std::{fs, future::pending, time::Duration};

use procfs::process::Process;
use tokio::time::{Instant, sleep};

use crate::{Spec, Usage, cgroup, launch::NICE_TEXT, tree::Tree, unblock};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(100);
/// CPU time comes in ticks of 10 ms, and a short burst is not a need.
const CPU_WINDOW: Duration = Duration::from_secs(1);

/// Samples the tree until it passes its memory limit, and returns that limit.
pub(crate) async fn until_over_memory(tree: Tree, spec: &Spec) -> u64 {
    if spec.meter.is_none() && spec.memory_limit.is_none() && !spec.low_priority {
        return pending().await;
    }
    let mut gauge = spec.meter.clone().unwrap_or_default().gauge();
    let mut cpu = CpuRate { since: Instant::now(), ticks_before: 0, last_window: 0 };
    let mut pause = FIRST_PAUSE;
    loop {
        sleep(pause).await;
        pause = MAX_PAUSE.min(pause * 2);
        let (limit, low_priority) = (spec.memory_limit, spec.low_priority);
        let (ticks, memory_bytes) = unblock(move || sample(tree, limit, low_priority)).await;
        gauge.set(Usage { cpu_millicores: cpu.millicores(ticks), memory_bytes });
        if let Some(limit) = spec.memory_limit.filter(|&limit| memory_bytes > limit) {
            return limit;
        }
    }
}

/// Completes when a tree of low priority is about to fill its container, and returns what it holds.
pub(crate) async fn until_container_is_full(tree: Tree, spec: &Spec) -> u64 {
    if !spec.low_priority {
        return pending().await;
    }
    cgroup::until_filled_by(|| unblock(move || sample(tree, None, false).1)).await
}

/// The tree's CPU ticks and memory. Also lowers the priority of sessions that it has started.
fn sample(tree: Tree, memory_limit: Option<u64>, low_priority: bool) -> (u64, u64) {
    let members = || tree.members().filter_map(|pid| Process::new(pid.as_raw()).ok());
    let (mut ticks, mut memory_bytes) = (0, 0);
    for process in members() {
        ticks += cpu_ticks(&process).unwrap_or(0);
        memory_bytes += resident_bytes(&process).unwrap_or(0);
        if low_priority {
            lower_session(&process);
        }
    }
    if memory_limit.is_some_and(|limit| memory_bytes > limit) {
        let exact = |process| proportional_bytes(&process).or_else(|| resident_bytes(&process));
        memory_bytes = members().filter_map(exact).sum();
    }
    (ticks, memory_bytes)
}

struct CpuRate {
    since: Instant,
    ticks_before: u64,
    last_window: u64,
}

impl CpuRate {
    /// The rate in the last full window, or what the present one has reached already if that is more.
    fn millicores(&mut self, ticks: u64) -> u64 {
        let used = ticks.saturating_sub(self.ticks_before) as f64;
        let elapsed = self.since.elapsed();
        let cores =
            used / procfs::ticks_per_second() as f64 / elapsed.max(CPU_WINDOW).as_secs_f64();
        let rate = (cores * 1000.0) as u64;
        if elapsed >= CPU_WINDOW {
            *self = Self { since: Instant::now(), ticks_before: ticks, last_window: rate };
        }
        rate.max(self.last_window)
    }
}

/// Includes the children that the process has waited for.
fn cpu_ticks(process: &Process) -> Option<u64> {
    let stat = process.stat().ok()?;
    Some((stat.utime + stat.stime).saturating_add_signed(stat.cutime + stat.cstime))
}

/// Cheap, but counts pages that forked processes share once for each of them.
fn resident_bytes(process: &Process) -> Option<u64> {
    let status = process.status().ok()?;
    Some((status.rssanon? + status.rssshmem? + status.vmswap.unwrap_or(0)) * 1024)
}

/// Splits shared pages among their users, at the cost of a walk over the page tables.
fn proportional_bytes(process: &Process) -> Option<u64> {
    let rollup = process.smaps_rollup().ok()?;
    let sizes = &rollup.memory_map_rollup.0.first()?.extension.map;
    ["Pss_Anon", "Pss_Shmem", "SwapPss"].iter().map(|name| sizes.get(*name)).sum()
}

/// A descendant that starts a session gets a scheduling group of normal weight. The kernel also
/// lets ordinary users lower only ten groups a second, so the attempt at launch may have failed.
fn lower_session(process: &Process) {
    if process.autogroup().is_ok_and(|group| !group.trim_end().ends_with(NICE_TEXT)) {
        let _ = fs::write(format!("/proc/{}/autogroup", process.pid), NICE_TEXT);
    }
}
