//! One test's own folder, state folder and processes.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicUsize, Ordering},
};

use insitu_model::SealKind;
use insitu_proto::{to_json, v1::Submission};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::{Daemon, wait_for, wait_until};

/// The binary that cargo built, unless `INSITU_BINARY` names another.
pub fn binary() -> PathBuf {
    std::env::var_os("INSITU_BINARY").map_or(env!("CARGO_BIN_EXE_insitu").into(), PathBuf::from)
}

/// The start of a YAML list that runs the notes service: `[{notes}, --port, "{{ port }}"]`.
pub fn notes_program() -> String {
    format!("{:?}, notes", std::env::current_exe().unwrap())
}

/// With this variable set to a server's address, each world gets a database there.
pub const POSTGRES_SERVER: &str = "TEST_POSTGRES_SERVER";

pub struct World {
    folder: TempDir,
    serial: AtomicUsize,
    /// Commands go to this coordinator. Without one they run embedded.
    pub coordinator: Option<String>,
    /// The database of its coordinators. Without one they use SQLite.
    pub store: Option<String>,
}

impl World {
    pub fn new() -> Self {
        Self::storing_in(std::env::var(POSTGRES_SERVER).ok())
    }

    pub fn storing_in(postgres_server: Option<String>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let name = folder.path().file_name().unwrap().to_string_lossy().replace('.', "");
        let store = postgres_server.map(|server| super::postgres::new_database(&server, &name));
        Self { folder, serial: AtomicUsize::new(0), coordinator: None, store }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Writes `insitu.yaml`. `$NOTES` stands for the notes program, and `$HERE` for this folder.
    /// On a machine that allows no seal, its programs are allowed to run without.
    pub fn system(&self, yaml: impl AsRef<str>) {
        let here = self.folder.path().to_str().unwrap();
        let yaml = yaml.as_ref().replace("$NOTES", &notes_program()).replace("$HERE", here);
        let file = self.write("insitu.yaml", &yaml);
        let needs_a_seal =
            || insitu_config::load(&file).is_ok_and(|it| it.system.may_need_a_seal());
        if yaml.contains("command") && super::own_seal() == SealKind::Unconfined && needs_a_seal() {
            self.write("insitu.yaml", super::machine::unconfined(&yaml));
        }
    }

    /// All of `insitu.yaml`, as gRPC takes it.
    pub fn submission(&self) -> Submission {
        let system = insitu_config::load(&self.path("insitu.yaml")).unwrap().system;
        Submission {
            system_json: to_json(&system).unwrap(),
            selection_json: to_json(&insitu_model::Selection::default()).unwrap(),
            ..Submission::default()
        }
    }

    pub fn log_file(&self, name: &str) -> PathBuf {
        self.path(&format!("{name}-{}.log", self.serial.fetch_add(1, Ordering::Relaxed)))
    }

    /// The real binary. `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(binary());
        let opens_the_store =
            ["coordinator", "backup", "restore"].iter().any(|name| arguments.starts_with(name));
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("INSITU_"))
        {
            command.env_remove(name);
        }
        command
            .args(arguments.split_whitespace())
            .current_dir(self.folder.path())
            .env("INSITU_HOME", self.path("home"));
        command.envs(self.coordinator.iter().map(|url| ("INSITU_COORDINATOR", url)));
        command
            .envs(self.store.iter().filter(|_| opens_the_store).map(|url| ("INSITU_STORE", url)));
        command
    }

    #[track_caller]
    pub fn insitu(&self, arguments: &str) -> Ran {
        self.start(arguments).finish()
    }

    pub fn start(&self, arguments: &str) -> Started {
        self.start_command(&mut self.command(arguments))
    }

    pub fn start_command(&self, command: &mut Command) -> Started {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| self.log_file(name));
        command
            .stdin(Stdio::null())
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap());
        Started { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn daemon(&self, name: &str, command: &mut Command) -> Daemon {
        Daemon::spawn(command, self.log_file(name))
    }

    /// A live notes service whose state is the file `NAME.txt`.
    pub fn notes(&self, name: &str, options: &str) -> Daemon {
        let state = self.write(&format!("{name}.txt"), "");
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["notes", "--name", name, "--state"])
            .arg(state)
            .args(options.split_whitespace());
        self.daemon(name, &mut command).listening()
    }

    pub fn gate(&self, component: &str, upstream: &str) -> Daemon {
        self.gate_on(component, "127.0.0.1:0", upstream)
    }

    pub fn gate_on(&self, component: &str, listen: &str, upstream: &str) -> Daemon {
        let mut command =
            self.command(&format!("gate {component} --listen {listen} --upstream {upstream}"));
        self.daemon("gate", &mut command).listening()
    }

    /// Starts a coordinator, on the same port as the one before if there was one.
    pub fn coordinator(&mut self) -> Daemon {
        let listen = self
            .coordinator
            .as_ref()
            .map_or("127.0.0.1:0", |url| url.trim_start_matches("http://"));
        let coordinator = self
            .daemon("coordinator", &mut self.command(&format!("coordinator --listen {listen}")))
            .listening();
        self.coordinator = Some(coordinator.url.clone());
        coordinator
    }

    /// Returns once the coordinator has registered it.
    pub fn agent(&self, name: &str, options: &str) -> Daemon {
        self.agent_from(&mut self.command(&format!("agent --name {name} {options}")))
    }

    pub fn agent_from(&self, command: &mut Command) -> Daemon {
        let mut agent = self.daemon("agent", command);
        agent.wait_for_line("INFO connected to the coordinator");
        agent
    }

    /// The content of each file in this folder of the gates' state.
    pub fn kept_by_gates(&self, folder: &str) -> Vec<String> {
        let gates = self.path("home/gates/state").read_dir().unwrap().flatten();
        let mut waiting: Vec<_> = gates.map(|gate| gate.path().join(folder)).collect();
        let mut kept = Vec::new();
        while let Some(path) = waiting.pop() {
            waiting.extend(path.read_dir().into_iter().flatten().flatten().map(|it| it.path()));
            kept.extend(std::fs::read_to_string(path));
        }
        kept
    }

    pub fn wait_for_file(&self, name: &str) {
        wait_until(name, || self.path(name).exists());
    }

    /// The command lines that hold `marker`.
    pub fn processes_naming(&self, marker: &str) -> Vec<String> {
        let command_lines = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
        command_lines
            .map(|line| String::from_utf8_lossy(&line).replace('\0', " "))
            .filter(|line| line.contains(marker))
            .collect()
    }

    /// A word that is this world's alone, to find its processes by.
    pub fn marker(&self) -> String {
        format!("marker{}", self.folder.path().file_name().unwrap().display())
    }
}

/// A command that has yet to end. It is killed if this is dropped first.
pub struct Started {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Started {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn finish(mut self) -> Ran {
        let status = wait_for("a command to end", || self.child.try_wait().unwrap());
        let [stdout, stderr] =
            [&self.stdout, &self.stderr].map(|file| fs::read_to_string(file).unwrap());
        Ran { code: status.code(), stdout, stderr }
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}:\n{}\n{}", self.stdout, self.stderr))
    }

    /// One entry of a run's or a plan's `tests`.
    #[track_caller]
    pub fn test(&self, name: &str) -> Value {
        let found = self.json()["tests"]
            .as_array()
            .unwrap()
            .iter()
            .find(|test| test["name"] == name)
            .cloned();
        found.unwrap_or_else(|| panic!("no test {name} in:\n{}", self.stdout))
    }
}
