//! Measures for how long a tester was paused or got no CPU, as its timeouts then say nothing.

use std::{
    collections::HashMap,
    convert::Infallible,
    time::{Duration, Instant},
};

use insitu_model::Test;
use parking_lot::Mutex;
use procfs::process::Process;

const TICK: Duration = Duration::from_millis(100);
/// A step or a test was stalled if it lost this much, and a quarter of its time.
const LEAST_STALL: Duration = Duration::from_millis(250);
const STALL_SHARE: u32 = 4;

pub(super) struct StallWatch {
    began: Instant,
    timeout: Duration,
    /// A step that took less cannot have run into a limit of its own.
    shortest_limit: Duration,
    clock: Mutex<Clock>,
}

struct Clock {
    step_began: Instant,
    last_tick: Instant,
    lost_in_step: Duration,
    lost_in_all: Duration,
    /// By the worst of the steps that were stalled.
    worst: Option<Duration>,
}

fn is_stall(lost: Duration, of: Duration) -> bool {
    lost >= LEAST_STALL.max(of / STALL_SHARE)
}

impl StallWatch {
    pub fn new(test: &Test) -> Self {
        let mut shortest_limit = Duration::MAX;
        test.walk(|step| {
            let within = step.expect.as_ref().and_then(|expect| expect.within);
            let limits = [step.timeout, step.eventually, step.after, within].into_iter().flatten();
            let limits =
                limits.map(|it| *it).chain(step.latency.is_some().then_some(Duration::ZERO));
            shortest_limit = limits.fold(shortest_limit, Duration::min);
        });
        let (began, (lost_in_step, lost_in_all, worst)) = (Instant::now(), Default::default());
        let clock = Clock { step_began: began, last_tick: began, lost_in_step, lost_in_all, worst };
        Self { began, timeout: *test.timeout, shortest_limit, clock: clock.into() }
    }

    /// Must run on the tester's own threads. `token` finds the test's programs, if it has any.
    pub async fn run(&self, token: Option<&str>) -> Infallible {
        let mut waited = HashMap::new();
        loop {
            tokio::time::sleep(TICK).await;
            let programs = token.into_iter().flat_map(programs_of);
            let lost = programs.filter_map(|program| lost_by(&program, &mut waited)).max();
            let clock = &mut *self.clock.lock();
            // A tick that is late shows that the agent's own threads did not run.
            let overdue = clock.last_tick.elapsed().saturating_sub(TICK);
            clock.lost_in_step += overdue.max(lost.unwrap_or_default());
            clock.last_tick = Instant::now();
        }
    }

    pub fn end_step(&self) {
        let clock = &mut *self.clock.lock();
        let overdue = clock.last_tick.elapsed().saturating_sub(TICK);
        clock.last_tick += overdue;
        let lost = std::mem::take(&mut clock.lost_in_step) + overdue;
        let took = std::mem::replace(&mut clock.step_began, Instant::now()).elapsed();
        clock.lost_in_all += lost;
        if took >= self.shortest_limit && is_stall(lost, took) {
            clock.worst = clock.worst.max(Some(lost));
        }
    }

    /// The time that was lost, if that can have made the test run into a limit.
    pub fn finish(&self) -> Option<Duration> {
        self.end_step();
        let (clock, took) = (self.clock.lock(), self.began.elapsed());
        let in_all =
            Some(clock.lost_in_all).filter(|&it| took >= self.timeout && is_stall(it, took));
        in_all.or(clock.worst)
    }
}

/// The agent's descendants that have the token in their environment.
fn programs_of(token: &str) -> Vec<Process> {
    let children = |parent: &Process| -> Vec<_> {
        let tasks = parent.tasks().into_iter().flatten().flatten();
        let ids = tasks.flat_map(|task| task.children().unwrap_or_default());
        ids.filter_map(|id| Process::new(id.try_into().ok()?).ok()).collect()
    };
    let mut waiting: Vec<_> = Process::myself().iter().flat_map(children).collect();
    let mut own = Vec::new();
    while let Some(process) = waiting.pop() {
        waiting.extend(children(&process));
        let has_token = process.environ().is_ok_and(|all| all.values().any(|it| it == token));
        own.extend(has_token.then_some(process));
    }
    own
}

/// Since the last tick. `waited` has each program's nanoseconds in the kernel's run queue so far.
fn lost_by(program: &Process, waited: &mut HashMap<i32, u64>) -> Option<Duration> {
    if program.stat().ok()?.state == 'T' {
        return Some(TICK);
    }
    let now = program.schedstat().ok()?.run_delay;
    Some(Duration::from_nanos(now.saturating_sub(waited.insert(program.pid, now).unwrap_or(0))))
}
