//! Watches the live components that get a test's writes for calls that the file leaves out.

use std::{
    collections::HashSet,
    future::pending,
    time::{Duration, Instant},
};

use insitu_model::{CallPurpose, Mark, Outcome, PlannedTest, Sightings, System, Unowned, Verdict};
use insitu_store::Entry;
use insitu_trial::Findings;
use parking_lot::Mutex;

use super::context::RunContext;
use crate::{
    Error,
    calls::{CallWatch, Wanted},
};

/// How many machines look for a component that names no node.
const MAX_MACHINES: usize = 32;
/// A connection of unknown owner counts against a test if, at the rate of the minute before, chance
/// would bring one this seldom.
const CHANCE: f64 = 0.01;
const MINUTE: Duration = Duration::from_secs(60);

/// The callers for which this run has given short connections time to show their owner.
#[derive(Default)]
pub(super) struct Awaited(Mutex<HashSet<String>>);

pub(super) struct CallGuard {
    watch: CallWatch,
    callers: Vec<String>,
    began: Instant,
    /// The run's other tests that had not ended then.
    others: Vec<String>,
}

impl CallGuard {
    /// Absent if no live component that the test writes to could make such a call.
    pub async fn start(context: &RunContext, test: &PlannedTest) -> Result<Option<Self>, Error> {
        let system = &*context.submission.system;
        let live = test.isolation.iter().filter(|(_, it)| it.writes_live());
        let callers = live.map(|(name, _)| name.as_str()).collect();
        let purpose = CallPurpose::Test { may_wait: false };
        let mut wanted =
            Wanted { system, purpose, callers, bystanders: HashSet::new() }.undeclared_only();
        if wanted.callers.is_empty() {
            return Ok(None);
        }
        let callers: Vec<_> = test
            .isolation
            .keys()
            .filter(|it| wanted.callers.contains(it.as_str()))
            .cloned()
            .collect();
        let may_wait = {
            let mut awaited = context.awaited.0.lock();
            callers.iter().filter(|&name| awaited.insert(name.clone())).count() > 0
        };
        wanted.purpose = CallPurpose::Test { may_wait };
        wanted.bystanders = bystanders(system, [&test.name]);
        let others = context.live.results(|it| it.name != test.name && !it.has_ended());
        let (others, began) = (others.into_iter().map(|it| it.name).collect(), Instant::now());
        let watch = CallWatch::of(&context.services.registry, &wanted, MAX_MACHINES).await?;
        Ok(Some(Self { watch, callers, began, others }))
    }

    /// Why the test may not write, if anything has shown so far.
    pub async fn objection(&self, context: &RunContext) -> Option<Findings> {
        let seen = self.watch.read().await;
        let marks = seen.marks(&context.submission.system);
        let cause =
            marks.first().map(Mark::to_string).or_else(|| self.suspicion(context, &seen))?;
        let outcome = Outcome::new(Verdict::Inconc, format!("nothing was written, as {cause}"));
        Some(Findings { outcome, marks, ..Findings::default() })
    }

    /// Waits for an undeclared call, and puts its mark on disk, so that no second fault can lose it.
    pub async fn alarm(&self, context: &RunContext) -> String {
        let Ok(seen) = self.watch.next_undeclared().await else { return pending().await };
        let system = &context.submission.system;
        let marks = seen.marks(system);
        let reason = marks.first().map(taken_by).unwrap_or_default();
        let entries =
            marks.into_iter().map(|mark| Entry::Mark { system: system.name.clone(), mark });
        // If the store refuses, so it will when the test ends, which is reported.
        context.record(entries.collect()).await.ok();
        reason
    }

    /// Whatever the steps made of it, a test whose write may have taken such a call has no verdict.
    pub async fn judge(&self, context: &RunContext, findings: &mut Findings) {
        let seen = self.watch.read().await;
        let marks = seen.marks(&context.submission.system);
        let is_pass = findings.outcome.verdict == Verdict::Pass;
        if let Some(mark) = marks.first() {
            findings.distrust(taken_by(mark));
            (findings.may_retry, findings.yielded_on) = (false, None);
        } else if let Some(cause) = is_pass.then(|| self.suspicion(context, &seen)).flatten() {
            findings.distrust(format!("a write of the test may have leaked, as {cause}"));
        }
        findings.marks.extend(marks);
    }

    /// A connection can be too short for its owner to be seen.
    fn suspicion(&self, context: &RunContext, seen: &Sightings) -> Option<String> {
        let share_of_minute = self.began.elapsed().div_duration_f64(MINUTE);
        let is_unlikely =
            |it: &Unowned| it.during > 0 && it.before as f64 * share_of_minute <= CHANCE;
        let mut unlikely = seen.unowned.iter().filter(|(_, counts)| is_unlikely(counts)).peekable();
        unlikely.peek()?;
        let unused = bystanders(&context.submission.system, &self.others);
        let (peer, _) = unlikely.find(|(peer, _)| unused.contains(peer.as_str()))?;
        let callers = self.callers.iter().filter(|it| seen.watched.contains(*it));
        let callers = Vec::from_iter(callers.map(String::as_str)).join(" or ");
        Some(format!(
            "{peer} is otherwise quiet, but just then got a connection that closed before its owner was seen. If \
             {callers} calls {peer}, add `calls: [{peer}]` to it"
        ))
    }
}

fn taken_by(mark: &Mark) -> String {
    let peer = mark.hop_end().unwrap_or_default();
    format!("a write of the test may have got to the live {peer}, as {mark}")
}

fn bystanders<'a, 'n>(
    system: &'a System,
    tests: impl IntoIterator<Item = &'n String>,
) -> HashSet<&'a str> {
    let mut used = Vec::new();
    for test in tests.into_iter().filter_map(|name| system.test(name)) {
        used.extend(test.covers.iter().map(String::as_str));
        used.extend(test.entries().iter().map(|entry| entry.component));
    }
    insitu_planner::bystanders(system, &used)
}
