//! Who can get at copied data, and for how long.

use std::{
    os::unix::{fs::chown, process::CommandExt},
    process::Command,
};

use rustix::process::geteuid;

use super::*;

const NOTES: &str = "create table notes (body text); insert into notes values ('live');";
/// Tells its port, and then waits for the file `go`.
const WAITS: &str =
    "echo $PGPORT >port.part; mv port.part port; until [ -e go ]; do sleep 0.05; done
    q 'table notes'";

/// The processes that work in the world's state folder, as a branch's server does.
fn servers(world: &World) -> usize {
    let folders = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .flat_map(|it| fs::read_link(it.path().join("cwd")));
    folders.filter(|folder| folder.starts_with(world.path("home/trials"))).count()
}

fn copied_files(world: &World) -> usize {
    let files = walkdir::WalkDir::new(world.path("home/trials")).into_iter().flatten();
    files.filter(|file| file.file_name() == "PG_VERSION").count()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn copied_data_goes_when_the_run_or_its_coordinator_is_killed() {
    let mut shop = Shop::new(NOTES);
    shop.system("branch", &[WAITS]);
    let run = shop.start();
    shop.world.wait_for_file("port");
    assert!(copied_files(&shop.world) > 0);
    run.signal(Signal::KILL);
    wait_until("the erasing", || copied_files(&shop.world) + servers(&shop.world) == 0);

    fs::remove_file(shop.world.path("port")).unwrap();
    let mut coordinator = shop.world.coordinator();
    let _agent =
        shop.world.agent_from(shop.world.command("agent --name a").env("DB", READER_PASSWORD));
    let _run = shop.start();
    shop.world.wait_for_file("port");
    coordinator.kill();
    shop.world.write("go", "");
    wait_until("the erasing", || is_erased(&shop.world) && servers(&shop.world) == 0);
    assert_eq!(printed(&shop.world, 0), "live");
}

#[test]
#[ignore = "needs PostgreSQL, and root for a second user"]
fn another_user_reaches_neither_the_port_nor_the_files() {
    if !geteuid().is_root() {
        return;
    }
    let shop = Shop::new(NOTES);
    shop.system("branch", &[WAITS]);
    let run = shop.start();
    shop.world.wait_for_file("port");
    let succeeds = |user: u32, program: &str, arguments: &[&str]| {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir("/")
            .uid(user)
            .gid(user)
            .output()
            .unwrap()
            .status
            .success()
    };
    let branch = format!("postgres://insitu@127.0.0.1:{}/shop", shop.world.read("port").trim());
    let trials = shop.world.path("home/trials");
    for (user, gets_in) in [(0, true), (NOBODY, false)] {
        assert_eq!(succeeds(user, "psql", &[&branch, "-c", "table notes"]), gets_in);
        assert_eq!(succeeds(user, "ls", &[trials.to_str().unwrap()]), gets_in);
    }
    shop.world.write("go", "");
    assert_ends(&run.finish(), "inconc", &["from the user 65534"]);

    // A program of the test may change its user.
    let script = "setpriv --reuid 65534 --regid 65534 --clear-groups psql -XAtc 'table notes'";
    assert_eq!(shop.ask("branch", script), "live");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_ordinary_user_gets_a_branch() {
    let shop = Shop::new(NOTES);
    shop.system("branch", &["q 'table notes'"]);
    // The binary's own folder may be closed to that user.
    let insitu = shop.world.path("insitu");
    fs::hard_link(binary(), &insitu).or_else(|_| fs::copy(binary(), &insitu).map(drop)).unwrap();
    let mut run = Command::new(insitu);
    run.arg("run").current_dir(shop.world.path("")).env_clear().env("PATH", "/usr/bin:/bin");
    run.env("INSITU_HOME", shop.world.path("home")).env("DB", READER_PASSWORD);
    if geteuid().is_root() {
        chown(shop.world.path(""), Some(NOBODY), Some(NOBODY)).unwrap();
        run.uid(NOBODY).gid(NOBODY);
    }
    shop.world.start_command(&mut run).finish().exits(0);
    assert_eq!(printed(&shop.world, 0), "live");
    assert_erased(&shop.world);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_limited_agent_runs_and_reads_only_what_is_listed() {
    let mut shop = Shop::new(NOTES);
    shop.system("branch", &["q 'table notes'"]);
    let _coordinator = shop.world.coordinator();
    let run_under = |limits: &str| {
        let mut agent = shop.world.command(&format!("agent --name a {limits}"));
        let mut agent = shop.world.agent_from(agent.env("DB", READER_PASSWORD));
        let ran = shop.world.insitu("run --json");
        agent.signal(Signal::TERM);
        agent.wait();
        ran
    };
    let programs = ["initdb", "pg_dump", "pg_restore", "postgres", "psql"];
    let programs = programs.map(|name| binaries().join(name).display().to_string()).join(",");
    assert_ends(&run_under("--allow-programs sh"), "error", &[&programs, "--allow-programs"]);
    assert_ends(
        &run_under("--allow-secrets OTHER"),
        "inconc",
        &["`DB` is not among the --allow-secrets"],
    );
    run_under(&format!("--allow-programs sh,{programs} --allow-secrets DB")).exits(0);
}
