//! Which calls of a canary's controller share a run.
//!
//! A revision names a pod template, and not what answers at the canary's address. That changes as
//! the rollout goes on, so a verdict must not outlast the calls that were waiting for it.

use std::{collections::VecDeque, time::Duration};

use insitu_model::{Fate, Run, TriggerRecord, Verdict};
use parking_lot::Mutex;

use crate::scheduler::Scheduler;

const JUST_ENDED: Duration = Duration::from_secs(3);
/// For a controller whose call timed out. Flagger asks again after a minute, unless told otherwise.
const KEPT_UNREAD: Duration = Duration::from_secs(90);
const MAX_REMEMBERED: usize = 1024;

/// The latest triggers whose verdict a caller has received.
#[derive(Default)]
pub(crate) struct CanaryVerdicts(Mutex<VecDeque<u64>>);

impl CanaryVerdicts {
    pub fn mark_read(&self, trigger: u64) {
        let mut read = self.0.lock();
        if !read.contains(&trigger) {
            read.truncate(MAX_REMEMBERED);
            read.push_front(trigger);
        }
    }

    /// Whether a call about the same revision gets the answer of this earlier one.
    pub async fn is_shared(&self, scheduler: &Scheduler, earlier: &TriggerRecord) -> bool {
        let Some(run) = earlier.run else { return earlier.fate == Fate::Waiting };
        let Ok(run) = scheduler.run(run).await else { return false };
        is_current(&run, self.0.lock().contains(&earlier.id), insitu_state::now_ms())
    }
}

fn is_current(run: &Run, was_read: bool, now_ms: u64) -> bool {
    let ended_at = run.started_at.saturating_add(run.duration_ms as u64);
    let age = Duration::from_millis(now_ms.saturating_sub(ended_at));
    match run.verdict {
        None => true,
        Some(Verdict::Pass | Verdict::Fail) => {
            age < if was_read { JUST_ENDED } else { KEPT_UNREAD }
        }
        // Another try may do better, once the controller has heard of this one.
        Some(_) => !was_read && age < KEPT_UNREAD,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_waits_for_a_controller_that_timed_out_but_not_for_long() {
        let is_shared = |verdict, was_read, age_s: u64| {
            let run = Run { verdict, started_at: 1000, duration_ms: 5000.0, ..Run::default() };
            is_current(&run, was_read, 6000 + age_s * 1000)
        };
        assert!(is_shared(None, false, 9999));
        assert_eq!([2, 4].map(|age| is_shared(Some(Verdict::Pass), true, age)), [true, false]);
        assert_eq!([61, 91].map(|age| is_shared(Some(Verdict::Pass), false, age)), [true, false]);
        assert_eq!([false, true].map(|it| is_shared(Some(Verdict::Inconc), it, 0)), [true, false]);
    }
}
