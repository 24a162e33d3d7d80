//! Tests that are written from the traffic at a gate.

use std::{os::unix::fs::PermissionsExt, process::Command};

use serde_json::{Value, json};

use crate::support::{Signal, World, assert_mentions, get, http};

const DESK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/services/desk.py");
const TITLE: &str = "{{ secret.HOME }} {{{ env.HOME }}";

/// Logs in at the second try, and returns the session's cookie.
fn log_in(url: &str) -> String {
    let (_, page) = get(&format!("{url}/login"));
    let token = page.split('"').nth(5).unwrap();
    let [_, reply] = ["open-sesami", "open-sesame"].map(|password| {
        http()
            .post(format!("{url}/login"))
            .send_form([("csrf", token), ("password", password)])
            .unwrap()
    });
    reply.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().into()
}

#[test]
#[ignore = "needs python3"]
fn sessions_become_tests_that_hold_no_credential_and_find_a_changed_value() {
    let mut world = World::new();
    let (_coordinator, fault) = (world.coordinator(), world.path("fault"));
    let data = world.write("tickets.json", "[]");
    let desk = world
        .daemon("desk", Command::new("python3").args([DESK, "0"]).args([&fault, &data, &data]))
        .listening();
    let gate = world.gate("desk", &desk.url);
    let mut agent = world.command("agent --name only");
    let _agent =
        world.agent_from(agent.env("PASSWORD", "open-sesame").env("API_KEY", "key-of-the-app"));
    let copy = format!(
        "{{ command: [python3, {DESK}, '{{{{ port }}}}', $HERE/fault, $HERE/tickets.json, own.json] }}"
    );
    world.system(format!(
        "include: tests.yaml\ncomponents: {{ desk: {{ address: '{}', duplicate: {copy} }} }}",
        gate.url
    ));

    let mut command = world.command("record desk --for 1h -o tests.yaml --secrets secrets.env");
    let mut recording = world.daemon("record", &mut command);
    recording.wait_for_line("Recording");
    // Two users at once, from one address.
    let cookies = [log_in(&gate.url), log_in(&gate.url)];
    for (number, cookie) in (1..).zip(cookies.iter().cycle().take(4)) {
        let request = http()
            .post(format!("{}/tickets", gate.url))
            .header("cookie", cookie)
            .header("x-api-key", "key-of-the-app");
        assert_eq!(
            request
                .content_type("application/json")
                .send(json!({ "title": TITLE }).to_string())
                .unwrap()
                .status(),
            201
        );
        let request = http().get(format!("{}/tickets/{number}", gate.url)).header("cookie", cookie);
        assert_eq!(request.header("x-api-key", "key-of-the-app").call().unwrap().status(), 200);
    }
    recording.signal(Signal::INT);
    assert!(recording.wait().success(), "{}", recording.log());
    assert_mentions(recording.log(), &["in 2 sessions", "production values", "API_KEY"]);

    let text = world.read("tests.yaml");
    assert_eq!(world.path("tests.yaml").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(world.read("secrets.env"), "API_KEY='key-of-the-app'\nPASSWORD='open-sesame'\n");
    assert_mentions(
        &text,
        &[
            "/tickets/{{ ticket }}",
            "{{ secret.PASSWORD }}",
            "$.currency: EUR",
            "$.nonce: { type: string }",
            "$.day: { type: string }",
        ],
    );
    let stored = std::fs::read_dir(world.path("home/history"))
        .unwrap()
        .flatten()
        .flat_map(|it| std::fs::read(it.path()));
    let stored = String::from_utf8_lossy(&stored.flatten().collect::<Vec<_>>()).into_owned();
    for credential in ["open-sesam", "key-of-the-app", &cookies[0][4..], &cookies[1][4..]] {
        assert!(!text.contains(credential) && !stored.contains(credential), "{credential}\n{text}");
    }
    assert_eq!(world.insitu("check --json").exits(0).json()["findings"], json!([]), "{text}");
    assert_eq!(world.insitu("runs --json").json(), Value::Array(Vec::new()));

    // Business has gone on, so the next ticket has another id and position.
    world.write("tickets.json", r#"[{ "id": 1 }]"#);
    world.insitu("run").exits(0);
    world.write("fault", "");
    assert_mentions(world.insitu("run").exits(1).stdout, &["$.currency", "eur"]);
    assert_mentions(world.insitu("record desk -o tests.yaml").exits(2).stderr, &["exists"]);
}

#[test]
fn a_component_needs_a_copy_a_gate_and_traffic() {
    let world = World::new();
    let web = world.notes("web", "");
    let record = |url: &str, more: &str| {
        world.system(format!("components: {{ web: {{ address: '{url}'{more} }} }}"));
        world.insitu("record web --for 10ms -o tests.yaml")
    };
    let copy =
        ", duplicate: { command: [$NOTES, --name, web, --state, copy.txt, --port, '{{ port }}'] }";
    assert_mentions(record(&web.url, "").exits(2).stderr, &["`duplicate: twin`"]);
    assert_mentions(record(&web.url, copy).exits(2).stderr, &["gate"]);
    let gate = world.gate("web", &web.url);
    assert_eq!(get(&format!("{}/health", gate.url)).0, 200);
    assert_mentions(record(&gate.url, copy).exits(3).stderr, &["no request"]);
    assert!(!world.path("tests.yaml").exists());
}
