//! The CPU that the agent may use: the cores of its affinity, within the quotas of its cgroups.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use procfs::{
    ProcessCGroup,
    process::{MountInfo, Process},
};
use rustix::thread::{CpuSet, sched_getaffinity};
use sysinfo::Cpu;

/// In millicores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Room {
    pub total: u64,
    pub free: u64,
}

pub(super) struct Processors {
    /// The agent's cgroup and those above it. Any of them may have a quota, or get one later.
    groups: Vec<Group>,
}

impl Processors {
    pub fn of_this_process() -> Self {
        let find = || {
            let own = Process::myself().ok()?;
            Some(groups(&own.cgroups().ok()?.0, &own.mountinfo().ok()?.0))
        };
        Self { groups: find().unwrap_or_default() }
    }

    pub fn read(&mut self, cores: &[Cpu]) -> Room {
        let affinity = sched_getaffinity(Some(rustix::process::getpid())).ok();
        let usage = cores.iter().map(|core| (core.name(), core.usage()));
        let now = Instant::now();
        let quotas = self.groups.iter_mut().filter_map(|group| group.read(now));
        quotas.fold(room_on_cores(usage, affinity.as_ref()), |room, quota| Room {
            total: room.total.min(quota.total),
            free: room.free.min(quota.free),
        })
    }
}

/// `cores` have names such as `cpu3`, and their use in percent.
fn room_on_cores<'a>(
    cores: impl Iterator<Item = (&'a str, f32)>,
    affinity: Option<&CpuSet>,
) -> Room {
    let is_allowed = |name: &str| {
        let number = name.strip_prefix("cpu").and_then(|number| number.parse().ok());
        let known = affinity.zip(number).filter(|&(_, number)| number < CpuSet::MAX_CPU);
        known.is_none_or(|(affinity, number)| affinity.is_set(number))
    };
    let mut room = Room { total: 0, free: 0 };
    for (_, percent) in cores.filter(|(name, _)| is_allowed(name)) {
        room.total += 1000;
        room.free += ((100.0 - percent).clamp(0.0, 100.0) * 10.0) as u64;
    }
    room
}

/// Cgroups v1 may keep a group's quota and its use in different hierarchies.
struct Group {
    quota: PathBuf,
    usage: Option<PathBuf>,
    last: Option<(Instant, Duration)>,
}

fn groups(memberships: &[ProcessCGroup], mounts: &[MountInfo]) -> Vec<Group> {
    let upwards = |controller: Option<&str>| {
        let membership = memberships.iter().find(|member| match controller {
            Some(wanted) => member.controllers.iter().any(|name| name == wanted),
            None => member.hierarchy == 0,
        })?;
        let shows_it = |mount: &&MountInfo| match controller {
            Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
            None => mount.fs_type == "cgroup2",
        };
        mounts.iter().filter(shows_it).find_map(|mount| {
            let within = Path::new(&membership.pathname).strip_prefix(&mount.root).ok()?;
            Some(within.ancestors().map(|path| mount.mount_point.join(path)).collect::<Vec<_>>())
        })
    };
    let (quotas, usages) = match upwards(Some("cpu")) {
        Some(version_1) => (Some(version_1), upwards(Some("cpuacct"))),
        None => (upwards(None), upwards(None)),
    };
    let mut usages = usages.into_iter().flatten();
    let group = |quota| Group { quota, usage: usages.next(), last: None };
    quotas.into_iter().flatten().map(group).collect()
}

impl Group {
    /// Nothing without a quota. The first reading has none to compare with, and finds all of it free.
    fn read(&mut self, now: Instant) -> Option<Room> {
        let total = self.quota()?;
        let current = self.used().map(|used| (now, used));
        let span = std::mem::replace(&mut self.last, current).zip(current);
        let in_use = span.map_or(0.0, |((then, before), (_, used))| {
            used.saturating_sub(before).div_duration_f64(now.duration_since(then)) * 1000.0
        });
        Some(Room { total, free: total.saturating_sub(in_use as u64) })
    }

