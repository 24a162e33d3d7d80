use insitu_process::{Child, Ending, Meter, Spec, Usage};
use procfs::process::Process;

use crate::{run, shell, text, until};

/// `dd` fills its buffer, then blocks on a pipe that nobody reads.
const HOLD_20_MI: &str = "dd if=/dev/zero bs=20M count=1 | sleep 600";

#[tokio::test]
async fn the_memory_limit_covers_the_whole_tree() {
    let limit = 30 << 20;
    let spec = Spec { memory_limit: Some(limit), ..shell(&format!("{HOLD_20_MI} & {HOLD_20_MI}")) };
    assert_eq!(run(spec).await.ending, Ending::OverMemory { limit });
}

#[tokio::test]
async fn a_meter_sums_its_trees_and_keeps_the_peak() {
    let meter = Meter::default();
    let start = async |script| {
        let spec =
            Spec { meter: Some(meter.clone()), memory_limit: Some(30 << 20), ..shell(script) };
        Child::spawn(spec).await.unwrap()
    };
    let mut children =
        [start(HOLD_20_MI).await, start(HOLD_20_MI).await, start("while :; do :; done").await];
    until(|| meter.current().memory_bytes >= 40 << 20 && meter.peak().cpu_millicores > 0).await;
    for child in &mut children {
        assert_eq!(child.ending(), None);
        child.kill().await;
    }
    assert_eq!(meter.current(), Usage::default());
    assert!((40 << 20..50 << 20).contains(&meter.peak().memory_bytes));
}

#[tokio::test]
async fn low_priority_reaches_descendants_in_new_sessions() {
    let script = "setsid sh -c 'echo $$; exec sleep 600' & wait";
    let child = Child::spawn(Spec { low_priority: true, ..shell(script) }).await.unwrap();
    until(|| child.output().stdout.ends_with(b"\n")).await;
    let process = Process::new(text(&child.output().stdout).trim().parse().unwrap()).unwrap();
    let stat = process.stat().unwrap();
    assert_eq!((stat.nice, stat.policy), (10, Some(nix::libc::SCHED_BATCH.cast_unsigned())));
    assert_eq!(process.oom_score_adj().unwrap(), 1000);
    // Kernels without scheduling groups have no such file.
    until(|| process.autogroup().map_or(true, |group| group.ends_with("nice 10\n"))).await;
}
