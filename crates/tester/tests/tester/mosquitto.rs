use insitu_model::Verdict;
use insitu_process::Child;

use crate::{rig::*, servers::*};

async fn broker(anonymous: bool) -> (Rig, Child) {
    let port = Port::reserve();
    let rig = Rig::at(format!("mqtt://127.0.0.1:{}", port.number));
    rig.write(
        "broker.conf",
        format!("listener {} 127.0.0.1\nallow_anonymous {anonymous}\n", port.number),
    );
    let broker = port.serve(&rig, "mosquitto -c broker.conf").await;
    (rig, broker)
}

#[tokio::test]
#[ignore = "needs mosquitto"]
async fn a_message_carries_the_tag_and_is_awaited_once() {
    let (rig, _broker) = broker(true).await;
    let test = "
        - mqtt: { publish: beds/2/pulse, json: { rate: 60 }, qos: 0 }
        - mqtt: { publish: beds/2/pulse, json: { rate: 190 }, headers: { unit: bpm, insitu-test: other } }
        - mqtt: { await: beds/2/pulse }
          expect:
            json: { $.rate: { above: 150 } }
            headers: { insitu-test: '{{ test.token }}', unit: bpm }
          capture: { bed: { header: mqtt-topic, regex: 'beds/(\\d)' } }
        - { mqtt: { await: beds/2/pulse }, expect: { json: { $.rate: 60 } } }
        - mqtt: { subscribe: 'calls/{{ bed }}' }
        - mqtt: { publish: calls/2, body: nurse }
        - { mqtt: { await: 'calls/{{ bed }}' }, expect: { body: nurse } }
        - alt:
            - { mqtt: { await: beds/2/pulse }, verdict: fail }
            - { after: 100ms, verdict: pass }";
    assert!(rig.passes(test).await.wrote);
}

#[tokio::test]
#[ignore = "needs mosquitto"]
async fn what_is_no_evidence_does_not_pass() {
    let (rig, _broker) = broker(true).await;
    rig.ends(Verdict::None, "", "- mqtt: { publish: state, body: old, retain: true }").await;
    rig.fails("only a retained message", "- { mqtt: { await: state }, timeout: 2s }").await;
    rig.passes("- { mqtt: { await: state, retain: true }, expect: { body: old } }").await;
    rig.fails("no message came", "- { mqtt: { await: other }, expect: { within: 50ms } }").await;
    let wrong = "- mqtt: { publish: a, body: x }\n- { mqtt: { await: a }, expect: { body: y }, timeout: 2s }";
    rig.fails(r#"expected "y", got "x""#, wrong).await;
    rig.with("BED", "#")
        .fails("cannot be put into a topic", "- mqtt: { await: 'beds/{{ env.BED }}' }")
        .await;
}

#[tokio::test]
#[ignore = "needs mosquitto"]
async fn a_broker_that_refuses_or_dies_fails() {
    let (rig, _broker) = broker(false).await;
    assert!(!rig.fails("NotAuthorized", "- mqtt: { publish: a }").await.wrote);
    let (rig, mut broker) = broker(true).await;
    let kill = async {
        while rig.progress.lock().unwrap().is_empty() {
            tokio::task::yield_now().await;
        }
        broker.kill().await;
    };
    let test = "- alt: [{ mqtt: { await: a }, verdict: fail }, { after: 20s, verdict: pass }]";
    tokio::join!(kill, rig.fails("the broker", test));
}

#[tokio::test]
#[ignore = "needs mosquitto"]
async fn a_wildcard_hears_others_but_not_the_test_itself() {
    let (rig, _broker) = broker(true).await;
    let own = "- mqtt: { publish: a/own, body: x }";
    rig.fails("no message came", &format!("{own}\n- {{ mqtt: {{ await: '#' }}, timeout: 2s }}"))
        .await;
    // Another client, in MQTT 3.1.1: it connects, and publishes `x` to `a/b`.
    let other =
        "- tcp: { hex: true, bytes: 4, send: 100c00044d5154540402003c000030060003612f6278 }";
    let heard =
        "- { mqtt: { await: '#' }, capture: { topic: { header: mqtt-topic, regex: a/b } } }";
    rig.passes(&format!("{own}\n{other}\n{heard}")).await;
}

#[tokio::test]
#[ignore = "needs mosquitto"]
async fn a_late_or_unreadable_message_is_not_silence() {
    let (rig, _broker) = broker(true).await;
    let alt = |expect: &str| {
        format!(
            "alt: [{{ mqtt: {{ await: a }}, expect: {expect}, verdict: fail }}, {{ after: 5s, verdict: pass }}]"
        )
    };
    let unreadable = format!(
        "- mqtt: {{ publish: a, body: paged }}\n- mqtt: {{ publish: a, json: 1 }}\n- {}",
        alt("{ json: { $: 2 } }")
    );
    rig.fails("expected JSON", &unreadable).await;
    let late = format!(
        "parallel: {{ p: {{ steps: [{{ wait: 200ms }}, {{ mqtt: {{ publish: a }} }}] }} }}\nsteps: [{{ {} }}]",
        alt("{ within: 1ms }")
    );
    rig.fails("", &late).await;
}

#[tokio::test]
#[ignore = "needs mosquitto"]
async fn the_login_of_the_component_serves_unless_a_step_has_its_own() {
    let port = Port::reserve();
    let rig = Rig::at(format!("mqtt://127.0.0.1:{}", port.number));
    let mut passwords = tokio::process::Command::new("mosquitto_passwd");
    passwords.args(["-c", "-b", "users", "tester", "right"]).current_dir(rig.path());
    assert!(passwords.status().await.unwrap().success());
    // As root it would else become a user who cannot read this folder.
    let settings = format!("user root\nlistener {} 127.0.0.1\npassword_file users\n", port.number);
    rig.write("broker.conf", settings);
    let _broker = port.serve(&rig, "mosquitto -c broker.conf").await;
    let rig = rig.set("login: { user: tester, password: right }");
    rig.passes("- mqtt: { publish: a }\n- mqtt: { await: a }").await;
    rig.fails("NotAuthorized", "- mqtt: { publish: a, user: tester, password: wrong }").await;
}
