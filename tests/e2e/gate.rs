//! Gates that are killed, paused or stopped in the middle of a lease.

use std::{fs, time::Duration};

use insitu_gate::{Control, Lease, Terms, discover};

use crate::support::{Daemon, Signal, World, assert_mentions, http, notes_at, post, wait_until};

/// For leases that are meant to run out, yet leave a busy machine time for their first phases.
const SHORT_HOLD: Duration = Duration::from_secs(8);

/// A notes service that holds the note `before`, behind a gate.
struct Scene {
    gate: Daemon,
    notes: Daemon,
    world: World,
}

impl Scene {
    fn new() -> Self {
        let world = World::new();
        let notes = world.notes("archive", "");
        let scene = Self { gate: world.gate("archive", &notes.url), notes, world };
        scene.business("before");
        scene
    }

    fn business(&self, note: &str) {
        assert_eq!(post(&format!("{}/notes", self.gate.url), note).0, 200);
    }

    fn test_write(&self) {
        let request = http().post(format!("{}/notes", self.gate.url));
        assert_eq!(request.header("x-insitu-test", "t").send("test").unwrap().status(), 200);
    }

    fn stored(&self) -> Vec<String> {
        notes_at(&self.notes.url)
    }

    fn terms(&self) -> Terms {
        Terms {
            snapshot: shell("cp archive.txt saved"),
            restore: shell("cp saved archive.txt"),
            hold: None,
            release: None,
            folder: self.world.path(""),
            max_hold: Duration::from_secs(120),
            siblings: false,
        }
    }

    /// As for a team's own proxy: the file `held` exists for as long as that would hold.
    fn own_proxy_terms(&self) -> Terms {
        Terms {
            hold: Some(shell("touch held")),
            release: Some(shell("rm -f held")),
            ..self.terms()
        }
    }

    async fn control(&self) -> Control {
        loop {
            if let Some(gate) = discover(&self.world.path("home/gates")).await.pop() {
                return gate;
            }
        }
    }

    async fn mid_test(&self, terms: Terms) -> Lease {
        let mut lease = self.control().await.hold("t", terms).await.unwrap();
        lease.snapshot().await.unwrap();
        self.test_write();
        lease
    }

    /// Kills the gate if it still runs, and returns the dirty mark of the next one.
    async fn restart(&mut self) -> Option<String> {
        self.gate.kill();
        self.gate = self.world.gate("archive", &self.notes.url);
        self.control().await.info().dirty.clone()
    }

    fn journal(&self) -> std::path::PathBuf {
        let mut gates = fs::read_dir(self.world.path("home/gates/state")).unwrap();
        gates.next().unwrap().unwrap().path().join("journal")
    }
}

