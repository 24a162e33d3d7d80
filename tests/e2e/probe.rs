//! Nothing is written to a live component until it has passed the tag probe.

use crate::{
    support::{Daemon, Ran, World, assert_mentions, notes_at},
    techniques::COPY,
};

pub const MARKED: &str =
    r#"{ http: { method: POST, path: /notes, body: "test {{ test.token }}" } }"#;

/// A test-aware `front` that calls `back` through a gate, behind which a copy stands in.
pub struct Pair {
    pub front: Daemon,
    pub gate: Daemon,
    pub back: Daemon,
    pub world: World,
}

impl Pair {
    pub fn start(front: &str) -> Self {
        Self::start_in(World::new(), front)
    }

    pub fn start_in(world: World, front: &str) -> Self {
        let back = world.notes("back", "");
        let gate = world.gate("back", &back.url);
        Self {
            front: world.notes("front", &format!("{front} --calls {}", gate.url)),
            gate,
            back,
            world,
        }
    }

    pub fn write(&self, version: u32, tests: &str) {
        self.world.system(format!(
            "components:
  front: {{ address: '{}', version: {version}, calls: back, test_aware: true }}
  back: {{ address: '{}', {COPY} }}
tests:
{tests}",
            self.front.url, self.gate.url
        ));
    }

    /// One test, named `write`, that covers both.
    pub fn run(&self, steps: &str) -> Ran {
        self.write(1, &format!("  write: {{ covers: [front, back], steps: [{steps}] }}"));
        self.world.insitu("run --json")
    }

    pub fn leaks(&self) -> usize {
        let notes = ["front.txt", "back.txt"].map(|state| self.world.read(state)).concat();
        notes.lines().filter(|note| note.contains("test")).count()
    }
}

#[track_caller]
fn assert_refused(ran: Ran, words: &[&str]) {
    let result = ran.exits(3).test("write");
    assert_mentions(&result["reason"], &[&["nothing was written"], words].concat());
    assert_eq!(result["wrote"], false);
}

#[test]
fn a_sound_version_passes_and_one_that_breaks_its_promise_gets_no_write() {
    for sound in ["--aware", "--aware --only-traces"] {
        let pair = Pair::start(sound);
        let result = pair.run(MARKED).exits(0).test("write");
        assert_eq!(result["evidence"], serde_json::json!({ "front": "live", "back": "copy" }));
        assert_eq!(pair.leaks(), 0);
    }
    for (version, words) in [
        ("--forwards-tag", &["front", "reads the tag", "X-Insitu-Test"][..]),
        ("--aware --drops-tag", &["front → back", "X-Insitu-Test", "tag_probe"]),
    ] {
        let pair = Pair::start(version);
        assert_refused(pair.run(MARKED), words);
        assert_eq!(pair.leaks(), 0);
        assert_mentions(pair.world.insitu("clear front").stdout, &["no mark"]);
    }
}

#[test]
fn every_instance_is_probed_and_not_only_the_one_that_the_test_enters() {
    let world = World::new();
    let [one, two, old] = [("one", "--aware"), ("two", "--aware"), ("old", "")]
        .map(|(name, how)| world.notes(name, how));
    let run = |second: &Daemon| {
        world.system(format!(
            "components: {{ web: {{ test_aware: true, instances: [{{ address: '{}' }}, {{ address: '{}' }}] }} }}
tests: {{ write: {{ covers: web, steps: {MARKED} }} }}",
            one.url, second.url
        ));
        world.insitu("run --json")
    };
    run(&two).exits(0);
    assert_refused(run(&old), &[old.authority()]);
    assert!(notes_at(&old.url).is_empty());
}

#[test]
fn a_hop_without_a_gate_is_proved_by_the_echo_that_the_caller_relays() {
    let world = World::new();
    let back = world.notes("back", "--aware");
    let run = |options: &str| {
        let front = world.notes("front", &format!("--aware {options}{}", back.url));
        world.system(format!(
            "components:
  front: {{ address: '{}', calls: back, test_aware: true }}
  back: {{ address: '{}', test_aware: true }}
tests: {{ write: {{ covers: front, steps: {MARKED} }} }}",
            front.url, back.url
        ));
        world.insitu("run --json")
    };
    run("--calls back=").exits(0);
    assert_refused(run("--drops-tag --calls back="), &["front → back"]);
    assert_refused(run("--calls "), &["front → back", "X-Insitu-Echo", "start a gate"]);
    assert!(notes_at(&back.url).is_empty());
}

