//! Each technique, alone and in chains, under business traffic.

use serde_json::json;

use crate::support::{Signal, Traffic, World, assert_mentions, notes_at, wait_until};

pub const COPY: &str = r#"duplicate: { command: [$NOTES, --name, copy, --port, "{{ port }}"] }"#;

pub fn block(name: &str) -> String {
    format!(
        "block: {{ sole_writer: true, max_hold: 60s, snapshot: [cp, {name}.txt, {name}.saved], \
         restore: [cp, {name}.saved, {name}.txt], state: {{ files: [{name}.txt] }} }}"
    )
}

/// A test named `write` whose note must pass through exactly this chain of services.
pub fn writing_test(covers: &str, chain: &str) -> String {
    format!(
        "
tests:
  write:
    covers: [{covers}]
    steps:
      - http: {{ method: POST, path: /notes, body: from-the-test }}
        expect: {{ json: {{ $.chain: {{ equals: [{chain}] }} }} }}
      - http: {{ path: /notes }}
        expect: {{ body: {{ contains: from-the-test }} }}
"
    )
}

#[test]
fn tag_keeps_test_data_apart() {
    let world = World::new();
    let web = world.notes("web", "--aware");
    world.system(
        format!("components: {{ web: {{ address: '{}', test_aware: true }} }}", web.url)
            + &writing_test("web", "web"),
    );
    let traffic = Traffic::start(&web.url);
    assert_eq!(
        world.insitu("run --json").exits(0).test("write")["isolation"],
        json!({ "web": "tag" })
    );
    traffic.assert_unharmed(&[&web.url]);
}

#[test]
fn a_duplicate_takes_the_test_and_is_gone_afterwards() {
    let world = World::new();
    let web = world.notes("web", "");
    let marker = world.marker();
    let copy = COPY.replace("copy", &marker);
    world.system(
        format!("components: {{ web: {{ address: '{}', ready: /health, {copy} }} }}", web.url)
            + &writing_test("web", &marker),
    );
    let traffic = Traffic::start(&web.url);
    let test = world.insitu("run --json").exits(0).test("write");
    assert_eq!(
        [&test["isolation"], &test["witnessed"]],
        [&json!({ "web": "duplicate" }), &json!(["web"])]
    );
    traffic.assert_unharmed(&[&web.url]);
    assert_eq!(world.processes_naming(&marker), Vec::<String>::new());
}

