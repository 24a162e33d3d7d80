//! Takes steps in order, and records what comes of each.

use std::collections::HashSet;

use futures_util::future::BoxFuture;
use insitu_model::{KeptReply, Verdict, step::Step};
use tokio::time::Instant;

use super::{
    Runner,
    alt::Taken,
    attempt::{Attempt, CheckedReply, Goal},
    latency::Times,
    record::{Problem, Record, StepPosition},
    withhold::withhold_uncaptured_secrets,
};
use crate::{
    adapter::{Call, Sent},
    error::StepError,
    scope::Scope,
};

/// The replies of a few tests must fit into one message.
const MAX_KEPT_BYTES: usize = 2 << 20;

/// Why a list of steps ended early. It has been recorded.
pub struct Stopped {
    pub verdict: Verdict,
    pub reason: String,
}

/// One pass through a part's steps.
pub struct Round<'r, 'a> {
    pub runner: &'r Runner<'a>,
    pub record: &'r mut Record<'a>,
    pub scope: Scope<'a>,
    pub deadline: Instant,
    /// In `finally`, all that the part may capture or receive. A step that lacks one is left out.
    pub optional: HashSet<&'a str>,
    /// A step that goes wrong then is the test's fault, and not the system's.
    pub is_cleanup: bool,
}

