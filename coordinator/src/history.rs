//! Keeps the index of runs up to date, and answers questions about the past from it.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use insitu_console::{Flaky, RunSummary, Scoreboard, history::PER_PAGE};
use insitu_model::{Run, RunFilter};
use insitu_store::{Retention, Store};

use crate::{Error, scheduler::Scheduler};

const LONGEST_LIST: u32 = 10_000;

pub(crate) struct RunHistory {
    store: Arc<Store>,
    scheduler: Scheduler,
    /// Held while the index is brought up to date.
    indexing: tokio::sync::Mutex<()>,
}

impl RunHistory {
    pub fn new(store: Arc<Store>, scheduler: Scheduler) -> Arc<Self> {
        Arc::new(Self { store, scheduler, indexing: Default::default() })
    }

    /// It also takes in the runs of embedded commands.
    pub async fn keep_indexed(self: Arc<Self>) {
        loop {
            let indexed = self
                .catch_up()
                .await
                .inspect_err(|error| tracing::warn!("cannot index runs: {error}"));
            if indexed.unwrap_or(0) == 0 {
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        }
    }

    /// Called before the index is read, so that a run is in it as soon as it has ended.
    async fn catch_up(self: &Arc<Self>) -> Result<usize, Error> {
        // In a task of its own, so that a reader who hangs up cannot free the lock before the commit.
        tokio::spawn(self.clone().index_some()).await?
    }

    async fn index_some(self: Arc<Self>) -> Result<usize, Error> {
        let _turn = self.indexing.lock().await;
        let runs = self.store.unindexed().await?;
        let mut scoreboards = BTreeMap::<_, Scoreboard>::new();
        for run in runs.iter().filter(|run| run.verdict.is_some()) {
            match scoreboards.entry(run.system.as_str()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.store.scoreboard(&run.system).await?),
            }
            .add(run);
        }
        if !runs.is_empty() {
            self.store.index(&runs, RunSummary::of, &scoreboards).await?;
        }
        Ok(runs.len())
    }

    pub async fn prune(&self, retention: Retention) -> Result<(), Error> {
        // Or a run could be indexed after it has gone.
        let _turn = self.indexing.lock().await;
        Ok(self.store.prune_runs(retention).await?)
    }

    /// Newest first.
    pub async fn summaries(
        self: &Arc<Self>,
        filter: &RunFilter,
        limit: u32,
    ) -> Result<Vec<RunSummary>, Error> {
        if !filter.verdict.is_empty() && !RunFilter::VERDICTS.contains(&filter.verdict.as_str()) {
            return Err(Error::BadRequest(format!(
                "`verdict` is one of {}",
                RunFilter::VERDICTS.join(", ")
            )));
        }
        self.catch_up().await?;
        let in_review = filter.verdict == "review";
        let asked = if in_review { LONGEST_LIST } else { limit.min(LONGEST_LIST) };
        let mut summaries: Vec<RunSummary> = self.store.summaries(filter, asked).await?;
        for summary in summaries.iter_mut().filter(|summary| summary.verdict.is_none()) {
            *summary = RunSummary::of(&self.scheduler.run(summary.id).await?);
        }
        summaries.retain(|summary| summary.awaits_review || !in_review);
        summaries.truncate(limit as usize);
        Ok(summaries)
    }

    pub async fn runs(self: &Arc<Self>, filter: &RunFilter) -> Result<Vec<Run>, Error> {
        let limit = filter.limit.unwrap_or(PER_PAGE);
        if (RunFilter { limit: None, ..filter.clone() }) == RunFilter::default() {
            return Ok(self.store.runs(limit).await?);
        }
        let mut runs = Vec::new();
        for summary in self.summaries(filter, limit).await? {
            runs.push(self.scheduler.run(summary.id).await?);
        }
        Ok(runs)
    }

    pub async fn scoreboard(self: &Arc<Self>, system: &str) -> Result<Scoreboard, Error> {
        self.catch_up().await?;
        Ok(self.store.scoreboard(system).await?)
    }

    pub async fn scoreboards(self: &Arc<Self>) -> Result<BTreeMap<String, Scoreboard>, Error> {
        self.catch_up().await?;
        Ok(self.store.scoreboards().await?)
    }

    /// The least steady first.
    pub async fn flaky_tests(self: &Arc<Self>) -> Result<Vec<Flaky>, Error> {
        let scoreboards = self.scoreboards().await?;
        let mut flaky: Vec<_> =
            scoreboards.iter().flat_map(|(system, board)| board.flaky(system)).collect();
        flaky.sort_by_key(|test| std::cmp::Reverse(test.retried + test.flipped));
        Ok(flaky)
    }
}
