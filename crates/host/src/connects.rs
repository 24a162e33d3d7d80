//! Each TCP connection as it is made, with its process, from one of the kernel's tracepoints. A list of
//! sockets misses those that close between two looks. Only root may trace.

use std::{
    fs::File,
    io::{self, read_to_string},
    net::{Ipv6Addr, SocketAddr},
    os::fd::AsRawFd,
    sync::OnceLock,
};

use perf_event::{Builder, Counter, SampleFlag, Sampler, data::Record, events::Tracepoint};
use procfs::CurrentSI;
use rustix::{
    fs::{Mode, OFlags, openat},
    mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen},
};

const FORMAT: &str = "events/sock/inet_sock_set_state/format";
/// A socket enters `TCP_SYN_SENT` within its process's call of `connect`.
const FILTER: &std::ffi::CStr = c"newstate == 2 && protocol == 6";
/// For each CPU. It holds some 700 connections.
const BUFFER_BYTES: usize = 64 << 10;
/// A buffer with fewer records was not full. The kernel reports a loss only with its next record.
const SURELY_FIT: usize = BUFFER_BYTES / 256;

/// What has happened since the last look.
#[derive(Default)]
pub struct Traced {
    /// Each process with the address that it has connected to.
    pub connects: Vec<(u32, SocketAddr)>,
    /// Each new process after its parent, oldest first. It may have ended already.
    pub forks: Vec<(u32, u32)>,
    pub may_have_gaps: bool,
}

pub struct Connects {
    format: Format,
    samplers: Vec<Sampler>,
}

/// The tracepoint's number, and where its records have the server's port and address.
#[derive(Clone, Copy)]
struct Format {
    id: u64,
    port: usize,
    address: usize,
}

impl Connects {
    /// Tracing ends with this value, or with the process.
    pub fn trace() -> io::Result<Self> {
        static KNOWN: OnceLock<Option<Format>> = OnceLock::new();
        // Closing a tracepoint's last event takes the kernel some 70 ms, during which none can be
        // opened. So one stays open, and is never enabled.
        static KEPT_OPEN: OnceLock<io::Result<Counter>> = OnceLock::new();
        let format = KNOWN.get_or_init(|| Format::parse(&read_format().ok()?));
        let format = format.ok_or(io::ErrorKind::Unsupported)?;
        KEPT_OPEN.get_or_init(|| event(format.id, 0).build());
        let cpus = procfs::KernelStats::current().map_err(io::Error::other)?.cpu_time.len();
        let samplers = (0..cpus).map(|cpu| sampler(format.id, cpu)).collect::<io::Result<_>>()?;
        Ok(Self { format, samplers })
    }

    pub fn take(&mut self) -> Traced {
        let (mut connects, mut forks) = (Vec::new(), Vec::new());
        let mut may_have_gaps = false;
        for sampler in &mut self.samplers {
            let mut count = 0;
            while let Some(record) = sampler.next_record() {
                count += 1;
                match record.parse_record() {
                    Ok(Record::Sample(sample)) => connects.extend(
                        sample.pid().zip(sample.raw().and_then(|it| self.format.server(it))),
                    ),
                    // A new thread has the id of its process.
                    Ok(Record::Fork(fork)) if fork.pid != fork.ppid => forks.push(fork),
                    Ok(Record::Fork(_) | Record::Exit(_)) => {}
                    _ => may_have_gaps = true,
                }
            }
            may_have_gaps |= count >= SURELY_FIT;
        }
        forks.sort_by_key(|fork| fork.time);
        let forks = forks.iter().map(|fork| (fork.ppid, fork.pid)).collect();
        Traced { connects, forks, may_have_gaps }
    }
}

impl Format {
    fn parse(text: &str) -> Option<Self> {
        let after = |start: &str| text.split_once(start)?.1.split([';', '\n']).next();
        let offset = |field: &str| after(&format!(" {field};\toffset:"))?.parse().ok();
        let id = after("ID: ")?.parse().ok()?;
        Some(Self { id, port: offset("dport")?, address: offset("daddr_v6[16]")? })
    }

    /// An IPv4 address is there too, mapped.
    fn server(self, record: &[u8]) -> Option<SocketAddr> {
        let port = u16::from_ne_bytes(*record.get(self.port..)?.first_chunk()?);
        let address = Ipv6Addr::from(*record.get(self.address..)?.first_chunk::<16>()?);
        Some(SocketAddr::new(address.to_canonical(), port))
    }
}

/// Through a mount that nobody else sees, as many machines have not mounted tracefs.
fn read_format() -> io::Result<String> {
    let settings = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&settings)?;
    let root = fsmount(settings, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)?;
    read_to_string(File::from(openat(root, FORMAT, OFlags::CLOEXEC, Mode::empty())?))
}

fn event(tracepoint: u64, cpu: usize) -> Builder<'static> {
    let mut builder = Builder::new(Tracepoint::with_id(tracepoint));
    builder.any_pid().one_cpu(cpu).include_kernel();
    builder
}

#[allow(unsafe_code)]
fn sampler(tracepoint: u64, cpu: usize) -> io::Result<Sampler> {
    let mut builder = event(tracepoint, cpu);
    let counter =
        builder.task(true).sample_period(1).sample(SampleFlag::TID | SampleFlag::RAW).build()?;
    // SAFETY: the kernel only reads the filter, which ends in a zero byte.
    let filtered = unsafe {
        perf_event_open_sys::ioctls::SET_FILTER(counter.as_raw_fd(), FILTER.as_ptr().cast_mut())
    };
    if filtered < 0 {
        return Err(io::Error::last_os_error());
    }
    let mut sampler = counter.sampled(BUFFER_BYTES)?;
    sampler.enable().map(|()| sampler)
}