#[test]
fn a_sighting_that_another_caller_may_have_caused_proves_nothing() {
    let world = World::new();
    let back = world.notes("back", "--aware");
    let back_gate = world.gate("back", &back.url);
    let middle = world.notes("middle", &format!("--aware --calls {}", back_gate.url));
    let run = |middle: &str, relayed: &str| {
        let calls = format!("--calls middle={middle} --calls {relayed}{}", back_gate.url);
        let front = world.notes("front", &format!("--aware {calls}"));
        world.system(format!(
            "components:
  front: {{ address: '{}', calls: [middle, back], test_aware: true }}
  middle: {{ address: '{middle}', calls: back, test_aware: true }}
  back: {{ address: '{}', test_aware: true }}
tests: {{ write: {{ covers: front, linger: 1ms, steps: {MARKED} }} }}",
            front.url, back_gate.url
        ));
        world.insitu("run --json")
    };
    assert_refused(run(&middle.url, ""), &["front → back", "no gate watches it alone"]);
    run(&middle.url, "back=").exits(0);
    let middle_gate = world.gate("middle", &middle.url);
    run(&middle_gate.url, "").exits(0);
}

#[test]
fn a_sighting_behind_a_proxy_proves_the_hop_to_that_proxy() {
    let world = World::new();
    let back = world.notes("back", "");
    let gate = world.gate("back", &back.url);
    let proxy = world.notes("proxy", &format!("--forwards-tag --deep-health --calls {}", gate.url));
    let run = |options: &str| {
        let front = world.notes("front", &format!("--aware {options} --calls {}", proxy.url));
        world.system(format!(
            "components:
  front: {{ address: '{}', calls: proxy, test_aware: true }}
  proxy: {{ address: '{}', calls: back, forwards_tag: true }}
  back: {{ address: '{}', {COPY} }}
tests: {{ write: {{ covers: front, linger: 1ms, steps: {MARKED} }} }}",
            front.url, proxy.url, gate.url
        ));
        world.insitu("run --json")
    };
    run("").exits(0);
    assert_refused(run("--drops-tag"), &["front → proxy"]);
}

#[test]
fn a_read_only_test_that_crossed_a_hop_stands_in_for_it() {
    let tests = format!(
        "  write: {{ covers: [front, back], steps: {MARKED} }}
  z-read: {{ covers: [front, back], steps: [{{ wait: 200ms }}, {{ http: /deep-health }}] }}"
    );
    let pair = Pair::start("--aware --shallow-probe");
    pair.write(1, &tests);
    pair.world.insitu("run").exits(0);
    assert_refused(
        pair.world.insitu("run --json --test write"),
        &["front → back", "read-only test"],
    );

    let pair = Pair::start("--aware --shallow-probe --drops-tag");
    pair.write(1, &tests);
    assert_refused(pair.world.insitu("run --json"), &["front → back"]);
    assert_eq!(pair.leaks(), 0);
}

#[test]
fn a_component_that_takes_no_http_is_probed_at_the_url_that_it_names() {
    let world = World::new();
    let worker = world.notes("worker", "--aware");
    let front = world.notes("front", &format!("--aware --calls worker={}", worker.url));
    let run = |more: &str| {
        world.system(format!(
            "components:
  front: {{ address: '{}', calls: worker, test_aware: true }}
  worker: {{ test_aware: true, {more} }}
tests: {{ write: {{ covers: front, steps: {MARKED} }} }}",
            front.url
        ));
        world.insitu("run --json")
    };
    assert_refused(run(""), &["worker", "tag_probe: http://"]);
    run(&format!("tag_probe: '{}/health'", worker.url)).exits(0);
    assert_mentions(run("tag_probe: health").exits(2).stderr, &["`health` is not a path"]);
}
