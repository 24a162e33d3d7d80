//! Agents watch Docker containers.

use serde_json::json;
use sqlx::{ConnectOptions, sqlite::SqliteConnectOptions};

use super::crashes::{ON_FAIL, assert_rolled_back};
use crate::support::{Site, Sleeper, World, assert_mentions, shop, tests_of, wait_until};

const RUN: &str = "run -d --network none";

#[test]
#[ignore = "needs Docker"]
fn a_new_image_or_environment_is_a_change_and_a_restart_is_none() {
    let site = Site::start();
    let image = Sleeper::new(&site.world);
    image.docker(&format!("{RUN} --name NAME -e LEVEL=1 NAME:1"));
    site.apply(&shop(&format!("watch: {{ container: {} }}", image.name)), 0);
    site.wait_for_baselines(1);
    let recreate = |options: &str| {
        image.docker("rm -f NAME");
        image.docker(&format!("{RUN} --name NAME {options}"));
    };

    image.docker("restart -t 0 NAME");
    recreate("-e LEVEL=1 NAME:1");
    recreate("-e LEVEL=2 NAME:1");
    let run = site.run(2);
    assert_eq!(tests_of(&run), ["shop-works", "stock-works"]);
    assert_eq!(run["trigger"]["merged"], 1);
    assert_mentions(&run["trigger"], &["configuration changed"]);

    image.build(&site.world, "2");
    recreate("-e LEVEL=2 NAME:2");
    let change = json!([{ "name": "stock", "what": "the container's image changed" }]);
    assert_eq!(site.run(3)["trigger"]["changes"], change);
    site.assert_rests_after(3);
}

#[test]
#[ignore = "needs Docker"]
fn a_compose_service_is_tested_once_its_old_containers_are_gone() {
    let site = Site::start();
    let image = Sleeper::new(&site.world);
    let start = |name: &str, level: u32| {
        let labels = "-l com.docker.compose.project=NAME -l com.docker.compose.service=stock";
        image.docker(&format!("{RUN} {labels} --name NAME-{name} -e LEVEL={level} NAME:1"));
    };
    start("a", 1);
    let watch = format!("watch: {{ compose: {{ project: {}, service: stock }} }}", image.name);
    site.apply(&(shop(&watch) + "merge_window: 500ms"), 0);
    site.wait_for_baselines(1);

    start("replica", 1);
    start("new", 2);
    site.wait_for_note("old and new containers run side by side");
    image.docker("rm -f NAME-a NAME-replica");
    assert_eq!(tests_of(&site.run(2)), ["shop-works", "stock-works"]);
    site.assert_rests_after(2);
}

/// A site that has passed, and watches a running container.
fn watching(options: &str, top: &str) -> (Site, Sleeper) {
    let site = Site::start_with(World::storing_in(None), &[]);
    let image = Sleeper::new(&site.world);
    image.docker(&format!("{RUN} --name NAME {options} NAME:1"));
    site.apply(&(shop(&format!("watch: {{ container: {} }}", image.name)) + top), 0);
    site.wait_for_baselines(1);
    (site, image)
}

#[test]
#[ignore = "needs Docker"]
fn another_mount_or_limit_is_a_change() {
    let (site, image) = watching("--mount type=tmpfs,dst=/a --mount type=tmpfs,dst=/b", "");
    let recreate = |options: &str| {
        image.docker("rm -f NAME");
        image.docker(&format!("{RUN} --name NAME {options} NAME:1"));
    };
    recreate("--mount type=tmpfs,dst=/b --mount type=tmpfs,dst=/a");
    recreate("--mount type=tmpfs,dst=/a --mount type=tmpfs,dst=/c");
    let change = |part: &str| json!([{ "name": "stock", "what": format!("the container's {part} changed") }]);
    assert_eq!(site.run(2)["trigger"]["changes"], change("mounts"));
    assert_eq!(site.run(2)["trigger"]["merged"], 1);
    image.docker("update --memory 64m --memory-swap 64m NAME");
    assert_mentions(&site.run(3)["trigger"], &["configuration changed"]);
    image.docker("update --pids-limit 50 NAME");
    assert_eq!(site.run(4)["trigger"]["changes"], change("limits"));
    site.assert_rests_after(4);
}

