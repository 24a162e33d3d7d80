//! Stops a sealed program at the system calls by which it could get out, and asks the agent.
//! See seccomp_unotify(2).

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::File,
    io,
    net::{Ipv6Addr, SocketAddr},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::PathBuf,
    time::Duration,
};

use nix::libc;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

/// The kernel sends no more in one call.
const MAX_MESSAGES: u64 = 1024;

/// A call that changes a file, with the positions of its arguments.
struct FileCall {
    number: i64,
    /// Whether a folder's descriptor comes before the path.
    is_relative: bool,
    change: Change,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    /// Its flags follow the path.
    Open,
    MakeFolder,
    Remove,
    Rename,
    Other,
}

const FILE_CALLS: &[FileCall] = &[
    FileCall { number: libc::SYS_openat, is_relative: true, change: Change::Open },
    FileCall { number: libc::SYS_mkdirat, is_relative: true, change: Change::MakeFolder },
    FileCall { number: libc::SYS_fchmodat, is_relative: true, change: Change::Other },
    FileCall { number: libc::SYS_unlinkat, is_relative: true, change: Change::Remove },
    #[cfg(target_arch = "x86_64")]
    FileCall { number: libc::SYS_unlink, is_relative: false, change: Change::Remove },
    FileCall { number: libc::SYS_renameat2, is_relative: true, change: Change::Rename },
    #[cfg(target_arch = "x86_64")]
    FileCall { number: libc::SYS_renameat, is_relative: true, change: Change::Rename },
    #[cfg(target_arch = "x86_64")]
    FileCall { number: libc::SYS_rename, is_relative: false, change: Change::Rename },
    #[cfg(target_arch = "x86_64")]
    FileCall { number: libc::SYS_truncate, is_relative: false, change: Change::Other },
    #[cfg(target_arch = "x86_64")]
    FileCall { number: libc::SYS_open, is_relative: false, change: Change::Open },
    #[cfg(target_arch = "x86_64")]
    FileCall { number: libc::SYS_mkdir, is_relative: false, change: Change::MakeFolder },
    #[cfg(target_arch = "x86_64")]
    FileCall { number: libc::SYS_chmod, is_relative: false, change: Change::Other },
];

fn filter(traps_signals: bool, traps_reads: bool) -> Result<BpfProgram, BackendError> {
    let when = |position, size, comparison, value| {
        SeccompRule::new(vec![SeccompCondition::new(position, size, comparison, value)?])
    };
    let always = [
        libc::SYS_bind,
        libc::SYS_connect,
        libc::SYS_flock,
        libc::SYS_sendmsg,
        libc::SYS_sendmmsg,
        libc::SYS_io_uring_setup,
    ];
    let always = always.into_iter().chain(traps_signals.then_some(libc::SYS_kill));
    let mut rules: BTreeMap<_, _> = always.map(|number| (number, Vec::new())).collect();
    let is = |position, value| {
        SeccompCondition::new(position, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value)
    };
    let asks_for_the_first_process = SeccompRule::new(vec![is(0, 1)?, is(1, 0)?])?;
    rules.entry(libc::SYS_kill).or_insert(vec![asks_for_the_first_process]);
    rules.insert(libc::SYS_sendto, vec![when(4, SeccompCmpArgLen::Qword, SeccompCmpOp::Ne, 0)?]);
    let locking = [libc::F_SETLK, libc::F_SETLKW, libc::F_OFD_SETLK, libc::F_OFD_SETLKW];
    let locks =
        locking.map(|command| SeccompRule::new(vec![is(1, command.cast_unsigned().into())?]));
    rules.insert(libc::SYS_fcntl, locks.into_iter().collect::<Result<_, _>>()?);
    for call in FILE_CALLS {
        let has_flag = |flag: i32| {
            let (position, flag) =
                (u8::from(call.is_relative) + 1, u64::from(flag.cast_unsigned()));
            when(position, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(flag), flag)
        };
        let opens_to_write = vec![has_flag(libc::O_WRONLY)?, has_flag(libc::O_RDWR)?];
        rules.insert(
            call.number,
            if call.change == Change::Open && !traps_reads { opens_to_write } else { vec![] },
        );
    }
    // The library has no action for notifying, so another is put in and then replaced.
    let (stand_in, machine) = (SeccompAction::Trace(0), std::env::consts::ARCH.try_into()?);
    let mut program: BpfProgram =
        SeccompFilter::new(rules, SeccompAction::Allow, stand_in, machine)?.try_into()?;
    for step in &mut program {
        if u32::from(step.code) == libc::BPF_RET && step.k == libc::SECCOMP_RET_TRACE {
            step.k = libc::SECCOMP_RET_USER_NOTIF;
        }
    }
    Ok(program)
}

