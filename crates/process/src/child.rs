//! The handle on a running tree, and the task that watches it.

use std::{
    os::{fd::OwnedFd, unix::process::ExitStatusExt},
    process::ExitStatus,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use procfs::process::{Process, Stat, StatFlags};
use tokio::{sync::watch, task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    Ending, Error, Exit, Output, Spec, label::Label, launch::launch, output::Recording, sampler,
    tree::Tree, unblock, watchdog,
};

/// A process outside the tree can keep a pipe open, if it was handed the descriptor.
const LAST_OUTPUT: Duration = Duration::from_secs(2);

/// A running program and all its descendants. Dropping it kills them.
pub struct Child {
    id: u32,
    /// The process whose state stands for the tree's.
    watched: u32,
    /// Set if the watched process may leave a daemon behind.
    reaper: Option<u32>,
    tree: Tree,
    stdout: Recording,
    stderr: Recording,
    stop: CancellationToken,
    ending: watch::Receiver<Option<Ending>>,
}

impl Child {
    /// Starts the program, with nothing on its standard input.
    pub async fn spawn(spec: Spec) -> Result<Self, Error> {
        // If the caller stops waiting, the new child is dropped, which kills it.
        unblock(move || Self::spawn_blocking(spec, None)).await
    }

    /// Starts this process's own binary, under the command's name, with `control` as its standard input.
    pub async fn spawn_self(spec: Spec, control: OwnedFd) -> Result<Self, Error> {
        unblock(move || Self::spawn_blocking(spec, Some(control))).await
    }

    fn spawn_blocking(spec: Spec, control: Option<OwnedFd>) -> Result<Self, Error> {
        watchdog::ensure_watchdog()?;
        let label = Label::next();
        let mut process = launch(&spec, control, label)?;
        let id = process.id().ok_or(Error::Lost)?;
        let tree = Tree::Child { label, session: Pid::from_raw(id.cast_signed()) };

        let (stdout, stderr) = (Recording::default(), Recording::default());
        let mut recorders = JoinSet::new();
        recorders.spawn(stdout.clone().record(process.stdout.take()));
        recorders.spawn(stderr.clone().record(process.stderr.take()));

        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let (report, ending) = watch::channel(None);
        let guard = KillOnShutdown(Some(tree));
        tokio::spawn(async move {
            let ending = supervise(process, tree, &spec, &stopped).await;
            guard.disarm();
            let _ = timeout(LAST_OUTPUT, recorders.join_all()).await;
            report.send_replace(ending);
        });
        Ok(Self { id, watched: id, reaper: None, tree, stdout, stderr, stop, ending })
    }

    /// Waits until the first process has exited and the rest of the tree is gone. Cancel safe.
    pub async fn wait(&mut self) -> Result<Exit, Error> {
        self.gone().await;
        Ok(Exit { ending: self.ending().ok_or(Error::Lost)?, output: self.output() })
    }

    /// Returns once the whole tree is gone.
    pub async fn kill(&mut self) {
        self.stop.cancel();
        self.gone().await;
    }

    /// Completes when the whole tree is gone, also after the child has been dropped.
    pub fn gone(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut ending = self.ending.clone();
        async move {
            let _ = ending.wait_for(Option::is_some).await;
        }
    }

    /// For when the first process only waits for this one, which [`Self::is_running`] then looks at.
    /// Once that has become a daemon, the tree runs for as long as `reaper` waits for a child.
    pub fn watch(&mut self, descendant: u32, reaper: Option<u32>) {
        (self.watched, self.reaper) = (descendant, reaper);
    }

    /// False as soon as the first process is paused or starts to exit, which [`Self::ending`]
    /// shows only later.
    pub fn is_running(&self) -> bool {
        let stat = |id: u32| Process::new(id.cast_signed()).and_then(|process| process.stat()).ok();
        let runs = |stat: Stat| stat.state != 'T' && stat.flags & StatFlags::PF_EXITING.bits() == 0;
        let still_waits =
            || self.reaper.and_then(stat).is_some_and(|it| it.state == 'S' && runs(it));
        self.ending().is_none() && stat(self.watched).map_or_else(still_waits, runs)
    }

    /// What the tree has printed so far.
    pub fn output(&self) -> Output {
        let ((stdout, stdout_cut), (stderr, stderr_cut)) = (self.stdout.read(), self.stderr.read());
        Output { stdout, stderr, stdout_cut, stderr_cut }
    }

    /// How the program ended, if it has.
    pub fn ending(&self) -> Option<Ending> {
        *self.ending.borrow()
    }

    /// The id of the first process.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The ids of the processes in the tree now.
    pub async fn processes(&self) -> Vec<u32> {
        let tree = self.tree;
        unblock(move || tree.members().map(|pid| pid.as_raw().cast_unsigned()).collect()).await
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // The process group dies at once. The supervising task finds descendants that left it.
        if self.ending().is_none() {
            let _ = killpg(Pid::from_raw(self.id.cast_signed()), Signal::SIGKILL);
            self.stop.cancel();
        }
    }
}

/// Kills the tree if the runtime shuts down and drops the supervising task.
struct KillOnShutdown(Option<Tree>);

impl KillOnShutdown {
    fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for KillOnShutdown {
    fn drop(&mut self) {
        self.0.map(Tree::kill);
    }
}

async fn supervise(
    mut process: tokio::process::Child,
    tree: Tree,
    spec: &Spec,
    stop: &CancellationToken,
) -> Option<Ending> {
    let ending = tokio::select! {
        status = process.wait() => status.ok().and_then(ending_of),
        limit = sampler::until_over_memory(tree, spec) => Some(Ending::OverMemory { limit }),
        limit = sampler::until_container_is_full(tree, spec) => Some(Ending::OverMemory { limit }),
        () = stop.cancelled() => None,
    };
    tree.end().await;
    let status = process.try_wait().ok().flatten();
    let killed = stop.is_cancelled().then_some(Ending::Signal(nix::libc::SIGKILL));
    ending.or(status.and_then(ending_of)).or(killed)
}

fn ending_of(status: ExitStatus) -> Option<Ending> {
    status.code().map(Ending::Code).or(status.signal().map(Ending::Signal))
}
