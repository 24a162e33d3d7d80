//! A tag that outlives its test must not fail business.

use serde_json::json;

use crate::{
    probe::{MARKED, Pair},
    support::{Puppet, World, assert_mentions, notes_at, post, wait_until},
};

#[test]
fn a_read_only_tag_that_a_task_has_kept_is_taken_off() {
    let world = World::new();
    let back = world.notes("back", "--aware");
    let gate = world.gate("back", &back.url);
    let front = world.notes("front", &format!("--forwards-tag --keeps-tag --calls {}", gate.url));
    world.system(format!(
        "components: {{ front: {{ address: '{}', calls: back }}, back: {{ address: '{}' }} }}
tests: {{ read: {{ covers: [front, back], steps: {{ http: /deep-health }} }} }}",
        front.url, gate.url
    ));
    assert_eq!(world.insitu("run --json").exits(0).test("read")["witnessed"], json!(["back"]));
    assert_eq!(post(&format!("{}/notes", front.url), "business").0, 200);
    assert_eq!(notes_at(&back.url), ["business"]);
}

#[test]
fn a_copy_outlasts_the_test_until_its_queued_writes_are_through() {
    let pair = Pair::start("--aware --queues-ms 300");
    let steps = [MARKED; 3].join(", ");
    pair.write(1, &format!("  write: {{ covers: [front, back], linger: 3s, steps: [{steps}] }}"));
    pair.world.insitu("run").exits(0);
    post(&format!("{}/notes", pair.front.url), "business");
    wait_until("the queue", || notes_at(&pair.back.url) == ["business"]);
    assert_mentions(pair.world.insitu("clear back").stdout, &["no mark"]);
}

#[test]
fn a_queue_that_is_stuck_on_a_late_tag_raises_an_alert_and_clear_frees_it() {
    let (mut world, pager) = (World::new(), Puppet::start());
    let (_coordinator, _agent) = (world.coordinator(), world.agent("here", ""));
    let pair = Pair::start_in(world, "--aware --queues-ms 3000");
    pair.write(
        1,
        &format!(
            "  write: {{ covers: front, linger: 1ms, steps: {MARKED} }}\nnotify: '{}/page'",
            pager.url
        ),
    );
    wait_until("the gate", || pair.world.insitu("nodes --json").stdout.contains("back"));
    pair.world.insitu("run").exits(0);
    post(&format!("{}/notes", pair.front.url), "business");
    wait_until("the alert", || !pager.heard("/page").is_empty());
    assert_mentions(&pager.heard("/page")[0], &["front → back", "insitu clear back"]);
    assert!(notes_at(&pair.back.url).is_empty());

    assert_mentions(pair.world.insitu("clear back").exits(0).stdout, &["delivers none"]);
    wait_until("the queue", || notes_at(&pair.back.url) == ["business"]);
    let log = pair.gate.log();
    let (_, saved) = log.trim_end().rsplit_once("saved it as ").unwrap();
    assert_mentions(std::fs::read_to_string(saved).unwrap(), &["POST /notes", "test 7e57"]);
    assert_eq!(pager.heard("/page").len(), 1);
}

#[test]
fn business_that_has_kept_a_writing_tag_can_be_let_through_for_good() {
    let mut pair = Pair::start("--aware --keeps-tag");
    // A gate's files go by the port that it is told to listen on.
    let restart_gate = |pair: &mut Pair| {
        pair.gate.kill();
        pair.gate = pair.world.gate_on("back", pair.gate.authority(), &pair.back.url);
    };
    restart_gate(&mut pair);
    pair.write(1, &format!("  write: {{ covers: front, linger: 1ms, steps: {MARKED} }}"));
    pair.world.insitu("run").exits(0);
    let notes = format!("{}/notes", pair.front.url);
    assert_eq!(post(&notes, "refused").0, 502);
    assert_mentions(pair.world.insitu("nodes").stdout, &["alert: ", "front → back"]);
    assert_mentions(pair.world.insitu("run").stderr, &["alert: ", "front → back"]);
    assert_mentions(pair.world.insitu("clear back").exits(0).stdout, &["delivers none"]);
    assert_mentions(
        pair.world.insitu("clear front --as-business").exits(0).stdout,
        &["without their tag"],
    );
    assert_eq!(post(&notes, "one").0, 200);

    let is_saved = |file: std::fs::DirEntry| {
        std::fs::read_to_string(file.path()).is_ok_and(|it| it.contains("AsBusiness"))
    };
    wait_until("the file", || {
        pair.world.path("home/gates").read_dir().unwrap().flatten().any(is_saved)
    });
    restart_gate(&mut pair);
    assert_eq!(post(&notes, "two").0, 200);
    assert_eq!(notes_at(&pair.back.url), ["one", "two"]);
}

#[test]
fn business_writes_that_were_taken_for_the_tests_are_saved_and_the_test_does_not_pass() {
    let pair = Pair::start("--aware --keeps-tag");
    pair.write(1, &format!("  write: {{ covers: front, linger: 2s, steps: {MARKED} }}"));
    let (mut run, notes) = (pair.world.start("run --json"), format!("{}/notes", pair.front.url));
    let mut acknowledged = Vec::new();
    wait_until("a refusal", || {
        let note = format!("business {}.", acknowledged.len());
        let is_taken = post(&notes, &note).0 == 200;
        acknowledged.extend(is_taken.then_some(note));
        !is_taken && run.has_ended()
    });
    assert_mentions(
        &run.finish().exits(3).test("write")["reason"],
        &["from front to back", "--as-business"],
    );

    let log = pair.gate.log();
    let folder = log.split_once("are saved in ").unwrap().1.lines().next().unwrap();
    let files = std::fs::read_dir(folder).unwrap().flatten();
    let saved: String = files.map(|file| std::fs::read_to_string(file.path()).unwrap()).collect();
    let live = notes_at(&pair.back.url);
    assert!(acknowledged.iter().all(|note| live.contains(note) != saved.contains(note)));
    assert!(live.len() < acknowledged.len() && !saved.contains("test"));

    // The kept tag is refused in another test too, which is no fault of the system.
    pair.write(1, "  read: { covers: front, steps: { http: { method: POST, path: /notes }, read_only: true } }");
    assert_eq!(pair.world.insitu("run --json").test("read")["verdict"], "inconc");
}

#[test]
fn a_caller_that_never_resets_the_tag_gets_no_writing_one() {
    let pair = Pair::start("--aware --never-resets-tag");
    let result = pair.run(MARKED).exits(3).test("write");
    assert_mentions(&result["reason"], &["nothing was written", "front", "keeps the tag"]);
    assert_eq!(post(&format!("{}/notes", pair.front.url), "business").0, 200);
    assert_eq!(notes_at(&pair.back.url), ["business"]);
}

#[test]
fn a_write_that_may_be_business_is_on_disk_before_a_copy_acknowledges_it() {
    let mut pair = Pair::start("--aware --keeps-tag");
    let wait = "{ exec: { command: [sh, -c, 'touch $HERE/written; sleep 60'] } }";
    pair.write(1, &format!("  write: {{ covers: front, shared: ., steps: [{MARKED}, {wait}] }}"));
    let _run = pair.world.start("run");
    pair.world.wait_for_file("written");
    assert_eq!(post(&format!("{}/notes", pair.front.url), "business").0, 200);
    pair.gate.kill();
    assert!(notes_at(&pair.back.url).is_empty());
    assert_eq!(pair.world.kept_by_gates("diverted"), ["POST /notes\n\nbusiness"]);
}
