//! Steps and behaviour through the real binary, its coordinator and its agents.

mod protocols;
mod tls;

use std::{fs, net::TcpListener, process::Command};

use serde_json::json;
use walkdir::WalkDir;

use crate::{
    cluster::WAITS,
    support::{World, assert_mentions, notes_at, wait_until},
    techniques::COPY,
};

/// Starts an agent whose programs see `TZ=name`, so that a step can tell where it runs.
fn marked_agent(world: &World, name: &str) -> crate::support::Daemon {
    world.agent_from(world.command(&format!("agent --name {name}")).env("TZ", name))
}

#[test]
fn parallel_parts_run_on_their_own_nodes_and_share_one_copy() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    let _agents = ["home", "ward", "clinic"].map(|name| marked_agent(&world, name));
    let web = world.notes("web", "");
    let system = |doctor_sees: &str| {
        format!(
            r#"
components: {{ web: {{ node: home, address: '{}', {COPY} }} }}
tests:
  round:
    covers: web
    timeout: 80s
    parallel:
      nurse:
        node: ward
        steps:
          - receive: patient
          - {{ exec: {{ command: [sh, -c, 'printf $TZ'] }}, capture: {{ here: stdout }} }}
          - http: {{ method: POST, path: /notes, body: "{{{{ patient }}}}-in-{{{{ here }}}}" }}
          - sync: noted
      doctor:
        node: clinic
        steps:
          - {{ exec: {{ command: [sh, -c, 'printf $TZ'] }}, expect: {{ stdout: clinic }} }}
          - sync: noted
          - {{ http: /notes, expect: {{ body: {{ contains: {doctor_sees} }} }} }}
    steps:
      - send: {{ patient: 7 }}
"#,
            web.url
        )
    };
    world.system(system("7-in-ward"));
    let result = world.insitu("run --json").exits(0).test("round");
    assert_eq!(result["isolation"], json!({ "web": "duplicate" }));
    world.system(system("8-in-ward"));
    assert_mentions(
        world.insitu("run").exits(1).stdout,
        &["doctor, step 3", "8-in-ward", "7-in-ward"],
    );
    assert!(notes_at(&web.url).is_empty());
}

#[test]
fn a_lost_part_stops_the_others() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    let [_home, mut ward] = ["home", "ward"].map(|name| marked_agent(&world, name));
    let web = world.notes("web", "");
    world.system(format!(
        "
components: {{ web: {{ node: home, address: '{}' }} }}
tests:
  round:
    covers: web
    read_only: true
    timeout: 1h
    parallel: {{ nurse: {{ node: ward, steps: [{{ {WAITS} }}, {{ sync: done }}] }} }}
    steps: [{{ http: /health }}, {{ sync: done }}]",
        web.url
    ));
    let run = world.start("run --json");
    world.wait_for_file("started");
    ward.kill();
    assert_mentions(&run.finish().exits(3).test("round")["reason"], &["ward"]);
}

#[test]
fn a_secret_is_in_no_output_and_no_stored_file() {
    let mut world = World::new();
    let coordinator = world.coordinator();
    let agent = world.agent_from(world.command("agent --name home").env("WORD", "zebra+crossing"));
    let web = world.notes("web", "--aware");
    world.system(format!(
        r#"
components: {{ web: {{ address: '{}', test_aware: true }} }}
tests:
  echoed:
    covers: web
    steps:
      - http: {{ method: POST, path: /notes, body: "{{{{ secret.WORD }}}}" }}
      - {{ http: "/notes?w={{{{ secret.WORD }}}}", expect: {{ body: {{ not: {{ contains: "{{{{ secret.WORD }}}}" }} }} }} }}
  printed:
    covers: web
    steps:
      - exec: {{ command: [sh, -c, 'echo $W; echo $W | base64; env; false'], env: {{ W: "{{{{ secret.WORD }}}}" }} }}
  unnamed:
    covers: web
    read_only: true
    steps: {{ exec: {{ command: env }}, expect: {{ stdout: {{ not: {{ regex: WORD|INSITU_HOME }} }} }} }}
"#,
        web.url
    ));
    let ran = world.insitu("run --json --junit report.xml").exits(1);
    let verdicts = ["echoed", "printed", "unnamed"].map(|name| ran.test(name)["verdict"].clone());
    assert_eq!(verdicts, ["fail", "fail", "pass"]);
    assert_mentions(world.insitu("runs 1").stdout, &["***"]);
    drop((agent, coordinator));
    for found in WalkDir::new(world.path(""))
        .into_iter()
        .flatten()
        .filter(|found| found.file_type().is_file())
    {
        let content = String::from_utf8_lossy(&fs::read(found.path()).unwrap()).into_owned();
        assert!(
            !content.contains("zebra") && !content.contains("emVicmE"),
            "{}",
            found.path().display()
        );
    }
}