#[test]
fn a_copys_script_is_found_beside_the_file_and_its_data_is_not() {
    let world = World::new();
    let web = world.notes("web", "");
    world.write("start.sh", r#"exec "$@""#);
    let copy = COPY.replace("[$NOTES", "[sh, start.sh, $NOTES, --state, web.txt");
    world.system(
        format!("components: {{ web: {{ address: '{}', {copy} }} }}", web.url)
            + &writing_test("web", "copy"),
    );
    world.insitu("run").exits(0);
    assert_eq!(notes_at(&web.url), Vec::<String>::new());
}

#[test]
fn block_restores_the_state_and_loses_no_business_request() {
    let world = World::new();
    let web = world.notes("web", "");
    let gate = world.gate("web", &web.url);
    world.system(
        format!("components: {{ web: {{ address: '{}', {} }} }}", gate.url, block("web"))
            + &writing_test("web", "web"),
    );
    let traffic = Traffic::start(&gate.url);
    // Two embedded runs at once must take turns.
    for run in [world.start("run --json"), world.start("run --json")] {
        let test = run.finish().exits(0).test("write");
        assert_eq!(test["isolation"], json!({ "web": "block" }));
        assert!(test["held_ms"]["web"].as_f64().unwrap() > 0.0);
    }
    traffic.assert_unharmed(&[&web.url]);
}

#[test]
fn a_built_in_test_is_a_test_by_itself() {
    let world = World::new();
    let pump = world.notes("pump", &format!("--unwell {}", world.path("unwell").display()));
    world.system(format!(
        "components:
  pump: {{ address: '{}', calls: valve, built_in_test: {{ http: /self-test }} }}
  valve: {{ built_in_test: {{ command: [test, -e, insitu.yaml] }} }}",
        pump.url
    ));
    let traffic = Traffic::start(&pump.url);
    let ran = world.insitu("run --json --changed valve").exits(0);
    assert_eq!(ran.test("pump-built-in")["isolation"], json!({ "pump": "built-in" }));
    assert_eq!(ran.test("valve-built-in")["isolation"], json!({ "valve": "built-in" }));
    world.write("unwell", "");
    assert_eq!(world.insitu("run --json").exits(1).json()["suspects"], json!(["pump"]));
    traffic.assert_unharmed(&[&pump.url]);
}

#[test]
fn one_chain_mixes_tag_duplicate_and_two_blocks() {
    let world = World::new();
    let last = world.notes("last", "");
    let last_gate = world.gate("last", &last.url);
    let third = world.notes("third", &format!("--forwards-tag --calls {}", last_gate.url));
    let third_gate = world.gate("third", &third.url);
    let second = world.notes("second", &format!("--calls {}", third_gate.url));
    let second_gate = world.gate("second", &second.url);
    let first = world.notes("first", &format!("--aware --calls {}", second_gate.url));
    let copy = COPY.replace("] }", r#", --calls, "{{ address.third }}"] }"#);
    world.system(
        format!(
            "components:
  last: {{ address: '{}', {} }}
  third: {{ address: '{}', calls: last, forwards_tag: true, {} }}
  second: {{ address: '{}', calls: third, {copy} }}
  first: {{ address: '{}', calls: second, test_aware: true }}",
            last_gate.url,
            block("last"),
            third_gate.url,
            block("third"),
            second_gate.url,
            first.url
        ) + &writing_test("first, second, third, last", "first, copy, third, last"),
    );
    let traffic = Traffic::start(&first.url);
    let test = world.insitu("run --json").exits(0).test("write");
    assert_eq!(
        test["isolation"],
        json!({ "first": "tag", "second": "duplicate", "third": "block", "last": "block" })
    );
    traffic.assert_unharmed(&[&first.url, &second.url, &third.url, &last.url]);
}

#[test]
fn each_instance_is_tested_and_all_are_held_together() {
    let world = World::new();
    let (one, two) = (world.notes("one", ""), world.notes("two", ""));
    let gates = [world.gate("web", &one.url), world.gate("web", &two.url)];
    world.system(format!(
        "components:
  web:
    instances: [{{ address: '{}' }}, {{ address: '{}' }}]
    block:
      sole_writer: true
      max_hold: 60s
      snapshot: [sh, -c, 'cp one.txt one.saved; cp two.txt two.saved']
      restore: [sh, -c, 'cp one.saved one.txt; cp two.saved two.txt']
      state: {{ files: [one.txt, two.txt] }}
tests:
  write: {{ covers: web, steps: {{ http: {{ method: POST, path: /notes, body: test }}, expect: {{ json: {{ '$.chain[0]': one }} }} }} }}",
        gates[0].url, gates[1].url
    ));
    let traffic = gates.each_ref().map(|gate| Traffic::start(&gate.url));
    let tests = world.insitu("run --json").exits(1).json()["tests"].clone();
    assert_eq!([&tests[0]["verdict"], &tests[1]["verdict"]], ["pass", "fail"]);
    assert_eq!(tests[1]["instance"], gates[1].url);
    traffic
        .into_iter()
        .zip([&one, &two])
        .for_each(|(traffic, service)| traffic.assert_unharmed(&[&service.url]));
}

#[test]
fn a_program_that_knows_no_tags_goes_through_a_tagging_proxy() {
    let world = World::new();
    let web = world.notes("web", "--aware");
    let gate = world.gate("web", &web.url);
    world.system(format!(
        r#"components: {{ web: {{ address: '{}', test_aware: true }} }}
tests: {{ suite: {{ covers: web, shared: ., steps: {{ exec: {{ command: [sh, suite.sh], files: suite.sh }} }} }} }}"#,
        gate.url
    ));
    world.write(
        "suite.sh",
        format!(
            "echo $INSITU_ADDRESS > {0}/address; until [ -e {0}/go ]; do sleep 0.02; done",
            world.path("").display()
        ),
    );
    let traffic = Traffic::start(&gate.url);
    let run = world.start("run --json");
    wait_until("the suite", || {
        world.path("address").exists() && world.read("address").ends_with('\n')
    });
    let tagging_proxy = world.read("address").trim().to_owned();
    assert_eq!(crate::support::post(&format!("{tagging_proxy}/notes"), "untagged").0, 200);
    assert_eq!(notes_at(&tagging_proxy), ["untagged"]);
    world.write("go", "");
    assert_eq!(run.finish().exits(0).test("suite")["witnessed"], json!(["web"]));
    traffic.assert_unharmed(&[&web.url]);
}

#[test]
fn a_test_that_cannot_be_isolated_sends_nothing() {
    let world = World::new();
    let back = world.notes("back", "");
    let front = world.notes("front", &format!("--aware --calls {}", back.url));
    let with_back = |address: &str, more: &str| {
        let front = format!("front: {{ address: '{}', calls: back, test_aware: true }}", front.url);
        world.system(
            format!("components: {{ {front}, back: {{ address: '{address}', {more} }} }}")
                + &writing_test("front", "front"),
        );
        world.insitu("run --json").exits(3).test("write")["reason"].clone()
    };
    assert_mentions(with_back(&back.url, ""), &["back", "test_aware: true"]);
    assert_mentions(with_back(&back.url, COPY), &["back", "insitu gate back"]);
    // A gate runs, but the address is the service's own, so the gate cannot prove itself.
    let _bypassed = world.gate("back", &back.url);
    assert_mentions(with_back(&back.url, COPY), &["back", "gate"]);
    assert_mentions(with_back(&back.url, &block("back")), &["back", "gate"]);
    assert_eq!(notes_at(&back.url), Vec::<String>::new());
}

#[test]
fn never_reaches_narrows_the_reach_and_its_gate_refuses_the_tag() {
    let world = World::new();
    let back = world.notes("back", "");
    let gate = world.gate("back", &back.url);
    let (quiet, chatty) = (
        world.notes("front", "--aware"),
        world.notes("chatty", &format!("--aware --calls {}", gate.url)),
    );
    let run = |front: &str| {
        let components = format!(
            "components: {{ front: {{ address: '{front}', calls: back, test_aware: true }}, back: {{ address: '{}' }} }}",
            gate.url
        );
        world.system(components + &writing_test("front", "front") + "    never_reaches: back");
        world.insitu("run --json")
    };
    assert_eq!(run(&quiet.url).exits(0).test("write")["isolation"], json!({ "front": "tag" }));
    assert_mentions(&run(&chatty.url).exits(3).test("write")["reason"], &["back", "never_reaches"]);
    assert_eq!(notes_at(&back.url), Vec::<String>::new());
}

#[test]
fn ctrl_c_undoes_a_hold_and_a_copy() {
    let world = World::new();
    let back = world.notes("back", "");
    let (back_gate, marker) = (world.gate("back", &back.url), world.marker());
    world.system(format!(
        r#"components:
  front: {{ address: 'http://127.0.0.1:1', calls: back,
           duplicate: {{ command: [$NOTES, --name, {marker}, --port, "{{{{ port }}}}", --calls, "{{{{ address.back }}}}"] }} }}
  back: {{ address: '{}', {} }}
tests:
  slow:
    covers: [front, back]
    shared: .
    steps:
      - http: {{ method: POST, path: /notes, body: from-the-test }}
      - exec: {{ command: [sh, -c, 'touch $HERE/started; sleep 600', {marker}] }}"#,
        back_gate.url,
        block("back")
    ));
    let traffic = Traffic::start(&back_gate.url);
    let run = world.start("run --json");
    world.wait_for_file("started");
    assert_mentions(world.read("back.txt"), &["from-the-test"]);
    run.signal(Signal::INT);
    assert_mentions(&run.finish().exits(3).test("slow")["reason"], &["stopped"]);
    assert_eq!(world.processes_naming(&marker), Vec::<String>::new());
    traffic.assert_unharmed(&[&back.url]);
}

#[test]
fn a_test_that_would_outlast_its_hold_is_stopped() {
    let world = World::new();
    let web = world.notes("web", "");
    let gate = world.gate("web", &web.url);
    world.system(format!(
        "components: {{ web: {{ address: '{}', {} }} }}
tests: {{ slow: {{ covers: web, steps: [{{ http: {{ method: POST, path: /notes }} }}, {{ exec: {{ command: [sleep, 600] }} }}] }} }}",
        gate.url,
        block("web").replace("60s", "5s")
    ));
    let traffic = Traffic::start(&gate.url);
    assert_mentions(&world.insitu("run --json").exits(3).test("slow")["reason"], &["max_hold"]);
    traffic.assert_unharmed(&[&web.url]);
}

#[test]
fn a_copys_health_check_gets_through_and_is_no_evidence_of_the_test() {
    let world = World::new();
    let live = world.notes("back", "--aware");
    let gate = world.gate("back", &live.url);
    for (back, last) in
        [("test_aware: true", "back"), (COPY, "copy"), ("duplicate: { stub: {} }", "")]
    {
        world.system(format!(
            r#"components:
  front:
    address: http://front.invalid
    calls: back
    ready: /deep-health
    duplicate: {{ command: [$NOTES, --name, front, --port, "{{{{ port }}}}", --calls, "{{{{ address.back }}}}"] }}
  back: {{ address: '{}', {back} }}
tests:
  reaches: {{ covers: [front, back], steps: {{ http: {{ method: POST, path: /notes }}, expect: {{ body: {{ contains: '{last}"]' }} }} }} }}
  stops-short: {{ covers: [front, back], steps: {{ http: {{ method: POST, path: /nothing }}, expect: {{ status: 404 }} }} }}"#,
            gate.url
        ));
        let ran = world.insitu("run --json").exits(3);
        assert_eq!(ran.test("reaches")["verdict"], "pass", "{}", ran.stdout);
        assert_mentions(&ran.test("stops-short")["reason"], &["none of its traffic got there"]);
    }
}
