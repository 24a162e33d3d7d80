//! Webhooks and `on_fail`.

use std::fs;

use serde_json::{Value, json};
use sqlx::{ConnectOptions, sqlite::SqliteConnectOptions};

use crate::support::{Puppet, Site, World, assert_mentions, shop, wait_for, wait_until};

/// Waits until none is pending.
pub(super) fn notifications(site: &Site, run: u32, count: usize) -> Value {
    wait_for("notifications", || {
        let all = site.run(run)["trigger"]["notifications"].clone();
        let ended = all.as_array()?.iter().filter(|one| one["state"] != "pending").count();
        (ended == count).then_some(all)
    })
}

#[test]
fn a_webhook_is_tried_again_after_a_refusal_and_a_crash() {
    let mut site = Site::start();
    site.puppet.set("/hook", 503, "");
    site.puppet.set("/gone", 404, "");
    site.puppet.set("/mail/check", 200, "<!channel>");
    let notify = "notify: [$URL/hook, $URL/gone, { url: $URL/never, on: pass }]";
    let expect = "mail, steps: { expect: { body: fine }, http";
    site.apply(&(shop("").replace("mail, steps: { http", expect) + notify), 1);
    notifications(&site, 1, 1);
    wait_until("an attempt", || {
        site.run(1)["trigger"]["notifications"][0]["attempts"][0].is_object()
    });

    site.coordinator.kill();
    site.puppet.set("/hook", 200, "");
    site.coordinator = site.world.coordinator();
    let all = notifications(&site, 1, 2);
    let attempts = all[0]["attempts"].as_array().unwrap();
    assert_eq!([&all[0]["state"], &all[1]["state"]], ["done", "failed"]);
    assert_eq!(attempts[0]["result"], "503 Service Unavailable");
    assert_eq!(attempts.last().unwrap()["result"], "200 OK");
    assert_eq!(["/gone", "/never"].map(|path| site.puppet.heard(path).len()), [1, 0]);

    let body: Value = serde_json::from_str(&site.puppet.heard("/hook")[0]).unwrap();
    assert_eq!(body["verdict"], "fail");
    assert_mentions(&body["text"], &["run 1 ended with fail", "mail-works", "&lt;!channel&gt;"]);
}

#[test]
fn the_pauses_of_a_webhook_go_on_doubling_after_a_restart() {
    let mut site = Site::start();
    site.puppet.set("/hook", 503, "");
    site.apply(&(shop("") + "notify: $URL/hook"), 0);
    let times = |site: &Site, count| {
        wait_for("attempts", || {
            let run = site.run(1);
            let attempts = run["trigger"]["notifications"][0]["attempts"].as_array()?;
            attempts
                .iter()
                .map(|attempt| attempt["at"].as_u64())
                .collect::<Option<Vec<_>>>()
                .filter(|times| times.len() >= count)
        })
    };
    times(&site, 2);
    site.coordinator.kill();
    site.coordinator = site.world.coordinator();
    let times = times(&site, 4);
    for (pair, pause) in times.windows(2).zip([500, 1000, 2000]) {
        assert!(pair[1] - pair[0] >= pause, "{times:?}");
    }
}

#[test]
fn a_secret_in_a_webhook_url_is_used_and_never_stored() {
    const SECRET: &str = "T01/B02/hushhush";
    let site = Site::start_with(World::storing_in(None), &[("HOOK", SECRET)]);
    site.apply(&(shop("") + "notify: ['$URL/{{ secret.HOOK }}', '{{ secret.UNSET }}']"), 0);
    let all = notifications(&site, 1, 2);
    assert_eq!(site.puppet.heard(&format!("/{SECRET}")).len(), 1);
    assert_mentions(&all[1], &["failed", "set UNSET"]);
    let stored = fs::read_dir(site.world.path("home/history")).unwrap();
    let stored =
        stored.map(|file| String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).into());
    assert!(!stored.chain([site.coordinator.log()]).any(|text: String| text.contains("hushhush")));
}

#[test]
fn no_webhook_gets_the_stores_password() {
    let site = Site::start_with(World::new(), &[("PGPASSWORD", "hushhush")]);
    site.apply(&(shop("") + "notify: '$URL/{{ secret.PGPASSWORD }}'"), 0);
    assert_mentions(&notifications(&site, 1, 1)[0], &["failed", "insitu's own"]);
    assert!(site.puppet.heard("/hushhush").is_empty());
}

#[test]
fn on_fail_is_tried_again_before_an_embedded_apply_ends() {
    let (world, puppet) = (World::new(), Puppet::start());
    let on_fail = "on_fail: { command: [sh, -c, 'echo $INSITU_RUN $INSITU_CHANGED >> calls; test $(wc -l < calls) = 2'] }";
    let apply = |version: u32, exit: i32| {
        world.system((shop(&format!("version: {version}")) + on_fail).replace("$URL", &puppet.url));
        world.insitu("apply --json").exits(exit).json()
    };
    apply(1, 0);
    puppet.set("/stock/check", 500, "");
    let rollback = &apply(2, 1)["trigger"]["notifications"][0];
    assert_eq!(world.read("calls"), "2 stock\n2 stock\n");
    assert_mentions(rollback, &["on_fail", "done", "exited with code 1", "exited with code 0"]);
}

#[test]
fn a_rollback_that_does_not_help_is_not_rolled_back() {
    let site = Site::start();
    site.world.write("stock.conf", "good");
    let on_fail = "on_fail: { command: [sh, -c, 'echo >> calls; echo $INSITU_RUN > next; mv next stock.conf'] }";
    site.apply(&(shop("watch: { files: stock.conf }") + on_fail), 0);
    site.wait_for_baselines(1);
    site.puppet.set("/stock/check", 500, "");
    fs::rename(site.world.write("bad", "bad"), site.world.path("stock.conf")).unwrap();
    assert_eq!(notifications(&site, 2, 1)[0]["state"], "done");
    assert_eq!(notifications(&site, 3, 1)[0]["state"], "skipped");
    assert_eq!(
        (site.world.read("calls"), &site.run(3)["changed"]),
        ("\n".into(), &json!(["stock"]))
    );
}

#[test]
fn a_store_that_fails_after_the_run_loses_no_webhook_and_no_rollback() {
    let mut site = Site::start_with(World::storing_in(None), &[]);
    let store = SqliteConnectOptions::new().filename(site.world.path("home/history/history.db"));
    let execute = |statement: &'static str| {
        let executing = async { sqlx::query(statement).execute(&mut store.connect().await?).await };
        tokio::runtime::Runtime::new().unwrap().block_on(executing).unwrap();
    };
    execute(
        "CREATE TRIGGER full BEFORE INSERT ON standings BEGIN SELECT RAISE(FAIL, 'no room'); END",
    );
    site.puppet.set("/mail/check", 500, "");
    site.apply(
        &(shop("") + "notify: $URL/hook\non_fail: { command: [sh, -c, 'echo >> calls'] }"),
        1,
    );
    site.coordinator.wait_for_line("no room");
    execute("DROP TRIGGER full");
    notifications(&site, 1, 2);
    assert_eq!((site.puppet.heard("/hook").len(), site.world.read("calls")), (1, "\n".into()));
}
