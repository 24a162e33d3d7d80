use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use insitu_process::{Child, DeathWatchdog, Ending, Owner};
use procfs::process::Process;

use crate::{run, shell, text, until};

/// Prints the id of an orphan that has left the session and dropped its environment.
const DAEMON: &str = "echo $( (env -i setsid sh -c 'echo $$; exec sleep 600 >/dev/null 2>&1' &) )";

fn is_gone(pid: i32) -> bool {
    Process::new(pid).and_then(|process| process.stat()).map_or(true, |stat| stat.state == 'Z')
}

async fn with_daemon() -> (Child, i32) {
    let child = Child::spawn(shell(&format!("{DAEMON}; sleep 600"))).await.unwrap();
    until(|| child.output().stdout.ends_with(b"\n")).await;
    let daemon = text(&child.output().stdout).trim().parse().unwrap();
    assert!(!is_gone(daemon));
    (child, daemon)
}

#[tokio::test]
async fn the_tree_ends_with_its_first_process() {
    let exit = run(shell(DAEMON)).await;
    assert!(is_gone(text(&exit.output.stdout).trim().parse().unwrap()));
}

#[tokio::test]
async fn kill_ends_this_tree_and_no_other() {
    let ((mut child, daemon), (_other, other_daemon)) = tokio::join!(with_daemon(), with_daemon());
    child.kill().await;
    assert!(is_gone(daemon) && !is_gone(other_daemon));
    assert_eq!(child.wait().await.unwrap().ending, Ending::Signal(9));
}

#[tokio::test]
async fn dropping_the_child_ends_the_tree() {
    let (child, daemon) = with_daemon().await;
    drop(child);
    until(|| is_gone(daemon)).await;
}

#[tokio::test]
async fn the_child_is_out_of_reach_of_the_terminal() {
    let child = Child::spawn(shell("sleep 600")).await.unwrap();
    let stat = Process::new(child.id().cast_signed()).unwrap().stat().unwrap();
    assert_eq!((stat.session, stat.tty_nr), (stat.pid, 0));
}

/// Runs the named test again in a process of its own, where it owns a daemon and two watchdogs.
async fn owner_in_another_process(test: &str, folder: &str) -> (std::process::Child, i32, Owner) {
    if let Ok(folder) = std::env::var("BE_OWNER_IN") {
        let (_child, daemon) = with_daemon().await;
        drop(DeathWatchdog::new("touch \"$1/cancelled\"", &[&folder]).unwrap());
        let _watchdog = DeathWatchdog::new("touch \"$1/executed\"", &[&folder]).unwrap();
        eprintln!("{daemon} {}", Owner::this_process());
        let _ = std::io::stdin().read_line(&mut String::new());
        std::process::exit(1);
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]).env("BE_OWNER_IN", folder);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut process = command.spawn().unwrap();
    let line = BufReader::new(process.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let (daemon, owner) = line.split_once(' ').unwrap();
    (process, daemon.parse().unwrap(), owner.parse().unwrap())
}

#[tokio::test]
async fn killing_the_owner_ends_the_tree() {
    let folder = tempfile::tempdir().unwrap();
    let test = "trees::killing_the_owner_ends_the_tree";
    let (mut process, daemon, _) =
        owner_in_another_process(test, folder.path().to_str().unwrap()).await;
    process.kill().unwrap();
    process.wait().unwrap();
    until(|| is_gone(daemon) && folder.path().join("executed").exists()).await;
    assert!(!folder.path().join("cancelled").exists());
}

#[tokio::test]
async fn leftovers_are_found_by_their_owner() {
    let test = "trees::leftovers_are_found_by_their_owner";
    let (mut process, daemon, owner) = owner_in_another_process(test, "/no/such/folder").await;
    let (_child, our_daemon) = with_daemon().await;
    owner.kill_leftovers().await;
    assert!(is_gone(daemon) && !is_gone(our_daemon));
    process.wait().unwrap();
}