#[test]
#[ignore = "needs Docker"]
fn the_digests_of_an_earlier_release_are_no_change() {
    let (mut site, image) = watching("--mount type=tmpfs,dst=/a --pids-limit 40", "");
    site.assert_rests_after(1);
    site.coordinator.kill();
    let store = SqliteConnectOptions::new().filename(site.world.path("home/history/history.db"));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let count = |statement: &'static str| {
        let rows = async { sqlx::query(statement).fetch_all(&mut store.connect().await?).await };
        runtime.block_on(rows).unwrap().len()
    };
    // Release 0.1.0 stored only the image and the configuration.
    let as_released = r#"UPDATE sights SET parts =
        json_remove(parts, '$."the container''s mounts"', '$."the container''s limits"') RETURNING 1"#;
    let with_mounts = "SELECT 1 FROM sights WHERE parts LIKE '%mounts%'";
    assert_eq!([count(as_released), count(with_mounts)], [1, 0]);

    site.coordinator = site.world.coordinator();
    wait_until("the new baseline", || count(with_mounts) == 1);
    site.assert_rests_after(1);
    image.docker("update --pids-limit 50 NAME");
    assert_mentions(&site.run(2)["trigger"], &["limits changed"]);
}

#[test]
#[ignore = "needs Docker"]
fn a_container_that_exits_or_restarts_in_a_loop_is_rolled_back_and_one_that_is_stopped_is_not() {
    let (site, image) = watching("", &format!("{ON_FAIL}ready_within: 2s\nmerge_window: 500ms"));
    let mut id = 2;
    for (crashing, why) in [
        ("NAME:1 /bin/sleep wrong", "exited with code 1"),
        ("--restart always NAME:1 /bin/sleep wrong", "restarts in a loop"),
        ("--rm NAME:1 /bin/sleep wrong", "was removed"),
    ] {
        image.docker("rm -f NAME");
        image.docker(&format!("{RUN} --name NAME {crashing}"));
        // A run may pass in the moment before the container ends.
        id += u32::from(site.run(id)["verdict"] == "pass");
        assert_rolled_back(&site, id, why);
        image.docker("rm -f NAME");
        image.docker(&format!("{RUN} --name NAME NAME:1"));
        assert_eq!(site.run(id + 1)["verdict"], "pass");
        id += 2;
    }

    // Only a call makes a run of a container that was stopped on purpose.
    image.docker("stop -t 0 NAME");
    site.call("", "", json!({ "changed": ["stock"] }));
    let run = assert_rolled_back(&site, id, "exited with code 137");
    assert_eq!(run["trigger"]["sources"], json!(["http"]));
}

#[test]
#[ignore = "needs Docker"]
fn an_agent_notices_a_memory_limit_that_is_set_while_it_runs() {
    let mut world = World::new();
    let coordinator = world.coordinator();
    let image = Sleeper::new(&world);
    let (home, binary) = (world.path("home"), crate::support::binary());
    let (home, binary, url) = (home.display(), binary.display(), &coordinator.url);
    image.docker(&format!(
        "run -d --name NAME --network host -v /lib:/lib:ro -v {binary}:/insitu:ro
         -v {home}/coordinator:/state/coordinator:ro -e INSITU_HOME=/state -e INSITU_COORDINATOR={url}
         NAME:1 /insitu agent --name boxed"
    ));
    let total = || world.insitu("nodes --json").exits(0).json()[0]["total"]["memory"].as_u64();
    wait_until("the agent", || total().is_some_and(|bytes| bytes > 256 << 20));
    image.docker("update --memory 256m --memory-swap 256m NAME");
    wait_until("the limit", || total() == Some(256 << 20));
}
