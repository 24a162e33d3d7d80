//! Agents watch files and versions.

use std::{fs, os::unix::fs::symlink};

use serde_json::json;

use crate::support::{Site, assert_mentions, shop, tests_of};

/// Whole, so that a watch cannot see it half written.
fn replace(site: &Site, name: &str, content: &str) {
    fs::rename(site.world.write("next", content), site.world.path(name)).unwrap();
}

#[test]
fn files_are_watched_by_content() {
    let site = Site::start();
    site.world.write("stock.conf", "a");
    site.world.write("releases/1/lib/code", "1");
    site.world.write("releases/2/lib/code", "2");
    site.world.write("mail.conf", "a");
    symlink("releases/1", site.world.path("current")).unwrap();
    let yaml = shop("watch: { files: [stock.conf, current/lib] }")
        .replace("$URL/mail", "$URL/mail, watch: { files: mail.conf }");
    site.apply(&yaml, 0);
    site.wait_for_baselines(3);

    replace(&site, "stock.conf", "b");
    let run = site.run(2);
    assert_eq!(tests_of(&run), ["shop-works", "stock-works"]);
    assert_mentions(&run["trigger"], &["files", "here", "stock.conf changed"]);

    replace(&site, "stock.conf", "b");
    replace(&site, "mail.conf", "b");
    assert_eq!(tests_of(&site.run(3)), ["mail-works"]);

    replace(&site, "releases/1/lib/plugin", "new");
    assert_eq!(site.run(4)["changed"], json!(["stock"]));

    symlink("releases/2", site.world.path("next")).unwrap();
    fs::rename(site.world.path("next"), site.world.path("current")).unwrap();
    assert_mentions(&site.run(5)["trigger"], &["current/lib changed"]);
    site.assert_rests_after(5);
}

#[test]
fn a_change_made_while_the_agent_or_the_coordinator_was_down_is_noticed() {
    let mut site = Site::start();
    site.world.write("stock.conf", "a");
    site.apply(&shop("watch: { files: stock.conf }"), 0);
    site.wait_for_baselines(1);

    site.agent.kill();
    site.world.write("stock.conf", "b");
    site.agent = site.world.agent("here", "");
    assert_eq!(site.run(2)["changed"], json!(["stock"]));
    site.assert_rests_after(2);

    site.coordinator.kill();
    replace(&site, "stock.conf", "c");
    site.coordinator = site.world.coordinator();
    assert_eq!(site.run(3)["changed"], json!(["stock"]));
    site.assert_rests_after(3);
}

#[test]
fn a_new_version_is_a_change_and_an_outage_is_none() {
    let mut site = Site::start();
    let answer =
        |version: &str, uptime: u32| json!({ "build": version, "uptime": uptime }).to_string();
    site.puppet.set("/stock/about", 200, &answer("1.9", 1));
    site.apply(&shop("watch: { version: { path: /about, json: $.build, every: 50ms } }"), 0);
    site.wait_for_baselines(1);

    site.puppet.set("/stock/about", 503, "");
    site.agent.wait_for_line("no version");
    site.puppet.set("/stock/about", 200, &answer("1.9", 2));
    let asked = site.puppet.heard("/stock/about").len();
    crate::support::wait_until("more polls", || {
        site.puppet.heard("/stock/about").len() > asked + 1
    });
    site.assert_rests_after(1);

    site.puppet.set("/stock/about", 200, &answer("1.10", 3));
    let run = site.run(2);
    assert_eq!(tests_of(&run), ["shop-works", "stock-works"]);
    assert_mentions(&run["trigger"], &["version 1.9 → 1.10"]);
    site.assert_rests_after(2);
}
