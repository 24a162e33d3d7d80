//! How long operators wait: `cargo bench --bench latency`.

#![allow(clippy::unwrap_used)]

#[path = "../shared/stopwatch.rs"]
mod stopwatch;
#[path = "../../tests/support/mod.rs"]
mod support;
mod systems;

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use stopwatch::{one_check, run_to_its_end, stopwatch_server};
use support::{Api, World, wait_until};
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

/// A test starts once its proofs are in. Its calls are watched if the file leaves any out.
fn time_the_proof(world: &World) {
    let back = world.notes("back", "--aware");
    let gate = world.gate("back", &back.url);
    let front = world.notes("front", &format!("--aware --calls {}", gate.url));
    wait_until("the gate", || world.insitu("nodes --json").stdout.contains("back"));
    for (method, read_by_back, kind) in [
        ("GET", "", "read-only"),
        ("POST", "front", "writing, with two probes"),
        ("POST", "", "and its calls watched"),
    ] {
        world.system(format!(
            "components:
  front: {{ address: '{}', calls: back, test_aware: true }}
  back: {{ address: '{}', reads: [{read_by_back}], test_aware: true }}
tests: {{ one: {{ covers: front, linger: 1ms, steps: {{ http: {{ method: {method}, path: /notes }} }} }} }}",
            front.url, gate.url
        ));
        report(&format!("a run's start to its test's, {kind}"), 200, || {
            let result = world.insitu("run --json").exits(0).test("one");
            Duration::from_secs_f64(result["started_ms"].as_f64().unwrap() / 1e3)
        });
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

    let _coordinator = world.coordinator();
    let mut agents = vec![world.agent("n0", "")];
    let link = Api::of(&world).link();
    for (method, kind) in [("GET", "read-only"), ("POST", "writing")] {
        one_check(&world, &address, method);
        let submission = world.submission();
        report(&format!("gRPC trigger to first request, {kind}"), 200, || {
            let began = Instant::now();
            runtime.block_on(run_to_its_end(&link, &submission));
            arrivals.recv().unwrap() - began
        });
        report(&format!("start of `insitu run` to first request, {kind}"), 100, || {
            let began = Instant::now();
            whole_process(&world, "run");
            arrivals.recv().unwrap() - began
        });
    }

    time_the_proof(&world);

    agents.extend((1..systems::NODES).map(|index| world.agent(&format!("n{index}"), "")));
    world.system(systems::layered(1_000, 5_000, 30, 9));
    let submission = world.submission();
    report("gRPC plan: 1,000 components, 5,000 tests, 100 agents", 10, || {
        let began = Instant::now();
        runtime.block_on(link.control().plan(submission.clone())).unwrap();
        began.elapsed()
    });
    report("`insitu plan` for the same, whole process", 10, || whole_process(&world, "plan"));
}
