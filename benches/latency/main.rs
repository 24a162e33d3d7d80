//! How long operators wait: `cargo bench --bench latency`.

#![allow(clippy::unwrap_used)]

#[path = "../../tests/support/mod.rs"]
mod support;
mod systems;

use std::{
    process::Stdio,
    sync::mpsc,
    time::{Duration, Instant},
};

use insitu_model::Selection;
use insitu_proto::{
    Credentials, Link, to_json,
    v1::{RunName, Submission},
};
use support::World;
use tokio::runtime::Runtime;

fn report(what: &str, rounds: usize, measure: impl FnMut() -> Duration) {
    let mut times: Vec<_> = std::iter::repeat_with(measure).take(rounds).collect();
    times.sort();
    println!("{what:58} median {:>8.1?}   p90 {:>8.1?}", times[rounds / 2], times[rounds * 9 / 10]);
}

fn whole_process(world: &World, arguments: &str) -> Duration {
    let began = Instant::now();
    assert!(world.command(arguments).stdout(Stdio::null()).status().unwrap().success());
    began.elapsed()
}

/// A server that tells when each request arrives.
fn stopwatch_server(runtime: &Runtime) -> (String, mpsc::Receiver<Instant>) {
    let (arrived, arrivals) = mpsc::channel();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let router = axum::Router::new().fallback(move || {
        arrived.send(Instant::now()).unwrap();
        std::future::ready(())
    });
    runtime.spawn(axum::serve(listener, router).into_future());
    (address, arrivals)
}

fn one_check(world: &World, address: &str, method: &str) {
    world.system(format!(
        "components: {{ web: {{ address: '{address}', test_aware: true }} }}
tests: {{ check: {{ covers: web, steps: {{ http: {{ method: {method}, path: / }} }} }} }}"
    ));
}

fn submission(world: &World) -> Submission {
    Submission {
        system_json: to_json(&insitu_model::load(&world.path("insitu.yaml")).unwrap().system)
            .unwrap(),
        selection_json: to_json(&Selection::default()).unwrap(),
        ..Submission::default()
    }
}

fn main() {
    let runtime = Runtime::new().unwrap();
    let _entered = runtime.enter();
    let (address, arrivals) = stopwatch_server(&runtime);
    report("embedded run of one check, first use", 30, || {
        let world = World::new();
        one_check(&world, &address, "GET");
        whole_process(&world, "run")
    });
    let mut world = World::new();
    one_check(&world, &address, "GET");
    report("embedded run of one check", 100, || whole_process(&world, "run"));
    arrivals.try_iter().for_each(drop);

    let coordinator = world.coordinator();
    let mut agents = vec![world.agent("n0", "")];
    let credentials = Credentials { token: world.read("home/coordinator/token"), authority: None };
    let mut control =
        Link::remote(&coordinator.url.parse().unwrap(), &credentials).unwrap().control();
    for (method, kind) in [("GET", "read-only"), ("POST", "writing")] {
        one_check(&world, &address, method);
        let submission = submission(&world);
        report(&format!("gRPC trigger to first request, {kind}"), 200, || {
            let began = Instant::now();
            runtime.block_on(async {
                let name: RunName = control.start(submission.clone()).await.unwrap().into_inner();
                let mut events = control.follow(name).await.unwrap().into_inner();
                while events.message().await.unwrap().is_some() {}
            });
            arrivals.recv().unwrap() - began
        });
        report(&format!("start of `insitu run` to first request, {kind}"), 100, || {
            let began = Instant::now();
            whole_process(&world, "run");
            arrivals.recv().unwrap() - began
        });
    }

    agents.extend((1..systems::NODES).map(|index| world.agent(&format!("n{index}"), "")));
    world.system(systems::layered(1_000, 5_000, 30, 9));
    let submission = submission(&world);
    report("gRPC plan: 1,000 components, 5,000 tests, 100 agents", 10, || {
        let began = Instant::now();
        runtime.block_on(control.plan(submission.clone())).unwrap();
        began.elapsed()
    });
    report("`insitu plan` for the same, whole process", 10, || whole_process(&world, "plan"));
}
