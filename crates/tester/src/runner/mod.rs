//! Runs one test component: its retries, rows, steps and `finally`.

mod alt;
mod attempt;
mod latency;
mod record;
mod residue;
mod steps;
mod withhold;

use std::{collections::BTreeSet, sync::atomic::Ordering};

use insitu_model::{
    Address, Case, MAIN_PART, Outcome, Script, Template, Verdict,
    step::{Cell, Pairs},
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::{
    record::{Record, StepPosition},
    steps::{Round, Stopped},
};
use crate::{
    adapter::{Adapters, Call, Roots, tls_settings},
    context::Context,
    error::StepError,
    parts::Parts,
    scope::{Scope, as_text},
};

type Row = Pairs<String, Cell>;

struct Runner<'a> {
    context: &'a Context,
    adapters: Adapters,
    parts: Parts<'a>,
    deadline: Instant,
}

pub async fn run(context: Context, stop: CancellationToken) -> Outcome {
    let runner = Runner {
        context: &context,
        adapters: Adapters::default(),
        parts: Parts::new(&context),
        deadline: Instant::now() + *context.job.test.timeout,
    };
    let mut record = Record::new(&context.secrets);
    let ended = tokio::select! {
        biased;
        () = stop.cancelled() => Err(StepError::inconc("the test was stopped")),
        never = runner.parts.listen() => match never {},
        ended = runner.attempts(&mut record) => ended,
    };
    runner.adapters.close().await;
    if let Err(error) = ended {
        record.conclude(error.verdict, &error.reason);
    }
    let mut outcome = Outcome { wrote: context.wrote.load(Ordering::Relaxed), ..record.outcome };
    if outcome.verdict == Verdict::None {
        outcome.reason = Some("no step checked anything".into());
    }
    outcome
}

impl<'a> Runner<'a> {
    async fn attempts(&self, record: &mut Record<'a>) -> Result<(), StepError> {
        let job = &self.context.job;
        let name = job.part.as_deref().unwrap_or(MAIN_PART);
        let script = job.test.scripts().find(|script| script.name == name);
        let script =
            script.ok_or_else(|| StepError::error(format!("the test has no part `{name}`")))?;
        self.load_credentials(script).await?;
        self.rows(script, record).await?;
        Box::pin(self.leave_nothing(script, record)).await;

        let retries = if job.test.retries == 0 || job.test.writes() { 0 } else { job.test.retries };
        for retry in 1..=retries {
            if record.outcome.verdict != Verdict::Fail || Instant::now() >= self.deadline {
                break;
            }
            // The failure stands, unless a whole retry passes.
            let mut again = Record::new(&self.context.secrets);
            self.reset();
            self.rows(script, &mut again).await?;
            if again.outcome.verdict == Verdict::Pass {
                let first = record.outcome.reason.take().unwrap_or_default();
                let reason = Some(format!("passed on try {}, after {first}", retry + 1));
                record.outcome = Outcome { flaky: true, reason, ..again.outcome };
            }
        }
        Ok(())
    }

    /// Reads secrets and certificates first, so that a test that lacks one sends nothing at all.
    async fn load_credentials(&self, script: Script<'a>) -> Result<(), StepError> {
        let job = &self.context.job;
        for name in self.secrets_of(script) {
            self.context.secret(name)?;
        }
        let others = job.test.scripts().filter(|part| part.name != script.name);
        // Another part's secrets are masked too, as they may appear in replies to this one. That
        // part reports any that are missing.
        for name in others.flat_map(|part| self.secrets_of(part)) {
            let _ = self.context.secret(name);
        }
        let mut secured = BTreeSet::new();
        if job.targets.values().any(Address::is_tls) {
            script.walk(|step| {
                let is_secured = |name: &&str| job.targets.get(*name).is_some_and(Address::is_tls);
                secured.extend(
                    job.test.target_of(step).filter(|it| !step.runs_program() && is_secured(it)),
                );
            });
        }
        for component in secured {
            tls_settings(&job.test.tls_at(component), Roots::Named, self.context).await?;
        }
        Ok(())
    }

