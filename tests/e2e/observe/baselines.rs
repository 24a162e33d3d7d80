//! `observe`.

use std::process::Command;

use insitu_proto::{Credentials, Link, v1::Empty};
use serde_json::json;

use super::{
    run_with_traffic,
    shop::{Customers, Shop},
    stored,
};
use crate::support::{
    Api, World, assert_mentions, free_port, http, postgres::Postgres, wait_until,
};

const ROUTE: &str = "GET /users/{id}/orders/{id}";

fn browse<const N: usize>(gates: [&str; N]) -> Customers {
    let gates = gates.map(String::from);
    Customers::start(move || {
        let (client, gates) = (http(), gates.clone());
        move |n| {
            let url = format!(
                "{}/users/ann{}@example.org/orders/77{n}?key=hush",
                gates[n as usize % N],
                n % 5
            );
            client.get(url).call().unwrap().body_mut().read_to_vec().unwrap();
        }
    })
}

#[test]
fn a_plain_run_records_a_baseline_and_later_ones_are_judged_by_it() {
    let (world, shop) = (World::new(), Shop::start());
    let gate = world.gate("shop", &shop.url);
    world.system(format!("components: {{ shop: {{ address: {}, observe: 1s }} }}", gate.url));
    assert_eq!(world.insitu("check --json").exits(0).json()["untested"], json!([]));
    assert_mentions(
        world.insitu("plan --changed shop").stdout,
        &["record a first baseline", "cannot pass"],
    );
    let customers = browse([&gate.url]);
    let run = |options: &str| run_with_traffic(&world, &format!("run --changed shop {options}"));
    assert_mentions(run("").exits(3).stdout, &["no baseline", "no test covers shop"]);
    for format in ["", "--markdown"] {
        let plan = world.insitu(&format!("plan --changed shop {format}")).exits(0).stdout;
        assert!(
            plan.contains("compares its traffic with") && !plan.contains("cannot pass"),
            "{plan}"
        );
    }
    let passed = run("--json").exits(0).json();
    assert_eq!(passed["observations"][0]["evidence"], json!({ "shop": "live" }));
    assert_eq!(passed["untested"], json!([]));

    shop.set_fault("lost");
    let failed = run("--junit junit.xml --report run.html").exits(1).stdout;
    assert_mentions(&failed, &["The failures point to: shop", "insitu clear shop --baseline"]);
    for report in [failed, world.read("junit.xml"), world.read("run.html")] {
        assert_mentions(report, &[ROUTE, "$.currency is lost", "present in 100%", "present in 0%"]);
    }
    assert_mentions(run("--markdown").exits(1).stdout, &["| fail | observe shop |", ROUTE]);
    assert_mentions(world.insitu("clear shop --baseline").exits(0).stdout, &["Forgot"]);
    world.insitu("clear shpo --baseline").exits(2);
    run("").exits(3);
    run("").exits(0);

    drop(customers);
    let quiet = world.insitu("run --changed shop --json").exits(3).json();
    assert_eq!(quiet["untested"], json!(["shop"]));
    assert_mentions(&quiet["reason"], &["too little traffic"]);
    let stored = stored(&world);
    assert!(stored.contains("currency"));
    for value in ["example.org", "ann1", "hush", "EUR", "orders/77"] {
        assert!(!stored.contains(value), "{value} is stored");
    }
}

#[test]
fn what_shows_nothing_leaves_the_verdict_to_the_tests() {
    let (world, shop) = (World::new(), Shop::start());
    let gate = world.gate("shop", &shop.url);
    let system = |path| {
        let test = format!("{{ covers: shop, steps: {{ http: {path} }} }}");
        format!(
            "components: {{ shop: {{ address: {}, observe: 1h }} }}\ntests: {{ opens: {test} }}",
            gate.url
        )
    };
    world.system(system("/").replace("1h", "100ms"));
    assert_mentions(world.insitu("run --junit junit.xml").exits(0).stdout, &["too little traffic"]);
    assert_mentions(world.read("junit.xml"), &["<skipped", "errors=\"0\""]);
    world.system(system("/missing"));
    assert_mentions(world.insitu("run").exits(1).stdout, &["as a test has failed"]);
    world.system(system("/"));
    world.insitu("run --test opens").exits(0);
    let waiting = world.start("run");
    wait_until("the fourth run", || world.insitu("stop 4").code == Some(0));
    assert_mentions(waiting.finish().exits(3).stdout, &["the run was stopped"]);
    world.system(system("/"));
    drop(gate);
    assert_mentions(world.insitu("plan").stdout, &["Cannot observe shop: no agent reports a gate"]);
}