    fn quota(&self) -> Option<u64> {
        let read = |name| fs::read_to_string(self.quota.join(name)).ok();
        let both = read("cpu.max")
            .or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
        // No quota is written as `max` or -1.
        let mut numbers = both.split_whitespace().map(|number| number.parse::<u64>().ok());
        numbers.next()??.saturating_mul(1000).checked_div(numbers.next()??)
    }

    fn used(&self) -> Option<Duration> {
        let read = |name| fs::read_to_string(self.usage.as_ref()?.join(name)).ok();
        if let Some(nanoseconds) = read("cpuacct.usage") {
            return nanoseconds.trim().parse().ok().map(Duration::from_nanos);
        }
        let stat = read("cpu.stat")?;
        let microseconds = stat.lines().find_map(|line| line.strip_prefix("usage_usec "))?;
        microseconds.parse().ok().map(Duration::from_micros)
    }
}

#[cfg(test)]
mod tests {
    use procfs::{FromBufRead, ProcessCGroups};

    use super::*;

    /// What each cgroup with a quota has left, one second after `before`.
    fn rooms(cgroups: &str, mounts: &[&str], before: &Files, after: &Files) -> Vec<(u64, u64)> {
        let root = tempfile::tempdir().unwrap();
        let write = |files: &Files| {
            for (path, content) in files {
                let path = root.path().join(path);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, format!("{content}\n")).unwrap();
            }
        };
        let mount = |line: &&str| {
            let line = line.replace("ROOT", root.path().to_str().unwrap());
            MountInfo::from_line(&format!("37 36 0:33 {line}")).unwrap()
        };
        let memberships = ProcessCGroups::from_buf_read(cgroups.as_bytes()).unwrap();
        let mut groups = groups(&memberships.0, &mounts.iter().map(mount).collect::<Vec<_>>());
        let mut read = |files, now| {
            write(files);
            let rooms = groups.iter_mut().filter_map(|group| group.read(now));
            rooms.map(|room| (room.total, room.free)).collect()
        };
        let began = Instant::now();
        read(before, began);
        read(after, began + Duration::from_secs(1))
    }

    type Files = [(&'static str, &'static str)];

    #[test]
    fn only_the_cores_of_the_affinity_count() {
        let cores = [("cpu0", 0.0), ("cpu2", 75.0), ("cpu3", 50.0)];
        let mut affinity = CpuSet::new();
        [2, 3, 4].into_iter().for_each(|core| affinity.set(core));
        let room = room_on_cores(cores.into_iter(), Some(&affinity));
        assert_eq!(room, Room { total: 2000, free: 750 });
    }

    #[test]
    fn a_version_2_parents_quota_is_shared_with_its_other_children() {
        let before = [
            ("pod/agent/cpu.max", "max 100000"),
            ("pod/cpu.max", "150000 100000"),
            ("pod/cpu.stat", "usage_usec 5000000\nuser_usec 1"),
        ];
        let after = [("pod/cpu.stat", "usage_usec 6250000\nuser_usec 2")];
        let mounts = ["/ ROOT rw - cgroup2 cgroup2 rw"];
        assert_eq!(rooms("0::/pod/agent\n", &mounts, &before, &after), [(1500, 250)]);
    }

    #[test]
    fn a_version_1_container_sees_its_own_group_at_the_mount_point() {
        let before = [
            ("cpu/cpu.cfs_quota_us", "50000"),
            ("cpu/cpu.cfs_period_us", "100000"),
            ("cpuacct/cpuacct.usage", "0"),
        ];
        let after = [("cpuacct/cpuacct.usage", "125000000")];
        let mounts = [
            "/ ROOT/unified rw - cgroup2 cgroup2 rw",
            "/docker/a ROOT/cpuacct rw - cgroup cgroup rw,cpuacct",
            "/docker/a ROOT/cpu rw - cgroup cgroup rw,cpu",
        ];
        let cgroups = "2:cpuacct:/docker/a\n1:cpu:/docker/a\n0::/\n";
        assert_eq!(rooms(cgroups, &mounts, &before, &after), [(500, 375)]);
        let lifted = [("cpu/cpu.cfs_quota_us", "-1")];
        assert_eq!(rooms(cgroups, &mounts, &before, &lifted), []);
    }
}
