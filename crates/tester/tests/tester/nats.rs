use insitu_model::Verdict::Error;
use insitu_process::Child;

use crate::{rig::*, servers::*};

const SETTINGS: &str = r#"
listen: 127.0.0.1:PORT
jetstream { store_dir: store }
authorization { users: [{ user: tester, password: right, permissions: { publish: { deny: closed } } }] }"#;

async fn broker() -> (Rig, Child) {
    let port = Port::reserve();
    let rig = Rig::at(format!("nats://127.0.0.1:{}", port.number));
    rig.write("nats.conf", SETTINGS.replace("PORT", &port.number.to_string()));
    let broker = port.serve(&rig, "nats-server -c nats.conf").await;
    (
        rig.set("login: { user: tester, password: '{{ secret.NATS }}' }").with("NATS", "right"),
        broker,
    )
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_message_carries_the_tag_and_is_awaited_once() {
    let (rig, _broker) = broker().await;
    let test = "
        - nats: { publish: orders.7, json: { sum: 1 } }
        - nats: { publish: orders.7, json: { sum: 2 }, headers: { Unit: cent, insitu-test: other } }
        - nats: { await: orders.7 }
          expect:
            json: { $.sum: 2 }
            headers: { insitu-test: '{{ test.token }}', baggage: 'insitu-test={{ test.token }}', unit: cent, nats-subject: orders.7 }
        - { nats: { await: orders.7 }, expect: { json: { $.sum: 1 } } }
        - alt: [{ nats: { await: orders.> }, verdict: fail }, { nats: { await: orders.7 }, verdict: fail }, { after: 100ms, verdict: pass }]
        - { nats: { request: $JS.API.INFO }, expect: { json: { $.streams: 0 } } }";
    assert!(rig.passes(test).await.wrote);
    assert!(!rig.load(test).unwrap().entries()[0].tagged);

    // Another client publishes one message of another test, and one of business.
    let others = r#"
        - tcp: { until: "PONG\r\n", send: "CONNECT {\"user\":\"tester\",\"pass\":\"right\",\"headers\":true}\r\nHPUB a.b 28 29\r\nNATS/1.0\r\ninsitu-test: x\r\n\r\n1\r\nPUB a.c 1\r\n2\r\nPING\r\n" }
        - { nats: { await: a.* }, capture: { first: body } }
        - { nats: { subscribe: 'b.{{ first }}' } }
        - { nats: { publish: b.2 } }
        - { nats: { await: 'b.{{ first }}' }, timeout: 10s }"#;
    rig.passes(others).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_refusal_or_a_lost_broker_never_passes() {
    let (rig, mut broker) = broker().await;
    rig.fails("nothing subscribes to prices", "- nats: { request: prices }").await;
    rig.ends(Error, "Permissions Violation", "- nats: { publish: closed }").await;
    let rig = rig.with("PART", "a b").with("NATS", "wrong");
    rig.fails("cannot be put into a topic", "- nats: { publish: 'a.{{ env.PART }}' }").await;
    assert!(!rig.ends(Error, "Authorization Violation", "- nats: { publish: a }").await.wrote);
    let rig = rig.with("NATS", "right");
    rig.progress.lock().unwrap().clear();
    let kill = async {
        while rig.progress.lock().unwrap().is_empty() {
            tokio::task::yield_now().await;
        }
        broker.kill().await;
    };
    let test = "- alt: [{ nats: { await: a }, verdict: fail }, { after: 20s, verdict: pass }]";
    tokio::join!(kill, rig.fails("the broker", test));
}
