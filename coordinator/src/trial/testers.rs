//! Runs a test's main and parallel testers, and merges what they find.

use futures_util::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use insitu_model::{Needs, Outcome, Part, Role, Test, Verdict};
use insitu_proto::{
    from_json, to_json,
    v1::{Named, Refusal, RunTester, order::Kind, reply::Answer},
};
use tokio::time::Instant;

use super::{Trial, isolate::Stage, unexpected};

impl Trial {
    pub(super) fn definition(&self) -> Result<&Test, Refusal> {
        let name = &self.test.name;
        self.system()
            .test(name)
            .map(|test| &**test)
            .ok_or_else(|| Refusal::error(format!("the plan names an unknown {name}")))
    }

    /// With their positions among the test's parts.
    pub(super) fn testers(&self) -> impl Iterator<Item = (usize, &Part)> {
        self.test.parts.iter().enumerate().filter(|(_, part)| !matches!(part.role, Role::Copy(_)))
    }

    /// A compiler may use all the memory that its node offers: `needs` describes the test itself.
    pub(super) async fn compile(&self) -> Result<(), Refusal> {
        let test = self.definition()?;
        if !test.needs_compiling() {
            return Ok(());
        }
        let order = RunTester {
            test_json: to_json(&test)?,
            files: self.context.submission.files_of_test(&self.test.name),
            ..RunTester::default()
        };
        let compiling = self.testers().map(|(number, part)| {
            let memory_limit = self.memory_limit(&Needs::default(), &part.node);
            self.order(
                &part.node,
                number,
                Kind::Compile(RunTester { memory_limit, ..order.clone() }),
            )
        });
        try_join_all(compiling).await.map(drop)
    }

    pub(super) async fn run_testers(&self, stage: &Stage<'_>) -> Outcome {
        let mut running: FuturesUnordered<_> = (self.testers().zip(&stage.targets))
            .map(|((number, part), targets)| self.run_tester(number, part, targets, stage.deadline))
            .collect();
        let mut merged = Outcome::default();
        let mut halted = false;
        loop {
            let reason = tokio::select! {
                biased;
                ended = running.next() => match ended {
                    None => return merged,
                    Some(Ok(outcome)) => {
                        let is_broken = outcome.verdict == Verdict::Error;
                        merged.merge(outcome);
                        is_broken.then(|| "another part of the test broke".to_owned())
                    }
                    Some(Err(refusal)) => {
                        let reason = refusal.reason.clone();
                        // Nobody knows how far a lost tester got.
                        merged.merge(Outcome { wrote: true, ..refusal.into() });
                        Some(reason)
                    }
                },
                reason = self.interruption(), if !halted => Some(reason),
            };
            if let Some(reason) = reason.filter(|_| !halted && !running.is_empty()) {
                halted = true;
                self.testers().for_each(|(_, part)| {
                    drop(self.order(&part.node, 0, Kind::Halt(reason.clone())))
                });
            }
        }
    }

    async fn run_tester(
        &self,
        number: usize,
        part: &Part,
        targets: &[Named],
        deadline: Option<Instant>,
    ) -> Result<Outcome, Refusal> {
        let test = self.definition()?;
        let parallel = test
            .parts()
            .into_iter()
            .find(|parallel| matches!(&part.role, Role::Parallel(name) if name == parallel.name));
        let learned = self.context.learned.get(&self.test.name);
        let order = RunTester {
            test_json: to_json(&test)?,
            part: parallel.as_ref().map(|parallel| parallel.name.into()),
            targets: targets.to_vec(),
            files: self.context.submission.files_of_test(&self.test.name),
            memory_limit: self
                .memory_limit(parallel.map_or(&test.needs, |parallel| parallel.needs), &part.node),
            time_limit_us: deadline.map(|deadline| {
                deadline.saturating_duration_since(Instant::now()).as_micros() as u64
            }),
            baseline: learned.into_iter().flat_map(|learned| learned.measures.clone()).collect(),
        };
        match self.order(&part.node, number, Kind::RunTester(order)).await? {
            Answer::OutcomeJson(json) => Ok(from_json(&json)?),
            other => Err(unexpected(&other)),
        }
    }
}
