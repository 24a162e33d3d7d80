//! Restores that are slow, fail or do not work, and the check that tells.

use std::{fs, process::Command, time::Duration};

use insitu_gate::{Error, Report, State, Terms};
use tokio::{process, sync::mpsc, time::Instant};

use crate::rig::*;

/// A gate whose component holds the line `before`.
async fn rig() -> Rig {
    let rig = Rig::start().await;
    rig.component.write("before");
    rig
}

async fn tested_with(rig: &Rig, restore: &str) -> Report {
    let lease = rig.test_written(Terms { restore: shell(restore), ..rig.terms() }).await;
    lease.release().await.unwrap()
}

#[tokio::test]
async fn a_slow_restore_ends_with_an_alert_and_rules_out_the_next_hold() {
    let rig = rig().await;
    let restore = shell(": > state; until [ -e go ]; do sleep 0.02; done; sleep 3; cp saved state");
    let terms = Terms { restore, max_hold: SHORT_HOLD / 2, ..rig.terms() };
    let mut lease = rig.test_written(terms.clone()).await;
    let (alert, mut alerts) = mpsc::unbounded_channel();
    lease.on_alert(move |text| alert.send(text).unwrap());
    let held = rig.begin_post("/write/business", None).await;
    let (report, ()) = tokio::join!(lease.release(), async {
        assert!(alerts.recv().await.unwrap().contains("past its `max_hold`"));
        fs::write(rig.path("go"), "").unwrap();
    });
    let report = report.unwrap();
    assert!(report.dirty.is_none() && report.held > terms.max_hold);
    expect_ok(held).await;
    assert_eq!(rig.component.lines(), ["before", "business"]);

    let rig = rig.restart().await;
    rig.clear().await;
    let refusal = rig.control.prepare(terms).await;
    assert!(matches!(&refusal, Err(Error::Refused(why)) if why.contains("its last restore took")));
}

#[tokio::test]
async fn a_restore_that_fails_is_tried_again() {
    let rig = rig().await;
    let report = tested_with(&rig, "mkdir once && { : > state; exit 1; }; cp saved state").await;
    assert_eq!((report.dirty, rig.component.lines()), (None, vec!["before".into()]));
}

#[tokio::test]
async fn a_restore_that_does_nothing_marks_the_component_and_business_goes_on() {
    let played = async |restore, why| {
        let rig = rig().await;
        let reason = tested_with(&rig, restore).await.dirty.unwrap();
        assert!(reason.contains(why), "{reason}");
        assert_eq!(rig.post("/write/business", None).await, 200);
        assert_eq!(rig.component.lines(), ["before", "test", "business"]);
    };
    tokio::join!(played("true", "did not bring"), played("echo no >&2; exit 3", "code 3: no"));
}

#[tokio::test]
async fn damaged_state_gets_no_request_until_cleared_and_keeps_its_snapshot() {
    let played = async |is_repaired| {
        let rig = rig().await;
        let lease = rig.test_written(Terms { restore: shell(": > state"), ..rig.terms() }).await;
        let held = rig.begin_post("/write/held", None).await;
        assert!(lease.release().await.unwrap().dirty.unwrap().contains("damaged"));
        assert!(read_all(held).await.starts_with("HTTP/1.1 503"));
        let rig = rig.restart().await.restart().await;
        assert_eq!(rig.post("/write/early", None).await, 503);
        if is_repaired {
            fs::copy(rig.path("saved"), rig.path("state")).unwrap();
        }
        assert_eq!(rig.clear().await.is_none(), is_repaired);
        let rig = rig.restart().await;
        assert_eq!(rig.post("/write/business", None).await, 200);
        if !is_repaired {
            assert!(matches!(rig.hold(rig.terms()).await, Err(Error::Dirty(_))));
            assert_eq!(rig.clear().await, None);
        }
        assert_eq!(fs::read_to_string(rig.path("saved")).unwrap(), "before\n");
    };
    tokio::join!(played(true), played(false));
}

