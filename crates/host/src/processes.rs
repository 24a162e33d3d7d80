//! The processes that `/proc` shows.

use std::{
    collections::{HashMap, HashSet},
    fs,
    io::{self, Read},
    time::{Duration, SystemTime},
};

use nix::{time::clock_getcpuclockid, unistd::Pid};
use procfs::{Current, LoadAverage, Uptime, process::Process};
use rustix::fs::{Dir, Mode, OFlags, open, readlinkat_raw};

/// The kernel tells a process's start in hundredths of a second.
pub(crate) const CLOCK_SLACK: Duration = Duration::from_millis(50);

/// In the order of their ids.
pub fn processes() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The id that was last given to a process or a thread.
pub fn newest_process() -> Option<u32> {
    LoadAverage::current().ok().map(|load| load.latest_pid)
}

/// The sockets that it has open, by inode. Only its own user and root may ask.
pub fn sockets_of(process: u32) -> io::Result<Vec<u64>> {
    let mut sockets = Vec::new();
    find_socket(process, |inode| {
        sockets.push(inode);
        false
    })?;
    Ok(sockets)
}

/// Goes by descriptor, so a server's listeners are found before its thousands of connections are read.
pub fn find_socket(process: u32, mut is_it: impl FnMut(u64) -> bool) -> io::Result<Option<u64>> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let mut descriptors = Dir::new(open(format!("/proc/{process}/fd"), flags, Mode::empty())?)?;
    let mut target = [0; 32];
    while let Some(Ok(entry)) = descriptors.read() {
        if entry.file_name().to_bytes().starts_with(b".") {
            continue;
        }
        let length = match readlinkat_raw(descriptors.fd()?, entry.file_name(), &mut target[..]) {
            Err(refused @ rustix::io::Errno::ACCESS) => return Err(refused.into()),
            read => read.unwrap_or(0),
        };
        let inode = target[..length].strip_prefix(b"socket:[").and_then(|it| it.strip_suffix(b"]"));
        let inode = inode.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        if inode.is_some_and(&mut is_it) {
            return Ok(inode);
        }
    }
    Ok(None)
}

/// The sockets that these processes are seen to have open.
pub fn open_in(processes: &[u32]) -> HashSet<u64> {
    processes.iter().flat_map(|&process| sockets_of(process)).flatten().collect()
}

fn stat(process: u32) -> Option<procfs::process::Stat> {
    Process::new(process.cast_signed()).and_then(|it| it.stat()).ok()
}

/// It is asked of every process, so it reads no more than it must.
pub fn parent_of(process: u32) -> Option<u32> {
    let mut start = [0; 160];
    let length = fs::File::open(format!("/proc/{process}/stat")).ok()?.read(&mut start).ok()?;
    // The name, in brackets, may hold anything. The state and the parent follow it.
    let after_name = start[..length].rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split(' ').nth(2)?.parse().ok()
}

/// At most 15 bytes, as `ps -e` shows it.
pub fn name_of(process: u32) -> Option<String> {
    stat(process).map(|stat| stat.comm)
}

pub fn command_line(process: u32) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{process}/cmdline")).ok()
}

/// No earlier than it really did.
pub fn started(process: u32) -> Option<SystemTime> {
    let after_boot = stat(process)?.starttime as f64 / procfs::ticks_per_second() as f64;
    let age = Duration::try_from_secs_f64(Uptime::current().ok()?.uptime - after_boot);
    Some(SystemTime::now() - age.unwrap_or_default() + CLOCK_SLACK)
}

/// Of all its threads. Anyone may ask, and it costs far less than a file in `/proc`. Absent for a
/// process that has ended, and for the id of a thread.
pub fn cpu_time(process: u32) -> Option<Duration> {
    let clock = clock_getcpuclockid(Pid::from_raw(process.cast_signed())).ok()?;
    clock.now().ok().map(Duration::from)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessUse {
    /// With that of its children that have ended.
    pub cpu_time: Duration,
    /// Resident bytes: its own, and those of files and shared memory.
    pub private: u64,
    pub shared: u64,
}

/// Anyone may ask. Unlike its share of each page, this is read without making the process wait.
pub fn use_of(process: u32) -> Option<ProcessUse> {
    let found = Process::new(process.cast_signed()).ok()?;
    let (stat, pages) = (found.stat().ok()?, found.statm().ok()?);
    let of_children = u64::try_from(stat.cutime + stat.cstime).unwrap_or(0);
    Some(ProcessUse {
        cpu_time: cpu_time(process)?
            + Duration::from_millis(of_children * 1000 / procfs::ticks_per_second()),
        private: pages.resident.saturating_sub(pages.shared) * procfs::page_size(),
        shared: pages.shared * procfs::page_size(),
    })
}

/// Its share of its own resident bytes, of which forked processes have many in common, and those bytes.
/// The kernel goes through all its pages for this, and tells only root and its user.
pub fn private_share(process: u32) -> Option<(u64, u64)> {
    let rollup = Process::new(process.cast_signed()).and_then(|it| it.smaps_rollup()).ok()?;
    let amounts = &rollup.memory_map_rollup.iter().next()?.extension.map;
    Some((*amounts.get("Pss_Anon")?, *amounts.get("Anonymous")?))
}

/// Who is whose child, at one moment.
pub struct ProcessTable(HashMap<u32, Vec<u32>>);

impl ProcessTable {
    pub fn read() -> Self {
        let mut children = HashMap::<u32, Vec<u32>>::new();
        for (parent, child) in processes().filter_map(|it| Some((parent_of(it)?, it))) {
            children.entry(parent).or_default().push(child);
        }
        Self(children)
    }

    pub fn children(&self, parent: u32) -> impl Iterator<Item = u32> {
        self.0.get(&parent).into_iter().flatten().copied()
    }

    /// The process, and then its descendants. One that is not wanted takes its own along.
    pub fn family(&self, process: u32, mut is_wanted: impl FnMut(u32) -> bool) -> Vec<u32> {
        let (mut found, mut next) = (vec![process], 0);
        while let Some(parent) = found.get(next) {
            let children = self.children(*parent);
            found.extend(children.filter(|&child| child != process && is_wanted(child)));
            next += 1;
        }
        found
    }
}

/// The process itself comes first.
pub fn descendants(process: u32) -> Vec<u32> {
    ProcessTable::read().family(process, |_| true)
}

/// The id of the Docker container that it runs in, unless this process is in there too.
pub fn container_of(process: u32) -> Option<String> {
    let named_in_cgroups = |process: u32| {
        let groups = fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?;
        let words = groups.split(|c: char| !c.is_ascii_hexdigit());
        words.rev().find(|word| word.len() == 64).map(String::from)
    };
    named_in_cgroups(process)
        .filter(|theirs| Some(theirs) != named_in_cgroups(std::process::id()).as_ref())
}
