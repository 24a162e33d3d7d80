//! The agent's access to private files. A test's seals on one node share them, as live programs do.
//!
//! An overlay copies a file when it is first written, whatever the live program is doing to it just
//! then. So the agent puts a consistent copy there first.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::SystemTime,
};

use rustix::{
    fs::{Mode, OFlags, ResolveFlags, openat2, statvfs},
    process::{getegid, geteuid},
    thread::ThreadNameSpaceType,
};
use walkdir::WalkDir;

use super::{
    keeper::Keeper,
    protocol::{Kept, STORE, VIEW, Volume, in_node_store, upper_folder},
    snapshot::{self, SQLITE_ENDINGS, database_of, is_database, with_ending},
};
use crate::lock;

/// Under this name a copy is made, beside the file that it then replaces.
const INCOMPLETE: &str = ".insitu-copy";
/// A longer log starts empty, as appending to it would copy it whole.
const LONGEST_LOG: u64 = 1 << 20;

/// When a database and its log were last written.
type Version = [Option<SystemTime>; 2];

fn version(database: &Path) -> Version {
    let log = with_ending(database, SQLITE_ENDINGS[0]);
    [database, &log].map(|file| file.metadata().and_then(|it| it.modified()).ok())
}

/// An entry that was found without leaving a root folder, even through links.
pub(super) struct Found(OwnedFd);

impl Found {
    pub fn under(root: &Path, path: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let root = rustix::fs::open(root, flags, Mode::empty())?;
        let open = || openat2(&root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT);
        // A rename anywhere on the machine can make the kernel ask for another try.
        let mut attempts = std::iter::repeat_with(open).take(100);
        let settled = attempts.find(|it| !matches!(it, Err(rustix::io::Errno::AGAIN)));
        Ok(Self(settled.unwrap_or_else(open)?))
    }

    /// Leads to the entry for as long as this value lives.
    pub fn handle(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Its path without links, within its mount namespace.
    pub fn path(&self) -> io::Result<PathBuf> {
        self.handle().read_link()
    }
}

/// For whom files are copied.
#[derive(Clone, Copy, Default)]
pub(crate) struct Copying {
    /// Its copy of a database is never replaced by a newer one.
    pub is_for_a_copy: bool,
    /// Live writers may be made to wait.
    pub may_lock: bool,
}

pub(crate) struct Overlay {
    keeper: Arc<Keeper>,
    /// The folders that have an overlay, by its number.
    pub layers: Mutex<Vec<PathBuf>>,
    /// The SQLite databases that have been copied. One that only the test's own programs use has the
    /// live one's version then.
    databases: Mutex<HashMap<PathBuf, Option<Version>>>,
    /// Folders that were copied whole: where the keeper has each, and where programs get it.
    folders: Mutex<Vec<(PathBuf, PathBuf)>>,
    /// For a container: the node's private files, and the folders that it has from there.
    borrowed: Option<(Arc<Overlay>, Vec<Volume>)>,
}

impl Overlay {
    pub(super) fn new(keeper: Arc<Keeper>, borrowed: Option<(Arc<Self>, Vec<Volume>)>) -> Self {
        Self {
            layers: keeper.kept.layers.clone().into(),
            keeper,
            databases: Mutex::default(),
            folders: Mutex::default(),
            borrowed,
        }
    }

    pub(super) fn keeper_process(&self) -> i32 {
        self.keeper.process
    }

    /// Whether the volume's folder is one of these private files. It is not if the agent has other
    /// mounts than Docker, or the folder lies on a file system that can have no overlay.
    pub(super) fn can_lend(&self, volume: &Volume, container: u32) -> bool {
        let inside = Found::under(format!("/proc/{container}/root").as_ref(), &volume.inside);
        let Ok(inside) = inside.and_then(|it| it.handle().metadata()) else { return false };
        let on_node = |path: &Path| self.keeper.reach(path).metadata().ok();
        let layer = self.layer_of(&volume.on_node).and_then(|(_, layer)| on_node(&layer));
        inside.is_dir()
            && layer.is_some_and(|it| it.dev() == inside.dev())
            && on_node(&volume.on_node)
                .is_some_and(|it| (it.dev(), it.ino()) == (inside.dev(), inside.ino()))
    }

    /// For a path in a borrowed folder, the node's files and the path there.
    fn lender(&self, path: &Path) -> Option<(&Self, PathBuf)> {
        let (node, volumes) = self.borrowed.as_ref()?;
        let around = volumes.iter().filter(|it| path.starts_with(&it.inside));
        let volume = around.max_by_key(|it| &it.inside)?;
        let is_own = self.is_mounted_file(path)
            || self.layer_of(path).is_some_and(|(_, layer)| layer.starts_with(&volume.inside));
        let on_node = rebase(path, &volume.inside, &volume.on_node).filter(|_| !is_own)?;
        Some((node, on_node))
    }

    /// What another keeper needs to share it.
    pub(super) fn invitation(&self) -> (i32, Kept) {
        (
            self.keeper.process,
            Kept { layers: lock(&self.layers).clone(), ..self.keeper.kept.clone() },
        )
    }

