//! One trial's processes and folder: how to start, strike and revive them, and what they leave.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::Write,
    path::PathBuf,
    time::Duration,
};

use rustix::{
    fs::{CWD, Mode, mkfifoat},
    process::{Pid, kill_process},
};
use tokio::net::TcpSocket;

use crate::{
    business::Carriers,
    containers::Image,
    scenario::{Blow, Lie, Mishap, Scenario, Victim},
    shape::{Place, Technique},
    support::{Daemon, Signal, World, postgres::Postgres},
    system::{AGENTS, Layout, SMALL_CAPACITY},
};

pub struct Site<'a> {
    scenario: &'a Scenario,
    /// Gates, agents and the coordinator.
    daemons: HashMap<Victim, Daemon>,
    pub services: HashMap<Place, Daemon>,
    /// Bound but not listening, so that nothing else gets the port of a server that is away.
    ports: HashMap<Victim, TcpSocket>,
    pub carriers: Carriers,
    pub image: Option<Image>,
    /// A twin's store, and the folder of its live state, which must lie outside what it shares.
    of_twin: Option<(Postgres, World)>,
    /// Each byte in this pipe lets one waiter leave the checkpoint.
    go: File,
    pub world: World,
}

impl<'a> Site<'a> {
    pub fn build(scenario: &'a Scenario, max_hold: Duration) -> Self {
        let (world, shape) = (World::new(), scenario.shape);
        world.write("hook.sh", include_str!("hook.sh"));
        mkfifoat(CWD, world.path("go"), Mode::RWXU).unwrap();
        let mut site = Self {
            scenario,
            daemons: HashMap::new(),
            services: HashMap::new(),
            ports: HashMap::new(),
            carriers: Carriers::default(),
            image: shape.has(Technique::Container).then(|| Image::build(&world)),
            of_twin: shape.has(Technique::Twin).then(|| (Postgres::start(), World::new())),
            go: File::options().read(true).write(true).open(world.path("go")).unwrap(),
            world,
        };
        for place in shape.places().collect::<Vec<_>>().into_iter().rev() {
            site.start_service(place);
        }
        let layout = Layout {
            scenario,
            folder: &site.world.path(""),
            max_hold,
            image: site.image.as_ref(),
            store: site
                .of_twin
                .as_ref()
                .map(|(store, _)| store.url().replace("insitu@", "") + "/postgres"),
        };
        site.world.system(format!("{:#}", layout.describe(|place| site.address(place))));
        if !scenario.embedded {
            site.start(Victim::Coordinator);
            (0..shape.agents).for_each(|number| site.start(Victim::Agent(number)));
        }
        site
    }

    fn start_service(&mut self, place: Place) {
        let stages = self.scenario.shape.stages;
        let stage = &stages[place.0];
        let mut options = format!("--watched-in {}", self.world.path("").display());
        match stage.technique {
            Technique::Tag if self.scenario.lie == Some(Lie::TestAware) => {
                options += " --only-echoes"
            }
            Technique::Tag => {
                options += match self.scenario.mishap() {
                    Some(Mishap::StopsBeingAware) => " --forwards-tag",
                    Some(Mishap::DropsTag) => " --aware --drops-tag",
                    Some(Mishap::DropsTagSometimes) => " --aware --drops-tag-every 2",
                    Some(Mishap::DropsTagLater) => " --aware --audits-after-ms 50",
                    _ => " --aware",
                }
            }
            Technique::Block => options += " --forwards-tag",
            Technique::Twin => {
                let (name, (_, apart)) =
                    (format!("{}.txt", stage.name), self.of_twin.as_ref().unwrap());
                std::os::unix::fs::symlink(apart.path(&name), self.world.path(&name)).unwrap();
            }
            _ => {}
        }
        if self.scenario.has(Mishap::WriteBehind) && place.0 == self.scenario.target {
            options += " --behind-ms 50";
        }
        if place.0 + 1 < stages.len() {
            options += &format!(" --calls {}", self.address((place.0 + 1, 0)));
        }
        let service = self.world.notes(stage.name, &options);
        self.carriers.lock().unwrap().push(service.id());
        self.services.insert(place, service);
        if stage.gated {
            self.start(Victim::Gate(place));
        }
    }

    /// Where callers reach an instance.
    pub fn address(&self, place: Place) -> String {
        self.daemons.get(&Victim::Gate(place)).unwrap_or(&self.services[&place]).url.clone()
    }

