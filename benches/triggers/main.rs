//! How soon a change starts its run, and whether a flood loses any: `cargo bench --bench triggers`.

#![allow(clippy::unwrap_used)]

#[path = "../../tests/support/mod.rs"]
mod support;

use std::{
    collections::HashSet,
    fs,
    time::{Duration, Instant, SystemTime},
};

use serde_json::json;
use support::{Site, Sleeper, http, shop, wait_until};

const WINDOW_MS: i64 = 200;
const FLOOD: usize = 1000;
const CALLERS: usize = 20;

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// `change` makes one change, and tells when that was.
fn delay(what: &str, site: &Site, watch: &str, rounds: u32, mut change: impl FnMut(u32) -> i64) {
    site.apply(&format!("{}merge_window: {WINDOW_MS}ms", shop(watch)), 0);
    site.wait_for_baselines(1);
    let (mut to_run, mut to_request) = (Vec::new(), Vec::new());
    for round in 0..rounds {
        let heard = site.puppet.heard("/stock/check").len();
        let due = change(round) + WINDOW_MS;
        while site.puppet.heard("/stock/check").len() == heard {
            assert!(now_ms() < due + 60_000, "no run came");
            std::thread::sleep(Duration::from_micros(500));
        }
        to_request.push(now_ms() - due);
        to_run.push(site.run(round + 2)["started_at"].as_i64().unwrap() - due);
    }
    for (end, mut times) in [("run's start", to_run), ("test's request", to_request)] {
        times.sort_unstable();
        let (median, most) = (times[times.len() / 2], times[times.len() - 1]);
        println!("{what} to the {end}, beyond the window: median {median} ms, at most {most} ms");
    }
}

fn file(what: &str, size: usize, rounds: u32) {
    let site = Site::start();
    site.world.write("program", "");
    delay(what, &site, "watch: { files: program }", rounds, |round| {
        let next = site.world.write("next", vec![round as u8; size]);
        fs::File::open(&next).unwrap().sync_all().unwrap();
        let changed = now_ms();
        fs::rename(next, site.world.path("program")).unwrap();
        changed
    });
}

fn container() {
    let site = Site::start();
    let image = Sleeper::new(&site.world);
    image.docker("run -d --network none --name NAME NAME:1");
    delay(
        "a new container",
        &site,
        &format!("watch: {{ container: {} }}", image.name),
        15,
        |round| {
            image.docker("rm -f NAME");
            image.docker(&format!("run -d --network none --name NAME -e ROUND={round} NAME:1"));
            let mut inspect = std::process::Command::new("docker");
            let inspected =
                inspect.args(["inspect", "-f", "{{.State.StartedAt}}", &image.name]).output();
            let started = String::from_utf8(inspected.unwrap().stdout).unwrap();
            let started = humantime::parse_rfc3339(started.trim()).unwrap();
            started.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() as i64
        },
    );
}

fn flood() {
    let site = Site::start();
    let each = |line: &dyn Fn(usize) -> String| (0..FLOOD).map(line).collect::<String>();
    let components = each(&|n| format!("  c{n}: {{ address: $URL/c{n} }}\n"));
    let tests = each(&|n| format!("  t{n}: {{ covers: c{n}, steps: {{ http: /check }} }}\n"));
    site.apply(
        &format!("merge_window: {WINDOW_MS}ms\ncomponents:\n{components}tests:\n{tests}"),
        0,
    );
    let url = format!("{}/api/v1/triggers", site.coordinator.url);
    let bearer = format!("Bearer {}", site.trigger_token());
    let call = |caller: usize| {
        let client = http();
        for n in (caller..FLOOD).step_by(CALLERS) {
            let request = client.post(&url).header("authorization", &bearer);
            let body = json!({ "changed": [format!("c{n}")] }).to_string();
            let mut reply =
                request.header("idempotency-key", format!("key-{n}")).send(body).unwrap();
            assert_eq!(reply.status(), 202);
            reply.body_mut().read_to_vec().unwrap();
        }
    };
    let began = Instant::now();
    std::thread::scope(|scope| {
        (0..CALLERS).for_each(|caller| drop(scope.spawn(move || call(caller))))
    });
    let took = began.elapsed();
    wait_until("the last trigger", || site.get("triggers?limit=1")[0]["fate"] == "merged");
    site.world.insitu("apply --wait").exits(0);
    let runs = site.get("runs?limit=1000");
    let runs = runs.as_array().unwrap();
    let changed: HashSet<_> =
        runs.iter().flat_map(|run| run["changed"].as_array().unwrap()).collect();
    let once = (0..FLOOD).filter(|n| site.puppet.heard(&format!("/c{n}/check")).len() == 2).count();
    println!(
        "{FLOOD} triggers stored in {took:.2?}: {} components in {} run(s), {once} retested exactly once",
        changed.len(),
        runs.len() - 1
    );
    assert_eq!((changed.len(), once), (FLOOD, FLOOD));
}

fn main() {
    file("a 1 KiB file", 1 << 10, 30);
    file("a 50 MiB file", 50 << 20, 10);
    flood();
    container();
}
