//! The CPU that went to low-priority work. It shows what tests used even after their processes have
//! ended, which would otherwise be taken for business and keep the next run off the node.

use std::time::Instant;

use procfs::{CurrentSI, KernelStats};
use rustix::thread::{CpuSet, sched_getaffinity};

#[derive(Default)]
pub(super) struct Niced {
    /// When it was last read, and the milliseconds counted until then.
    last: Option<(Instant, u64)>,
}

impl Niced {
    /// Millicores on the agent's cores, since the reading before.
    pub fn read(&mut self) -> Option<u64> {
        let affinity = sched_getaffinity(Some(rustix::process::getpid())).ok()?;
        let cores = KernelStats::current().ok()?.cpu_time;
        let own =
            cores.iter().zip(0..CpuSet::MAX_CPU).filter(|&(_, number)| affinity.is_set(number));
        let counted = own.map(|(core, _)| core.nice_ms()).sum();
        let (then, before) = self.last.replace((Instant::now(), counted))?;
        Some((counted.saturating_sub(before) as f64 / then.elapsed().as_secs_f64()) as u64)
    }
}
