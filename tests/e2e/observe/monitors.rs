//! Monitors, across the gates of two components.

use serde_json::{Value, json};

use super::{
    shop::{Customers, Shop},
    stored,
};
use crate::support::{World, assert_mentions, http, wait_for};

const MONITORS: &str = "
x-placed: &placed { at: orders, method: POST, path: /orders, expect: { status: 201 } }
monitors:
  shipped:
    when: { <<: *placed, key: $.id }
    then: { at: shipping, path: /shipments, request: { json: { $.fast: true }, headers: { User-Agent: { contains: ureq } } }, request_key: $.order }
    within: $WITHIN
    for: 1s
  unique: { when: { <<: *placed, key: $.id }, unique: true, for: 1s }
  positive: { when: *placed, always: { json: { $.total: { min: 0 } } }, for: 1s }
  final:
    when: { at: shipping, path: /shipments, request_key: $.order }
    never: { method: DELETE, path: '/shipments/{{ key }}' }
    for: 1s
  idle: { when: { at: orders, path: /refunds/* }, always: { status: 200 }, for: 1s }
";

#[test]
fn each_rule_fails_for_its_fault_alone_and_one_that_never_applied_is_no_pass() {
    let (world, shop) = (World::new(), Shop::start());
    let gates = ["orders", "shipping"].map(|name| world.gate(name, &shop.url));
    let [orders, shipping] = gates.each_ref().map(|gate| gate.url.clone());
    let components = format!(
        "components: {{ orders: {{ address: {orders} }}, shipping: {{ address: {shipping} }} }}"
    );
    let _customers = Customers::start(move || {
        let (client, orders, shipping) = (http(), orders.clone(), shipping.clone());
        move |_| {
            let mut reply = client.post(format!("{orders}/orders")).send("").unwrap();
            let order: Value =
                serde_json::from_slice(&reply.body_mut().read_to_vec().unwrap()).unwrap();
            let shipment = json!({ "order": order["id"], "fast": true }).to_string();
            client.post(format!("{shipping}/shipments")).send(shipment).unwrap();
        }
    });
    for (fault, within, code, verdicts) in [
        ("", "1m", 0, "pass pass pass pass none"),
        ("negative", "1m", 1, "pass pass fail pass none"),
        ("same id", "1m", 1, "pass fail pass pass none"),
        ("unshipped", "200ms", 1, "fail pass pass none none"),
    ] {
        shop.set_fault(fault);
        world.system(format!("{components}{}", MONITORS.replace("$WITHIN", within)));
        let run = wait_for("a run with orders", || {
            let ran = world.insitu("run --changed orders,shipping --json");
            (ran.json()["observations"][1]["checks"].as_u64() > Some(30))
                .then(|| ran.exits(code).json())
        });
        let results = run["observations"].as_array().unwrap();
        let found: Vec<_> = results.iter().map(|it| it["verdict"].as_str().unwrap()).collect();
        assert_eq!(found.join(" "), verdicts, "{fault}: {run:#}");
        assert_mentions(&results[4]["reason"], &["never applied", "/refunds/*"]);
    }
    let stored = stored(&world);
    assert_mentions(
        &stored,
        &["nothing with its key followed within 200ms", "json $.total is not"],
    );
    assert!(!stored.contains("secret-") && !stored.contains("-4321"));

    let idle = MONITORS.lines().last().unwrap();
    world.system(format!("{components}\nmonitors:\n{idle}"));
    assert_eq!(
        world.insitu("run --changed orders --json").exits(3).json()["untested"],
        json!(["orders"])
    );
}

#[test]
fn a_rule_that_cannot_work_is_refused_with_its_place() {
    let world = World::new();
    let components =
        "components: { web: { address: 'localhost:1' }, db: { address: 'redis://localhost:2' } }";
    let when = "when: { at: web, path: /a, key: $.id }";
    for (rule, cause) in [
        (format!("{when}, unique: true"), ""),
        (when.into(), "a monitor has one rule"),
        (format!("{when}, then: {{ path: '/b/{{{{ key }}}}' }}"), "could never fail"),
        (format!("{when}, never: {{ path: /b }}"), "an exchange has one key"),
        (format!("{when}, unique: true, for: 2h"), "out of range"),
        ("when: { at: wbe, path: /a }, always: { status: 200 }".into(), "did you mean `web`"),
        ("when: { at: db, path: /a }, always: { status: 200 }".into(), "only HTTP and gRPC"),
        ("when: { at: web, path: /a }, always: { status: { not: 5x } }".into(), "not a status"),
        (
            "when: { at: web, path: /a }, always: { body: '{{ secret.A }}' }".into(),
            "has no value here",
        ),
        ("when: { at: web, path: /a }, always: {}".into(), "checks nothing"),
    ] {
        world.system(format!("{components}\nmonitors:\n  rule: {{ {rule} }}"));
        match cause {
            "" => drop(world.insitu("check").exits(0)),
            _ => assert_mentions(world.insitu("check").exits(2).stderr, &["insitu.yaml:3", cause]),
        }
    }
    for observe in ["true", "0s", "{ for: 5s, routes: orders }"] {
        world.system(format!(
            "components:\n  web: {{ address: 'localhost:1', observe: {observe} }}"
        ));
        assert_mentions(world.insitu("check").exits(2).stderr, &["insitu.yaml:2"]);
    }
}
