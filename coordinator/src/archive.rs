//! Keeps the index of runs up to date, and answers questions about the past from it.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use insitu_console::{
    Flaky, RunSummary,
    history::{self, Filter},
};
use insitu_model::Run;

use crate::{Coordinator, Error};

const LONGEST_LIST: u32 = 10_000;

/// For the serving coordinator alone. It also takes in the runs of embedded commands.
pub(crate) async fn keep(coordinator: Arc<Coordinator>) {
    loop {
        let indexed = coordinator.catch_up().await.unwrap_or_else(|error| {
            tracing::warn!("cannot index runs: {error}");
            0
        });
        if indexed == 0 {
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }
}

async fn index_some(coordinator: Arc<Coordinator>) -> Result<usize, Error> {
    let (_turn, store) = (coordinator.indexing.lock().await, &coordinator.store);
    let runs = store.unindexed().await?;
    let mut scoreboards = BTreeMap::new();
    for run in runs.iter().filter(|run| run.verdict.is_some()) {
        match scoreboards.entry(run.system.as_str()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(store.scoreboard(&run.system).await?),
        }
        .add(run);
    }
    if !runs.is_empty() {
        store.index(&runs, &scoreboards).await?;
    }
    Ok(runs.len())
}

impl Coordinator {
    /// Called before the index is read, so that a run is in it as soon as it has ended.
    pub(crate) async fn catch_up(self: &Arc<Self>) -> Result<usize, Error> {
        // In a task of its own, so that a reader who hangs up cannot end the turn before the commit.
        tokio::spawn(index_some(self.clone())).await?
    }

    /// Newest first.
    pub(crate) async fn history(
        self: &Arc<Self>,
        filter: &Filter,
        limit: u32,
    ) -> Result<Vec<RunSummary>, Error> {
        if !filter.verdict.is_empty() && !history::VERDICTS.contains(&filter.verdict.as_str()) {
            let known = history::VERDICTS.join(", ");
            return Err(Error::BadRequest(format!("`verdict` is one of {known}")));
        }
        self.catch_up().await?;
        let in_review = filter.verdict == "review";
        let asked = if in_review { LONGEST_LIST } else { limit.min(LONGEST_LIST) };
        let mut summaries = self.store.summaries(filter, asked).await?;
        for summary in summaries.iter_mut().filter(|summary| summary.verdict.is_none()) {
            *summary = RunSummary::of(&self.get_run(&summary.id).await?);
        }
        summaries.retain(|summary| summary.awaits_review || !in_review);
        summaries.truncate(limit as usize);
        Ok(summaries)
    }

    pub(crate) async fn find_runs(self: &Arc<Self>, filter: &Filter) -> Result<Vec<Run>, Error> {
        let limit = filter.limit.unwrap_or(history::PER_PAGE);
        if (Filter { limit: None, ..filter.clone() }) == Filter::default() {
            return self.store.runs(limit).await;
        }
        let mut runs = Vec::new();
        for summary in self.history(filter, limit).await? {
            runs.push(self.get_run(&summary.id).await?);
        }
        Ok(runs)
    }

    /// The least steady first.
    pub(crate) async fn flaky_tests(self: &Arc<Self>) -> Result<Vec<Flaky>, Error> {
        self.catch_up().await?;
        let scoreboards = self.store.scoreboards().await?;
        let mut flaky: Vec<_> =
            scoreboards.iter().flat_map(|(system, scoreboard)| scoreboard.flaky(system)).collect();
        flaky.sort_by_key(|test| std::cmp::Reverse(test.retried + test.flipped));
        Ok(flaky)
    }
}
