//! What tests cost a CPU-bound service: its p99 with no tests, with tests placed blindly, and with
//! insitu's plan. Two cores stand for two nodes, of which the service keeps one busy.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../../tests/support/mod.rs"]
mod support;

mod business;
mod tester;

use std::{
    fs,
    process::Child,
    thread,
    time::{Duration, Instant},
};

use business::Service;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde_json::{Map, json};
use support::World;

const ROUNDS: usize = 4;
const WINDOW: Duration = Duration::from_secs(8);
const TESTS: usize = 4;
const NODES: [&str; 2] = ["busy", "spare"];

#[derive(Clone, Copy, Debug)]
enum Placement {
    NoTests,
    Blind,
    Insitu,
}

#[derive(Default)]
struct Figures {
    p50: Vec<Duration>,
    p99: Vec<Duration>,
    tests_by_node: [usize; 2],
}

struct Bench {
    world: World,
    cores: [usize; 2],
    service: Service,
}

/// Threads and processes that `start` starts stay on this core.
fn on_core<T: Send>(core: usize, start: impl FnOnce() -> T + Send) -> T {
    let pinned = || {
        let mut only = CpuSet::new();
        only.set(core);
        sched_setaffinity(None, &only).unwrap();
        start()
    };
    thread::scope(|scope| scope.spawn(pinned).join().unwrap())
}

fn main() {
    if std::env::args().nth(1).as_deref() == Some("tester") {
        return tester::run();
    }
    let allowed = sched_getaffinity(None).unwrap();
    let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    let cores @ [busy, spare] = [(); 2].map(|()| cores.next().expect("this needs two cores"));
    let mut bench = Bench { world: World::new(), cores, service: on_core(busy, Service::start) };
    let _coordinator = on_core(spare, || bench.world.coordinator());
    let _agents = [0, 1].map(|node| on_core(cores[node], || bench.world.agent(NODES[node], "")));
    bench.write_system();

    eprintln!("Each window waits until both cores are idle.");
    let mut rows = [Placement::NoTests, Placement::Blind, Placement::Insitu]
        .map(|one| (one, Figures::default()));
    for _ in 0..ROUNDS {
        rows.iter_mut().for_each(|(placement, figures)| bench.measure(*placement, figures));
    }
    let baseline = median(&rows[0].1.p99);
    println!("placement       p50       p99  to no tests  tests on busy, spare  p99 of each round");
    for (placement, Figures { p50, p99, tests_by_node: [busy, spare] }) in &rows {
        let change = (median(p99).div_duration_f64(baseline) - 1.0) * 100.0;
        let name = format!("{placement:?}");
        println!(
            "{name:9} {:>9.1?} {:>9.1?} {change:+11.1}% {busy:14}, {spare:5}  {p99:.1?}",
            median(p50),
            median(p99)
        );
    }
}

fn median(rounds: &[Duration]) -> Duration {
    let mut sorted = rounds.to_vec();
    sorted.sort();
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2
}

impl Bench {
    fn write_system(&self) {
        let test = json!({
            "covers": "service",
            "read_only": true,
            "needs": { "cpu": "450m" },
            "steps": { "exec": { "command": tester::command_line(&self.service.url) } },
        });
        let tests: Map<_, _> =
            (0..TESTS).map(|number| (format!("test-{number}"), test.clone())).collect();
        let system = json!({
            "nodes": { "busy": { "keep_free": { "cpu": "30%" } } },
            "components": { "service": { "node": "busy", "address": self.service.url } },
            "tests": tests,
        });
        self.world.system(format!("{system:#}"));
    }

    /// Other work makes both nodes look full and delays the service, so a window counts only if the
    /// cores were idle before and after it.
    fn measure(&self, placement: Placement, figures: &mut Figures) {
        let (mut latencies, nodes) = loop {
            if self.are_cores_idle() {
                let window = self.one_window(placement);
                if self.are_cores_idle() {
                    break window;
                }
                eprintln!("{placement:?}: other work disturbed the window; waiting for idle cores");
            }
        };
        latencies.sort();
        let [p50, p99] = [50, 99].map(|percent| latencies[latencies.len() * percent / 100]);
        eprintln!("{placement:?}: p50 {p50:.1?}, p99 {p99:.1?}, {} tests", nodes.len());
        figures.p50.push(p50);
        figures.p99.push(p99);
        nodes.into_iter().for_each(|node| figures.tests_by_node[node] += 1);
    }

    fn are_cores_idle(&self) -> bool {
        let idle_hundredths = || {
            let stat = fs::read_to_string("/proc/stat").unwrap();
            let of = |core| {
                let line = stat.split(&format!("\ncpu{core} ")).nth(1).unwrap();
                line.split(' ').nth(3).unwrap().parse::<u64>().unwrap()
            };
            self.cores.map(of).iter().sum::<u64>()
        };
        let before = idle_hundredths();
        thread::sleep(Duration::from_millis(500));
        idle_hundredths() - before >= 85
    }

    /// The service's latencies, and the node of each test that passed.
    fn one_window(&self, placement: Placement) -> (Vec<Duration>, Vec<usize>) {
        thread::scope(|scope| {
            let load = scope.spawn(|| on_core(self.cores[0], || self.service.load(WINDOW)));
            // The agents' next readings show the load.
            let (began, mut nodes) = (Instant::now(), Vec::new());
            thread::sleep(business::WARM_UP);
            while began.elapsed() < business::WARM_UP + WINDOW {
                nodes.extend(match placement {
                    Placement::NoTests => break,
                    Placement::Blind => self.run_blindly(),
                    Placement::Insitu => self.run_planned(),
                });
            }
            (load.join().unwrap(), nodes)
        })
    }

    /// As a script would: the nodes take turns, and each test is an ordinary process.
    fn run_blindly(&self) -> Vec<usize> {
        let nodes: Vec<_> = (0..TESTS).map(|test| test % NODES.len()).collect();
        let start = |&node: &usize| on_core(self.cores[node], || tester::start(&self.service.url));
        let running: Vec<Child> = nodes.iter().map(start).collect();
        running.into_iter().for_each(|mut test| assert!(test.wait().unwrap().success()));
        nodes
    }

    /// Returns the nodes of the tests that passed. One that gave way to business does not count.
    fn run_planned(&self) -> Vec<usize> {
        let run = on_core(self.cores[1], || self.world.insitu("run --json")).json();
        if run["verdict"] != "pass" {
            eprintln!("a run ended {}: {}", run["verdict"], run["tests"][0]["reason"]);
            thread::sleep(Duration::from_millis(500));
        }
        let passed =
            run["tests"].as_array().unwrap().iter().filter(|test| test["verdict"] == "pass");
        passed.map(|test| NODES.iter().position(|&node| test["node"] == node).unwrap()).collect()
    }
}
