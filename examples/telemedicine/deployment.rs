//! Starts the services and insitu, each as its own process on a free port.

use std::{
    collections::BTreeMap, net::TcpListener, os::fd::OwnedFd, path::PathBuf, process::Stdio,
};

use clap::ValueEnum;
use insitu_model::Run;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{Result, services::AlarmVersion};

/// Each agent, and what it offers to tests. A help request's tester fits at home, but no copy does.
const AGENTS: [(&str, &str); 4] = [
    ("home", "memory=16Mi"),
    ("clinic", "memory=1Gi"),
    ("hospital", "memory=1Gi"),
    ("ambulance", "memory=16Mi"),
];

const FILES: [(&str, &str); 4] = [
    ("insitu.yaml", include_str!("insitu.yaml")),
    ("ttcn3.yaml", include_str!("ttcn3.yaml")),
    ("Alarm.ttcn", include_str!("Alarm.ttcn")),
    ("archive.records", ""),
];

pub struct Deployment {
    processes: Vec<Child>,
    alarm: Option<Child>,
    /// Kept here, so that calls for help queue up rather than fail while Alarm is replaced.
    alarm_socket: TcpListener,
    program: PathBuf,
    /// What insitu.yaml and the processes read from the environment.
    variables: BTreeMap<String, String>,
    folder: TempDir,
}

impl Deployment {
    pub async fn start() -> Result<Self> {
        let mut this = Self {
            processes: Vec::new(),
            alarm: None,
            alarm_socket: TcpListener::bind("127.0.0.1:0")?,
            program: std::env::current_exe()?,
            variables: BTreeMap::new(),
            folder: tempfile::tempdir()?,
        };
        FILES
            .iter()
            .try_for_each(|(name, text)| std::fs::write(this.folder.path().join(name), text))?;
        this.set("TELEMEDICINE", this.program.display().to_string());
        this.set("DATA", this.folder.path().display().to_string());
        this.set("INSITU_HOME", this.folder.path().join("insitu").display().to_string());
        this.set("ALARM", format!("http://{}", this.alarm_socket.local_addr()?));

        for name in ["nurse", "doctor", "hospital", "archive", "pump"] {
            let mut address = this
                .launch(
                    this.command("telemedicine", &["serve", name, "--port", "0"]),
                    "listening on ",
                )
                .await?;
            if name != "pump" {
                let gate = ["gate", name, "--listen", "127.0.0.1:0", "--upstream", &address];
                address = this.launch(this.command("insitu", &gate), "listening on ").await?;
            }
            this.set(name, format!("http://{}", address.trim_start_matches("http://")));
        }
        this.replace_alarm(AlarmVersion::First).await?;

        let coordinator = this.command("insitu", &["coordinator", "--listen", "127.0.0.1:0"]);
        let url = this.launch(coordinator, "listening on ").await?;
        this.set("INSITU_COORDINATOR", url);
        for (name, capacity) in AGENTS {
            let agent = this.command("insitu", &["agent", "--name", name, "--capacity", capacity]);
            this.launch(agent, "INFO connected").await?;
        }
        Ok(this)
    }

    fn set(&mut self, name: &str, value: String) {
        self.variables.insert(name.to_uppercase(), value);
    }

    pub fn address(&self, service: &str) -> String {
        self.variables.get(&service.to_uppercase()).cloned().unwrap_or_default()
    }

    /// Shell commands after which `insitu` works on this deployment.
    pub fn exports(&self) -> String {
        let exports =
            self.variables.iter().map(|(name, value)| format!("export {name}='{value}'\n"));
        format!("{}cd \"$DATA\"", exports.collect::<String>())
    }

    fn command(&self, name: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        // The user's own insitu settings are not meant for this deployment.
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("INSITU_"))
        {
            command.env_remove(name);
        }
        command.arg0(name).args(arguments).envs(&self.variables).current_dir(self.folder.path());
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    async fn launch(&mut self, command: Command, ready: &str) -> Result<String> {
        let (process, word) = spawn_until(command, ready).await?;
        self.processes.push(process);
        Ok(word)
    }

    /// The old version finishes the requests that it has taken.
    pub async fn replace_alarm(&mut self, version: AlarmVersion) -> Result<()> {
        let version = version.to_possible_value().ok_or("a version has no name")?;
        self.set("ALARM_VERSION", version.get_name().into());
        let mut command =
            self.command("telemedicine", &["serve", "alarm", "--version", version.get_name()]);
        command.stdin(OwnedFd::from(self.alarm_socket.try_clone()?));
        let (new, _) = spawn_until(command, "listening on ").await?;
        if let Some(mut old) = self.alarm.replace(new) {
            let pid = old.id().and_then(|id| Pid::from_raw(id as i32)).ok_or("Alarm has died")?;
            kill_process(pid, Signal::TERM)?;
            old.wait().await?;
        }
        Ok(())
    }

    /// Runs a command as the operator would, in plain view.
    pub async fn insitu(&self, arguments: &[&str]) -> Result<()> {
        println!("\n$ insitu {}", arguments.join(" "));
        self.command("insitu", arguments).status().await?;
        Ok(())
    }

    pub async fn retest(&self, selection: &[&str]) -> Result<Run> {
        self.insitu(&[&["run"], selection].concat()).await?;
        let latest = self.command("insitu", &["runs", "--json", "--limit", "1"]).output().await?;
        Ok(serde_json::from_slice::<Vec<Run>>(&latest.stdout)?
            .pop()
            .ok_or("no run was recorded")?)
    }
}

/// Waits until the process logs `ready`, and returns the word that follows.
async fn spawn_until(mut command: Command, ready: &str) -> Result<(Child, String)> {
    let mut process = command.stderr(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(process.stderr.take().ok_or("no log")?).lines();
    let mut log = String::new();
    while let Some(line) = lines.next_line().await? {
        if let Some((_, rest)) = line.split_once(ready) {
            tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
            return Ok((process, rest.split_whitespace().next().unwrap_or_default().into()));
        }
        log = log + &line + "\n";
    }
    Err(format!("{:?} did not start:\n{log}", command.as_std().get_args()).into())
}