    /// Whether it lies in a mount of its own, as a container's volume does.
    pub fn is_mounted(&self, path: &Path) -> bool {
        self.is_mounted_file(path)
            || self.lender(path).is_some()
            || self.layer_of(path).is_some_and(|(number, _)| number > 0)
    }

    pub fn is_mounted_file(&self, path: &Path) -> bool {
        self.keeper.kept.mounted_files.iter().any(|file| file == path)
    }

    pub fn lacks_privilege(&self) -> bool {
        ThreadNameSpaceType::from_bits_retain(self.keeper.kept.namespaces)
            .contains(ThreadNameSpaceType::USER)
    }

    pub fn folders(&self) -> Vec<(PathBuf, PathBuf)> {
        let mut all = lock(&self.folders).clone();
        let Some((node, volumes)) = &self.borrowed else { return all };
        for (copy, folder) in node.folders() {
            let copy = in_node_store(&copy);
            all.extend(volumes.iter().filter_map(|Volume { inside, on_node }| {
                match rebase(on_node, &folder, &copy) {
                    Some(part) => Some((part, inside.clone())),
                    None => Some((copy.clone(), rebase(&folder, on_node, inside)?)),
                }
            }));
        }
        all
    }

    /// The innermost overlay around the path, with its number.
    fn layer_of(&self, path: &Path) -> Option<(usize, PathBuf)> {
        let layers = lock(&self.layers);
        let around = layers.iter().enumerate().filter(|(_, layer)| path.starts_with(layer));
        around.max_by_key(|(_, layer)| *layer).map(|(number, layer)| (number, layer.clone()))
    }

    /// Where the seal's own version of the entry would be.
    fn upper(&self, path: &Path) -> Option<PathBuf> {
        let (number, layer) = self.layer_of(path)?;
        rebase(path, &layer, &self.keeper.reach(upper_folder(number)))
    }

    /// Whether what programs see at this path is theirs, and not the live one.
    pub fn is_private(&self, path: &Path) -> bool {
        if let Some((node, path)) = self.lender(path) {
            return node.is_private(&path);
        }
        let has_no_overlay = || self.layer_of(path).is_none_or(|it| !it.1.starts_with(STORE));
        path.starts_with(STORE) && has_no_overlay()
            || lock(&self.folders).iter().any(|(_, folder)| path.starts_with(folder))
            || self.upper(path).is_some_and(|upper| upper.symlink_metadata().is_ok())
    }

    /// The entry at or above this path that keeps an overlay without privilege from copying it.
    pub fn foreign_entry<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let mut uncopied =
            path.ancestors().take_while(|it| self.lacks_privilege() && !self.is_private(it));
        uncopied.find(|entry| is_foreign(&self.keeper.reach(entry)))
    }

    /// The bytes that private files take, and whether that is all that they may.
    pub fn room_used(&self) -> (u64, bool) {
        let used = statvfs(self.keeper.reach(STORE));
        used.map_or((0, false), |it| ((it.f_blocks - it.f_bfree) * it.f_frsize, it.f_bfree == 0))
    }

    /// To be called before a program opens the file at this path, which has no link in it, to write.
    pub fn prepare(&self, path: &Path, is_appending: bool, copying: Copying) -> io::Result<()> {
        if let Some((node, path)) = self.lender(path) {
            return node.prepare(&path, is_appending, copying);
        }
        // This also waits for a copy that another seal is making.
        if let Some(version) = lock(&self.databases).get_mut(path) {
            version.take_if(|_| copying.is_for_a_copy);
        }
        if self.is_private(path) {
            return Ok(());
        }
        let live = self.keeper.reach(path);
        match live.symlink_metadata().ok().filter(fs::Metadata::is_file) {
            Some(_) if is_database(&live) => self.copy_file(path, copying),
            Some(file) if is_appending && is_log(path) && file.len() > LONGEST_LOG => {
                self.start_empty(path, path)
            }
            _ => Ok(()),
        }
    }

    /// In place of removing a copied database's journal or log, which would uncover the live one's.
    /// To SQLite an empty one is none. Returns whether this is such a file.
    pub fn empty_journal(&self, path: &Path) -> io::Result<bool> {
        if let Some((node, path)) = self.lender(path) {
            return node.empty_journal(&path);
        }
        let is_copied = |database: &PathBuf| lock(&self.databases).contains_key(database);
        let Some(database) = database_of(path).filter(is_copied) else { return Ok(false) };
        self.start_empty(path, &database).map(|()| true)
    }

    /// Gives programs a copy of this file or folder as it is now.
    pub fn copy(&self, path: &Path, copying: Copying) -> io::Result<()> {
        let live = Found::under(&self.keeper.reach("/"), path)?;
        let path = live.path()?;
        if let Some((node, path)) = self.lender(&path) {
            return node.copy(&path, copying);
        }
        if live.handle().is_dir() {
            let _one_at_a_time = lock(&self.databases);
            let folders = self.folders();
            if !folders.iter().any(|(_, folder)| path.starts_with(folder)) {
                let copy = Path::new(STORE).join(format!("data{}", folders.len()));
                snapshot::copy_folder(
                    &self.keeper.reach(&path),
                    &self.keeper.reach(&copy),
                    copying.may_lock,
                )?;
                lock(&self.folders).push((copy, path));
            }
            return Ok(());
        }
        let is_covered = database_of(&path).is_some_and(|it| is_database(&self.keeper.reach(it)));
        if is_covered || self.is_private(&path) { Ok(()) } else { self.copy_file(&path, copying) }
    }

