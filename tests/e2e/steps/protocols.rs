//! Streams, brokers and a component's own settings, with the planner and the tag probe in the way.

use std::{path::Path, process::Command};

use crate::support::{World, assert_mentions, free_port};

#[test]
#[ignore = "needs FastAPI, oauthlib, python-multipart and websockets"]
fn streams_and_oauth2_pass_a_gate_and_a_message_goes_to_a_copy() {
    let world = World::new();
    let services =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/tester/tests/tester/services");
    world.write("shop.py", std::fs::read(services.join("shop.py")).unwrap());
    let mut uvicorn = Command::new("python3");
    uvicorn.args("-m uvicorn shop:app --port 0".split(' ')).current_dir(world.path(""));
    let mut shop = world.daemon("shop", &mut uvicorn);
    let url = shop.wait_for_line("running on ").split(' ').next().unwrap().to_owned();
    let gate = world.gate("shop", &url);
    world.system(format!(
        r#"
components:
  shop:
    address: {}
    headers: {{ X-Shop: north }}
    auth:
      oauth2: {{ token_url: "{url}/token/", client_id: tester, client_secret: "{{{{ secret.CLIENT }}}}", form: {{ scope: orders }} }}
    duplicate: {{ command: [python3, -m, uvicorn, "shop:app", --port, "{{{{ port }}}}"], files: shop.py }}
tests:
  reads:
    covers: shop
    steps:
      - {{ http: /private, expect: {{ json: {{ $.shop: north }} }} }}
      - {{ websocket: {{ await: /chat }}, expect: {{ body: welcome }} }}
      - {{ sse: {{ await: /events }}, expect: {{ headers: {{ sse-id: 1 }} }} }}
  writes:
    covers: shop
    timeout: 80s
    steps:
      - websocket: {{ send: /chat, body: "{{{{ uuid.word }}}}" }}
      - {{ websocket: {{ await: /chat }}, expect: {{ body: "{{{{ uuid.word }}}}" }} }}
"#,
        gate.url
    ));
    let ran = world.start_command(world.command("run --json").env("CLIENT", "s3cret")).finish();
    let ran = ran.exits(0);
    assert_eq!(ran.test("reads")["isolation"]["shop"], "read-only");
    assert_eq!(ran.test("writes")["isolation"]["shop"], "duplicate");
    assert_eq!(crate::support::get(&format!("{url}/said")).1, "[]");
}

#[test]
#[ignore = "needs nats-server"]
fn a_message_goes_to_a_live_broker_only_after_the_tag_probe() {
    let (world, port) = (World::new(), free_port());
    let mut server = Command::new("nats-server");
    let mut broker =
        world.daemon("nats", server.args(["-a", "127.0.0.1", "-p", &port.to_string()]));
    broker.wait_for_line("Server is ready");
    let (aware, unaware) = (world.notes("aware", "--aware"), world.notes("unaware", ""));
    let run = |keys: &str| {
        world.system(format!(
            "components: {{ bus: {{ address: 'nats://127.0.0.1:{port}', {keys} }} }}
tests:
  t: {{ covers: bus, steps: [nats: {{ publish: a, body: b }}, {{ nats: {{ await: a }}, expect: {{ body: b }} }}] }}"
        ));
        world.insitu("run --json").test("t")
    };
    let copy = "duplicate: { command: [nats-server, -a, 127.0.0.1, -p, '{{ port }}'] }";
    let copied = run(copy);
    assert_eq!(
        (&copied["verdict"], &copied["isolation"]["bus"]),
        (&"pass".into(), &"duplicate".into())
    );
    let tagged = run(&format!("test_aware: true, tag_probe: '{}/probe'", aware.url));
    assert_eq!((&tagged["verdict"], &tagged["isolation"]["bus"]), (&"pass".into(), &"tag".into()));
    let unproved = run(&format!("test_aware: true, tag_probe: '{}/probe'", unaware.url));
    assert_mentions(&unproved["reason"], &["did not show that it reads the tag"]);
}
