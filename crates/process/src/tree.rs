//! Finds and ends the processes of a tree.

use std::{
    collections::HashSet,
    thread::sleep,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, getsid},
};
use procfs::process::Process;

use crate::{
    label::{Label, Owner},
    unblock,
};

/// A process stuck in the kernel, on a dead network disk for instance, cannot be waited for.
const MAX_EXIT_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(crate) enum Tree {
    /// The session also catches descendants whose limits were reset, as `su` does.
    Child {
        label: Label,
        session: Pid,
    },
    AllOf(Owner),
}

impl Tree {
    /// Scans `/proc`, so it blocks.
    pub fn members(self) -> impl Iterator<Item = Pid> {
        let all = insitu_host::processes().map(|id| Pid::from_raw(id.cast_signed()));
        all.filter(move |&pid| self.contains(pid))
    }

    fn contains(self, pid: Pid) -> bool {
        match self {
            Self::Child { label, session } => {
                getsid(Some(pid)) == Ok(session) || Label::of(pid) == Some(label)
            }
            Self::AllOf(owner) => Label::of(pid).and_then(Label::owner) == Some(owner),
        }
    }

    /// Kills every member. A member may fork during a pass, so passes repeat until one finds nobody new.
    pub fn kill(self) -> HashSet<Pid> {
        let mut killed = HashSet::new();
        loop {
            let before = killed.len();
            killed.extend(self.members().filter(|&pid| kill(pid, Signal::SIGKILL).is_ok()));
            if killed.len() == before {
                return killed;
            }
        }
    }

    /// Kills every member, and waits until they have let go of their files and ports.
    pub async fn end(self) {
        unblock(move || self.end_blocking()).await;
    }

    fn end_blocking(self) {
        let mut dying = self.kill();
        let began = Instant::now();
        loop {
            dying.retain(|&pid| is_running(pid));
            if dying.is_empty() {
                return;
            }
            if began.elapsed() > MAX_EXIT_WAIT {
                return tracing::warn!(?dying, "killed processes have not ended yet");
            }
            sleep(Duration::from_micros(200).max(began.elapsed() / 8));
        }
    }
}

fn is_running(pid: Pid) -> bool {
    // A process shows as a zombie once its first thread has ended, though others may still run.
    Process::new(pid.as_raw())
        .and_then(|process| process.stat())
        .is_ok_and(|stat| !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1)
}
