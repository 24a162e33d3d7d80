//! Lost-tag and dirty marks. Each embedded run is a new process, so they are shown to outlive one.

use crate::{
    probe::{MARKED, Pair},
    support::{World, assert_mentions, notes_at, post},
    techniques::{block, writing_test},
};

#[test]
fn a_lost_tag_bars_the_hop_until_a_new_version_or_clear() {
    let pair = Pair::start("--aware --drops-tag-every 1");
    let run = |version| {
        pair.write(
            version,
            &format!(
                "  first: {{ covers: [front, back], steps: {MARKED} }}
  second: {{ covers: [front, back], steps: {MARKED} }}
  read: {{ covers: [front, back], steps: {{ http: /deep-health }} }}"
            ),
        );
        let ran = pair.world.insitu("run --json").exits(3);
        assert_mentions(&ran.test("first")["reason"], &["front → back", "insitu clear front"]);
        assert_mentions(&ran.test("second")["reason"], &["front → back"]);
        assert_eq!(ran.test("read")["verdict"], "pass");
        ["first", "second"].iter().filter(|test| ran.test(test)["wrote"] == true).count()
    };
    assert_eq!([run(1), run(1), run(2)], [1, 0, 1]);
    assert_mentions(pair.world.insitu("clear front").exits(0).stdout, &["front → back"]);
    assert_eq!((run(2), pair.leaks()), (1, 0));
}

#[test]
fn a_tag_that_is_lost_before_a_holding_gate_bars_the_hop_too() {
    let world = World::new();
    let back = world.notes("back", "");
    let gate = world.gate("back", &back.url);
    let front = world.notes("front", &format!("--aware --drops-tag-every 1 --calls {}", gate.url));
    world.system(
        format!(
            "components:
  front: {{ address: '{}', calls: back, test_aware: true }}
  back: {{ address: '{}', {} }}",
            front.url,
            gate.url,
            block("back").replace("60s", "8s")
        ) + &writing_test("front, back", "front, back"),
    );
    // The write waits at the gate as a business request would, and so outlasts the hold.
    assert_mentions(
        &world.insitu("run --json").exits(3).test("write")["reason"],
        &["front → back"],
    );
    assert_mentions(&world.insitu("plan --json").json()["skipped"], &["front → back"]);
}

#[test]
fn a_failed_restore_releases_business_and_marks_the_component_dirty() {
    let world = World::new();
    let web = world.notes("web", "");
    let gate = world.gate("web", &web.url);
    let with = |block: &str| {
        world.system(
            format!("components: {{ web: {{ address: '{}', {block} }} }}", gate.url)
                + &writing_test("web", "web"),
        );
        world.insitu("run --json")
    };
    let failing = block("web").replace("restore: [cp, web.saved", "restore: [cp, missing");
    assert_mentions(
        &with(&failing).exits(4).test("write")["reason"],
        &["web is dirty", "insitu clear web"],
    );
    assert_eq!(post(&format!("{}/notes", gate.url), "business").0, 200);
    assert_mentions(&with(&block("web")).exits(3).test("write")["reason"], &["web is dirty"]);
    assert_mentions(world.insitu("clear web").exits(0).stdout, &["dirty mark on web"]);
    with(&block("web")).exits(0);
    assert_eq!(notes_at(&web.url), ["from-the-test", "business"]);
}

#[test]
fn a_mark_bars_and_is_lifted_in_its_own_system_only() {
    let world = World::new();
    let systems = ["one", "two"].map(|system| {
        let db = world.notes(system, "");
        (system, world.gate("db", &db.url), db)
    });
    let write = |position: usize, block: &str| {
        let (name, gate, _) = &systems[position];
        let components = format!("components: {{ db: {{ address: '{}', {block} }} }}", gate.url);
        world.system(format!("name: {name}\n{components}") + &writing_test("db", "db"));
    };
    let sound = |position| write(position, &block(systems[position].0));
    write(0, &block("one").replace("restore: [cp, one.saved, one.txt]", "restore: ['true']"));
    world.insitu("run").exits(4);

    sound(1);
    assert!(world.insitu("plan --json").exits(0).json()["skipped"].as_array().unwrap().is_empty());
    assert_mentions(world.insitu("clear db").exits(0).stdout, &["no mark"]);
    for file in ["name: two\ncomponents: { web: {} }", "name: [two"] {
        world.system(file);
        world.insitu("clear db").exits(2);
    }
    world.insitu("clear db -f absent.yaml").exits(2);
    sound(0);
    assert_mentions(&world.insitu("plan --json").json()["skipped"], &["db is dirty"]);
    sound(1);
    assert_mentions(world.insitu("clear db --system one").exits(0).stdout, &["dirty mark on db"]);
}