fn shell(script: &str) -> Vec<String> {
    vec!["sh".into(), "-c".into(), script.into()]
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gate_killed_in_a_test_restores_before_it_listens_and_only_once() {
    let mut scene = Scene::new();
    let _lease = scene.mid_test(scene.terms()).await;
    assert_eq!(scene.restart().await, None);
    assert_eq!(scene.stored(), ["before"]);
    scene.business("after");
    assert_eq!(scene.restart().await, None);
    assert_eq!(scene.stored(), ["before", "after"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gate_killed_in_its_snapshot_does_not_restore_half_of_one() {
    let mut scene = Scene::new();
    let terms = Terms { snapshot: shell(": > saved; sleep 600"), ..scene.terms() };
    let mut lease = scene.control().await.hold("t", terms).await.unwrap();
    tokio::spawn(async move { lease.snapshot().await });
    scene.world.wait_for_file("saved");
    assert_eq!(scene.restart().await, None);
    assert_eq!(scene.stored(), ["before"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_restore_of_a_killed_gate_is_ended_and_done_again() {
    let mut scene = Scene::new();
    let marker = scene.world.marker();
    let hangs_once = format!("mkdir first && sleep 600; cp saved archive.txt # {marker}");
    let lease = scene.mid_test(Terms { restore: shell(&hangs_once), ..scene.terms() }).await;
    drop(lease);
    scene.world.wait_for_file("first");
    assert_eq!(scene.restart().await, None);
    assert_eq!(scene.world.processes_naming(&marker), Vec::<String>::new());
    assert_eq!(scene.stored(), ["before"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gate_killed_while_releasing_releases_again_but_never_restores() {
    let mut scene = Scene::new();
    let release =
        Some(shell("mkdir first && sleep 600; while [ ! -e go ]; do sleep 0.1; done; rm held"));
    drop(scene.mid_test(Terms { release, ..scene.own_proxy_terms() }).await);
    scene.world.wait_for_file("first");
    scene.gate.kill();
    assert_eq!(post(&format!("{}/notes", scene.notes.url), "released").0, 200);
    scene.world.write("go", "");
    assert_eq!(scene.restart().await, None);
    assert_eq!(scene.stored(), ["before", "released"]);
    assert!(!scene.world.path("held").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_test_request_that_outlives_its_gate_marks_the_component() {
    let mut scene = Scene::new();
    let _lease = scene.mid_test(scene.terms()).await;
    let slow = http().post(format!("{}/notes?delay_ms=600000", scene.gate.url));
    std::thread::spawn(|| slow.header("x-insitu-test", "t").send("late").ok());
    wait_until("the request to be let in", || {
        fs::read_to_string(scene.journal()).unwrap().matches("test_inside").count() == 2
    });
    assert_mentions(scene.restart().await.unwrap(), &["test request"]);
    assert_eq!(scene.stored(), ["before"]);
    assert!(scene.restart().await.is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_journal_that_cannot_be_trusted_leads_to_a_mark_and_no_restore() {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    for (from, to) in [(boot.trim(), "an earlier boot"), ("\"snapshotted\"", "\"snap"), ("{", "\0")]
    {
        let mut scene = Scene::new();
        let _lease = scene.mid_test(scene.terms()).await;
        scene.gate.kill();
        let journal = fs::read_to_string(scene.journal()).unwrap();
        fs::write(scene.journal(), journal.replace(from, to)).unwrap();
        assert!(scene.restart().await.is_some(), "{to}");
        assert_eq!(scene.stored(), ["before", "test"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restarted_gate_restores_and_then_releases_the_teams_proxy() {
    let mut scene = Scene::new();
    let release = Some(shell("cp archive.txt at-release"));
    let _lease = scene.mid_test(Terms { release, ..scene.own_proxy_terms() }).await;
    assert_eq!(scene.restart().await, None);
    assert_eq!(scene.world.read("at-release"), "before\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_teams_proxy_is_released_even_if_the_gate_stays_dead() {
    let mut scene = Scene::new();
    let _lease = scene.mid_test(Terms { max_hold: SHORT_HOLD, ..scene.own_proxy_terms() }).await;
    scene.gate.kill();
    wait_until("the release", || !scene.world.path("held").exists());
    assert_eq!(post(&format!("{}/notes", scene.notes.url), "released").0, 200);
    assert_mentions(scene.restart().await.unwrap(), &["without a restore"]);
    assert_eq!(scene.stored(), ["before", "test", "released"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gate_paused_past_max_hold_restores_only_if_it_has_no_siblings() {
    let paused = async |siblings| {
        let scene = Scene::new();
        let max_hold = SHORT_HOLD * 2;
        let lease = scene.mid_test(Terms { max_hold, siblings, ..scene.terms() }).await;
        scene.gate.signal(Signal::STOP);
        tokio::time::sleep(max_hold).await;
        scene.gate.signal(Signal::CONT);
        scene.business("after");
        let report = lease.release().await.unwrap();
        assert!(report.expired);
        (report.dirty.is_some(), scene.stored().join(" "))
    };
    let (alone, with_siblings) = tokio::join!(paused(false), paused(true));
    assert_eq!(alone, (false, "before after".into()));
    assert_eq!(with_siblings, (true, "before test after".into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gate_back_after_its_siblings_released_does_not_restore() {
    let mut scene = Scene::new();
    let _lease =
        scene.mid_test(Terms { max_hold: SHORT_HOLD, siblings: true, ..scene.terms() }).await;
    scene.gate.kill();
    tokio::time::sleep(SHORT_HOLD).await;
    assert_mentions(scene.restart().await.unwrap(), &["other instances"]);
    assert_eq!(scene.stored(), ["before", "test"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_undoes_the_lease_and_leaves_no_socket() {
    let mut scene = Scene::new();
    let _lease = scene.mid_test(scene.terms()).await;
    scene.gate.signal(Signal::TERM);
    assert!(scene.gate.wait().success());
    assert_eq!(scene.stored(), ["before"]);
    let left = fs::read_dir(scene.world.path("home/gates")).unwrap();
    assert_eq!(left.map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>(), ["state"]);
}

#[test]
fn unusable_options_are_bad_input() {
    let world = World::new();
    world.write("empty.pem", "");
    for (options, named) in [
        ("--tls-cert empty.pem", "--tls-key"),
        ("--tls-cert empty.pem --tls-key empty.pem", "empty.pem"),
        ("--upstream-ca empty.pem", "not https"),
        ("--max-connections 0", "at least one"),
    ] {
        let gate =
            format!("gate archive --listen 127.0.0.1:0 --upstream http://127.0.0.1:9 {options}");
        assert_mentions(world.insitu(&gate).exits(2).stderr, &[named]);
    }
}
