//! Removes the test's data, and then looks for it in the live system as business would see it.

use std::sync::atomic::Ordering;

use insitu_model::{Script, Verdict, step::Step};
use tokio::time::{Instant, sleep};

use super::{
    Runner,
    attempt::CheckedReply,
    record::{Problem, Record, StepPosition},
    steps::{Round, Stopped},
};
use crate::{error::StepError, reply::Status, scope::Scope};

impl<'a> Runner<'a> {
    /// Each step runs even if the one before went wrong, and all have the test's timeout once more.
    pub(super) async fn leave_nothing(&self, script: Script<'a>, record: &mut Record<'a>) {
        if script.cleanup.is_empty() && script.residue.is_empty() {
            return;
        }
        let job = &self.context.job;
        sleep(job.late_writes).await;
        self.context.is_unsealed.store(true, Ordering::Relaxed);
        let (scope, deadline) = (Scope::new(self.context), Instant::now() + *job.test.timeout);
        let mut round = Round {
            runner: self,
            record,
            scope,
            deadline,
            optional: Default::default(),
            is_cleanup: true,
        };
        let (place, first) = (StepPosition::default(), script.steps.len() + script.finally.len());
        for (index, step) in script.cleanup.iter().enumerate() {
            round.take(first + index, step, &place.step("cleanup", index, step)).await.ok();
        }
        for (index, step) in script.residue.iter().enumerate() {
            round.seek_residue(step, &place.step("residue", index, step)).await.ok();
        }
    }
}

impl<'a> Round<'_, 'a> {
    async fn seek_residue(
        &mut self,
        step: &'a Step,
        place: &StepPosition<'_>,
    ) -> Result<(), Stopped> {
        let context = self.runner.context;
        let component = context.job.test.target_of(step).unwrap_or_default();
        let is_left_out = context.job.targets.contains_key(component)
            && !context.job.live_targets.contains_key(component);
        if is_left_out {
            return Ok(());
        }
        context.seeks_residue.store(true, Ordering::Relaxed);
        let attempt = self.runner.once(step, &self.scope, self.deadline).await;
        let found = attempt.and_then(|judged| has_residue(step, &judged, &context.job.token));
        let (verdict, reason) = match found {
            Ok(false) => (Verdict::None, String::new()),
            Ok(true) => {
                self.record.outcome.residue.push(component.into());
                (Verdict::Error, format!("the test's data is in the live {component}"))
            }
            Err(StepError { verdict, reason, .. }) => (
                if verdict == Verdict::Error { verdict } else { Verdict::Inconc },
                format!("cannot tell whether the test left data in {component}: {reason}"),
            ),
        };
        // The reply is production data, so none of it is reported.
        let problem = Problem::StepError { reason: &reason, transcript: "" };
        let stopped = (verdict != Verdict::None).then(|| self.halt(step, place, verdict, problem));
        context.seeks_residue.store(false, Ordering::Relaxed);
        stopped.map_or(Ok(()), Err)
    }
}

/// Only a request that succeeded can have found something.
fn has_residue(step: &Step, judged: &CheckedReply<'_>, token: &str) -> Result<bool, StepError> {
    let CheckedReply { reply, findings, .. } = judged;
    let succeeded = match &reply.status {
        Status::Http(status) => status.is_success(),
        Status::Exit(code) => *code == 0,
        Status::Grpc(code, _) => *code == tonic::Code::Ok,
        Status::Absent => true,
    };
    let has_token = || String::from_utf8_lossy(&reply.body).contains(token);
    match &step.expect {
        Some(_) if judged.matches() => Ok(false),
        _ if !succeeded => Err(StepError::inconc(format!("it answered with {}", reply.status))),
        Some(_) if findings.is_late => Err(StepError::inconc("it answered too late")),
        Some(_) => Ok(!findings.is_expected),
        None if has_token() => Ok(true),
        None if reply.body_cut => Err(StepError::inconc("its output is longer than 1 MiB")),
        None => Ok(false),
    }
}
