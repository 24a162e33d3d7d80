//! The calls of Flagger and Argo Rollouts.

use serde_json::{Value, json};

use crate::support::{Puppet, Site, assert_mentions, http, shop, wait_for, wait_until};

/// As Argo Rollouts calls.
fn measure(site: &Site, revision: &str) -> (u16, Value) {
    let url = &site.coordinator.url;
    let url = format!("{url}/api/v1/triggers/argo?component=stock&revision={revision}");
    let bearer = format!("Bearer {}", site.trigger_token());
    let mut reply = http().get(url).header("authorization", bearer).call().unwrap();
    let body = serde_json::from_str(&reply.body_mut().read_to_string().unwrap()).unwrap();
    (reply.status().as_u16(), body)
}

#[test]
fn flagger_is_let_through_only_when_its_canary_passes() {
    let site = Site::start();
    site.apply(&shop("canary: $URL/canary"), 0);
    // As Flagger calls: the password of the URL becomes basic authentication.
    let call = |name: &str, checksum: &str| {
        let (token, host) = (site.trigger_token(), site.coordinator.authority());
        let body = json!({ "name": name, "namespace": "shop", "phase": "Progressing", "checksum": checksum });
        let url = format!("http://flagger:{token}@{host}/api/v1/triggers/flagger");
        http().post(url).send(body.to_string()).unwrap().status().as_u16()
    };
    assert_eq!(call("stock", "5f56"), 200);
    site.puppet.set("/canary/check", 500, "");
    assert_eq!(
        [call("stock", "6d4d"), call("mail", "6d4d"), call("other", "6d4d")],
        [412, 422, 422]
    );
    assert_eq!(
        ["canary", "stock"].map(|at| site.puppet.heard(&format!("/{at}/check")).len()),
        [2, 1]
    );
    // The canary's failure says nothing against the primary.
    site.assert_rests_after(3);
}

#[test]
fn a_canary_that_is_down_fails_without_on_fail() {
    let site = Site::start();
    let keys = "ready_within: 0s\non_fail: { command: ['true'] }";
    site.apply(&(shop("canary: $URL/canary, ready: /ready") + keys), 0);
    assert_eq!(measure(&site, "a").0, 200);
    site.puppet.set("/canary/ready", 503, "");
    let (status, answer) = measure(&site, "b");
    assert_eq!((status, &answer["verdict"]), (412, &json!("fail")));
    assert_mentions(&answer["note"], &["stock is down", "/canary/ready: 503"]);
    site.assert_rests_after(3);
    assert_eq!(site.run(3)["trigger"]["notifications"], json!([]));
}

#[test]
fn a_pass_needs_a_request_at_the_canary() {
    let site = Site::start();
    let through_caller = "
components:
  shop: { address: $URL/shop, calls: stock }
  stock: { address: $URL/stock, canary: $URL/canary }
tests:
  buys: { covers: [shop, stock], steps: { http: /check } }
";
    site.write(through_caller);
    site.world.insitu("apply").exits(0);
    site.run(1);
    let (status, answer) = measure(&site, "a");
    assert_eq!((status, &answer["verdict"]), (412, &json!("inconc")));
    assert_mentions(&answer["note"], &["canary of stock", "covers: stock"]);

    // The same revision is tested again, as an `inconc` is not kept.
    site.write(&format!(
        "{through_caller}  direct: {{ covers: stock, steps: {{ http: /check }} }}"
    ));
    site.world.insitu("apply").exits(0);
    site.run(3);
    assert_eq!(measure(&site, "a").0, 200);
    assert_eq!(site.puppet.heard("/canary/check").len(), 1);
}

#[test]
fn calls_share_a_run_that_goes_on_and_not_a_verdict_from_the_old_pods() {
    let site = Site::start();
    site.apply(&shop("canary: $URL/canary"), 0);
    site.puppet.set("/canary/check", Puppet::STALL, "");
    let answers = std::thread::scope(|threads| {
        let calls = [(); 2].map(|()| threads.spawn(|| measure(&site, "a")));
        wait_until("the test to start", || !site.puppet.heard("/canary/check").is_empty());
        site.puppet.set("/canary/check", 200, "");
        calls.map(|call| call.join().unwrap())
    });
    assert_eq!(
        answers.map(|(status, it)| (status, it["run"].clone())),
        [0; 2].map(|_| (200, json!("2")))
    );

    site.puppet.set("/canary/check", 500, "");
    let (status, answer) = wait_for("another run", || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        Some(measure(&site, "a")).filter(|(_, answer)| answer["run"] != "2")
    });
    assert_eq!((status, &answer["verdict"]), (412, &json!("fail")));
}
