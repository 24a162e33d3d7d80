//! `alt`: waits for the first of several things to happen.

use futures_util::future::select_all;
use insitu_model::{Verdict, step::Step};
use tokio::time::{Instant, sleep_until};

use super::{
    Runner,
    attempt::{Attempt, CheckedReply, Goal, shows_absence},
};
use crate::{error::ErrorKind, scope::Scope};

pub enum Taken<'a> {
    /// The branch at this position expects the reply. Its captures may still have missed.
    Reply(usize, CheckedReply<'a>),
    Timer(usize),
    /// No branch was taken. The attempt of this step shows why.
    Nothing(&'a Step, Attempt<'a>),
}

impl<'a> Runner<'a> {
    pub(super) async fn choose(
        &self,
        step: &'a Step,
        scope: &Scope<'_>,
        limit: Instant,
    ) -> Taken<'a> {
        let started = Instant::now();
        let own_limit = if step.action().is_some() { step.eventually } else { step.timeout };
        let limit = own_limit.map_or(limit, |wait| limit.min(started + *wait));
        let timers = step.alt.iter().enumerate();
        let timers = timers.filter_map(|(index, branch)| Some((started + *branch.after?, index)));
        let timer = timers.min().filter(|(fires, _)| *fires <= limit);
        let deadline = timer.map_or(limit, |(fires, _)| fires);

        let (source, miss) = if step.action().is_some() {
            let attempt = match step.eventually {
                Some(_) => self.poll(step, scope, deadline, Goal::Branch).await,
                None => self.once(step, scope, deadline).await,
            };
            match (attempt, timer) {
                (Ok(judged), _) if judged.findings.is_expected => {
                    return Taken::Reply(judged.choice, judged);
                }
                // This timer is about a reply that does not come.
                (Err(error), Some((fires, index)))
                    if error.kind == ErrorKind::Unanswered
                        && step.eventually.is_none()
                        && Instant::now() >= fires =>
                {
                    return Taken::Timer(index);
                }
                (attempt, _) if step.eventually.is_none() => return Taken::Nothing(step, attempt),
                (attempt, _) => (step, attempt),
            }
        } else {
            match self.race(step, scope, deadline).await {
                Taken::Nothing(branch, attempt) => (branch, attempt),
                taken => return taken,
            }
        };
        let Some((fires, index)) = timer else { return Taken::Nothing(source, miss) };
        let fails_anyway =
            step.alt.get(index).is_some_and(|timer| timer.verdict == Some(Verdict::Fail));
        let is_system_fault =
            miss.as_ref().err().is_none_or(|error| error.verdict == Verdict::Fail);
        if shows_absence(&miss) || (fails_anyway && is_system_fault && Instant::now() >= fires) {
            sleep_until(fires).await;
            return Taken::Timer(index);
        }
        Taken::Nothing(source, miss)
    }

    /// Tries all acting branches at once. If none matches, a miss that proves nothing comes first.
    async fn race(&self, step: &'a Step, scope: &Scope<'_>, deadline: Instant) -> Taken<'a> {
        let acting = step.alt.iter().enumerate().filter(|(_, branch)| branch.after.is_none());
        let mut waiting: Vec<_> = acting
            .map(|(index, branch)| {
                Box::pin(async move {
                    (index, branch, self.poll(branch, scope, deadline, Goal::Branch).await)
                })
            })
            .collect();
        let mut misses = Vec::new();
        while !waiting.is_empty() {
            let ((index, branch, attempt), _, rest) = select_all(waiting).await;
            waiting = rest;
            match attempt {
                Ok(judged) if judged.findings.is_expected => return Taken::Reply(index, judged),
                Err(_) if !shows_absence(&attempt) && Instant::now() < deadline => {
                    return Taken::Nothing(branch, attempt);
                }
                _ => misses.push((index, branch, attempt)),
            }
        }
        match misses.into_iter().min_by_key(|(index, _, attempt)| (shows_absence(attempt), *index))
        {
            Some((_, branch, attempt)) => Taken::Nothing(branch, attempt),
            None => Taken::Nothing(step, Err(crate::error::StepError::error("no branch acts"))),
        }
    }
}