    pub fn copy_mounted_files(&self, copying: Copying) -> io::Result<()> {
        self.keeper.kept.mounted_files.iter().try_for_each(|path| {
            let cannot =
                |error| io::Error::other(format!("cannot copy {}: {error}", path.display()));
            self.copy_file(path, copying).map_err(cannot)
        })
    }

    /// Copies again the databases that the live program has written since, so that a step which
    /// looks for a test's effect can find it.
    pub fn refresh(&self) -> io::Result<()> {
        let is_old = |path: &PathBuf, copied: &mut Option<Version>| {
            copied.is_some_and(|copied| version(&self.keeper.reach(path)) != copied)
        };
        let old: Vec<_> = lock(&self.databases).extract_if(is_old).collect();
        old.iter().try_for_each(|(path, _)| self.copy_file(path, Copying::default()))
    }

    fn copy_file(&self, path: &Path, copying: Copying) -> io::Result<()> {
        let live = self.keeper.reach(path);
        let mut databases = lock(&self.databases);
        if databases.contains_key(path) {
            return Ok(());
        }
        let copied = (!copying.is_for_a_copy).then(|| version(&live));
        self.replace(path, |copy, target| {
            snapshot::copy_file(&live, copy, copying.may_lock)?;
            let like = copy.metadata()?;
            SQLITE_ENDINGS.iter().filter(|_| is_database(copy)).try_for_each(|ending| {
                let [own, target] = [copy, target].map(|it| with_ending(it, ending));
                File::options().append(true).create(true).open(&own)?;
                snapshot::own_like(&own, &like).and_then(|()| fs::rename(own, target))
            })
        })?;
        databases.extend(is_database(&live).then(|| (path.into(), copied)));
        Ok(())
    }

    fn start_empty(&self, path: &Path, owned_like: &Path) -> io::Result<()> {
        let like = self.in_view(owned_like)?.handle().metadata()?;
        self.replace(path, |new, _| File::create(new).and_then(|_| snapshot::own_like(new, &like)))
    }

    /// The keeper's view has no shared folder, so nothing that is written through it gets out.
    pub(super) fn in_view(&self, path: &Path) -> io::Result<Found> {
        Found::under(&self.keeper.reach(VIEW), path)
    }

    fn replace(
        &self,
        path: &Path,
        make: impl FnOnce(&Path, &Path) -> io::Result<()>,
    ) -> io::Result<()> {
        if let Some(foreign) = self.foreign_entry(path) {
            let foreign = foreign.display();
            let cause = format!("{foreign} has another owner or group; run the agent as root");
            return Err(io::Error::other(cause));
        }
        let (folder, name) =
            path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let folder = self.in_view(folder)?;
        let private = tempfile::Builder::new().prefix(INCOMPLETE).tempdir_in(folder.handle())?;
        let (new, target) = (private.path().join(name), folder.handle().join(name));
        make(&new, &target)?;
        fs::rename(new, target)
    }

    /// Writes what programs have put at this path to the same path outside.
    pub fn export(&self, path: &Path) -> io::Result<()> {
        let Ok(found) = self.in_view(path) else { return Ok(()) };
        let real = Path::new("/").join(found.path()?.strip_prefix(VIEW).map_err(io::Error::other)?);
        let Some(upper) = self.upper(&real) else { return Ok(()) };
        for file in WalkDir::new(&upper).into_iter().flatten().filter(|it| it.file_type().is_file())
        {
            let target = rebase(file.path(), &upper, path).ok_or(io::ErrorKind::InvalidInput)?;
            target.parent().map_or(Ok(()), fs::create_dir_all)?;
            io::copy(&mut File::open(file.path())?, &mut File::create(target)?)?;
        }
        Ok(())
    }
}

/// The path that lies in `new` as this one lies in `old`.
fn rebase(path: &Path, old: &Path, new: &Path) -> Option<PathBuf> {
    Some(new.components().chain(path.strip_prefix(old).ok()?.components()).collect())
}

/// Whether its owner or group is not this process's.
pub(super) fn is_foreign(path: &Path) -> bool {
    let own = (geteuid().as_raw(), getegid().as_raw());
    path.symlink_metadata().is_ok_and(|it| (it.uid(), it.gid()) != own)
}

pub(crate) fn is_log(path: &Path) -> bool {
    let is_telling = |name: &std::ffi::OsStr| ["log", "logs", "out"].iter().any(|it| name == *it);
    path.extension().is_some_and(is_telling)
        || path
            .parent()
            .and_then(Path::file_name)
            .is_some_and(|name| name == "log" || name == "logs")
}
