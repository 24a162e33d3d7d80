//! What the engine's events show and an inspection does not: whether a container ended by itself.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;

/// A container that ends by itself this soon after it was created is a deployment that crashed.
const NEW_FOR: Duration = Duration::from_secs(10 * 60);
/// Docker too counts a restart as a success once the container has run this long.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// SIGHUP, SIGUSR1 and SIGUSR2 ask for a reload.
const RELOADS: [&str; 3] = ["1", "10", "12"];

/// Of the containers of one watch, by id.
#[derive(Default)]
pub(super) struct History {
    created: HashMap<String, Instant>,
    stopped: HashSet<String>,
    exited: HashSet<String>,
    restarted: HashMap<String, Instant>,
    /// The exit code of the last new container that ended by itself. It may be gone.
    crash: Option<String>,
    /// When the newest container that was seen to run was created, in seconds since 1970.
    pub newest_running: i64,
}

impl History {
    pub fn note(&mut self, action: &str, id: &str, about: &HashMap<String, String>) {
        let attribute = |name: &str| about.get(name).map_or("", String::as_str);
        match action {
            "create" => drop(self.created.insert(id.into(), Instant::now())),
            "kill" if RELOADS.contains(&attribute("signal")) => {}
            "kill" | "stop" => {
                self.stopped.insert(id.into());
                self.exited.remove(id);
                self.restarted.remove(id);
            }
            "die" if !self.stopped.contains(id) => {
                self.exited.insert(id.into());
                if self.is_new(id) {
                    self.crash = Some(attribute("exitCode").into());
                }
            }
            "start" => {
                self.stopped.remove(id);
                if self.exited.contains(id) {
                    self.restarted.insert(id.into(), Instant::now());
                }
            }
            "destroy" => {
                self.created.remove(id);
                self.stopped.remove(id);
                self.exited.remove(id);
                self.restarted.remove(id);
            }
            _ => {}
        }
    }

    pub fn is_new(&self, id: &str) -> bool {
        self.created.get(id).is_some_and(|at| at.elapsed() < NEW_FOR)
    }

    pub fn has_exited(&self, id: &str) -> bool {
        self.exited.contains(id)
    }

    pub fn has_just_restarted(&self, id: &str) -> bool {
        self.restarted.get(id).is_some_and(|at| at.elapsed() < STABLE_AFTER)
    }

    pub fn crash_code(&self) -> Option<&str> {
        self.crash.as_deref()
    }

    pub fn forget_crash(&mut self) {
        self.crash = None;
    }
}
