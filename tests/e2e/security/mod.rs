//! Who may reach a coordinator, and what they may do there and on its nodes.

mod allowances;
mod limits;
mod nodes;
mod team;
mod tokens;

use std::process::Command;

use insitu_proto::{Credentials, Link};

use crate::support::{Daemon, Ran, World};

/// A coordinator that the world's commands reach over TLS.
pub fn coordinator(world: &mut World, options: &str) -> Daemon {
    let mut command = world.command(&format!("coordinator --listen 127.0.0.1:0 {options}"));
    let coordinator = world.daemon("coordinator", &mut command).listening();
    world.coordinator = Some(format!("https://{}", coordinator.authority()));
    coordinator
}

/// `insitu token …`, by the admin.
#[track_caller]
pub fn token(world: &World, arguments: &str) -> String {
    world.insitu(&format!("token {arguments}")).exits(0).stdout.trim().into()
}

/// A command as on another machine, whose state folder is `home`.
pub fn elsewhere(world: &World, home: &str, arguments: &str) -> Command {
    let mut command = world.command(arguments);
    command.env("INSITU_HOME", world.path(home));
    command
}

#[track_caller]
fn with_token(world: &World, token: &str, arguments: &str) -> Ran {
    world.start_command(elsewhere(world, "client", arguments).env("INSITU_TOKEN", token)).finish()
}

/// Needs a runtime around it.
fn link(world: &World, token: &str) -> Link {
    let address = world.coordinator.as_ref().unwrap().parse().unwrap();
    Link::remote(&address, &Credentials { token: token.into(), authority: None }).unwrap()
}

/// A system whose one test, `only`, has this step.
fn one_step(step: &str) -> String {
    format!(
        "components: {{ web: {{}} }}
tests: {{ only: {{ covers: web, read_only: true, timeout: 90s, steps: {{ {step} }} }} }}"
    )
}
