//! Watches files and folders by content. The kernel's events only say when to look.

use std::{
    collections::BTreeSet,
    fs::{self, File, Metadata},
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::{sync::Notify, task::spawn_blocking, time::sleep};
use walkdir::WalkDir;

use super::Reporter;

/// Network file systems and swapped links raise no event, so sizes and times are compared too.
const RECHECK: Duration = Duration::from_secs(2);
/// Lets a writer that has just emptied a file fill it again.
const LET_FINISH: Duration = Duration::from_millis(10);
/// After reading, it rests this many times as long, so that a busy file costs little.
const REST_FACTOR: u32 = 10;
const MAX_FILES: usize = 20_000;
const ABSENT: &str = "absent";

struct Watched {
    path: PathBuf,
    reporter: Reporter,
    /// Of names, sizes and times, when the content was last read.
    stamp: Option<blake3::Hash>,
}

/// Shared with the thread that receives the kernel's events.
#[derive(Default)]
struct Alarm {
    /// For each watch: its path as written and without links, and whether an event touched it.
    paths: Mutex<Vec<([PathBuf; 2], bool)>>,
    rung: Notify,
}

impl Alarm {
    fn hear(&self, event: notify::Result<notify::Event>) {
        let Ok(event) = event else { return };
        for (paths, touched) in self.paths.lock().iter_mut() {
            let is_within = |at: &PathBuf| paths.iter().any(|path| at.starts_with(path));
            if event.need_rescan() || event.paths.iter().any(is_within) {
                *touched = true;
                self.rung.notify_one();
            }
        }
    }
}

struct Files {
    watched: Vec<Watched>,
    alarm: Arc<Alarm>,
    watcher: Option<RecommendedWatcher>,
    /// The folders that the kernel watches, with their inodes: one that is replaced is new.
    folders: BTreeSet<(PathBuf, u64)>,
}

pub(super) async fn watch(paths: Vec<(PathBuf, Reporter)>) {
    let alarm = Arc::new(Alarm::default());
    *alarm.paths.lock() = vec![Default::default(); paths.len()];
    let hearing = alarm.clone();
    // Otherwise each file that business opens there would wake the agent.
    let changes_only = notify::Config::default().with_event_kinds(EventKindMask::CORE);
    let watcher = RecommendedWatcher::new(move |event| hearing.hear(event), changes_only)
        .inspect_err(|error| tracing::warn!("files are checked only every {RECHECK:?}: {error}"));
    let mut files = Files {
        watched: Vec::from_iter(paths.into_iter().map(|(path, reporter)| Watched {
            path,
            reporter,
            stamp: None,
        })),
        alarm: alarm.clone(),
        watcher: watcher.ok(),
        folders: BTreeSet::new(),
    };
    loop {
        let began = Instant::now();
        let Ok(looked) = spawn_blocking(move || files.look()).await else { return };
        files = looked;
        sleep(RECHECK.min(began.elapsed().saturating_mul(REST_FACTOR))).await;
        tokio::select! {
            () = alarm.rung.notified() => sleep(LET_FINISH).await,
            () = sleep(RECHECK) => {}
        }
    }
}

impl Files {
    fn look(mut self) -> Self {
        let mut folders = BTreeSet::new();
        for (index, watched) in self.watched.iter_mut().enumerate() {
            let real = watched.path.canonicalize().unwrap_or_else(|_| watched.path.clone());
            let entries = list(&watched.path);
            // A file that is replaced by renaming shows only in its folder.
            let parents = [&watched.path, &real].into_iter().filter_map(|path| path.parent());
            let inner = entries.iter().flatten().filter(|(_, about)| about.is_dir());
            for folder in parents.chain(inner.map(|(path, _)| path.as_path())) {
                let Ok(about) = fs::metadata(folder) else { continue };
                let folder = (folder.to_owned(), about.ino());
                if let Some(watcher) = &mut self.watcher
                    && !self.folders.contains(&folder)
                {
                    // If the kernel refuses, the recheck still finds the change.
                    let _ = watcher.watch(&folder.0, RecursiveMode::NonRecursive);
                }
                folders.insert(folder);
            }
            let touched = self.alarm.paths.lock().get_mut(index).is_some_and(|entry| {
                std::mem::replace(entry, ([watched.path.clone(), real], false)).1
            });
            watched.read(entries, touched);
        }
        let kept: BTreeSet<_> = folders.iter().map(|(path, _)| path).collect();
        for (path, _) in self.folders.iter().filter(|(path, _)| !kept.contains(path)) {
            let _ = self.watcher.as_mut().map(|watcher| watcher.unwatch(path));
        }
        self.folders = folders;
        self
    }
}

impl Watched {
    fn read(&mut self, entries: io::Result<Vec<(PathBuf, Metadata)>>, touched: bool) {
        let stamp = entries.as_deref().ok().map(stamp);
        if !touched && stamp.is_some() && stamp == self.stamp {
            return;
        }
        let name = self.path.display().to_string();
        let content = entries.and_then(|entries| digest(&entries));
        self.stamp = stamp.filter(|_| content.is_ok());
        match content {
            Ok(digest) => {
                let is_absent = digest == ABSENT;
                if self.reporter.saw([(name.clone(), digest)], None) && is_absent {
                    tracing::warn!("{name} is watched, but does not exist on this node");
                }
            }
            Err(error) if self.reporter.saw([], None) => {
                tracing::warn!("cannot watch {name}: {error}");
            }
            Err(_) => {}
        }
    }
}

/// The file, or the folder and all that is in it. Empty if there is none.
fn list(root: &Path) -> io::Result<Vec<(PathBuf, Metadata)>> {
    let mut entries = Vec::new();
    for entry in WalkDir::new(root).follow_links(true).sort_by_file_name() {
        match entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path()))) {
            Ok((about, path)) => entries.push((path, about)),
            Err(error) if error.io_error().is_none_or(|e| e.kind() == io::ErrorKind::NotFound) => {}
            Err(error) => return Err(error.into()),
        }
        if entries.len() > MAX_FILES {
            return Err(io::Error::other("it holds more than 20,000 files"));
        }
    }
    Ok(entries)
}

fn stamp(entries: &[(PathBuf, Metadata)]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for (path, about) in entries {
        let marks = (path, about.ino(), about.len(), about.ctime(), about.ctime_nsec());
        hasher.update(format!("{marks:?}").as_bytes());
    }
    hasher.finalize()
}

fn digest(entries: &[(PathBuf, Metadata)]) -> io::Result<String> {
    if entries.is_empty() {
        return Ok(ABSENT.into());
    }
    let mut whole = blake3::Hasher::new();
    // Pipes and devices are left out: reading one may never end.
    for (path, _) in entries.iter().filter(|(_, about)| about.is_file()) {
        let content = blake3::Hasher::new().update_reader(File::open(path)?)?.finalize();
        whole.update(path.as_os_str().as_bytes()).update(content.as_bytes());
    }
    Ok(whole.finalize().to_string())
}
