//! Agents watch Docker containers.

use serde_json::json;

use crate::support::{Site, Sleeper, assert_mentions, shop, tests_of};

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
