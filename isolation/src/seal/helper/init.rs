//! Runs one program inside a seal, and ends the way that it ends.

use std::{
    io::{self, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{
            fs::fchown,
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    process::{Command, ExitStatus, Stdio, exit},
    thread,
};

use nix::unistd::{ForkResult, fork};
use rustix::{
    process::{
        Pid, PidfdFlags, Resource, Rlimit, Signal, WaitOptions, getpid, kill_process, pidfd_open,
        set_parent_process_death_signal, setrlimit, wait,
    },
    thread::{ThreadNameSpaceType, UnshareFlags},
};

use super::{cannot, join, restrict, unshare, view};
use crate::seal::protocol::{Program, Walls, answer};

#[allow(unsafe_code)]
pub(super) fn run(agent: &UnixStream, program: &Program) -> io::Result<()> {
    let Walls::Namespaces { keeper, namespaces, layers, binds } = &program.walls else {
        end_like(start_and_wait(agent, program)?)
    };
    join(*keeper, ThreadNameSpaceType::from_bits_retain(*namespaces))
        .map_err(cannot("enter the sandbox"))?;
    unshare(UnshareFlags::NEWPID).map_err(cannot("make a PID namespace"))?;
    // The first process of a namespace cannot send itself a signal, so it reports through a pipe.
    let (mut report, mut reporter) = io::pipe()?;
    // SAFETY: this process has one thread, since it began before `main`.
    if let ForkResult::Parent { .. } = unsafe { fork() }? {
        drop(reporter);
        // The kernel has ended every process in the namespace by the time that this returns.
        wait(WaitOptions::empty())?;
        let mut status = Signal::KILL.as_raw().to_ne_bytes();
        let _ = report.read(&mut status);
        end_like(ExitStatus::from_raw(i32::from_ne_bytes(status)));
    }
    set_parent_process_death_signal(Some(Signal::KILL))?;
    unshare(UnshareFlags::NEWNS)?;
    view::enter(layers, binds)?;
    let mut hang_up = agent.try_clone()?;
    thread::Builder::new().spawn(move || {
        let _ = hang_up.read_exact(&mut [0]);
        exit(1)
    })?;
    reporter.write_all(&start_and_wait(agent, program)?.into_raw().to_ne_bytes())?;
    exit(0)
}

fn start_and_wait(agent: &UnixStream, program: &Program) -> io::Result<ExitStatus> {
    // Restrictions apply to one thread and its children. This one stays free to answer the agent.
    let started = thread::scope(|scope| scope.spawn(|| start(program)).join());
    let (listener, first) = started.map_err(|_| io::ErrorKind::Other)??;
    let own = pidfd_open(getpid(), PidfdFlags::empty())?;
    let handle = pidfd_open(first.unwrap_or(getpid()), PidfdFlags::empty())?;
    answer(agent, (), &[listener.as_fd(), handle.as_fd(), own.as_fd()])?;
    drop(listener);

    let mut last = ExitStatus::default();
    while let Ok(Some((process, status))) = rustix::io::retry_on_intr(|| wait(WaitOptions::empty()))
    {
        last = ExitStatus::from_raw(status.as_raw());
        if Some(process) == first && !(program.may_daemonize && last.success()) {
            break;
        }
    }
    Ok(last)
}

fn start(program: &Program) -> io::Result<(OwnedFd, Option<Pid>)> {
    let Program { file, arguments, environment, folder, account, traps_reads, walls, .. } = program;
    if let Some(folder) = folder {
        // Before the user changes, who may have no right to the folders above.
        std::env::set_current_dir(folder)
            .map_err(cannot(format_args!("enter {}", folder.display())))?;
    }
    if let Some(account) = account {
        // Servers open /dev/stdout by name, which takes the pipe's owner.
        fchown(io::stdout(), Some(account.user), None)?;
        fchown(io::stderr(), Some(account.user), None)?;
    }
    let nothing = Stdio::from(std::fs::File::open("/dev/null")?);
    let listener = restrict::this_thread(walls, account.as_ref(), *traps_reads)?;
    let Some(file) = file else { return Ok((listener, None)) };
    let mut command = Command::new(file);
    if let Some((name, rest)) = arguments.split_first() {
        command.arg0(name).args(rest);
    }
    command.env_clear().envs(environment.iter().cloned()).stdin(nothing);
    let child = insitu_process::retry_while_busy(|| command.spawn())?;
    Ok((listener, Some(Pid::from_child(&child))))
}

fn end_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal().and_then(Signal::from_named_raw) {
        let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        let _ = kill_process(getpid(), signal);
    }
    exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}
