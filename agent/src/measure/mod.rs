//! Reads the node's CPU, memory, disk and battery.

mod battery;
mod cpu;
mod niced;

use std::{
    fs,
    path::{Path, PathBuf},
};

use insitu_model::{BATTERY, CPU, DISK, MEMORY};
use insitu_process::Usage;
use insitu_proto::v1::Reading;
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

pub(crate) struct Instruments {
    system: System,
    processors: cpu::Processors,
    niced: niced::Niced,
    /// Whether a test has been here since the last reading.
    pub has_seen_tests: bool,
    disk: PathBuf,
    power_supply: PathBuf,
}

impl Instruments {
    pub fn new(disk: &Path, power_supply: &Path) -> Result<Self, sysinfo::Error> {
        let mut system = System::new()?;
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        if let Ok(own) = sysinfo::get_current_pid() {
            let nothing = ProcessRefreshKind::nothing().without_tasks();
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, nothing);
        }
        Ok(Self {
            system,
            processors: cpu::Processors::of_this_process(),
            niced: niced::Niced::default(),
            has_seen_tests: false,
            disk: disk.into(),
            power_supply: power_supply.into(),
        })
    }

    /// What tests use counts as free, because the coordinator deducts what it has reserved for them.
    /// The first reading of CPU is the average since the machine started.
    pub fn read(&mut self, by_tests: Usage) -> Reading {
        self.system.refresh_cpu_usage();
        self.system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let mut reading = Reading::default();
        let mut note = |name: &str, total: u64, free: u64| {
            reading.total.insert(name.into(), total);
            reading.free.insert(name.into(), free.min(total));
        };
        let cpu = self.processors.read(self.system.cpus());
        let niced = self.niced.read().filter(|_| self.has_seen_tests).unwrap_or(0);
        note(CPU, cpu.total, cpu.free.saturating_add(by_tests.cpu_millicores.max(niced)));
        let (total, free) = self.memory();
        note(MEMORY, total, free.saturating_add(by_tests.memory_bytes));
        if let Ok(disk) = rustix::fs::statvfs(&self.disk) {
            note(
                DISK,
                disk.f_blocks.saturating_mul(disk.f_frsize),
                disk.f_bavail.saturating_mul(disk.f_frsize),
            );
        }
        if let Some(battery) = battery::read(&self.power_supply) {
            note(BATTERY, 100, battery.percent);
            reading.on_mains = battery.on_mains;
        }
        reading
    }

    /// (Total, free). The page cache gives way when memory is needed, so it counts as free.
    fn memory(&self) -> (u64, u64) {
        let (total, free) = (self.system.total_memory(), self.system.available_memory());
        // Read each time, as a limit can be set or lifted while the agent runs.
        let own = self.system.processes().values().next().and_then(sysinfo::Process::cgroup_limits);
        match own.filter(|cgroup| cgroup.total_memory < total) {
            Some(cgroup) => {
                (cgroup.total_memory, free.min(cgroup.total_memory.saturating_sub(cgroup.rss)))
            }
            None => (total, free),
        }
    }
}

/// Equal for processes that share a loopback interface: one boot, one network namespace.
pub(crate) fn host_identity() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let namespace = fs::read_link("/proc/self/ns/net").unwrap_or_default();
    let mut identity =
        insitu_state::content_hash(format!("{boot}{}", namespace.display()).as_bytes());
    identity.truncate(16);
    identity
}