    fn listen_address(&mut self, server: Victim) -> String {
        let socket = self.ports.entry(server).or_insert_with(|| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.set_reuseaddr(true).unwrap();
            socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
            socket
        });
        socket.local_addr().unwrap().to_string()
    }

    fn start(&mut self, who: Victim) {
        let shape = self.scenario.shape;
        let daemon = match who {
            Victim::Coordinator => {
                self.world.coordinator = Some(format!("http://{}", self.listen_address(who)));
                self.world.coordinator()
            }
            Victim::Agent(number) => {
                let is_small = number == 0 && shape.agents > 1 && shape.has(Technique::Copy);
                self.world.agent(AGENTS[number], if is_small { SMALL_CAPACITY } else { "" })
            }
            Victim::Gate(place) => {
                let listen = self.listen_address(who);
                let gate = self.world.gate_on(
                    shape.stages[place.0].name,
                    &listen,
                    &self.services[&place].url,
                );
                self.carriers.lock().unwrap().push(gate.id());
                gate
            }
            Victim::EmbeddedRun | Victim::Tester | Victim::Copy => return,
        };
        self.daemons.insert(who, daemon);
    }

    /// Returns whether the victim was there.
    pub fn strike(&mut self, victim: Victim, blow: Blow) -> bool {
        match (self.daemons.get_mut(&victim), &self.image) {
            (Some(daemon), _) if blow == Blow::Kill => daemon.kill(),
            (Some(daemon), _) => daemon.signal(Signal::STOP),
            (None, Some(image)) if victim == Victim::Copy => return image.strike(blow),
            (None, _) => {
                let process =
                    self.hooked_process(if victim == Victim::Copy { "copy" } else { "tester" });
                return process.is_some_and(|process| kill_process(process, blow.signal()).is_ok());
            }
        }
        true
    }

    /// The process that passed this point of the hook, unless its id has gone to another since.
    fn hooked_process(&self, point: &str) -> Option<Pid> {
        // The hook knows only its id within its seal.
        let noted = self.read(&format!("{point}.pid"));
        let (namespace, inner_id) = noted.trim().split_once(' ')?;
        fs::read_dir("/proc").ok()?.flatten().find_map(|entry| {
            let read = |name| fs::read_to_string(entry.path().join(name)).ok();
            let status = read("status")?;
            let ids = status.lines().find(|line| line.starts_with("NSpid:"))?;
            let is_it = entry.path().join("ns/pid").read_link().ok()?.to_str() == Some(namespace)
                && ids.split_whitespace().last() == Some(inner_id)
                && read("cmdline")?.contains(&self.folder());
            Pid::from_raw(entry.file_name().to_str()?.parse().ok()?).filter(|_| is_it)
        })
    }

    /// As a service manager or an operator would. Testers and copies are left to insitu.
    pub fn revive(&mut self, victim: Victim, blow: Blow) {
        match (blow, self.daemons.get(&victim)) {
            (Blow::Pause, Some(daemon)) => daemon.signal(Signal::CONT),
            _ => self.start(victim),
        }
    }

    pub fn is_checkpoint_reached(&self) -> bool {
        self.world.path("reached").exists()
    }

    pub fn open_checkpoint(&self) {
        (&self.go).write_all(&[b'\n'; 64]).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.world.path(name)).unwrap_or_default()
    }

    fn folder(&self) -> String {
        self.world.path("").to_str().unwrap().trim_end_matches('/').to_owned()
    }

    fn entries(&self, folder: impl Into<PathBuf>) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(self.world.path("home").join(folder.into()));
        entries.into_iter().flatten().flatten().map(|entry| entry.path())
    }

    /// Whether a run has locked the system, or made a folder for a copy.
    pub fn has_dispatched(&self) -> bool {
        self.entries("locks").any(|lock| lock.to_string_lossy().contains("/system-"))
            || self.world.path("home/trials").exists()
    }

    /// Those of the leases that are under way. Each names its commands, and so its component.
    pub fn journals(&self) -> Vec<String> {
        let journals =
            self.entries("gates/state").flat_map(|gate| fs::read_to_string(gate.join("journal")));
        journals.filter(|journal| !journal.is_empty()).collect()
    }

    pub fn leftovers(&self) -> Vec<String> {
        let mut left = self.world.processes_naming(&self.folder());
        left.retain(|line| line.contains("/hook.sh") || line.contains("copy-of-"));
        let folders = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .flat_map(|it| it.path().join("cwd").read_link());
        let of_copies = folders.filter(|it| it.starts_with(self.world.path("home/trials")));
        left.extend(of_copies.map(|folder| format!("a process in {}", folder.display())));
        let sockets = self.entries("gates/state").flat_map(|gate| self.entries(gate));
        let relays = sockets.filter(|path| {
            path.to_string_lossy().contains("/relay-")
                || path.ends_with("spare") && self.damaged().is_empty()
        });
        left.extend(self.entries("trials").chain(relays).map(|path| path.display().to_string()));
        // The journal of a damaged state is meant to stay.
        left.extend(
            self.journals()
                .iter()
                .filter(|journal| !is_damaged(journal))
                .map(|journal| format!("the lease {journal}")),
        );
        left.extend(self.image.iter().flat_map(Image::leftovers));
        left
    }

    /// The stages whose gates have closed over damaged state.
    pub fn damaged(&self) -> Vec<&'static str> {
        let (stages, journals) = (self.scenario.shape.stages, self.journals());
        let has_closed = |name: &&str| {
            journals.iter().any(|it| is_damaged(it) && it.contains(&format!("{name}-snapshot")))
        };
        stages.iter().map(|stage| stage.name).filter(has_closed).collect()
    }

    pub fn logs(&self) -> String {
        self.daemons.iter().map(|(who, daemon)| format!("--- {who:?}\n{}", daemon.log())).collect()
    }
}

fn is_damaged(journal: &str) -> bool {
    journal.contains("{\"damaged\"")
}

impl Blow {
    pub fn signal(self) -> Signal {
        if self == Self::Kill { Signal::KILL } else { Signal::STOP }
    }
}