    fn secrets_of(&self, script: Script<'a>) -> BTreeSet<&'a str> {
        let mut names = BTreeSet::new();
        let mut note = |template: &'a Template| {
            names.extend(template.variables().filter_map(|name| name.strip_prefix("secret.")));
        };
        script.walk(|step| step.templates(&mut note));
        self.context.job.test.clients.values().for_each(|client| client.templates(&mut note));
        let cells = self.context.job.test.parameters.iter().flat_map(Pairs::values);
        cells.for_each(|cell| cell.0.templates(&mut note));
        names
    }

    async fn rows(&self, script: Script<'a>, record: &mut Record<'a>) -> Result<(), StepError> {
        let part = StepPosition::named(self.context.job.part.as_deref().unwrap_or_default());
        let rows = &self.context.job.test.parameters;
        if rows.is_empty() {
            return self.round(script, Scope::new(self.context), &part, record).await.map(drop);
        }
        for (index, row) in rows.iter().enumerate() {
            let (started, checks_before) = (Instant::now(), record.outcome.checks);
            let (place, (scope, values)) = (part.row(index), self.scope_of(index, row)?);
            let (verdict, reason) = match self.round(script, scope, &place, record).await? {
                Some(Stopped { verdict, reason }) => (verdict, Some(reason)),
                None if record.outcome.checks == checks_before => (Verdict::None, None),
                None => (Verdict::Pass, None),
            };
            let duration_ms = started.elapsed().as_secs_f64() * 1000.0;
            record.case(&Case {
                name: format!("{place} ({values})"),
                verdict,
                reason,
                duration_ms,
            });
            // Rows that are left out cannot turn such a verdict into a pass.
            if verdict > Verdict::Pass
                && (verdict == Verdict::Error || Instant::now() >= self.deadline)
            {
                break;
            }
            self.reset();
        }
        Ok(())
    }

    fn reset(&self) {
        self.adapters.reset();
        *crate::lock(&self.context.cookies) = Default::default();
    }

    /// With the row in words.
    fn scope_of(&self, index: usize, row: &'a Row) -> Result<(Scope<'a>, String), StepError> {
        let (mut scope, mut words) = (Scope::of_row(self.context, index), Vec::new());
        for (name, cell) in row.iter() {
            let value = scope.json(&cell.0)?;
            words.push(format!("{name}={}", as_text(&value)));
            scope.set(name, value);
        }
        Ok((scope, words.join(", ")))
    }

    async fn round(
        &self,
        script: Script<'a>,
        scope: Scope<'a>,
        place: &StepPosition<'_>,
        record: &mut Record<'a>,
    ) -> Result<Option<Stopped>, StepError> {
        self.prepare(script, &scope).await;
        self.parts.begin_round(self.deadline).await?;
        let mut round = Round {
            runner: self,
            record,
            scope,
            deadline: self.deadline,
            optional: Default::default(),
            is_cleanup: false,
        };
        let mut halt = match self.context.host.keeps_replies() {
            true => Box::pin(round.take_all_for_replies(script.steps, place)).await,
            false => round.take_all(script.steps, place).await.err(),
        };

        let cleanup_time = self.context.job.test.cleanup_time();
        let is_main = script.name == MAIN_PART;
        if is_main {
            // The main part cleans up last, when no other needs what it removes.
            self.parts.end_round();
            self.parts.others_done(self.deadline + cleanup_time / 2).await;
        }
        round.deadline = self.deadline + cleanup_time;
        if !script.finally.is_empty() {
            script.walk(|step| {
                let captured = step.capture.keys().map(String::as_str);
                round.optional.extend(captured.chain(step.receive.as_deref()));
            });
        }
        for (index, step) in script.finally.iter().enumerate() {
            let taken = round
                .take(script.steps.len() + index, step, &place.step("finally", index, step))
                .await;
            halt = halt.or(taken.err());
        }
        if !is_main {
            self.parts.end_round();
        }
        Ok(halt)
    }

    async fn prepare(&self, script: Script<'a>, scope: &Scope<'_>) {
        let mut steps = Vec::new();
        script.walk(|step| steps.extend(step.action().map(|action| (step, action))));
        let started = Instant::now();
        for (step, action) in steps {
            let call = Call::new(step, scope, started, self.deadline);
            self.adapters.prepare(action, &call).await;
        }
    }
}
