//! Rules on the system calls at which a sealed program stops.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use insitu_process::{Usage, have_one_owner};
use rustix::io::Errno;

use super::{
    Inner,
    overlay::Found,
    refusals::Refused,
    trap::{Call, Endpoint, Listener, Ruling, Stopped, Waited},
};
use crate::lock;

const MEASURE_EVERY: Duration = Duration::from_millis(200);
/// The machine's own services. Libraries try these for logs and lookups, and do without them.
const SYSTEM_SOCKETS: [&str; 7] = [
    "/dev/log",
    "/run/dbus",
    "/run/nscd",
    "/run/systemd",
    "/run/user",
    "/var/lib/sss",
    "/var/run/nscd",
];

/// Serves one program and its descendants.
pub(super) struct Supervisor {
    pub seal: Arc<Inner>,
    /// Where the program really writes.
    pub shared: Vec<PathBuf>,
}

impl Supervisor {
    /// Blocks until the last process under the filter has gone.
    pub fn serve(&self, listener: &Listener) {
        let mut measured = Instant::now();
        loop {
            match listener.wait(MEASURE_EVERY) {
                Waited::Stopped(stopped) => listener.rule(&stopped, self.rule(&stopped)),
                Waited::Nothing => {}
                Waited::AllGone => return,
            }
            if measured.elapsed() >= MEASURE_EVERY {
                self.seal.measure_files();
                measured = Instant::now();
            }
        }
    }

    fn rule(&self, stopped: &Stopped) -> Ruling {
        let seal = &self.seal;
        match stopped.call() {
            Ok(Call::Connect(Endpoint::Internet(to))) if !stopped.has_datagram_socket() => {
                seal.connect_for(stopped, to)
            }
            Ok(Call::Connect(to)) => self.reach(stopped, &to),
            Ok(Call::Send(all)) => {
                let mut rulings = all.iter().map(|to| self.reach(stopped, to));
                rulings.find(|it| !matches!(it, Ruling::Proceed)).unwrap_or(Ruling::Proceed)
            }
            Ok(Call::Bind(Endpoint::Internet(at))) => seal.bind_for(stopped, at),
            Ok(Call::Bind(Endpoint::Abstract(name))) => {
                lock(&seal.abstract_sockets).insert(name);
                Ruling::Proceed
            }
            Ok(Call::Bind(Endpoint::Other)) => Ruling::Return(Err(Errno::AFNOSUPPORT)),
            Ok(Call::Bind(_)) => Ruling::Proceed,
            Ok(Call::ChangeFile { path, change, is_appending }) => {
                self.change_file(stopped, &path, change, is_appending).unwrap_or(Ruling::Proceed)
            }
            Ok(Call::ReadFile(path)) => {
                self.note_newer(stopped, &path);
                Ruling::Proceed
            }
            // A lock on a live file would hold up the live program, and the sealed one cannot write there anyway.
            Ok(Call::Lock(file)) if self.is_live_file(&file) => Ruling::Return(Ok(())),
            Ok(Call::Lock(_)) => Ruling::Proceed,
            // Only `kill(1, 0)` stops here. A container's pid file names process 1, which in the seal is
            // the helper, and the twin would take that for itself running already.
            Ok(Call::Signal { .. }) if seal.is_in_container() => Ruling::Return(Err(Errno::SRCH)),
            Ok(Call::Signal { .. }) if seal.keeper.is_some() => Ruling::Proceed,
            Ok(Call::Signal { target }) => self.signal(stopped, target),
            Ok(Call::MakeRing) => Ruling::Return(Err(Errno::NOSYS)),
            Err(_) if stopped.is_about_a_file() => Ruling::Proceed,
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                seal.refuse(Refused::Unreadable, Errno::ACCESS)
            }
            Err(_) => Ruling::Return(Err(Errno::FAULT)),
        }
    }

    /// For all but a stream to an IP address.
    fn reach(&self, stopped: &Stopped, to: &Endpoint) -> Ruling {
        let seal = &self.seal;
        match to {
            Endpoint::Kernel => Ruling::Proceed,
            Endpoint::Internet(to) => seal.send_for(stopped, *to),
            Endpoint::Abstract(name)
                if seal.keeper.is_some() || lock(&seal.abstract_sockets).contains(name) =>
            {
                Ruling::Proceed
            }
            Endpoint::Abstract(_) => Ruling::Return(Err(Errno::CONNREFUSED)),
            Endpoint::Other => Ruling::Return(Err(Errno::AFNOSUPPORT)),
            Endpoint::Path(path) => {
                match Found::under(&stopped.entry("root"), path).and_then(|found| found.path()) {
                    Ok(real) if self.is_own(&real) => Ruling::Proceed,
                    Ok(real) if !is_under(&real, &SYSTEM_SOCKETS) => {
                        seal.connect_to_postgres(stopped, &real).unwrap_or_else(|| {
                            seal.refuse(Refused::UnixSocket(path.clone()), Errno::CONNREFUSED)
                        })
                    }
                    Ok(_) => Ruling::Return(Err(Errno::CONNREFUSED)),
                    Err(error) => {
                        Ruling::Return(Err(Errno::from_io_error(&error).unwrap_or(Errno::NOENT)))
                    }
                }
            }
        }
    }

    fn is_own(&self, path: &Path) -> bool {
        is_under(path, &self.shared)
            || self.seal.overlay.as_ref().is_some_and(|it| it.is_private(path))
    }

    /// Only without a PID namespace. Landlock guards signals itself from Linux 6.12.
    fn signal(&self, stopped: &Stopped, target: i32) -> Ruling {
        let process = target.unsigned_abs();
        // A program may signal a child that has ended, or the group that it led.
        let is_absent = !Path::new(&format!("/proc/{process}")).exists();
        if target != -1 && (is_absent || have_one_owner(process, stopped.thread())) {
            return Ruling::Proceed;
        }
        self.seal.refuse(Refused::Signal { process: target }, Errno::PERM)
    }
}

impl Inner {
    pub(super) fn refuse(&self, refused: Refused, error: Errno) -> Ruling {
        self.refusals.note(refused);
        Ruling::Return(Err(error))
    }

    /// Private files are in memory, and count as the programs' own.
    pub(super) fn measure_files(&self) {
        for seal in [self].into_iter().chain(self.lender.as_ref().map(|it| &*it.0)) {
            let Some(overlay) = &seal.overlay else { continue };
            let (memory_bytes, is_full) = overlay.room_used();
            let usage = Usage { memory_bytes, cpu_millicores: 0 };
            seal.gauge.iter().for_each(|it| lock(it).set(usage));
            if is_full {
                self.refusals.note(Refused::Room);
            }
        }
    }
}

pub(super) fn is_under(path: &Path, folders: &[impl AsRef<Path>]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}
