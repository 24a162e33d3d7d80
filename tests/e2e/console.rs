//! The console's three journeys, in Chromium.

use serde_json::{Value, json};

use crate::{
    cluster::{WAITS, node},
    support::{Api, Browser, ENTER, World, wait_until},
};

#[test]
#[ignore = "needs chromium"]
fn start_a_run_by_keyboard_follow_it_and_run_its_failure_again() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    let _agent = world.agent("only", "");
    world.write("answer", "right");
    world.write("go", "");
    world.system(format!(
        "components: {{ shop: {{ calls: billing }}, billing: {{}}, mail: {{}} }}
tests:
  '<i>slow</i>': {{ covers: shop, read_only: true, timeout: 90s, steps: {{ {WAITS} }} }}
  answers: {{ covers: billing, read_only: true,
             steps: {{ exec: {{ command: [cat, $HERE/answer] }}, expect: {{ stdout: {{ contains: right }} }} }} }}"
    ));
    world.insitu("run").exits(0);
    std::fs::remove_file(world.path("go")).unwrap();
    world.write("answer", "\x1b[31m<img src=x onerror=alert(1)>");

    let browser = Browser::signed_in(&world, "operator");
    browser.sees("#box-billing .box", "pass");
    browser.sees("#box-mail .box", "untested");
    browser.tab_to("input[value=billing]");
    browser.press(" ");
    browser.tab_to("#choose button");
    browser.press(ENTER);
    browser.sees("#tests", "covers shop, which depends on the changed billing");
    browser.tab_to("button.primary");
    browser.press(ENTER);

    browser.sees("h1", "Run 2");
    browser.sees("#verdict", "running");
    browser.sees("#tests", "<i>slow</i>");
    browser.sees(".trouble pre.pass", "right");
    browser.sees(".trouble pre.fail", "<img src=x onerror=alert(1)>");
    browser.tab_to("summary");
    browser.press(ENTER);
    world.write("go", "");
    browser.sees("#findings", "The failures point to billing");
    browser.sees("#verdict", "fail");
    // It was not loaded again: the transcript is still open, and still has the focus.
    assert!(browser.has_focus("details[open] > summary"));
    assert_eq!(browser.script("return document.querySelector('main img, td a i')"), Value::Null);

    world.write("answer", "right");
    browser.click("#rerun");
    browser.sees("h1", "Run 3");
    browser.sees("#verdict", "pass");
    browser.sees("#facts", "1 pass");
    browser.click("nav a[href$=runs]");
    browser.type_in("input[name=name]", &format!("answers{ENTER}"));
    browser.sees("tbody tr", "Run 2");
    browser.assert_no_errors();
}

#[test]
#[ignore = "needs chromium"]
fn watch_a_node_drain_it_and_see_it_lost() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    let browser = Browser::signed_in(&world, "operator");
    browser.click("nav a[href$=nodes]");
    browser.sees("h1", "No nodes yet");
    for (property, value) in [("type", "Battery"), ("status", "Discharging"), ("capacity", "60")] {
        world.write(&format!("power/BAT0/{property}"), value);
    }
    let mut agent = world.agent("home", "--power-supply power");
    browser.sees(".node", "50% free for tests, of 100%");
    browser.click(".node a");

    world.system(format!(
        "nodes: {{ home: {{ keep_free: {{ battery: 25% }} }} }}
components: {{ web: {{ node: home }} }}
tests: {{ big: {{ covers: web, read_only: true, timeout: 90s, needs: {{ memory: 70Mi }}, steps: {{ {WAITS} }} }} }}"
    ));
    let run = world.start("run");
    browser.sees("#resource-memory", "70Mi reserved for tests");
    browser.sees("#resource-battery", "25% kept free");
    browser.sees("#run-1", "running");
    wait_until("the reservation and the run in the chart", || {
        browser.script(
            "const chart = document.querySelector('#resource-memory .plot');
             return chart.querySelector('.reserved').getBBox().height > 0 && !!chart.querySelector('.track a')",
        ) == true
    });

    browser.click("button[name=drained]");
    browser.sees("h1", "drained");
    run.finish().exits(3);
    assert_eq!(node(&world, "home")["drained"], true);
    agent.kill();
    browser.sees("h1", "lost");
    browser.assert_no_errors();
}

#[test]
#[ignore = "needs chromium"]
fn review_edit_and_approve_a_plan() {
    let mut world = World::new();
    let _coordinator = world.coordinator();
    let _agents = [world.agent("near", ""), world.agent("far", ""), world.agent("cut-off", "")];
    let archive = world.notes("archive", "");
    let gate = world.gate("archive", &archive.url);
    world.system(format!(
        "review: blocking
merge_window: 1ms
links: {{ between: [near, far] }}
components: {{ archive: {{ node: near, address: '{}', {} }} }}
tests:
  write: {{ covers: archive, steps: {{ http: {{ method: POST, path: /notes, body: x }} }} }}
  broken: {{ covers: archive, steps: {{ http: {{ path: /nowhere }} }} }}",
        gate.url,
        crate::techniques::block("archive")
    ));
    wait_until("the gate to be found", || node(&world, "near")["gates"] != json!([]));
    let browser = Browser::signed_in(&world, "reviewer");
    world.insitu("apply").exits(0);
    browser.sees("#awaiting", "1 plan to review");
    browser.click("#awaiting");
    browser.click("#run-1 a");
    browser.sees("#test-write", "holds archive for at most 1m");
    browser.sees("#details-write", "step 1 writes to live archive: POST /notes { body: x }");
    browser.sees("#room", "near");

    browser.click("#test-write a");
    browser.sees("#elsewhere", "has no link to near");
    browser.click("#elsewhere button[value$=far]");
    browser.sees("#test-write", "far (pinned)");
    browser.click("#test-broken button");
    browser.sees("#edits", "broken is left out");
    browser.type_in("input[name=comment]", &format!("a quiet hour{ENTER}"));
    assert_eq!(Api::of(&world).read("/runs/1")["review"]["decision"], Value::Null);
    browser.click("#decide .primary");

    browser.sees("#verdict", "pass");
    browser.sees("#facts", "approved by reviewer: a quiet hour");
    let run = Api::of(&world).read("/runs/1");
    assert_eq!([&run["tests"][0]["node"], &run["left_out"]], [&json!("far"), &json!(["broken"])]);
    browser.assert_no_errors();
}