#[tokio::test]
async fn the_files_outlive_a_snapshot_that_saved_nothing() {
    let rig = rig().await;
    let terms = Terms { snapshot: shell(": > saved"), ..rig.terms() };
    let reason = rig.test_written(terms).await.release().await.unwrap().dirty.unwrap();
    let spare = reason.split_once("from before the test in ").unwrap().1;
    let kept = format!("{spare}{}", rig.path("state").canonicalize().unwrap().display());
    assert_eq!(fs::read_to_string(&kept).unwrap(), "before\n");
    fs::copy(&kept, rig.path("state")).unwrap();
    assert_eq!(rig.clear().await, None);
    assert!(!fs::exists(spare).unwrap());
}

#[tokio::test]
async fn the_files_outlive_a_mark_that_is_lifted_without_a_repair() {
    let rig = rig().await;
    let terms = Terms { snapshot: shell(": > saved"), ..rig.terms() };
    let reason = rig.test_written(terms).await.release().await.unwrap().dirty.unwrap();
    let spare = reason.split_once("from before the test in ").unwrap().1;
    assert!(rig.clear().await.is_some());
    assert_eq!(rig.clear().await, None);
    let kept = format!("{spare}.kept{}", rig.path("state").canonicalize().unwrap().display());
    assert_eq!(fs::read_to_string(kept).unwrap(), "before\n");
}

#[tokio::test]
async fn state_that_shows_nothing_is_no_evidence() {
    let rig = rig().await;
    let seen_by = |files: &[&str], command| Terms {
        state: State { files: files.iter().map(Into::into).collect(), command },
        ..rig.terms()
    };
    let missing = rig.control.prepare(seen_by(&["missing"], Vec::new())).await;
    assert!(matches!(missing, Err(Error::Refused(_))));
    let broken = rig.control.prepare(seen_by(&[], shell("exit 4"))).await;
    assert!(broken.unwrap_err().to_string().contains("state command exited with code 4"));

    let report = rig.test_written(seen_by(&[], shell("echo same"))).await.release().await.unwrap();
    assert!(report.unverified.unwrap().contains("never been seen to change"));
    let report =
        rig.test_written(seen_by(&[], shell("cksum state"))).await.release().await.unwrap();
    assert_eq!((report.unverified, report.dirty), (None, None));
}

/// Runs `change` as a test's effect on `data`, and tells what the gate makes of the restore.
async fn verdict_on(rig: &Rig, [snapshot, change, restore]: [&str; 3]) -> &'static str {
    let state = State { files: vec!["data".into(), "absent".into()], ..State::default() };
    let terms = Terms { snapshot: shell(snapshot), restore: shell(restore), state, ..rig.terms() };
    let mut lease = rig.hold(terms).await.unwrap();
    lease.snapshot().await.unwrap();
    let request = rig.begin_post("/slow/test", Some(TOKEN)).await;
    rig.component.slow_request_arrived().await;
    run(rig, change);
    rig.component.allow_slow_request();
    expect_ok(request).await;
    match lease.release().await.unwrap().dirty {
        None => "back",
        Some(reason) if reason.contains("damaged") => "damaged",
        Some(_) => "dirty",
    }
}

fn run(rig: &Rig, script: &str) {
    assert!(
        Command::new("sh")
            .args(["-c", script])
            .current_dir(rig.path(""))
            .status()
            .unwrap()
            .success()
    );
}

#[tokio::test]
async fn directories_are_compared_by_names_and_content() {
    let played = async |change, restore, expected| {
        let rig = rig().await;
        run(
            &rig,
            "mkdir -p data/deep; echo a > data/a; head -c 30000000 /dev/zero > data/deep/large",
        );
        assert_eq!(
            verdict_on(&rig, ["cp -r data copy", change, restore]).await,
            expected,
            "{restore}"
        );
    };
    let one_byte = "printf x | dd of=data/deep/large bs=1 seek=999999 conv=notrunc status=none";
    tokio::join!(
        played("rm data/a; touch data/b", "rm -r data; cp -r copy data", "back"),
        played("echo b > data/a; touch absent", "cp -r copy/. data", "dirty"),
        played(one_byte, "touch -r copy/deep/large data/deep/large", "dirty"),
        played("touch data/b", "rm -r data/b data/deep", "damaged"),
    );
}