fn replicas_and_a_backup(mut old: World, mut new: World) {
    let shops = [Shop::start(), Shop::start()];
    let _old = (old.coordinator(), old.agent("one", ""));
    let [one, two] = [0, 1].map(|index| old.gate("shop", &shops[index].url));
    let system = |second: &str| {
        let instances = format!("[{{ address: {} }}, {{ address: {second} }}]", one.url);
        format!("components: {{ shop: {{ instances: {instances}, observe: 1s }} }}")
    };
    old.system(system(&two.url));
    wait_until("both gates", || old.insitu("nodes --json").json()[0]["gates"][1].is_object());
    let _customers = browse([&one.url, &two.url]);
    run_with_traffic(&old, "run --changed shop").exits(3);
    let id = run_with_traffic(&old, "run --changed shop --json").exits(0).json()["id"].clone();
    let page =
        |path: &str| Api::of(&old).get(&format!("/console/runs/{}{path}", id.as_str().unwrap())).1;
    assert_mentions(page(""), &["observe shop", "were no worse than in run"]);
    assert_mentions(page("/plan"), &["Observes shop for 1s"]);
    old.system(system(&shops[1].url));
    assert_mentions(
        old.insitu("run --changed shop").exits(3).stdout,
        &["some traffic passed unseen"],
    );

    old.insitu("backup copy").exits(0);
    new.insitu(&format!("restore {}", old.path("copy").display())).exits(0);
    let _coordinator = new.coordinator();
    let mut agent = new.command("agent --name two");
    let _agent = new.agent_from(
        agent.env("INSITU_HOME", old.path("home")).env("INSITU_TOKEN", Api::of(&new).token),
    );
    new.system(system(&two.url));
    shops[1].set_fault("errors");
    let failed = run_with_traffic(&new, "run --changed shop").exits(1).stdout;
    assert_mentions(failed, &[ROUTE, "more errors", "× 503"]);
}

#[test]
fn one_faulty_replica_fails_by_a_baseline_from_a_backup() {
    replicas_and_a_backup(World::storing_in(None), World::storing_in(None));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgresql_keeps_baselines() {
    let postgres = Postgres::start();
    let shared = || World::storing_in(Some(postgres.url()));
    replicas_and_a_backup(shared(), shared());
}

#[test]
fn a_grpc_status_counts_though_http_says_200() {
    let (world, shop) = (World::new(), Shop::start());
    let gate = world.gate("shop", &shop.url);
    world.system(format!("components: {{ shop: {{ address: {}, observe: 1s }} }}", gate.url));
    let url = gate.url.clone();
    let _customers = Customers::start(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let credentials = Credentials { token: "none".into(), authority: None };
        let link = runtime.block_on(async { Link::remote(&url.parse().unwrap(), &credentials) });
        let mut client = link.unwrap().control();
        move |_| drop(runtime.block_on(client.list_nodes(Empty {})))
    });
    run_with_traffic(&world, "run").exits(3);
    shop.set_fault("errors");
    let failed = run_with_traffic(&world, "run").exits(1).stdout;
    assert_mentions(failed, &["POST /insitu.v1.Control/ListNodes", "× INTERNAL"]);
}

#[test]
#[ignore = "needs nginx"]
fn a_field_is_missed_in_what_nginx_compresses() {
    let (world, port) = (World::new(), free_port());
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path .;"));
    let server =
        format!("listen 127.0.0.1:{port}; root .; gzip on; gzip_types *; gzip_min_length 1;");
    world.write(
        "nginx.conf",
        format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
         http {{ access_log off; default_type application/json; {} server {{ {server} }} }}",
            temporary.concat()
        ),
    );
    world.write("prices", r#"[{ "sku": "a", "cents": 100 }]"#);
    let mut nginx = Command::new("nginx");
    let _nginx = world.daemon(
        "nginx",
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(world.path("")),
    );
    let upstream = format!("http://127.0.0.1:{port}");
    wait_until("nginx", || http().get(&upstream).call().is_ok());
    let gate = world.gate("web", &upstream);
    world.system(format!("components: {{ web: {{ address: {}, observe: 1s }} }}", gate.url));
    let url = format!("{}/prices", gate.url);
    let _customers = Customers::start(move || {
        let (client, url) = (http(), url.clone());
        move |_| {
            let mut reply = client.get(&url).header("accept-encoding", "gzip").call().unwrap();
            assert_eq!(reply.body_mut().read_to_vec().unwrap()[..2], [0x1f, 0x8b]);
            // Paces the traffic.
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    });
    run_with_traffic(&world, "run").exits(3);
    std::fs::rename(
        world.write("new", r#"[{ "sku": "a", "cents": "100" }]"#),
        world.path("prices"),
    )
    .unwrap();
    assert_mentions(
        run_with_traffic(&world, "run").exits(1).stdout,
        &["$[*].cents has another type"],
    );
}
