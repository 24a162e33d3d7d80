//! Duplicates of each kind, with real software as the system under test.

#[path = "../../isolation/tests/fixtures/mod.rs"]
mod fixtures;

use std::{fs, net::TcpListener, process::Command};

use fixtures::Image;

use crate::support::*;

fn run(world: &World, code: i32) -> Ran {
    let ran = world.insitu("run --json").exits(code);
    assert_eq!(fs::read_dir(world.path("home/trials")).into_iter().flatten().count(), 0);
    ran
}

/// etcd's HTTP interface dials its own port, so it cannot be given port 0.
pub fn live_etcd(world: &World) -> Daemon {
    let mut url = String::new();
    let mut etcd: Option<Daemon> = None;
    wait_until("etcd", || {
        if etcd.as_ref().is_none_or(|etcd| etcd.log().contains("address already in use")) {
            url = format!(
                "http://{}",
                TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
            );
            let mut command = Command::new("etcd");
            command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
            command.args(["--listen-peer-urls", "http://127.0.0.1:0"]).current_dir(world.path(""));
            etcd = Some(world.daemon("etcd", &mut command));
        }
        http().get(format!("{url}/health")).call().is_ok_and(|reply| reply.status() == 200)
    });
    let mut etcd = etcd.unwrap();
    etcd.url = url;
    etcd
}