/// Applies to this thread and the programs that it starts. Returns the listener.
#[allow(unsafe_code)]
pub(super) fn install(traps_signals: bool, traps_reads: bool) -> io::Result<OwnedFd> {
    let mut steps = filter(traps_signals, traps_reads).map_err(io::Error::other)?;
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr().cast() };
    let install = |more: u64| {
        let (mode, flags) =
            (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | more);
        // SAFETY: the kernel only reads the program, which outlives the call.
        nix::Error::result(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) })
    };
    // The flag, from Linux 5.19, keeps a signal from interrupting a call that the agent has taken up.
    let listener = install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))?;
    // SAFETY: the call has returned a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) })
}

pub(super) enum Call {
    Bind(Endpoint),
    Connect(Endpoint),
    /// The messages' addresses, where they have any.
    Send(Vec<Endpoint>),
    /// The path is absolute, as the program sees it.
    ChangeFile {
        path: PathBuf,
        change: Change,
        is_appending: bool,
    },
    Signal {
        target: i32,
    },
    ReadFile(PathBuf),
    /// Its file is at this path under `/proc`.
    Lock(PathBuf),
    /// An io_uring could make the other calls unseen.
    MakeRing,
}

pub(super) enum Endpoint {
    Internet(SocketAddr),
    Path(PathBuf),
    Abstract(Vec<u8>),
    /// Netlink, or no address.
    Kernel,
    Other,
}

pub(super) enum Ruling {
    Proceed,
    /// The agent has made the call for the program, or refuses it.
    Return(Result<(), Errno>),
}

pub(super) enum Waited {
    Stopped(Stopped),
    Nothing,
    AllGone,
}

pub(super) struct Listener(pub OwnedFd);

impl Listener {
    #[allow(unsafe_code)]
    pub fn wait(&self, longest: Duration) -> Waited {
        let mut watched = [PollFd::new(&self.0, PollFlags::IN)];
        let _ = poll(&mut watched, Timespec::try_from(longest).ok().as_ref());
        match watched[0].revents() {
            events if events.contains(PollFlags::IN) => {}
            events if events.is_empty() => return Waited::Nothing,
            _ => return Waited::AllGone,
        }
        // SAFETY: the structure is plain data, which the kernel requires to be zero and then fills.
        unsafe {
            let mut call: libc::seccomp_notif = std::mem::zeroed();
            match libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) {
                0 => Waited::Stopped(Stopped(call)),
                _ => Waited::Nothing,
            }
        }
    }

    #[allow(unsafe_code)]
    pub fn rule(&self, stopped: &Stopped, ruling: Ruling) {
        let (error, flags) = match ruling {
            Ruling::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Ruling::Return(result) => (result.err().map_or(0, |error| -error.raw_os_error()), 0),
        };
        let mut reply = libc::seccomp_notif_resp { id: stopped.0.id, val: 0, error, flags };
        // SAFETY: the kernel only reads the reply. The call fails if the thread has ended.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut reply) };
    }
}

/// A thread that waits in a system call.
pub(super) struct Stopped(libc::seccomp_notif);

impl Stopped {
    pub fn thread(&self) -> u32 {
        self.0.pid
    }

    /// The kernel guards files itself, so these calls may proceed even if they cannot be read.
    pub fn is_about_a_file(&self) -> bool {
        self.file_call().is_some()
    }

    fn file_call(&self) -> Option<&FileCall> {
        FILE_CALLS.iter().find(|call| call.number == i64::from(self.0.data.nr))
    }