#[tokio::test]
#[ignore = "needs sqlite3"]
async fn a_sqlite_database_is_compared_by_what_is_committed() {
    let played = async |mode: &str, restore, expected| {
        let rig = rig().await;
        // While it has the database open, as a service would, commits stay in the log.
        let setup =
            format!("pragma journal_mode={mode}; create table t(x); insert into t values (1)");
        let mut service = process::Command::new("sqlite3");
        service
            .args(["-cmd", &setup, "-cmd", ".shell touch ready", "data"])
            .current_dir(rig.path(""));
        let _service =
            service.stdin(std::process::Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        until(async || rig.path("ready").exists().then_some(())).await;
        let change = "sqlite3 data 'insert into t values (randomblob(90000))'";
        let found = verdict_on(&rig, ["sqlite3 data '.backup copy'", change, restore]).await;
        assert_eq!(found, expected, "{mode}: {restore}");
    };
    tokio::join!(
        played("delete", "sqlite3 data '.restore copy'", "back"),
        played("wal", "sqlite3 data '.restore copy'", "back"),
        played("wal", "sqlite3 data '.restore copy' 'pragma wal_checkpoint(truncate)'", "back"),
        played("wal", "sqlite3 data 'pragma wal_checkpoint(truncate)'", "dirty"),
        // The log still overrides the copied file.
        played("wal", "cp copy data", "dirty"),
    );
}

#[tokio::test]
async fn the_gate_rests_after_a_hold_that_made_business_wait_also_across_a_restart() {
    let rig = rig().await;
    rig.hold(rig.terms()).await.unwrap().release().await.unwrap();
    let lease = rig.control.hold(TOKEN, rig.terms()).await.expect("nobody had waited");
    let held = rig.begin_post("/write/business", None).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let before_release = Instant::now();
    let report = lease.release().await.unwrap();
    expect_ok(held).await;
    let rig = rig.restart().await;
    rig.control.prepare(rig.terms()).await.unwrap();
    assert!(before_release.elapsed() >= report.held * 4);
    rig.control.hold(TOKEN, rig.terms()).await.unwrap();
}

/// The state file as each restore found it, oldest first.
fn overwritten(rig: &Rig) -> Vec<String> {
    let gate = rig.config.folder.join("state").join(&rig.control.info().id);
    let mut folders: Vec<_> = gate.join("overwritten").read_dir().unwrap().flatten().collect();
    folders.sort_by_key(fs::DirEntry::path);
    let state = rig.path("state").canonicalize().unwrap();
    let read =
        |it: &fs::DirEntry| fs::read_to_string(it.path().join(state.strip_prefix("/").ok()?)).ok();
    folders.iter().filter_map(read).collect()
}

#[tokio::test]
async fn what_another_writer_adds_during_a_test_request_outlives_the_restore() {
    let rig = rig().await;
    let mut lease = rig.hold(rig.terms()).await.unwrap();
    lease.snapshot().await.unwrap();
    let request = rig.begin_post("/slow/test", Some(TOKEN)).await;
    rig.component.slow_request_arrived().await;
    rig.component.write("job");
    rig.component.allow_slow_request();
    expect_ok(request).await;
    assert_eq!(lease.release().await.unwrap().dirty, None);
    assert_eq!(rig.component.lines(), ["before"]);
    assert_eq!(overwritten(&rig), ["before\njob\ntest\n"]);
}

#[tokio::test]
async fn a_write_during_the_restore_is_kept_and_reported_and_rules_out_the_next_hold() {
    let rig = rig().await;
    let report = tested_with(&rig, "cp saved state; ! mkdir once || echo job >>state").await;
    assert!(report.unverified.unwrap().contains("changed during the restore"));
    assert_eq!(overwritten(&rig), ["before\ntest\n", "before\njob\n"]);
    let refusal = rig.control.prepare(rig.terms()).await.unwrap_err().to_string();
    assert!(refusal.contains("another writer") && refusal.contains("overwritten"), "{refusal}");
    rig.control.prepare(Terms { version: Some("2".into()), ..rig.terms() }).await.unwrap();
}