#[test]
#[ignore = "needs etcd"]
fn a_write_to_a_copy_of_etcd_is_not_in_the_live_one() {
    let world = World::new();
    let etcd = live_etcd(&world);
    let call = |method, body| post(&format!("{}/v3/kv/{method}", etcd.url), body).1;
    // In base64, the keys are `live` and `test`.
    call("put", r#"{"key": "bGl2ZQ==", "value": "MQ=="}"#);
    world.system(
        r#"
name: store
components:
  etcd:
    address: $ETCD
    ready: /health
    duplicate:
      command: [etcd, --listen-client-urls, "{{ address }}", --advertise-client-urls, "{{ address }}",
                --listen-peer-urls, "http://{{ host }}:{{ port.peer }}"]
tests:
  keeps-a-key:
    covers: etcd
    timeout: 60s
    steps:
      - http: { method: POST, path: /v3/kv/put, json: { key: dGVzdA==, value: Mg== } }
      - http: { method: POST, path: /v3/kv/range, json: { key: AA==, range_end: AA== } }
        expect: { json: { $.count: "1", "$.kvs[0].value": Mg== } }
"#
        .replace("$ETCD", &etcd.url),
    );
    assert_eq!(run(&world, 0).test("keeps-a-key")["isolation"]["etcd"], "duplicate");
    let everything = call("range", r#"{"key": "AA==", "range_end": "AA=="}"#);
    assert!(everything.contains("bGl2ZQ==") && !everything.contains("dGVzdA=="), "{everything}");
}

#[test]
#[ignore = "needs docker and redis-server"]
fn a_container_is_duplicated_with_its_redis() {
    let (world, image) = (World::new(), Image::build());
    let (_, cache) = image.run(&[], &["/bin/redis-server", "--protected-mode", "no"]);
    let (container, shop) = image.run(&["--env", &format!("REDIS={cache}:6379")], &[]);
    let stock = format!("http://{shop}:8000/shelf/stock");
    wait_until("the shop", || {
        http().put(&stock).send("7").is_ok_and(|reply| reply.status() == 200)
    });
    let yaml = r#"
name: shop
components:
  shop:
    address: http://$SHOP:8000
    ready: /health
    stores: cache
    duplicate:
      docker: { container: "$CONTAINER" }
      env: { REDIS: "{{ host.cache }}:{{ port.cache }}" }
      needs: { cpu: 100m, memory: 32Mi }
  cache:
    address: redis://$CACHE
    duplicate:
      docker: { image: $IMAGE, port: 6379, command: [/bin/redis-server, --protected-mode, no] }
      seed: [redis-cli, -p, "{{ port }}", set, stock, seeded]
tests:
  sells-out:
    covers: [shop, cache]
    timeout: 60s
    steps:
      - http: { path: /shelf/stock }
        expect: { body: seeded }
      - http: { method: PUT, path: /shelf/stock, body: none }
      - http: { path: /shelf/stock }
        expect: { body: none }
"#;
    let yaml = yaml.replace("$SHOP", &shop).replace("$CACHE", &cache);
    world.system(yaml.replace("$CONTAINER", &container).replace("$IMAGE", &image.name));
    assert_eq!(run(&world, 0).test("sells-out")["isolation"]["cache"], "duplicate");
    assert_eq!(get(&stock).1, "7");
    assert_eq!(image.containers().len(), 2);
}

/// A live notes service, and a system in which it has this duplicate and this one test.
fn with_copy(world: &World, duplicate: &str, test: &str) -> Daemon {
    let live = world.notes("app", "");
    let yaml = format!(
        "name: copies
components:
  app: {{ address: $LIVE, ready: /health, duplicate: {{ {duplicate} }} }}
tests:
  writes: {{ covers: app, timeout: 60s, {test} }}"
    );
    world.system(
        yaml.replace("$LIVE", &live.url).replace("$PORT", live.url.rsplit(':').next().unwrap()),
    );
    live
}

const COPY: &str = "command: [$NOTES, --port, '{{ port }}']";
const WRITE: &str = "steps: [{ http: { method: POST, path: /notes, body: test } }]";

#[test]
fn a_test_asserts_on_what_a_stub_received() {
    let world = World::new();
    let pager = world.notes("pager", "");
    let app = world.notes("app", &format!("--calls {}", pager.url));
    let traffic = Traffic::start(&app.url);
    let yaml = r#"
name: paging
components:
  app:
    address: $APP
    calls: pager
    duplicate: { command: [$NOTES, --port, "{{ port }}", --calls, "{{ address.pager }}"] }
  pager:
    address: $PAGER
    duplicate: { stub: [{ method: POST, path: /notes, status: 202, json: { chain: [stub] } }] }
tests:
  pages:
    covers: [app, pager]
    timeout: 60s
    steps:
      - http: { method: POST, path: /notes, json: { patient: 7 } }
        expect: { json: { "$.chain[1]": stub } }
      - at: pager
        http: { path: /_insitu/requests }
        expect: { json: { "$[0].json.patient": $EXPECTED } }
"#;
    let yaml = yaml.replace("$APP", &app.url).replace("$PAGER", &pager.url);
    world.system(yaml.replace("$EXPECTED", "7"));
    run(&world, 0);
    world.system(yaml.replace("$EXPECTED", "8"));
    assert_mentions(run(&world, 1).stdout, &["$[0].json.patient"]);
    traffic.assert_unharmed(&[&app.url, &pager.url]);
}

#[test]
fn a_seed_that_travels_fills_the_copy() {
    let world = World::new();
    world.write("seed/fill.sh", "echo \"$1\" > notes.txt");
    let duplicate = format!("{COPY}, files: seed/, seed: [sh, seed/fill.sh, seeded]");
    let steps = "steps: [{ http: { method: POST, path: /notes, body: test } },
      { http: { path: /notes }, expect: { json: { $: [seeded, test] } } }]";
    let live = with_copy(&world, &duplicate, steps);
    run(&world, 0);
    assert!(notes_at(&live.url).is_empty() && !world.path("notes.txt").exists());
}

#[test]
fn a_copy_that_calls_a_live_address_is_refused() {
    let world = World::new();
    let duplicate = "command: [$NOTES, --port, '{{ port }}', --calls, 'http://localhost:$PORT']";
    let live = with_copy(&world, duplicate, WRITE);
    assert_mentions(&run(&world, 3).test("writes")["reason"], &["refused", live.authority()]);
    assert!(notes_at(&live.url).is_empty());
}

#[test]
fn a_copy_that_cannot_start_is_an_error_that_keeps_its_secret() {
    let world = World::new();
    let duplicate = "command: [sh, -c, 'echo \"bad key $KEY\"; exit 2', '{{ port }}'], \
                     env: { KEY: '{{ secret.KEY }}' }";
    let _live = with_copy(&world, duplicate, WRITE);
    let key = world.write("key", "open-sesame\n");
    let ran =
        world.start_command(world.command("run --json").env("KEY_FILE", key)).finish().exits(4);
    assert_mentions(&ran.test("writes")["reason"], &["exited with code 2", "bad key ***"]);
}

/// `dd` fills its buffer, then blocks on a pipe that nobody reads.
const HOG: &str = "dd if=/dev/zero bs=300M count=1 | sleep 600";

#[test]
fn a_tester_over_its_memory_is_ended() {
    let world = World::new();
    let marker = world.marker();
    let test = format!(
        "needs: {{ memory: 32Mi }}, steps: [{{ exec: {{ command: [sh, -c, '{HOG}', {marker}] }} }}]"
    );
    let _live = with_copy(&world, COPY, &test);
    assert_mentions(&run(&world, 4).test("writes")["reason"], &["memory"]);
    assert_eq!(world.processes_naming(&marker), [""; 0]);
}

#[test]
fn a_copy_over_its_memory_is_ended() {
    let world = World::new();
    let script = format!("\"$@\" & until [ -s notes.txt ]; do sleep 0.05; done; {HOG}");
    let duplicate = format!(
        "command: [sh, -c, '{script}', {}, $NOTES, --port, '{{{{ port }}}}'], needs: {{ memory: 64Mi }}",
        world.marker()
    );
    // The second write would take longer than the test may.
    let steps = "steps: [{ http: { method: POST, path: /notes, body: grow } },
      { http: { method: POST, path: '/notes?delay_ms=600000', body: test } }]";
    let _live = with_copy(&world, &duplicate, steps);
    assert_mentions(
        &run(&world, 3).test("writes")["reason"],
        &["the copy of `app`", "memory limit"],
    );
    assert_eq!(world.processes_naming(&world.marker()), [""; 0]);
}