impl<'a> Round<'_, 'a> {
    pub async fn take_all(
        &mut self,
        steps: &'a [Step],
        outer: &StepPosition<'_>,
    ) -> Result<(), Stopped> {
        for (index, step) in steps.iter().enumerate() {
            self.take(index, step, &outer.step("step", index, step)).await?;
        }
        Ok(())
    }

    /// Goes on after a step that went wrong, and leaves out those that then lack a value.
    pub async fn take_all_for_replies(
        &mut self,
        steps: &'a [Step],
        outer: &StepPosition<'_>,
    ) -> Option<Stopped> {
        self.optional.extend(steps.iter().flat_map(|step| step.capture.keys()).map(String::as_str));
        let mut halt = None;
        for (index, step) in steps.iter().enumerate() {
            self.record.outcome.replies.push(None);
            halt = halt.or(self.take(index, step, &outer.step("step", index, step)).await.err());
        }
        halt
    }

    pub async fn take(
        &mut self,
        index: usize,
        step: &'a Step,
        place: &StepPosition<'_>,
    ) -> Result<(), Stopped> {
        if self.lacks_a_value(step) {
            return Ok(());
        }
        let describe = || step.action().map_or_else(|| "alt".into(), |action| action.to_string());
        self.runner.context.host.step_started(index, &describe);
        if !step.alt.is_empty() {
            self.scope.begin_step();
            return self.alt(step, place).await;
        }
        let mut times = Vec::new();
        let is_unmarked = step.writes() && !step.names_token();
        for _ in 0..step.repeat.unwrap_or(1) {
            self.scope.begin_step();
            let watch =
                if is_unmarked { self.runner.context.host.watch_write().await } else { None };
            let attempt = match step.eventually {
                _ if Instant::now() >= self.deadline => Err(self.out_of_time()),
                Some(window) => {
                    let deadline = self.deadline.min(Instant::now() + *window);
                    Box::pin(self.runner.poll(step, &self.scope, deadline, Goal::Match)).await
                }
                None => self.runner.once(step, &self.scope, self.deadline).await,
            };
            if let Some(watch) = watch {
                watch.await;
            }
            match attempt {
                Ok(judged) if judged.matches() => {
                    times.extend(step.latency.is_some().then_some(judged.reply.elapsed));
                    self.record.passed(judged.findings.checks);
                    self.keep(judged);
                }
                miss => return Err(self.missed(step, place, miss)),
            }
        }
        self.judge_latency(step, place, times)
    }

    /// Checked before the step starts, or a timer branch could pass although the other branches
    /// never ran.
    fn lacks_a_value(&self, step: &Step) -> bool {
        if self.optional.is_empty() {
            return false;
        }
        let mut names = Vec::new();
        for own in std::iter::once(step).chain(&step.alt) {
            own.templates(&mut |template| names.extend(template.variables()));
        }
        names.into_iter().any(|name| self.optional.contains(name) && !self.scope.has(name))
    }

    fn out_of_time(&self) -> StepError {
        StepError::fail(format!(
            "the test's timeout of {} ran out",
            self.runner.context.job.test.timeout
        ))
    }

    fn keep(&mut self, CheckedReply { reply, findings, .. }: CheckedReply<'a>) {
        reply.cases.iter().for_each(|case| self.record.case(case));
        if let [earlier @ .., own] = &mut self.record.outcome.replies[..] {
            let bytes: usize = earlier.iter().flatten().map(KeptReply::bytes).sum();
            *own = reply.kept().filter(|_| bytes < MAX_KEPT_BYTES);
        }
        for (name, value) in findings.captured {
            self.scope.set(name, value);
            self.scope.set_source(name, &reply.path);
        }
    }

    fn sent(&self, step: &Step) -> Sent {
        let now = Instant::now();
        let call = Call::new(step, &self.scope, now, now);
        step.action().map(|action| self.runner.adapters.describe(action, &call)).unwrap_or_default()
    }

    pub fn halt(
        &mut self,
        step: &Step,
        place: &StepPosition<'_>,
        verdict: Verdict,
        problem: Problem<'_>,
    ) -> Stopped {
        let sent = self.sent(step);
        let verdict =
            if self.is_cleanup && verdict == Verdict::Fail { Verdict::Error } else { verdict };
        Stopped { verdict, reason: self.record.failure(place, verdict, &sent, problem) }
    }

    fn missed(&mut self, step: &Step, place: &StepPosition<'_>, mut miss: Attempt<'a>) -> Stopped {
        withhold_uncaptured_secrets(step, &mut miss);
        match miss {
            Err(StepError { verdict, reason, transcript, .. }) => self.halt(
                step,
                place,
                verdict,
                Problem::StepError { reason: &reason, transcript: &transcript },
            ),
            Ok(judged) => {
                let CheckedReply { reply, findings, .. } = &judged;
                self.record.outcome.checks += findings.checks;
                let problem = Problem::Mismatches { all: &findings.mismatches, reply: Some(reply) };
                let halt = self.halt(step, place, findings.verdict, problem);
                // Captures from a wrong reply, such as an id, are kept so that `finally` can clean
                // up.
                self.keep(judged);
                halt
            }
        }
    }

    fn judge_latency(
        &mut self,
        step: &Step,
        place: &StepPosition<'_>,
        times: Vec<std::time::Duration>,
    ) -> Result<(), Stopped> {
        let (Some(limits), Some(action)) = (&step.latency, step.action()) else { return Ok(()) };
        let times = Times::new(times);
        let name = format!("{place}: {action}: p95 ms");
        let (checks, mismatches) =
            times.judge(limits, self.runner.context.job.baseline.get(&name).copied());
        self.record.outcome.measures.insert(name, times.percentile(95).as_secs_f64() * 1000.0);
        self.record.passed(checks);
        if mismatches.is_empty() {
            return Ok(());
        }
        Err(self.halt(
            step,
            place,
            Verdict::Fail,
            Problem::Mismatches { all: &mismatches, reply: None },
        ))
    }

    fn alt<'f>(
        &'f mut self,
        step: &'a Step,
        place: &'f StepPosition<'f>,
    ) -> BoxFuture<'f, Result<(), Stopped>> {
        Box::pin(async move {
            if Instant::now() >= self.deadline {
                return Err(self.missed(step, place, Err(self.out_of_time())));
            }
            let (index, checks) = match self.runner.choose(step, &self.scope, self.deadline).await {
                Taken::Nothing(source, miss) => return Err(self.missed(source, place, miss)),
                Taken::Timer(index) => (index, 1),
                Taken::Reply(index, judged) if !judged.matches() => {
                    let branch = step.alt.get(index).unwrap_or(step);
                    let source = if branch.action().is_some() { branch } else { step };
                    let place = place.step("branch", index, branch);
                    return Err(self.missed(source, &place, Ok(judged)));
                }
                Taken::Reply(index, judged) => {
                    let checks = judged.findings.checks;
                    self.keep(judged);
                    (index, checks)
                }
            };
            let Some(branch) = step.alt.get(index) else { return Ok(()) };
            let place = place.step("branch", index, branch);
            match branch.verdict.unwrap_or(Verdict::Pass) {
                Verdict::None => {}
                Verdict::Pass => self.record.passed(checks),
                verdict => {
                    let reason = match (&branch.reason, branch.after) {
                        (Some(reason), _) => reason.to_string(),
                        (None, Some(wait)) => {
                            format!("nothing that was expected came within {wait}")
                        }
                        (None, None) => "this branch was taken".into(),
                    };
                    let source = if branch.action().is_some() { branch } else { step };
                    return Err(self.halt(
                        source,
                        &place,
                        verdict,
                        Problem::StepError { reason: &reason, transcript: "" },
                    ));
                }
            }
            self.take_all(&branch.then, &place).await
        })
    }
}