#[test]
fn a_suites_cases_and_a_flaky_pass_reach_the_reports() {
    let world = World::new();
    world.write(
        "suite/run.sh",
        r"printf '1..2\nok 1 - books a bed\nnot ok 2 - frees <it> ]]>\n# \033[31mstill taken\n'",
    );
    world.system(
        "
components: { web: {} }
tests:
  suite: { covers: web, read_only: true, steps: { exec: { command: [sh, suite/run.sh], files: suite, tap: true } } }
  shaky:
    covers: web
    read_only: true
    retries: 1
    steps: { exec: { command: [sh, -c, 'test -e tried || { touch tried; false; }'] } }",
    );
    let ran = world.insitu("run --junit report.xml").exits(1);
    assert_mentions(&ran.stdout, &["frees <it> ]]>", "still taken", "flaky"]);
    let report = world.read("report.xml");
    assert_mentions(&report, &["books a bed", "frees &lt;it&gt;"]);
    assert!(!report.contains('\x1b') && !ran.stdout.contains('\x1b'));
}

#[test]
fn latency_is_compared_with_the_last_version_that_passed() {
    let world = World::new();
    let system = |version: u8| {
        format!(
            "
components: {{ web: {{ version: {version} }} }}
tests:
  quick:
    covers: web
    read_only: true
    timeout: 80s
    steps: {{ exec: {{ command: [sh, -c, 'sleep $(cat delay)'] }}, repeat: 1, latency: {{ regression: 10% }} }}"
        )
    };
    world.write("delay", "0");
    world.system(system(1));
    let measures = world.insitu("run --json").exits(0).test("quick")["measures"].clone();
    let before_ms = measures.as_object().unwrap().values().next().unwrap().as_f64().unwrap();
    world.write("delay", format!("{:.3}", before_ms / 1000.0 * 1.2 + 0.01));
    world.system(system(2));
    // The second failure shows that a failing version does not become the baseline.
    for _ in 0..2 {
        assert_mentions(world.insitu("run").exits(1).stdout, &["last passing version"]);
    }
}

#[test]
#[ignore = "needs redis-server and redis-cli"]
fn a_write_without_the_tag_goes_only_to_a_copy() {
    let world = World::new();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let mut live = Command::new("redis-server");
    let _live = world.daemon(
        "redis",
        live.args(["--bind", "127.0.0.1", "--port", &port]).current_dir(world.path("")),
    );
    let keys = || Command::new("redis-cli").args(["-p", &port, "dbsize"]).output().unwrap().stdout;
    wait_until("Redis", || keys() == b"0\n");
    let system = |copy: &str| {
        format!(
            r#"
components: {{ cache: {{ address: 'redis://127.0.0.1:{port}', test_aware: true, {copy} }} }}
tests:
  raw: {{ covers: cache, steps: {{ tcp: "INCR beds\r\n", expect: {{ body: ":1\r\n" }} }} }}
  program:
    covers: cache
    steps: {{ exec: {{ command: [sh, -c, 'redis-cli -p $INSITU_PORT incr beds'] }}, expect: {{ stdout: "1\n" }} }}
"#
        )
    };
    world.system(system(""));
    let refused = world.insitu("run --json").exits(3);
    for name in ["raw", "program"] {
        assert_mentions(&refused.test(name)["reason"], &["cannot carry the tag"]);
    }
    world.system(system(
        r#"duplicate: { command: [redis-server, --bind, 127.0.0.1, --port, "{{ port }}"] }"#,
    ));
    world.insitu("run").exits(0);
    assert_eq!(keys(), b"0\n");
}

#[test]
fn a_step_asks_a_stub_what_it_received() {
    let world = World::new();
    let web = world.notes("web", "");
    world.system(
        r#"
components:
  web:
    address: $URL
    calls: pager
    duplicate: { command: [$NOTES, --name, copy, --port, "{{ port }}", --calls, "{{ address.pager }}"] }
  pager:
    address: https://pager.invalid
    duplicate: { stub: [{ path: /notes, json: { chain: [pager] } }] }
tests:
  pages:
    covers: web
    steps:
      - http: { method: POST, path: /notes, body: help }
      - { at: pager, http: /_insitu/requests, expect: { json: { '$[*].body': [help] } } }
"#.replace("$URL", &web.url),
    );
    world.insitu("run").exits(0);
}

#[test]
fn a_stub_keeps_the_digits_of_what_it_sends_and_receives() {
    let world = World::new();
    world.system(
        r#"
components:
  bank: { address: "https://bank.invalid", duplicate: { stub: [json: [123456789012345678901, 10.50]] } }
tests:
  pays:
    covers: bank
    steps:
      - http: { method: POST, path: /pay, json: { id: 123456789012345678902 } }
        expect: { body: "[123456789012345678901,10.50]" }
      - { http: /_insitu/requests, expect: { json: { "$[0].json.id": 123456789012345678902 } } }"#,
    );
    world.insitu("run").exits(0);
}
