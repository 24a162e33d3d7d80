//! Starts a program inside a seal.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
    thread,
    time::SystemTime,
};

use insitu_model::SealKind;
use insitu_process::{Child, Error, Spec, unblock};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::{
    Inner, Seal,
    authority::{SYSTEM_BUNDLES, TRUST_VARIABLES},
    keeper::Helper,
    protocol::{Account, Program, Request, VIEW, Walls},
    supervisor::Supervisor,
    trap::Listener,
};

/// What every program may write to under Landlock. Locks between processes live in `/dev/shm`.
const DEVICES: [&str; 7] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm"];

/// What the agent reads after a program has ended.
#[derive(Clone, Debug, Default)]
pub struct Outputs {
    /// A folder of the agent's, which the program really writes in.
    pub scratch: Option<PathBuf>,
    /// A file or folder that the program is to make. [`Seal::copy_out`] fetches it.
    pub report: Option<PathBuf>,
}

/// How the live program runs, which a twin takes over.
#[derive(Clone, Default)]
pub(crate) struct Original {
    /// From `argv[0]` on. If there are none, the command's words are used.
    pub arguments: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    /// Absent if it is the agent's.
    pub account: Option<Account>,
}

impl Seal {
    pub async fn spawn(&self, spec: Spec, outputs: Outputs) -> Result<Child, Error> {
        if self.0.kind == SealKind::Unconfined {
            return Child::spawn(spec).await;
        }
        let file = insitu_process::permitted_program(&spec)?;
        let environment = Vec::from_iter(env::var_os("PATH").map(|path| ("PATH".into(), path)));
        let original = Original { environment, ..Original::default() };
        self.start(Some(file), spec, original, outputs, false).await
    }

    /// `spec` has only the variables that the system file adds. The caller has checked `file`.
    pub(crate) async fn spawn_twin(
        &self,
        file: PathBuf,
        spec: Spec,
        original: Original,
    ) -> Result<Child, Error> {
        self.start(Some(file), spec, original, Outputs::default(), true).await
    }

    /// Does all that starting a program takes, without one.
    pub(super) async fn try_out(&self) -> io::Result<()> {
        if let Some(keeper) = self.0.keeper.as_ref().and_then(|it| Pid::from_raw(it.process)) {
            // No connection could leave a namespace without this.
            pidfd_getfd(pidfd_open(keeper, PidfdFlags::empty())?, 0, PidfdGetfdFlags::empty())?;
        }
        let (spec, original, outputs) = Default::default();
        let started = self.start(None, spec, original, outputs, false).await;
        started.map_err(io::Error::other)?.kill().await;
        self.close().await;
        Ok(())
    }

    async fn start(
        &self,
        file: Option<PathBuf>,
        spec: Spec,
        original: Original,
        outputs: Outputs,
        may_daemonize: bool,
    ) -> Result<Child, Error> {
        let name = spec.command.first().cloned().unwrap_or_default();
        let starting = async {
            let seal = self.0.clone();
            let (walls, shared) = unblock(move || seal.walls(outputs)).await?;
            let Original { mut arguments, mut environment, account } = original;
            if arguments.is_empty() {
                arguments = spec.command.iter().map(OsString::from).collect();
            }
            environment.extend(self.0.environment(&spec));
            let (file, folder) = (file.map(OsString::from), spec.folder.clone());
            let folder = folder
                .or_else(|| env::current_dir().ok().filter(|it| insitu_process::can_enter(it)));
            let program = Program {
                file,
                arguments,
                environment,
                folder,
                account,
                may_daemonize,
                traps_reads: may_daemonize && self.0.freshness.is_some(),
                walls,
            };
            let Helper { mut child, control, answer: (), descriptors } =
                Helper::start(spec, Request::Run(program.into())).await?;
            let [listener, first, parent] =
                <[OwnedFd; 3]>::try_from(descriptors).map_err(|_| rustix::io::Errno::MFILE)?;
            // No process has the id 0, which stands for one that has ended already.
            child.watch(
                process_id(&first).unwrap_or(0),
                process_id(&parent).filter(|_| may_daemonize),
            );
            let supervisor = Supervisor { seal: self.0.clone(), shared };
            let gone = child.gone();
            thread::Builder::new()
                .name("seal".into())
                .spawn(move || supervisor.serve(&Listener(listener)))?;
            tokio::spawn(async move {
                gone.await;
                drop(control);
            });
            Ok(child)
        };
        starting.await.map_err(|source| Error::CannotStart { program: name, source })
    }
}

impl Inner {
    /// With the paths at which the program really writes. Blocks.
    fn walls(&self, outputs: Outputs) -> io::Result<(Walls, Vec<PathBuf>)> {
        let mut shared: Vec<_> = self.shared.iter().cloned().chain(outputs.scratch).collect();
        if self.keeper.is_none() {
            if let Some(report) =
                outputs.report.filter(|it| !shared.iter().any(|at| it.starts_with(at)))
            {
                make_room_for(&report)?;
                shared.push(report);
            }
            shared.extend(Some(self.scratch.clone()).filter(|it| it.exists()));
        }
        let real = |path: PathBuf| {
            let cannot =
                |error| io::Error::other(format!("cannot share {}: {error}", path.display()));
            path.canonicalize().map_err(cannot)
        };
        let shared = shared.into_iter().map(real).collect::<io::Result<Vec<_>>>()?;
        let (Some(keeper), Some(overlay)) = (&self.keeper, &self.overlay) else {
            let writable = shared.iter().cloned().chain(DEVICES.map(PathBuf::from)).collect();
            return Ok((Walls::Landlock { writable }, shared));
        };
        if !self.copying.is_for_a_copy {
            overlay.refresh()?;
        }
        let mut binds = overlay.folders();
        binds.extend(shared.iter().map(|path| (path.clone(), path.clone())));
        if let Some(bundle) = &self.bundle {
            let source = PathBuf::from(format!("{VIEW}{}", bundle.display()));
            let usual =
                SYSTEM_BUNDLES.iter().map(Path::new).filter(|it| overlay.in_view(it).is_ok());
            binds.extend(usual.map(|target| (source.clone(), target.into())));
        }
        Ok((keeper.walls(crate::lock(&overlay.layers).clone(), binds), shared))
    }

    /// Later entries replace earlier ones.
    fn environment(&self, spec: &Spec) -> Vec<(OsString, OsString)> {
        let mut all: Vec<(OsString, OsString)> = Vec::new();
        all.extend(spec.env.iter().map(|(name, value)| (name.into(), value.into())));
        if self.keeper.is_none() {
            all.push(("TMPDIR".into(), self.scratch.clone().into()));
            // Python would try to write beside each module, which is refused and reported.
            all.push(("PYTHONDONTWRITEBYTECODE".into(), "1".into()));
        }
        if let Some(bundle) = &self.bundle {
            all.extend(TRUST_VARIABLES.map(|name| (name.into(), bundle.into())));
        }
        all
    }
}

/// Landlock can allow only what exists.
fn make_room_for(report: &Path) -> io::Result<()> {
    if report.exists() {
        return Ok(());
    }
    if report.extension().is_none_or(|ending| ending != "xml") {
        return fs::create_dir_all(report);
    }
    report.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create(report)?.set_modified(SystemTime::UNIX_EPOCH)
}

/// The id, outside the seal, of the process behind a pidfd.
fn process_id(handle: &OwnedFd) -> Option<u32> {
    let details = fs::read_to_string(format!("/proc/self/fdinfo/{}", handle.as_raw_fd())).ok()?;
    details.lines().find_map(|line| line.strip_prefix("Pid:"))?.trim().parse().ok()
}
