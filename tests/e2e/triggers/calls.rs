//! Triggers over HTTP, and the queue behind them.

use serde_json::{Value, json};

use crate::support::{Puppet, Site, assert_mentions, http, shop, tests_of, wait_until};

fn changed(name: &str) -> Value {
    json!({ "changed": [name] })
}

#[test]
fn a_key_makes_a_repeated_call_the_same_trigger() {
    let mut site = Site::start();
    site.apply(&shop(""), 0);
    let (status, first) = site.call("?wait=true", "build-7", changed("stock"));
    assert_eq!((status, &first["verdict"], &first["run"]), (200, &json!("pass"), &json!("2")));
    assert_eq!(tests_of(&site.run(2)), ["shop-works", "stock-works"]);

    site.coordinator.kill();
    site.coordinator = site.world.coordinator();
    assert_eq!(site.call("?wait=true", "build-7", changed("stock")), (200, first));
    let (status, refusal) = site.call("", "build-7", changed("mail"));
    assert_eq!(status, 400);
    assert_mentions(refusal, &["another body"]);
    site.assert_rests_after(2);
}

#[test]
fn changes_close_together_share_one_run_even_across_a_crash() {
    let mut site = Site::start();
    site.apply(&shop(""), 0);
    site.write(&(shop("") + "merge_window: 1h"));
    site.assert_rests_after(1);
    for name in ["mail", "shop"].repeat(10) {
        assert_eq!(site.call("", "", changed(name)).0, 202);
    }
    site.coordinator.kill();
    site.coordinator = site.world.coordinator();

    let run = site.apply(&shop(""), 0);
    assert_eq!(
        (tests_of(&run), &run["trigger"]["merged"]),
        (vec!["mail-works", "shop-works"], &json!(21))
    );
    let oldest = &site.get("triggers?limit=21")[20];
    assert_eq!((&oldest["fate"], &oldest["run"]), (&json!("merged"), &json!("2")));
    site.assert_rests_after(2);
}

#[test]
fn a_change_during_a_run_is_retested() {
    let site = Site::start();
    site.apply(&shop(""), 0);
    site.puppet.set("/mail/check", Puppet::STALL, "");
    site.call("", "", changed("mail"));
    wait_until("the test to start", || site.puppet.heard("/mail/check").len() == 2);
    site.call("", "", changed("mail"));
    site.puppet.set("/mail/check", 200, "");
    assert_eq!(tests_of(&site.run(3)), ["mail-works"]);
    site.assert_rests_after(3);
}

#[test]
fn a_reported_change_that_failed_is_retested_by_the_next_apply() {
    let site = Site::start();
    site.apply(&shop(""), 0);
    site.puppet.set("/mail/check", 500, "");
    assert_eq!(site.call("?wait=true", "", changed("mail")).0, 412);
    assert_eq!(tests_of(&site.apply(&shop(""), 1)), ["mail-works"]);
    site.puppet.set("/mail/check", 200, "");
    site.apply(&shop(""), 0);
    site.assert_rests_after(4);
}

#[test]
fn a_trigger_that_matches_nothing_is_told_logged_and_listed() {
    let site = Site::start();
    assert_mentions(site.call("", "", changed("stock")).1, &["insitu apply"]);
    site.apply(&shop(""), 0);
    let (status, answer) = site.call("?wait=true", "", changed("stok"));
    assert_eq!(status, 422);
    for told in [answer.to_string(), site.get("triggers")[0].to_string(), site.coordinator.log()] {
        assert_mentions(told, &["matched", "did you mean `stock`"]);
    }
    assert_eq!(site.call("", "", json!({ "chnged": ["stock"] })).0, 400);
    site.assert_rests_after(1);
}

#[test]
fn the_trigger_token_reads_and_cannot_apply() {
    let site = Site::start();
    let status = |path: &str, token: &str| {
        let request = http().get(format!("{}/api/v1/{path}", site.coordinator.url));
        request.header("authorization", format!("Bearer {token}")).call().unwrap().status().as_u16()
    };
    let token = site.trigger_token();
    assert_eq!(
        [status("triggers", &token), status("runs", &token), status("triggers", "x")],
        [200, 200, 401]
    );
    let mut apply = site.world.command("apply");
    site.write(&shop(""));
    site.world.start_command(apply.env("INSITU_TOKEN", token)).finish().exits(2);
}

#[test]
fn a_caller_gets_no_pass_for_a_version_that_was_never_tested() {
    let site = Site::start();
    site.puppet.set("/stock/version", 200, "1");
    let at = |version: u32| shop(&format!("version: {version}, watch: {{ version: /version }}"));
    site.apply(&at(1), 0);
    let asking =
        |name: &str, version: &str| json!({ "changed": [name], "versions": { name: version } });
    assert_eq!(site.call("?wait=true", "", asking("mail", "7")).0, 422);

    std::thread::scope(|threads| {
        let overtaken = threads.spawn(|| site.call("?wait=true", "", asking("stock", "7")));
        site.wait_for_note("reports version 1, not 7");
        assert_eq!(site.call("?wait=true", "", asking("stock", "1")).0, 200);
        let (status, answer) = overtaken.join().unwrap();
        assert_eq!(status, 412);
        assert_mentions(answer, &["version 7 of stock was not tested"]);
    });

    site.world.system(at(2).replace("$URL", &site.puppet.url));
    let overtaken = site.world.start("apply --wait");
    site.wait_for_note("reports version 1, not 2");
    site.apply(&at(1), 0);
    assert_mentions(overtaken.finish().exits(4).stderr, &["version 2 of stock was not tested"]);
}