#[test]
fn mistakes_in_a_duplicate_are_found_when_the_file_is_read() {
    for (duplicate, remedy) in [
        ("command: [serve]", "put {{ port }} in"),
        ("command: [serve, '{{ prot }}']", "did you mean `port`?"),
        ("command: [serve, '{{ port }}', '{{ address.db }}']", "does not depend on `db`"),
        ("docker: { image: a, container: b }", "either `image` or `container`"),
        ("stub: [{ status: 99 }]", "use 200 to 599"),
        ("stub: [{ path: send }]", "write one like /send"),
    ] {
        let world = World::new();
        let _live = with_copy(&world, duplicate, WRITE);
        assert_mentions(world.insitu("plan").exits(2).stderr, &["insitu.yaml:3", remedy]);
    }
}

#[test]
#[ignore = "needs root, docker and redis-server"]
fn a_branch_runs_on_the_programs_of_its_stores_container() {
    let (world, image) = (World::new(), Image::build());
    let (_, host) = image.run(&[], &["/bin/redis-server", "--protected-mode", "no", "--save", ""]);
    let live = |words: &[&str]| {
        Command::new("redis-cli").args(["-h", &host]).args(words).output().unwrap()
    };
    wait_until("Redis", || live(&["set", "beds", "7"]).stdout == b"OK\n");
    world.system(format!(
        "components: {{ cache: {{ address: 'redis://{host}', duplicate: branch }} }}
tests: {{ writes: {{ covers: cache, steps: {{ exec: {{ command: [/usr/bin/redis-cli, -h, {host}, incr, beds] }}, expect: {{ stdout: \"8\\n\" }} }} }} }}"
    ));
    world.start_command(world.command("run").env("PATH", "/nowhere")).finish().exits(0);
    assert_eq!(live(&["get", "beds"]).stdout, b"7\n");
}
