//! Builds the files that sealed programs see. Each part is an overlay that keeps changes in memory,
//! or else read-only, so nothing in the view can change a live file.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::{CString, OsString},
    fs::{self, File},
    io::{self, Read},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{
            ffi::OsStringExt,
            fs::{MetadataExt, chown, symlink},
        },
    },
    path::{Path, PathBuf},
};

use insitu_process::make_read_only;
use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags, StatVfsMountFlags, openat2, statvfs},
    mount::{
        MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount,
        mount_change, mount_remount, move_mount, open_tree, unmount,
    },
    process::{geteuid, pivot_root},
};

use super::cannot;
use crate::seal::protocol::{
    NODE_STORE, Namespaces, SHARED_MEMORY, STORE, VIEW, in_node_store, upper_folder,
};

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
const DOCKER_FOLDER: &str = "/var/lib/docker";
/// What is mounted below these is the kernel's, or belongs to containers, of which there may be hundreds.
const LEFT_OUT: [&str; 11] = [
    "/dev",
    "/proc",
    "/sys",
    "/run/containerd",
    "/run/docker",
    "/run/netns",
    "/run/snapd",
    "/var/lib/containerd",
    "/var/lib/containers",
    DOCKER_FOLDER,
    "/var/lib/kubelet",
];
/// Where a user's own folders usually are.
const PARENTS: [&str; 8] =
    ["/", "/home", "/opt", "/run", "/srv", "/var/cache", "/var/lib", "/var/log"];
/// Root can change the whole machine through these.
const KERNEL_SETTINGS: [&str; 4] = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"];
const OVERLAY_FLAGS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);
// An overlay's options, for an agent with and without privilege.
const PRIVILEGED: &str = "redirect_dir=on";
const UNPRIVILEGED: &str = "userxattr";
const STICKY_AND_OPEN: u32 = 0o1002;