    pub fn call(&self) -> io::Result<Call> {
        let arguments = self.0.data.args;
        let memory = || File::open(self.entry("mem"));
        if let Some(&FileCall { is_relative, change, .. }) = self.file_call() {
            let position = usize::from(is_relative);
            let mut name = vec![0; libc::PATH_MAX as usize];
            memory()?.read_at(&mut name, arguments[position])?;
            let folder = if is_relative { arguments[0] as i32 } else { libc::AT_FDCWD };
            let (path, flags) = (self.path(folder, &name)?, arguments[position + 1] as i32);
            if change == Change::Open && flags & libc::O_ACCMODE == libc::O_RDONLY {
                return Ok(Call::ReadFile(path));
            }
            let is_appending = change == Change::Open && flags & libc::O_APPEND != 0;
            return Ok(Call::ChangeFile { path, change, is_appending });
        }
        let [first, second, third, _, fifth, sixth] = arguments;
        let of_messages = |count: u64| {
            let memory = memory()?;
            let of_message = |index| {
                let mut header = [[0; 8]; 2];
                let place = second.wrapping_add(index * size_of::<libc::mmsghdr>() as u64);
                memory.read_exact_at(header.as_flattened_mut(), place)?;
                let [name, length] = header.map(u64::from_ne_bytes);
                self.endpoint(&memory, name, length)
            };
            (0..count).map(of_message).collect::<io::Result<_>>().map(Call::Send)
        };
        match i64::from(self.0.data.nr) {
            libc::SYS_bind => self.endpoint(&memory()?, second, third).map(Call::Bind),
            libc::SYS_connect => self.endpoint(&memory()?, second, third).map(Call::Connect),
            libc::SYS_sendto => Ok(Call::Send(vec![self.endpoint(&memory()?, fifth, sixth)?])),
            libc::SYS_sendmsg => of_messages(1),
            libc::SYS_sendmmsg => of_messages(u64::from(third as u32).min(MAX_MESSAGES)),
            libc::SYS_flock | libc::SYS_fcntl => {
                Ok(Call::Lock(self.entry(&format!("fd/{}", first as i32))))
            }
            libc::SYS_kill => Ok(Call::Signal { target: first as i32 }),
            _ => Ok(Call::MakeRing),
        }
    }

    /// Whether the call's socket is one for datagrams.
    pub fn has_datagram_socket(&self) -> bool {
        let (socket, mut name) =
            (self.entry(&format!("fd/{}", self.0.data.args[0] as i32)), [0; 32]);
        rustix::fs::getxattr(socket, "system.sockprotoname", &mut name).is_ok()
            && [&b"UDP"[..], b"PING"].iter().any(|protocol| name.starts_with(protocol))
    }

    /// The call's socket itself. A container's default profile forbids this.
    pub fn socket(&self) -> io::Result<OwnedFd> {
        let status = procfs::process::Process::new(self.0.pid.cast_signed())
            .and_then(|thread| thread.status())
            .map_err(io::Error::other)?;
        let process = Pid::from_raw(status.tgid).ok_or(io::ErrorKind::NotFound)?;
        let process = pidfd_open(process, PidfdFlags::empty())?;
        Ok(pidfd_getfd(process, self.0.data.args[0] as i32, PidfdGetfdFlags::empty())?)
    }

    /// A file in the thread's folder under `/proc`.
    pub fn entry(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0.pid).into()
    }

    fn path(&self, folder: i32, name: &[u8]) -> io::Result<PathBuf> {
        let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
        let path = PathBuf::from(OsStr::from_bytes(name));
        if path.is_absolute() {
            return Ok(path);
        }
        let start = if folder == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{folder}") };
        Ok(self.entry(&start).read_link()?.join(path))
    }

    fn endpoint(&self, memory: &File, place: u64, length: u64) -> io::Result<Endpoint> {
        let length = if place == 0 { 0 } else { length as u32 as usize };
        let mut bytes = vec![0; length.min(size_of::<libc::sockaddr_storage>())];
        memory.read_exact_at(&mut bytes, place)?;
        let Some((family, rest)) = bytes.split_first_chunk() else { return Ok(Endpoint::Kernel) };
        Ok(match (i32::from(u16::from_ne_bytes(*family)), rest) {
            (libc::AF_INET, &[high, low, a, b, c, d, ..]) => {
                Endpoint::Internet(([a, b, c, d], u16::from_be_bytes([high, low])).into())
            }
            (libc::AF_INET6, &[high, low, _, _, _, _, ref address @ ..]) => {
                let address = Ipv6Addr::from(*address.first_chunk::<16>().ok_or(Errno::INVAL)?);
                Endpoint::Internet((address, u16::from_be_bytes([high, low])).into())
            }
            (libc::AF_UNIX, [0, name @ ..]) => Endpoint::Abstract(name.into()),
            (libc::AF_UNIX, name @ [_, ..]) => Endpoint::Path(self.path(libc::AT_FDCWD, name)?),
            (libc::AF_UNIX | libc::AF_UNSPEC | libc::AF_NETLINK, _) => Endpoint::Kernel,
            _ => Endpoint::Other,
        })
    }
}
