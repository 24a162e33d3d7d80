//! One coordinator with thousands of agents, each on a TLS connection with a certificate of its own.

use std::{
    sync::mpsc::Receiver,
    thread::sleep,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use insitu_proto::{Coordinators, Credentials, Link, Pin, Trust, v1::CertificateRequest};
use rcgen::CertificateParams;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use sqlx::{Connection, SqliteConnection, sqlite::SqliteConnectOptions};
use tokio::runtime::Runtime;

use crate::{
    cpu_seconds, mebibytes, report, simulated,
    stopwatch::{one_check, run_to_its_end, stopwatch_server},
    support::{Api, Daemon, World, postgres::Postgres, wait_until},
};

const STEADY: Duration = Duration::from_secs(30);
const TRIGGERS: usize = 50;

/// Joins as an agent does, and returns the certificate and its key.
async fn join(link: &Link, node: usize) -> (String, String) {
    let key = insitu_proto::new_key().unwrap();
    let signing_request =
        CertificateParams::default().serialize_request(&key).unwrap().der().to_vec();
    let request = CertificateRequest { node: simulated::name(node), signing_request };
    (link.access().join(request).await.unwrap().into_inner().pem, key.serialize_pem())
}

async fn keep_attending(link: Link, node: usize) {
    let mut retries = insitu_agent::Retries::default();
    loop {
        let ended = simulated::attend(&link, node, simulated::name(node)).await;
        if ended.is_ok() {
            retries = Default::default();
        }
        retries.pause("away", &tonic::Status::unavailable("")).await;
    }
}

fn connected(coordinator: &Daemon) -> usize {
    let log = coordinator.log();
    log.matches("an agent connected").count() - log.matches("an agent disconnected").count()
}

/// With SQLite, each node also has a week of history.
pub fn measure(agents: usize, uses_postgres: bool) {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let runtime = Runtime::new().unwrap();
    let _entered = runtime.enter();
    let (service, arrivals) = stopwatch_server(&runtime);
    let postgres = uses_postgres.then(Postgres::start);
    let mut world = World::storing_in(postgres.as_ref().map(Postgres::url));
    // The limits on cores and memory are for 5,000 agents.
    let scale = (agents as f64 / 5000.0).max(1.0);
    let mut coordinator = world.coordinator();
    let token = world.insitu("token join").exits(0).stdout.trim().to_owned();
    let trust = Trust::Pinned(Pin::in_token(&token).unwrap());
    let address: Coordinators = format!("https://{}", coordinator.authority()).parse().unwrap();
    let joining = Link::remote(&address, &Credentials { token, authority: None }).unwrap();
    let certificates = stream::iter(0..agents).then(|node| join(&joining, node));
    let certificates: Vec<_> = runtime.block_on(certificates.collect());
    for (node, (certificate, key)) in certificates.iter().enumerate() {
        tokio::spawn(keep_attending(
            Link::certified(&address, &trust, certificate, key).unwrap(),
            node,
        ));
    }
    let _real = world.agent("n0", "");
    wait_until("all agents", || connected(&coordinator) > agents);

    runtime.block_on(async {
        if uses_postgres {
            return;
        }
        let options = SqliteConnectOptions::new().filename(world.path("home/history/history.db"));
        let mut store = SqliteConnection::connect_with(&options).await.unwrap();
        simulated::store_history(&mut store, agents, &mut fastrand::Rng::with_seed(1)).await;
    });
    coordinator.kill();
    let began = Instant::now();
    let coordinator = world.coordinator();
    wait_until("all agents to return", || {
        sleep(Duration::from_millis(200));
        connected(&coordinator) > agents
    });
    report(
        &format!("{agents} agents: s until all are back after a restart"),
        began.elapsed().as_secs_f64(),
        Some(30.0 * scale),
    );

    sleep(Duration::from_secs(5));
    let before = cpu_seconds(&coordinator);
    sleep(STEADY);
    report(
        "coordinator: cores",
        (cpu_seconds(&coordinator) - before) / STEADY.as_secs_f64(),
        Some(0.5 * scale),
    );
    time_triggers(&world, &runtime, &service, &arrivals);
    report("coordinator: MiB at its most", mebibytes(&coordinator, "VmHWM"), Some(500.0 * scale));
    let dropped = coordinator.log().matches("an agent disconnected").count();
    report("agents that lost their stream meanwhile", dropped as f64, Some(0.0));
}

fn time_triggers(world: &World, runtime: &Runtime, address: &str, arrivals: &Receiver<Instant>) {
    let api = Api::of(world);
    one_check(world, address, "POST");
    let (link, alone) = (api.link(), world.read("insitu.yaml"));
    let time = |what: &str, trigger: &dyn Fn()| {
        let once = || {
            // Spread over the coordinator's periodic work.
            sleep(Duration::from_millis(fastrand::u64(50..250)));
            let began = Instant::now();
            trigger();
            arrivals.recv().unwrap().checked_duration_since(began).unwrap().as_secs_f64() * 1e3
        };
        let mut times: Vec<_> = std::iter::repeat_with(once).take(TRIGGERS).collect();
        times.sort_by(f64::total_cmp);
        report(
            &format!("{what} to its test's request: median ms"),
            times[TRIGGERS / 2],
            Some(10.0),
        );
        report(
            &format!("{what} to its test's request: p90 ms"),
            times[TRIGGERS * 9 / 10],
            Some(50.0),
        );
    };
    // With a second component, the agent first lists the machine's sockets, here those of all agents.
    let both = "components: { other: { node: n0, address: 'localhost:9' },";
    let watched = alone.replace("components: {", both);
    for (what, system) in [("a run by gRPC", &alone), ("a run that watches calls", &watched)] {
        world.system(system);
        let submission = world.submission();
        time(what, &|| runtime.block_on(run_to_its_end(&link, &submission)));
    }
    world.system(alone + "\nmerge_window: 0ms");
    world.insitu("apply --wait").exits(0);
    arrivals.recv().unwrap();
    time("a trigger by HTTP", &|| {
        assert_eq!(api.post("/triggers", json!({ "changed": ["web"] })).0, 202)
    });
}