pub(super) fn build(
    mounts: File,
    node_store: Option<OwnedFd>,
    wanted: &Namespaces,
) -> io::Result<View> {
    let own = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount_change("/", own)?;
    let mounts = mount_points(mounts)?;
    let devices: Vec<_> = (DEVICES.iter())
        .filter_map(|name| Some((name, clone_tree(&Path::new("/dev").join(name)).ok()?)))
        .collect();
    let whole = clone_tree("/".as_ref())?;
    let shared_memory = clone_tree(SHARED_MEMORY.as_ref()).ok();
    let size = wanted.room.map(|bytes| format!(",size={bytes}")).unwrap_or_default();
    let options = CString::new(format!("mode=755{size}"))?;
    mount("insitu", STORE, "tmpfs", MountFlags::NOSUID, &*options)?;
    fs::create_dir(VIEW)?;
    for (tree, place) in [(node_store, NODE_STORE), (shared_memory, SHARED_MEMORY)] {
        let Some(tree) = tree else { continue };
        fs::create_dir(place)?;
        move_mount(tree, "", CWD, place, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    }

    let mut view = View::default();
    let is_whole = view.overlay("/".as_ref(), PRIVILEGED).is_ok();
    let option = if is_whole { PRIVILEGED } else { UNPRIVILEGED };
    if is_whole {
        for (path, is_writable) in mounts {
            let mut volumes = wanted.borrows.iter().flat_map(|(_, volumes)| volumes);
            if let Some(volume) = volumes.find(|it| it.inside == path) {
                let tree = clone_tree(&in_node_store(&in_view(&volume.on_node)))?;
                if !is_writable {
                    make_read_only(tree.as_fd())?;
                }
                attach(tree, &path)?;
            } else if is_writable && wanted.container.is_some() && can_copy(&path) {
                view.mounted_files.push(path);
            } else if !is_writable || view.overlay(&path, option).is_err() {
                // One that another mount covers cannot be reached outside either.
                let _ = bind_read_only(&path, &path);
            }
        }
        let _ = bind_read_only("/sys".as_ref(), "/sys".as_ref());
    } else {
        // Without privilege, an overlay can neither span other mounts nor copy other users' folders.
        make_read_only(whole.as_fd())?;
        attach(whole, "/".as_ref())?;
        view.overlay_own_folders(wanted)?;
    }

    let own_devices = Path::new(STORE).join("devices");
    fs::create_dir_all(own_devices.join("pts"))?;
    fs::create_dir(own_devices.join("shm"))?;
    rustix::fs::chmod(own_devices.join("shm"), Mode::from(0o1777))?;
    for (name, target) in DEVICE_LINKS {
        symlink(target, own_devices.join(name))?;
    }
    for (name, device) in devices {
        File::create(own_devices.join(name))?;
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        move_mount(device, "", CWD, own_devices.join(name), flags)?;
    }
    let terminals = own_devices.join("pts");
    mount("devpts", terminals, "devpts", MountFlags::NOSUID, c"newinstance,ptmxmode=0666")?;
    attach(clone_tree(&own_devices)?, "/dev".as_ref())?;
    // Where this fails, the empty folder below it stays.
    let _ = view.overlay(SHARED_MEMORY.as_ref(), option);
    env::set_current_dir("/")?;
    Ok(view)
}

/// Makes a view that has these overlays fit for one more seal. Returns the overlays.
pub(super) fn extend(layers: Vec<PathBuf>, wanted: &Namespaces) -> io::Result<Vec<PathBuf>> {
    if let Some(more) = wanted.room {
        let store = statvfs(STORE)?;
        let size = more.saturating_add(store.f_blocks * store.f_frsize);
        mount_remount(STORE, MountFlags::NOSUID, format!("size={size}"))?;
    }
    let mut view = View { layers, ..View::default() };
    if view.layers.iter().all(|layer| layer.parent().is_some()) {
        view.overlay_own_folders(wanted)?;
    }
    env::set_current_dir("/").map(|()| view.layers)
}

/// Makes the view this process's root. It must be the first process of its PID namespace.
pub(super) fn enter(layers: &[PathBuf], binds: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    // An overlay remembers which files were missing. This has it look again.
    for layer in layers {
        let _ = mount_remount(in_view(layer), OVERLAY_FLAGS, "");
    }
    for (source, target) in binds {
        // A copied folder in a container's read-only volume stays read-only.
        let bound = if source.starts_with(NODE_STORE) && !is_writable(&in_view(target)) {
            bind_read_only(source, target)
        } else {
            clone_tree(source).and_then(|tree| attach(tree, target))
        };
        bound.map_err(cannot(format_args!("share {}", target.display())))?;
    }
    let plain = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount("proc", format!("{VIEW}/proc"), "proc", plain, None).map_err(cannot("mount /proc"))?;
    // The numbers in a container's pid files are low, and must not be those of the twin's processes.
    let _ = fs::write(format!("{VIEW}/proc/sys/kernel/ns_last_pid"), "20000");
    for setting in KERNEL_SETTINGS {
        let inside = in_view(setting.as_ref());
        if inside.exists() {
            bind_read_only(&inside, setting.as_ref())?;
        }
    }
    env::set_current_dir(VIEW)?;
    pivot_root(".", ".").map_err(cannot("change the root folder"))?;
    unmount(".", UnmountFlags::DETACH)?;
    env::set_current_dir("/")
}

#[derive(Default)]
pub(super) struct View {
    /// The folders that have an overlay.
    pub layers: Vec<PathBuf>,
    /// Left for the agent to copy, since only a folder can have an overlay.
    pub mounted_files: Vec<PathBuf>,
}

impl View {
    fn overlay(&mut self, folder: &Path, option: &str) -> io::Result<()> {
        // Naming the lower folder `.` spares escaping its commas and colons.
        env::set_current_dir(folder)?;
        let (upper, live) = (upper_folder(self.layers.len()), fs::metadata(".")?);
        let work = upper.with_extension("work");
        fs::create_dir_all(&upper)?;
        fs::create_dir_all(&work)?;
        fs::set_permissions(&upper, live.permissions())?;
        // Without privilege the folder stays the user's own.
        let _ = chown(&upper, Some(live.uid()), Some(live.gid()));
        let (upper, work) = (upper.display(), work.display());
        let options = CString::new(format!("lowerdir=.,upperdir={upper},workdir={work},{option}"))?;
        mount("insitu", in_view(folder), "overlay", OVERLAY_FLAGS, &*options)?;
        self.layers.push(folder.into());
        Ok(())
    }

    /// For each place, the topmost folder above it that the user may write in. An overlay cannot copy
    /// a folder of another owner or group, so below such a one the next begins.
    fn overlay_own_folders(&mut self, wanted: &Namespaces) -> io::Result<()> {
        let Namespaces { places, foreign, .. } = wanted;
        let is_own = |folder: &&Path| {
            fs::symlink_metadata(folder).is_ok_and(|it| {
                let is_open = it.mode() & STICKY_AND_OPEN == STICKY_AND_OPEN;
                it.is_dir() && (it.uid() == geteuid().as_raw() || is_open)
            })
        };
        let usual = PARENTS.iter().flat_map(fs::read_dir).flatten().flatten().map(|it| it.path());
        let usual = usual.chain(["/var/tmp".into()]).filter(|it| is_own(&it.as_path()));
        let places: Vec<_> =
            usual.chain(places.iter().flat_map(|place| place.canonicalize())).collect();
        let above = places.iter().filter(|place| !is_left_out(place)).flat_map(|it| it.ancestors());
        let mut failure = io::Error::other("the user has no folder to write in");
        // Parents come first, and so cover no overlay.
        for folder in above.filter(is_own).collect::<BTreeSet<_>>() {
            let is_layer = |folder: &Path| self.layers.iter().any(|layer| layer == folder);
            let end = folder.ancestors().find(|it| is_layer(it) || foreign.contains(*it));
            if !end.is_some_and(is_layer) {
                failure = self.overlay(folder, UNPRIVILEGED).err().unwrap_or(failure);
            }
        }
        if self.layers.is_empty() { Err(cannot("mount an overlay")(failure)) } else { Ok(()) }
    }
}

fn in_view(path: &Path) -> PathBuf {
    Path::new(VIEW).join(path.strip_prefix("/").unwrap_or(path))
}

/// Whether it is a file whose folder can be written in the view.
fn can_copy(path: &Path) -> bool {
    path.is_file() && path.parent().is_some_and(|folder| is_writable(&in_view(folder)))
}

fn is_writable(path: &Path) -> bool {
    statvfs(path).is_ok_and(|it| !it.f_flag.contains(StatVfsMountFlags::RDONLY))
}

fn is_left_out(path: &Path) -> bool {
    LEFT_OUT.iter().any(|folder| path.starts_with(folder))
}

/// Below `/` and parents first, each with whether it can be written.
fn mount_points(mut mounts: File) -> io::Result<BTreeMap<PathBuf, bool>> {
    let mut table = Vec::new();
    mounts.read_to_end(&mut table)?;
    let entries = table.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.split(|&byte| byte == b' ').skip(4);
        Some((unescape(fields.next()?), fields.next()?.starts_with(b"rw")))
    });
    // Docker's folder is often a disk of its own, and has the volumes.
    let is_wanted = |path: &Path| path == DOCKER_FOLDER || !is_left_out(path);
    Ok(entries.filter(|(path, _)| path.parent().is_some() && is_wanted(path)).collect())
}

/// The kernel writes a space as `\040`.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

pub(super) fn clone_tree(source: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_RECURSIVE;
    Ok(open_tree(CWD, source, flags | OpenTreeFlags::OPEN_TREE_CLOEXEC)?)
}

fn attach(tree: OwnedFd, in_view: &Path) -> io::Result<()> {
    let (flags, within) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT);
    let target = openat2(File::open(VIEW)?, in_view, flags, Mode::empty(), within)?;
    let both = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(tree, "", target, "", both)?)
}

fn bind_read_only(source: &Path, in_view: &Path) -> io::Result<()> {
    let tree = clone_tree(source)?;
    make_read_only(tree.as_fd())?;
    attach(tree, in_view)
}
