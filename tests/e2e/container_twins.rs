//! Twins of containers, whose data lies in mounts.

use std::process::Command;

use crate::support::*;

/// An image without files. Its containers mount this machine's `/usr`.
const IMAGE: &str = r#"set -e; mkdir image; cd image
for name in bin lib lib64; do ln -s "usr/$name" "$name"; done
tar -c . | docker import - "$1""#;
/// As many servers do, it refuses to start beside the process in its pid file.
const START: &str = r#"if kill -0 "$(cat /pid)"; then exit 7; fi; echo $$ >/pid
exec python3 /app/ledger.py "$1""#;

struct Container {
    name: String,
    url: String,
    world: World,
}

impl Container {
    /// `$HERE` in `options` is the folder that has `app/ledger.py` and an empty `ledger.db`.
    fn start(options: &str) -> Self {
        let (world, port) = (World::new(), free_port());
        world.write("app/ledger.py", include_str!("services/ledger.py"));
        world.write("ledger.db", "");
        let name = world.marker().to_lowercase().replace('.', "");
        let container = Self { name, url: format!("http://127.0.0.1:{port}"), world };
        let Self { name, url, world } = &container;
        let must = |command: &mut Command| {
            world.start_command(command.current_dir(world.path(""))).finish().exits(0)
        };
        must(Command::new("sh").args(["-c", IMAGE, "sh", name]));
        let options = options.replace("$HERE", world.path("").to_str().unwrap());
        let run = format!("run -d --name {name} --network host -v /usr:/usr:ro {options} {name}");
        let command = ["sh", "-c", START, "sh", &port.to_string()];
        must(Command::new("docker").args(run.split(' ')).args(command));
        wait_until("the container", || http().post(url).send("business").is_ok());
        world.system(format!(
            "components: {{ ledger: {{ address: '{url}', duplicate: twin }} }}
tests:
  writes:
    covers: ledger
    steps: {{ http: {{ method: POST, path: / }}, expect: {{ json: {{ $.count: 2, $.whole: true }} }} }}"
        ));
        container
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = Command::new("docker").args(["rm", "-fv", &self.name]).output();
        let _ = Command::new("docker").args(["rmi", &self.name]).output();
    }
}

#[test]
#[ignore = "needs root, docker and Debian's python3"]
fn a_twin_has_a_private_copy_of_each_kind_of_mount() {
    for options in [
        "-v $HERE/app:/app",
        "-v /app -v $HERE/app/ledger.py:/app/ledger.py:ro --init",
        "-v $HERE/app/ledger.py:/app/ledger.py -v $HERE/ledger.db:/app/ledger.db",
    ] {
        let container = Container::start(options);
        container.world.insitu("run").exits(0);
        assert_mentions(post(&container.url, "business").1, &["\"count\": 2"]);
    }
}

#[test]
#[ignore = "needs root, docker and Debian's python3"]
fn a_twin_is_refused_if_a_mounted_script_is_newer_than_the_container() {
    let container = Container::start("-v $HERE/app:/app:ro -e LEDGER=/ledger.db");
    container.world.insitu("run").exits(0);
    container.world.write("app/ledger.py", include_str!("services/ledger.py"));
    let refused = container.world.insitu("run").exits(3);
    assert_mentions(refused.stdout, &["/app/ledger.py has changed since the live process started"]);
}

#[test]
#[ignore = "needs root, docker and Debian's python3"]
fn twins_and_programs_share_a_folder_as_the_live_ones_do() {
    for data in ["", "data: [/app]"] {
        let first = Container::start("-v $HERE/app:/app");
        let folder = first.world.path("app");
        let second = Container::start(&format!("-v {}:/app", folder.display()));
        let write = |at, count| {
            format!(
                "{{ at: {at}, http: {{ method: POST, path: / }}, expect: {{ json: {{ $.count: {count} }} }} }}"
            )
        };
        let count = "import sqlite3; assert [*sqlite3.connect('app/ledger.db').execute('select * from total')] == [(4,)]";
        first.world.system(format!(
            "components:
  first: {{ address: '{}', duplicate: {{ twin: {{ {data} }} }} }}
  second: {{ address: '{}', duplicate: {{ twin: {{ {data} }} }} }}
tests:
  writes:
    covers: [first, second]
    steps: [{}, {}, {{ at: first, exec: {{ command: [python3, -c, \"{count}\"] }} }}]",
            first.url,
            second.url,
            write("first", 3),
            write("second", 4),
        ));
        first.world.insitu("run").exits(0);
        assert_mentions(post(&second.url, "business").1, &["\"count\": 3"]);
    }
}

#[test]
#[ignore = "needs root, docker and Debian's python3"]
fn a_twin_has_the_data_in_its_containers_shared_memory() {
    let container =
        Container::start("-v $HERE/app/ledger.py:/app/ledger.py:ro -e LEDGER=/dev/shm/a.db");
    container.world.insitu("run").exits(0);
    assert_mentions(post(&container.url, "business").1, &["\"count\": 2"]);
}
