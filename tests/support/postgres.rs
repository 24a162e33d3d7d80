//! A PostgreSQL server of a test's own. It needs Debian's `postgresql`.

use std::{
    fs,
    net::TcpListener,
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
    process::Command,
};

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use super::{Daemon, wait_for};

/// It refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    server: Daemon,
    port: u16,
    folder: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        if geteuid().is_root() {
            chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        succeed(
            program("initdb", &folder).args("-N -A trust -U insitu -E UTF8 -D data".split(' ')),
        );
        // It takes no port 0, and another process may take a free port first.
        let (server, port) = wait_for("PostgreSQL to get a port", || {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            Some((serve(&folder, port)?, port))
        });
        Self { server, port, folder }
    }

    /// Without a database's name.
    pub fn url(&self) -> String {
        format!("postgres://insitu@127.0.0.1:{}", self.port)
    }

    /// As in a crash: the next start recovers from the log.
    pub fn crash(&mut self) {
        self.server.signal(Signal::QUIT);
        self.server.wait();
    }

    pub fn restart(&mut self) {
        self.server =
            wait_for("PostgreSQL to get its port back", || serve(&self.folder, self.port));
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if !self.server.has_ended() {
            self.crash();
        }
    }
}

/// Returns its address.
pub fn new_database(server: &str, name: &str) -> String {
    sql(&format!("{server}/postgres"), &format!("CREATE DATABASE \"{name}\""));
    format!("{server}/{name}")
}

pub fn sql(database: &str, statement: &str) -> String {
    succeed(Command::new(binaries().join("psql")).args([database, "-XAtc", statement]))
}

fn serve(folder: &TempDir, port: u16) -> Option<Daemon> {
    let mut command = program("postgres", folder);
    command.args(format!("-D data -h 127.0.0.1 -p {port} -k . -c max_connections=300").split(' '));
    let mut server = Daemon::spawn(&mut command, folder.path().join("log"));
    let is_up = wait_for("PostgreSQL", || match server.has_ended() {
        true => Some(false),
        false => server.log().contains("ready to accept connections").then_some(true),
    });
    assert!(is_up || server.log().contains("could not bind"), "{}", server.log());
    is_up.then_some(server)
}

/// Debian keeps them off the PATH.
pub fn binaries() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is not installed");
    versions.map(|version| version.unwrap().path().join("bin")).max().unwrap()
}

fn program(name: &str, folder: &TempDir) -> Command {
    let mut command = Command::new(binaries().join(name));
    command.current_dir(folder.path()).env("LC_ALL", "C");
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}
