//! Takes one step's action, once or until its reply is as expected. Nothing is recorded here.

use std::{sync::OnceLock, time::Duration};

use insitu_model::{
    Verdict,
    step::{Action, Step},
};
use tokio::time::{Instant, sleep_until};

use super::Runner;
use crate::{
    adapter::Call,
    check::{Findings, check},
    error::{ErrorKind, StepError},
    reply::Reply,
    scope::Scope,
};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(100);
/// A request that the polling deadline cuts off sooner than this does not count as unanswered.
const MIN_CONCLUSIVE_WAIT: Duration = Duration::from_secs(1);

/// A reply, and how it compares with one of the steps that were offered it.
pub struct CheckedReply<'a> {
    pub reply: Reply,
    pub findings: Findings<'a>,
    /// The first that expects it, or else the one that best shows what is wrong.
    pub choice: usize,
}

pub type Attempt<'a> = Result<CheckedReply<'a>, StepError>;

/// What a step is polled for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// A reply that passes, with its captures.
    Match,
    /// A reply that a branch of `alt` expects. A miss may be taken as proof that there was none.
    Branch,
}

impl CheckedReply<'_> {
    pub fn matches(&self) -> bool {
        self.findings.mismatches.is_empty()
    }
}

/// Whether an attempt shows that what it sought is not there.
pub fn shows_absence(attempt: &Attempt<'_>) -> bool {
    match attempt {
        Ok(judged) => !judged.findings.is_expected && !judged.findings.is_failure,
        Err(error) => error.kind == ErrorKind::NoMessage,
    }
}

/// The steps that judge a reply to `step`: its branches, or itself. Timers do not look at replies.
fn checking_steps(step: &Step) -> impl Iterator<Item = (usize, &Step)> {
    let all = if step.alt.is_empty() { std::slice::from_ref(step) } else { &step.alt };
    all.iter().enumerate().filter(|(_, judge)| judge.after.is_none())
}

fn judge<'a>(
    step: &'a Step,
    reply: &Reply,
    scope: &Scope<'_>,
) -> Result<(usize, Findings<'a>), StepError> {
    let mut miss: Option<(usize, Findings<'a>)> = None;
    for (choice, judge) in checking_steps(step) {
        let mut findings = check(judge, step, reply, scope)?;
        // A branch without `expect` is the `else` branch, but it never turns an error into a pass.
        let is_else =
            !step.alt.is_empty() && judge.expect.is_none() && judge.verdict != Some(Verdict::Pass);
        if is_else && !findings.is_expected {
            findings.mismatches.clear();
            findings.is_expected = true;
        }
        if findings.is_expected {
            return Ok((choice, findings));
        }
        let weight = |findings: &Findings<'_>| (findings.is_late, findings.is_failure);
        if miss.as_ref().is_none_or(|(_, earlier)| weight(&findings) > weight(earlier)) {
            miss = Some((choice, findings));
        }
    }
    miss.ok_or_else(|| StepError::fail("a reply came, and no branch takes one"))
}

impl<'a> Runner<'a> {
    pub(super) async fn once(
        &self,
        step: &'a Step,
        scope: &Scope<'_>,
        limit: Instant,
    ) -> Attempt<'a> {
        self.attempt(step, scope, limit, Goal::Match, false).await
    }

    async fn attempt(
        &self,
        step: &'a Step,
        scope: &Scope<'_>,
        limit: Instant,
        goal: Goal,
        is_polled: bool,
    ) -> Attempt<'a> {
        let action = step.action().ok_or_else(|| StepError::error("the step has no action"))?;
        let started = Instant::now();
        // A branch listens on past `within`, as a message that comes late has still come.
        let within = step.expect.as_ref().and_then(|expect| expect.within);
        let within = within.filter(|_| action.listens() && goal == Goal::Match);
        let waits = step.timeout.into_iter().chain(within);
        let deadline = waits.map(|wait| started + *wait).fold(limit, Instant::min);
        let unreadable = OnceLock::new();
        let accepts = |reply: &Reply| match judge(step, reply, scope) {
            Ok((_, findings)) if action.listens() => {
                if findings.is_failure && goal == Goal::Branch {
                    unreadable.get_or_init(|| reply.clone());
                }
                findings.is_expected
            }
            Ok((_, findings)) => findings.mismatches.is_empty(),
            // An unreadable message is taken too, so that its error is reported.
            Err(_) => true,
        };
        let call = Call { step, scope, started, deadline, is_polled, accepts: &accepts };
        let reply = match action {
            Action::Send(values) => self.parts.send(values, &call),
            Action::Receive(name) => Box::pin(self.parts.receive(name, &call)).await,
            Action::Sync(point) => Box::pin(self.parts.sync(point, &call)).await,
            Action::Wait(period) if started + *period > deadline => {
                Err(StepError::inconc("this wait is longer than what is left of the timeout"))
            }
            Action::Wait(period) => {
                sleep_until(started + *period).await;
                Ok(Reply::default())
            }
            _ => self.adapters.exchange(action, &call).await,
        };
        let judged = |reply: Reply| {
            let (choice, findings) = judge(step, &reply, scope)?;
            Ok(CheckedReply { reply, findings, choice })
        };
        let attempt = reply.and_then(judged);
        // Later messages do not make up for one that may have been what was sought.
        match unreadable.into_inner() {
            Some(message) if shows_absence(&attempt) => judged(message),
            _ => attempt,
        }
    }

    /// Retries until a reply matches. At the deadline it returns the last conclusive attempt.
    pub(super) async fn poll(
        &self,
        step: &'a Step,
        scope: &Scope<'_>,
        deadline: Instant,
        goal: Goal,
    ) -> Attempt<'a> {
        if step.action().is_some_and(Action::listens) {
            return self.attempt(step, scope, deadline, goal, false).await;
        }
        let fair_wait =
            MIN_CONCLUSIVE_WAIT.min(deadline.saturating_duration_since(Instant::now()) / 2);
        let (mut pause, mut last) = (FIRST_PAUSE, None::<Attempt<'a>>);
        loop {
            let started = Instant::now();
            let attempt = self.attempt(step, scope, deadline, Goal::Match, true).await;
            let attempt = match (attempt, last) {
                (Ok(judged), _) if judged.matches() => return Ok(judged),
                (Ok(judged), _) if goal == Goal::Branch && judged.findings.is_expected => {
                    return Ok(judged);
                }
                (Err(error), _) if error.verdict != Verdict::Fail => return Err(error),
                // A match that came too late still counts, even if later polls miss it.
                (_, Some(Ok(earlier))) if goal == Goal::Branch && earlier.findings.is_late => {
                    Ok(earlier)
                }
                (Err(StepError { kind: ErrorKind::Unanswered, .. }), Some(earlier))
                    if deadline < started + fair_wait =>
                {
                    earlier
                }
                (attempt, _) => attempt,
            };
            sleep_until(deadline.min(Instant::now() + pause)).await;
            if Instant::now() >= deadline {
                return attempt;
            }
            (pause, last) = (MAX_PAUSE.min(pause * 2), Some(attempt));
        }
    }
}
