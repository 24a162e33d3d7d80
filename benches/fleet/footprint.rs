//! An idle agent beside node_exporter, and memory over many runs.

use std::{
    net::TcpListener,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use tokio::runtime::Runtime;

use crate::{
    cpu_seconds, mebibytes, report,
    stopwatch::{one_check, run_to_its_end, stopwatch_server},
    support::{Api, World, http},
};

const SECONDS: u32 = 54;
const RUNS: usize = 10_000;

pub fn idle_agent() {
    let mut world = World::new();
    let coordinator = world.coordinator();
    let token = world.insitu("token join").exits(0).stdout;
    let mut joining = world.command(&format!(
        "agent --name idle --join {token} --coordinator https://{}",
        coordinator.authority()
    ));
    let agent = world.agent_from(joining.env("INSITU_HOME", world.path("node")));
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = Command::new("prometheus-node-exporter");
    let mut exporter =
        world.daemon("exporter", command.arg(format!("--web.listen-address={address}")));
    exporter.wait_for_line("Listening on");

    let (client, both) = (http(), [&agent, &exporter]);
    let scrape_for = |seconds| {
        let began = Instant::now();
        for second in 1..=seconds {
            client
                .get(format!("http://{address}/metrics"))
                .call()
                .unwrap()
                .body_mut()
                .read_to_vec()
                .unwrap();
            sleep((Duration::from_secs(1) * second).saturating_sub(began.elapsed()));
        }
    };
    scrape_for(5);
    let before = both.map(cpu_seconds);
    scrape_for(SECONDS);
    let [own, peer] =
        [0, 1].map(|one| (cpu_seconds(both[one]) - before[one]) * 100.0 / f64::from(SECONDS));
    report("node_exporter, scraped each second: % of a core", peer, None);
    report("idle agent: % of a core", own, Some(peer / 3.0));
    let [own, peer] = both.map(|process| mebibytes(process, "RssAnon"));
    report("node_exporter: MiB of its own memory", peer, None);
    report("idle agent: MiB of its own memory", own, Some(peer / 2.0));
}

pub fn many_runs() {
    let runtime = Runtime::new().unwrap();
    let _entered = runtime.enter();
    let (address, arrivals) = stopwatch_server(&runtime);
    let mut world = World::new();
    let processes = [("coordinator", world.coordinator()), ("agent", world.agent("n0", ""))];
    let link = Api::of(&world).link();
    let checks = ["GET", "POST"].map(|method| {
        one_check(&world, &address, method);
        world.submission()
    });
    let memory_after = |runs| {
        for check in checks.iter().cycle().take(runs) {
            runtime.block_on(run_to_its_end(&link, check));
        }
        assert_eq!(arrivals.try_iter().count(), runs);
        processes.each_ref().map(|(_, process)| mebibytes(process, "VmRSS"))
    };
    // By then the store's page caches have filled.
    let early = memory_after(RUNS / 2);
    let late = [memory_after(RUNS / 2), memory_after(RUNS)];
    for (one, (name, _)) in processes.iter().enumerate() {
        report(&format!("{name}: MiB after {} runs", RUNS / 2), early[one], None);
        report(&format!("{name}: MiB after {RUNS} runs"), late[0][one], Some(early[one] * 1.1));
        report(
            &format!("{name}: MiB after {} runs", RUNS * 2),
            late[1][one],
            Some(late[0][one] * 1.1),
        );
    }
}
