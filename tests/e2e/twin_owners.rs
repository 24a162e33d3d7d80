//! Twins under an agent without privilege, among files of other owners.

use std::{os::unix::fs::chown, process::Command};

use crate::support::*;

#[test]
#[ignore = "needs root, namespaces and python3"]
fn a_folder_of_another_owner_is_no_obstacle_and_such_a_file_is_named() {
    let world = World::new();
    world.write("roots/app/ledger.py", include_str!("services/ledger.py"));
    let as_user = |command: &Command| world.command_on(Machine::Namespaces, NOBODY, command);
    let mut python = Command::new("python3");
    python.arg(world.path("roots/app/ledger.py")).arg(free_port().to_string());
    let live = world.daemon("ledger", &mut as_user(&python)).listening();
    world.system(format!(
        "components: {{ ledger: {{ address: '{}', duplicate: twin }} }}
tests: {{ writes: {{ covers: ledger, steps: {{ http: {{ method: POST, path: / }} }} }} }}",
        live.url
    ));
    let mut run = as_user(&world.command("run"));

    chown(world.path("roots"), Some(0), Some(0)).unwrap();
    world.start_command(&mut run).finish().exits(0);
    assert_mentions(post(&live.url, "business").1, &["\"count\": 1"]);

    chown(world.path("roots/app/ledger.db"), None, Some(0)).unwrap();
    let refused = world.start_command(&mut run).finish().exits(3);
    assert_mentions(refused.stdout, &["no private copy of", "ledger.db", "run the agent as root"]);
}
