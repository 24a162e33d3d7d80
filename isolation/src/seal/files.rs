//! Rules on what a sealed program does to files.

use std::{
    fs,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Access, StatVfsMountFlags, access, statvfs},
    io::Errno,
};

use super::{
    overlay::Found,
    protocol::{SHARED_MEMORY, is_special},
    refusals::Refused,
    snapshot::database_of,
    supervisor::{Supervisor, is_under},
    trap::{Change, Ruling, Stopped},
};

impl Supervisor {
    /// Absent where the kernel's own answer will do.
    pub(super) fn change_file(
        &self,
        stopped: &Stopped,
        path: &Path,
        change: Change,
        is_appending: bool,
    ) -> Option<Ruling> {
        let root = stopped.entry("root");
        if let Some(memory) = &self.seal.shared_memory
            && let Some(real) = locate(&root, path).map(|(_, real)| real)
            && real.starts_with(SHARED_MEMORY)
            && !is_under(&real, &self.shared)
        {
            // A rename's target is not seen, and could be a live file.
            let is_allowed = match change {
                Change::Open | Change::MakeFolder => memory.claim(&real),
                Change::Remove | Change::Other => memory.is_own(&real) || !real.exists(),
                Change::Rename => false,
            };
            return (!is_allowed).then(|| self.seal.refuse(Refused::Write(real), Errno::ROFS));
        }
        if change == Change::Remove {
            let database =
                Found::under(&root, &database_of(path)?).and_then(|it| it.path()).ok()?;
            let journal = database.with_file_name(path.file_name()?);
            let overlay =
                self.seal.overlay.as_ref().filter(|_| !is_under(&journal, &self.shared))?;
            return overlay.empty_journal(&journal).ok()?.then_some(Ruling::Return(Ok(())));
        }
        if change == Change::MakeFolder && Found::under(&root, path).is_ok() {
            return None;
        }
        let (nearest, real) = locate(&root, path)?;
        if is_special(&real) || is_under(&real, &self.shared) {
            return None;
        }
        let live = |path: &Path| self.seal.keeper.as_ref().map_or(path.into(), |it| it.reach(path));
        let overlay = self.seal.overlay.as_ref().filter(|_| !is_read_only(&nearest.handle()));
        if change == Change::Rename {
            let overlay = overlay.filter(|it| it.lacks_privilege())?;
            let is_copied = overlay.folders().iter().any(|(_, folder)| real.starts_with(folder));
            let is_stuck = !is_copied && live(&real).symlink_metadata().is_ok_and(|it| it.is_dir());
            return is_stuck.then(|| self.seal.refuse(Refused::Rename(real), Errno::XDEV));
        }
        // Nobody would read a live pipe in an overlay, and outside one the live program would.
        let is_pipe = fs::metadata(live(&real)).is_ok_and(|it| it.file_type().is_fifo());
        let overlay = overlay.filter(|it| !is_pipe || it.is_private(&real));
        let foreign = overlay.and_then(|it| it.foreign_entry(&real)).map(PathBuf::from);
        if let Some(overlay) = overlay.filter(|_| foreign.is_none()) {
            let error = overlay.prepare(&real, is_appending, self.seal.copying).err()?;
            let is_live_too = error.kind() == std::io::ErrorKind::PermissionDenied;
            let refused = Refused::Copy { file: real, cause: error.to_string() };
            return (!is_live_too).then(|| self.seal.refuse(refused, Errno::IO));
        }
        // What could not be written outside either is no doing of the seal's.
        let live = live(&nearest.path().ok()?);
        let refuse = || {
            self.seal.refuse(foreign.map_or(Refused::Write(real), Refused::Foreign), Errno::ROFS)
        };
        (is_pipe || access(live, Access::WRITE_OK).is_ok()).then(refuse)
    }

    /// Whether this descriptor leads to the very file that live programs have.
    pub(super) fn is_live_file(&self, descriptor: &Path) -> bool {
        let is_outside = |path: PathBuf| {
            path.is_absolute()
                && !is_special(&path)
                && !self.seal.shared_memory.as_ref().is_some_and(|it| it.is_own(&path))
                && !is_under(&path, &self.shared)
        };
        if self.seal.keeper.is_some() {
            is_read_only(descriptor)
        } else {
            descriptor.read_link().is_ok_and(is_outside)
        }
    }

    pub(super) fn note_newer(&self, stopped: &Stopped, path: &Path) -> Option<()> {
        let seal = &self.seal;
        let (source, limit) = seal.freshness.as_ref()?.limit_for(path)?;
        let file = Found::under(&stopped.entry("root"), &source).and_then(|it| it.path()).ok()?;
        let (overlay, live) = (seal.overlay.as_ref()?, seal.keeper.as_ref()?.reach(&file));
        let is_data = is_under(&file, &self.shared)
            || (overlay.is_private(&file) && !overlay.is_mounted_file(&file));
        // What is newer among a container's own files is its entry point's work.
        let is_generated = seal.is_in_container() && !overlay.is_mounted(&file);
        let live = fs::metadata(live).ok().filter(|_| !is_data && !is_generated)?;
        let is_newer =
            [live.modified(), live.created()].into_iter().flatten().any(|time| time > limit);
        is_newer.then(|| seal.refusals.note(Refused::Newer(file)))
    }
}

/// The entry, or its folder if it does not exist yet, and the entry's path without links.
fn locate(root: &Path, path: &Path) -> Option<(Found, PathBuf)> {
    if let Ok(found) = Found::under(root, path) {
        return found.path().ok().map(|real| (found, real));
    }
    let folder = Found::under(root, path.parent()?).ok()?;
    let real = folder.path().ok()?.join(path.file_name()?);
    Some((folder, real))
}

fn is_read_only(path: &Path) -> bool {
    statvfs(path).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY))
}
