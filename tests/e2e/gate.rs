//! Gates that are killed, paused or stopped in the middle of a lease.

use std::{fs, time::Duration};

use insitu_gate::{Control, Error, Lease, State, Terms, discover};
use rustix::process::{Pid, kill_process_group};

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
        // The gate has one thread, so by this answer it has noted in its journal that the write is over.
        assert_eq!(
            http().options(&self.gate.url).header("x-insitu-proof", "n").call().unwrap().status(),
            200
        );
    }

    fn stored(&self) -> Vec<String> {
        notes_at(&self.notes.url)
    }

    fn terms(&self) -> Terms {
        Terms {
            snapshot: shell("cp archive.txt saved"),
            restore: shell("cp saved archive.txt"),
            state: State { files: vec!["archive.txt".into()], ..State::default() },
            folder: self.world.path(""),
            max_hold: Duration::from_secs(120),
            ..Terms::default()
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
        let siblings = terms.siblings;
        let control = self.control().await;
        let lease = loop {
            let mut lease = control.hold("t", terms.clone()).await.unwrap();
            match lease.snapshot().await {
                // The first hold may go into watching the state.
                Err(Error::Busy(_)) => drop(lease.release().await.unwrap()),
                taken => break taken.map(|_| lease).unwrap(),
            }
            control.prepare(terms.clone()).await.unwrap();
        };
        self.test_write();
        wait_until("the gate to see the write", || {
            let journal = fs::read_to_string(self.journal()).unwrap();
            let after_the_write = journal.split("test_outside").nth(1);
            siblings || after_the_write.is_some_and(|rest| rest.contains("seen"))
        });
        lease
    }

    /// Kills the gate if it still runs, and returns the dirty mark of the next one.
    async fn restart(&mut self) -> Option<String> {
        self.gate.kill();
        self.gate = self.world.gate("archive", &self.notes.url);
        self.control().await.info().dirty.clone()
    }

    fn journal(&self) -> std::path::PathBuf {
        let entries = fs::read_dir(self.world.path("home/gates/state")).unwrap().flatten();
        entries.map(|entry| entry.path()).find(|gate| gate.is_dir()).unwrap().join("journal")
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
async fn a_restore_outlives_its_gate_and_the_next_gate_waits_for_it() {
    let slow = ": > archive.txt; echo >> begun; until [ -e go ]; do echo waiting >&2; sleep 0.02; done; \
                cp saved archive.txt";
    for signal in [Signal::KILL, Signal::TERM] {
        let mut scene = Scene::new();
        drop(scene.mid_test(Terms { restore: shell(slow), ..scene.terms() }).await);
        scene.world.wait_for_file("begun");
        scene.gate.signal(signal);
        let go = scene.world.path("go");
        std::thread::spawn(move || {
            // Leaves time for a wrong move: a kill, a second restore, or serving.
            std::thread::sleep(Duration::from_millis(500));
            fs::write(go, "").unwrap();
        });
        scene.gate.wait();
        assert_eq!(scene.restart().await, None);
        scene.business("after");
        assert_eq!(scene.stored(), ["before", "after"]);
        assert_eq!(scene.world.read("begun"), "\n");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_that_dies_with_its_gate_is_done_again_in_time_and_else_closes_the_gate() {
    let dies_once = "mkdir first && { echo half > archive.txt; echo $PPID > p; mv p group; sleep 600; }; \
                     cp saved archive.txt";
    let played = async |max_hold, away| {
        let mut scene = Scene::new();
        drop(scene.mid_test(Terms { restore: shell(dies_once), max_hold, ..scene.terms() }).await);
        scene.world.wait_for_file("group");
        scene.gate.kill();
        let group = Pid::from_raw(scene.world.read("group").trim().parse().unwrap()).unwrap();
        kill_process_group(group, Signal::KILL).unwrap();
        tokio::time::sleep(away).await;
        scene.restart().await;
        (post(&format!("{}/notes", scene.gate.url), "after").0, scene.stored().join(" "))
    };
    let (late, in_time) =
        tokio::join!(played(SHORT_HOLD, SHORT_HOLD), played(SHORT_HOLD * 10, Duration::ZERO));
    assert_eq!((in_time, late), ((200, "before after".into()), (503, "half".into())));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gate_that_comes_back_restores_nothing_over_newer_writes() {
    let mut scene = Scene::new();
    let _lease = scene.mid_test(scene.terms()).await;
    scene.gate.kill();
    assert_eq!(post(&format!("{}/notes", scene.notes.url), "beside").0, 200);
    assert_mentions(scene.restart().await.unwrap(), &["has changed"]);
    assert_eq!(scene.stored(), ["before", "test", "beside"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_journal_and_mark_of_version_0_1_still_open() {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let begun = r#"{"begun":{"terms":{"snapshot":["cp","archive.txt","saved"],"restore":["touch","restored"],"hold":null,"release":null,"folder":"FOLDER","max_hold":{"secs":120,"nanos":0},"siblings":false},"boot":"BOOT\n","owner":"412345678901"}}
{"holding":{"uptime":{"secs":1,"nanos":0}}}
"#;
    let tested = "\"snapshotted\"\n\"test_inside\"\n\"test_outside\"\n";
    let finished = format!("{tested}\"restored\"\n\"releasing\"\n");
    let mut scene = Scene::new();
    let begun = begun.replace("BOOT", boot.trim());
    let begun = begun.replace("FOLDER", scene.world.path("").to_str().unwrap());
    for (rest, mark) in [("", None), (&finished, None), (tested, Some("no `state`"))] {
        scene.gate.kill();
        fs::write(scene.journal(), format!("{begun}{rest}")).unwrap();
        match (scene.restart().await, mark) {
            (Some(found), Some(mark)) => assert_mentions(found, &[mark]),
            (found, mark) => assert_eq!(found.as_deref(), mark),
        }
        assert!(!scene.world.path("restored").exists());
        scene.business("served");
    }
    let id = scene.control().await.info().id.clone();
    scene.world.write(&format!("home/gates/{id}.dirty"), "the restore command was killed");
    assert_eq!(scene.restart().await.unwrap(), "the restore command was killed");
    scene.business("served");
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
    assert_eq!(scene.stored(), ["before", "test"]);
    assert!(scene.restart().await.is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_journal_that_cannot_be_trusted_leads_to_a_mark_and_no_restore() {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    for (from, to) in [(boot.trim(), "an earlier boot"), ("\"saved\":", "\"sav"), ("{", "\0")] {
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
        let max_hold = SHORT_HOLD;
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
async fn a_gate_back_after_the_leases_time_restores_nothing() {
    let late = async |siblings| {
        let mut scene = Scene::new();
        let _lease =
            scene.mid_test(Terms { max_hold: SHORT_HOLD, siblings, ..scene.terms() }).await;
        scene.gate.kill();
        tokio::time::sleep(SHORT_HOLD).await;
        assert_mentions(scene.restart().await.unwrap(), &["time was over"]);
        scene.business("after");
        assert_eq!(scene.stored(), ["before", "test", "after"]);
    };
    tokio::join!(late(false), late(true));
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
