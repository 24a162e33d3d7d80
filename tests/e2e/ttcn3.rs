//! TTCN-3 modules, through the real Eclipse Titan.

use std::fs;

use serde_json::json;

use crate::{
    security::{coordinator, elsewhere, token},
    support::{Traffic, World, assert_mentions},
};

const SUITE: &str = r#"module Notes {
import from Insitu all;
modulepar charstring note := "";
modulepar integer own_port := 0;
type component Client { port InsituHttpPort web; }

testcase keeps_a_note() runs on Client system Client {
  var HttpResponse answer;
  map(self:web, system:web);
  web.send(http_post_json("/notes", note));
  web.receive(http_response(200));
  web.send(http_get("/notes"));
  web.receive(http_response(200)) -> value answer;
  if (answer.body == "[\"a\\\"; b := 1\"]" and own_port == insitu_port and lengthof(insitu_tag) > 0) {
    setverdict(pass);
  } else {
    setverdict(fail, answer);
  }
}
testcase fails() runs on Client { setverdict(fail, "on purpose"); setverdict(pass); }
testcase doubts() runs on Client { setverdict(inconc); }
testcase says_nothing() runs on Client {}
testcase breaks() runs on Client { var integer zero := 0; setverdict(pass); log(1 / zero); }
}"#;

fn with_suite(world: &World, address: &str, execute: &str) {
    world.system(format!(
        r#"components: {{ web: {{ address: '{address}', test_aware: true }} }}
tests:
  suite:
    covers: web
    steps:
      ttcn3: {{ files: suite, execute: [{execute}], parameters: {{ note: 'a"; b := 1', own_port: '{{{{ port }}}}' }} }}"#
    ));
}

#[test]
#[ignore = "needs Eclipse Titan"]
fn each_verdict_is_read_truly_and_a_suite_is_compiled_once() {
    let world = World::new();
    let web = world.notes("web", "--aware");
    let traffic = Traffic::start(&web.url);
    world.write("suite/Notes.ttcn", SUITE);
    let compiled_at = || {
        let programs = fs::read_dir(world.path("home/cache/ttcn3")).unwrap();
        Vec::from_iter(programs.map(|place| {
            place.unwrap().path().join("insitu_suite").metadata().unwrap().modified().unwrap()
        }))
    };
    with_suite(&world, &web.url, "Notes.keeps_a_note");
    world.insitu("run").exits(0);
    let first = compiled_at();

    with_suite(&world, &web.url, "");
    let cases = world.insitu("run --json").exits(4).test("suite")["cases"].clone();
    let verdicts = Vec::from_iter(
        cases.as_array().unwrap().iter().map(|case| json!([case["name"], case["verdict"]])),
    );
    assert_eq!(
        json!(verdicts),
        json!([
            ["keeps_a_note", "pass"],
            ["fails", "fail"],
            ["doubts", "inconc"],
            ["says_nothing", "inconc"],
            ["breaks", "error"]
        ])
    );
    with_suite(&world, &web.url, "Notes.keeps_a_note, Notes.absent");
    assert_mentions(world.insitu("run").exits(4).stdout, &["absent did not run"]);
    assert_eq!(compiled_at(), first);

    world.write("suite/Notes.ttcn", SUITE.replace("setverdict(inconc)", "no_such_function()"));
    assert_mentions(
        world.insitu("run").exits(4).stdout,
        &["do not compile", "Notes.ttcn:21", "no_such_function"],
    );
    traffic.assert_unharmed(&[&web.url]);
}

#[test]
#[ignore = "needs Eclipse Titan"]
fn a_joined_agent_gets_the_suite_to_compile() {
    let mut world = World::new();
    let _coordinator = coordinator(&mut world, "");
    let join = format!("agent --name far --join {}", token(&world, "join"));
    let _agent = world.agent_from(&mut elsewhere(&world, "far", &join));
    let web = world.notes("web", "--aware");
    world.write("suite/Notes.ttcn", SUITE);
    with_suite(&world, &web.url, "Notes.keeps_a_note");
    world.insitu("run").exits(0);
}

#[test]
fn a_node_without_titan_is_not_offered_the_test() {
    let world = World::new();
    world.write("suite/Notes.ttcn", SUITE);
    with_suite(&world, "http://127.0.0.1:1", "");
    let ran =
        world.start_command(world.command("run --json").env("PATH", world.path("empty"))).finish();
    assert_mentions(&ran.exits(3).test("suite")["reason"], &["local cannot run ttcn3"]);
}
