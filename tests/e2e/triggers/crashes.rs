//! A deployment that stays down fails and is rolled back. One that nobody can judge does not.

use serde_json::{Value, json};

use super::aftermath::notifications;
use crate::support::{Puppet, Site, assert_mentions, free_port, shop, wait_until};

pub(super) const ON_FAIL: &str =
    "on_fail: { command: [sh, -c, 'echo $INSITU_RUN $INSITU_SUSPECTS >> rollbacks'] }\n";

/// Returns the run.
#[track_caller]
pub(super) fn assert_rolled_back(site: &Site, id: u32, why: &str) -> Value {
    let run = site.run(id);
    assert_eq!(run["verdict"], "fail", "{run:#}");
    assert_mentions(&run["reason"], &["stock is down", why]);
    assert_eq!(notifications(site, id, 1)[0]["state"], "done");
    assert!(site.world.read("rollbacks").ends_with(&format!("{id} stock\n")));
    run
}

/// `stock` is a puppet of its own, which a test can end.
fn with_stock(url: &str, keys: &str) -> String {
    shop(keys).replace("$URL/stock", url) + ON_FAIL + "ready_within: 500ms"
}

#[test]
fn a_release_that_refuses_connections_or_answers_errors_is_rolled_back() {
    let (site, stock) = (Site::start(), Puppet::start());
    let url = stock.url.clone();
    let release = |keys: &str| with_stock(&url, keys);
    site.apply(&release("version: 1, ready: /ready"), 0);

    stock.set("/ready", 503, "");
    site.apply(&release("version: 2, ready: /ready"), 1);
    assert_rolled_back(&site, 2, "/ready: 503");
    assert_eq!(stock.heard("/check").len(), 1);

    drop(stock);
    site.apply(&release("version: 3"), 1);
    assert_rolled_back(&site, 3, "refused");
    site.apply(
        &release("version: 4").replace(&url, &url.replace("http", "tcp")).replace(
            "covers: stock, steps: { http: /check }",
            "covers: stock, read_only: true, steps: { exec: { command: 'true' } }",
        ),
        1,
    );
    assert_rolled_back(&site, 4, "connecting to");
}

#[test]
fn a_release_that_is_down_for_a_moment_passes_even_without_ready() {
    let site = Site::start();
    site.apply(&(shop("version: 1") + ON_FAIL), 0);
    site.puppet.set("/stock/", 502, "");
    site.write(&(shop("version: 2") + ON_FAIL));
    let applying = site.world.start("apply --wait");
    site.wait_for_note("stock is down");
    site.puppet.set("/stock/", 404, "");
    applying.finish().exits(0);
    assert!(!site.world.path("rollbacks").exists());
}

#[test]
fn what_no_agent_can_judge_is_inconc() {
    let mut site = Site::start();
    let closed = format!("http://127.0.0.1:{}", free_port());
    let inconc = |site: &Site, url: &str, keys: &str, why: &str| {
        let run = site.apply(&with_stock(url, keys), 3);
        assert_mentions(&run["tests"], &[why]);
        assert_eq!(run["trigger"]["notifications"], json!([]));
    };
    inconc(&site, &closed, "ready: /ready, node: far", "its node far has no agent");
    site.puppet.set("/stock/ready", Puppet::STALL, "");
    inconc(&site, "$URL/stock", "ready: /ready", "no answer within");
    site.puppet.set("/stock/ready", 401, "");
    inconc(&site, "$URL/stock", "ready: /ready", "401");
    site.agent.kill();
    site.coordinator.wait_for_line("an agent disconnected");
    inconc(&site, &closed, "ready: /ready", "here is offline");
    assert!(!site.world.path("rollbacks").exists());
}

#[test]
fn a_crash_that_only_a_version_watch_can_see_is_rolled_back_each_time() {
    let site = Site::start();
    let answer = |status| site.puppet.set("/stock/version", status, "1");
    answer(200);
    site.apply(&with_stock("$URL/stock", "watch: { version: { path: /version, every: 50ms } }"), 0);
    site.wait_for_baselines(1);

    for failed in [2, 4] {
        answer(502);
        let run = assert_rolled_back(&site, failed, "/version: 502");
        assert_eq!(run["trigger"]["sources"], json!(["outage"]));
        // The rollback brings back the known version, whose pass arms `on_fail` again.
        answer(200);
        assert_eq!(site.run(failed + 1)["verdict"], "pass");
    }
    site.assert_rests_after(5);
}

#[test]
fn a_reported_crash_fails_once_although_its_watch_sees_it_too() {
    let site = Site::start();
    let release = |version: u32| {
        let keys =
            format!("version: {version}, watch: {{ version: {{ path: /version, every: 50ms }} }}");
        with_stock("$URL/stock", &keys).replace("500ms", "2s")
    };
    site.puppet.set("/stock/version", 200, "1");
    site.apply(&release(1), 0);
    site.write(&release(2));
    site.world.insitu("apply").exits(0);
    site.wait_for_note("reports version 1, not 2");
    site.puppet.set("/stock/version", 502, "");
    assert_rolled_back(&site, 2, "502");

    let asked = site.puppet.heard("/stock/version").len();
    wait_until("more polls", || site.puppet.heard("/stock/version").len() > asked + 30);
    assert_eq!(site.get("runs").as_array().unwrap().len(), 2);
}
