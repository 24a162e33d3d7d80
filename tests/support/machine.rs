//! Runs a program as on another kind of machine, or as an ordinary user.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::Path,
    process::Command,
    sync::LazyLock,
};

use clap::ValueEnum;
use insitu_model::SealKind;
use nix::libc;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::World;

pub const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Machine {
    Namespaces,
    /// Such as Ubuntu 24.04.
    Landlock,
    /// With Docker's default profile.
    Container,
    Bare,
}

impl Machine {
    fn forbidden(self) -> &'static [i64] {
        const ALL: [i64; 3] =
            [libc::SYS_unshare, libc::SYS_pidfd_getfd, libc::SYS_landlock_create_ruleset];
        &ALL[..self as usize]
    }
}

/// `PROGRAM on MACHINE USER COMMAND...` runs the command so.
#[allow(unsafe_code)]
#[ctor::ctor]
fn become_the_command_if_asked() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [on, machine, user, program, rest @ ..] = &arguments[..] else { return };
    if on != "on" {
        return;
    }
    let forbidden = Machine::from_str(machine, true).unwrap().forbidden().iter();
    let rules: BTreeMap<_, _> = forbidden.map(|&call| (call, Vec::new())).collect();
    let (refusal, processor) =
        (SeccompAction::Errno(1), std::env::consts::ARCH.try_into().unwrap());
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, processor).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
    let user = user.parse().unwrap();
    panic!("{}", Command::new(program).args(rest).uid(user).gid(user).exec());
}

/// What the machine that runs the tests allows.
pub fn own_seal() -> SealKind {
    static KIND: LazyLock<SealKind> = LazyLock::new(|| {
        let nodes = World::storing_in(None).insitu("nodes --json").exits(0).json();
        SealKind::of_node(&serde_json::from_value::<Vec<_>>(nodes[0]["abilities"].clone()).unwrap())
    });
    *KIND
}

impl World {
    /// Only root can call this. It hands the folder to `user`, who may not be able to reach the build.
    pub fn command_on(&self, machine: Machine, user: u32, command: &Command) -> Command {
        let mut program = Path::new(command.get_program()).to_owned();
        if program.starts_with(Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()) {
            let near = self.path("bin").join(program.file_name().unwrap());
            if !near.exists() {
                fs::create_dir_all(self.path("bin")).unwrap();
                fs::hard_link(&program, &near)
                    .or_else(|_| fs::copy(&program, &near).map(drop))
                    .unwrap();
            }
            program = near;
        }
        fs::set_permissions(self.path(""), fs::Permissions::from_mode(0o755)).unwrap();
        let entries = walkdir::WalkDir::new(self.path("")).into_iter();
        for entry in entries.filter_entry(|it| it.file_name() != "bin").flatten() {
            let _ = std::os::unix::fs::lchown(entry.path(), Some(user), Some(user));
        }
        let mut wrapped = Command::new(std::env::current_exe().unwrap());
        wrapped.args(["on", &format!("{machine:?}"), &user.to_string()]).arg(program);
        wrapped.args(command.get_args()).current_dir(self.path("")).env("HOME", self.path(""));
        wrapped.env("PATH", "/usr/bin:/bin:/usr/sbin");
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => wrapped.env(name, value),
                None => wrapped.env_remove(name),
            };
        }
        wrapped
    }

    pub fn insitu_on(&self, machine: Machine, user: u32, arguments: &str) -> super::Ran {
        self.start_command(&mut self.command_on(machine, user, &self.command(arguments))).finish()
    }
}

/// Lets every copy and test of a system run without a seal.
pub fn unconfined(yaml: &str) -> String {
    let mut system: serde_yaml::Value = serde_yaml::from_str(yaml).unwrap();
    for (section, key) in [("components", Some("duplicate")), ("tests", None)] {
        let entries = system.get_mut(section).and_then(|it| it.as_mapping_mut());
        for entry in entries.into_iter().flat_map(|all| all.values_mut()) {
            let keys = if let Some(key) = key { entry.get_mut(key) } else { Some(entry) };
            keys.and_then(|it| it.as_mapping_mut())
                .map(|it| it.insert("unconfined".into(), true.into()));
        }
    }
    serde_yaml::to_string(&system).unwrap()
}
