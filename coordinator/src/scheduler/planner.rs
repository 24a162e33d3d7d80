//! Planning, with agents' own measure of which components they reach.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use insitu_model::{Mark, NodeStatus, Plan, Selection, System};
use insitu_planner::{Attempts, Snapshot};
use insitu_proto::v1;
use insitu_store::Store;
use parking_lot::Mutex;

use super::{
    comparison,
    reachability::{Finding, Survey},
    submission::Submission,
};
use crate::{Error, registry::Registry};

/// Each new plan may move parts to nodes that have not tried their addresses yet.
const MAX_REPLANS: usize = 4;
/// For previews, which try nothing themselves.
const REMEMBERED_FOR: Duration = Duration::from_secs(10 * 60);

type Solver = fn(&System, &Selection, &Snapshot) -> Result<Plan, insitu_planner::Error>;

pub(crate) struct Planner {
    store: Arc<Store>,
    registry: Arc<Registry>,
    /// By `host:port`, what the latest plans found of addresses that not every machine reaches.
    last_attempts: Mutex<HashMap<String, (Instant, Attempts)>>,
}

impl Planner {
    pub(super) fn new(store: Arc<Store>, registry: Arc<Registry>) -> Self {
        Self { store, registry, last_attempts: Mutex::default() }
    }

    /// The stored marks that still stand, and those that only a gate knows of.
    pub async fn marks(&self, system: &System) -> Result<Vec<Mark>, Error> {
        let mut marks = self.store.marks(&system.name).await?;
        marks.retain(|mark| mark.stands_in(system));
        self.registry.gate_marks(Some(system)).into_iter().for_each(|it| it.add_to(&mut marks));
        marks.retain(|mark| !mark.is_settled());
        Ok(marks)
    }

    pub async fn snapshot(&self, system: &System) -> Result<Snapshot, Error> {
        self.snapshot_of(system, self.registry.statuses_for(system)).await
    }

    async fn snapshot_of(
        &self,
        system: &System,
        nodes: Vec<NodeStatus>,
    ) -> Result<Snapshot, Error> {
        let (marks, learned) = (self.marks(system).await?, self.store.learned(&system.name).await?);
        let baselines = match system.components.values().any(|it| it.observe.is_some()) {
            true => self.store.baseline_runs(&system.name).await?,
            false => HashMap::new(),
        };
        let mut last = self.last_attempts.lock();
        last.retain(|_, (at, _)| at.elapsed() < REMEMBERED_FOR);
        let attempts =
            last.iter().map(|(address, (_, found))| (address.clone(), found.clone())).collect();
        drop(last);
        let embedded = self.registry.is_local;
        Ok(Snapshot { marks, learned, baselines, nodes, embedded, attempts })
    }

    /// Touches nothing.
    pub async fn preview(
        &self,
        system: &Arc<System>,
        wire: &v1::Submission,
        selection: &Selection,
    ) -> Result<(Plan, Snapshot), Error> {
        let snapshot = self.snapshot(system).await?;
        let solved = solve(insitu_planner::plan, system, selection, snapshot).await?;
        with_details(system, wire, solved).await
    }

    pub async fn plan(
        &self,
        Submission { system, selection, wire }: &Submission,
    ) -> Result<(Plan, Snapshot), Error> {
        self.registry.first_agent().await;
        if let Some(solved) = self.plan_on_shortlist(system, selection).await {
            return with_details(system, wire, solved).await;
        }
        let snapshot = self.snapshot(system).await?;
        let solved = self.plan_reachably(insitu_planner::plan, system, selection, snapshot).await?;
        with_details(system, wire, solved).await
    }

    /// `None` if anything stands in a test's way, since another node of the fleet may not have that
    /// trouble.
    async fn plan_on_shortlist(
        &self,
        system: &Arc<System>,
        selection: &Selection,
    ) -> Option<(Plan, Snapshot)> {
        let mut snapshot = self.snapshot_of(system, self.registry.shortlist(system)?).await.ok()?;
        snapshot.attempts.clear();
        let solved = solve(insitu_planner::plan, system, selection, snapshot).await.ok();
        let (plan, snapshot) = solved.filter(|(plan, _)| plan.skipped.is_empty())?;
        let (survey, mut tried) =
            (Survey { registry: &self.registry, nodes: &snapshot.nodes }, HashMap::new());
        survey.try_planned(system, &plan, &mut tried).await;
        tried.values().all(Finding::is_clear).then_some((plan, snapshot))
    }

    pub(super) async fn replan(
        &self,
        system: &Arc<System>,
        selection: &Selection,
        snapshot: Snapshot,
    ) -> Result<Plan, Error> {
        Ok(self.plan_reachably(insitu_planner::replan, system, selection, snapshot).await?.0)
    }

    /// Plans, has the planned nodes try their connections, and plans again without those that fail.
    async fn plan_reachably(
        &self,
        solver: Solver,
        system: &Arc<System>,
        selection: &Selection,
        mut snapshot: Snapshot,
    ) -> Result<(Plan, Snapshot), Error> {
        snapshot.attempts.clear();
        let mut tried = HashMap::new();
        for _ in 0..MAX_REPLANS {
            let plan;
            (plan, snapshot) = solve(solver, system, selection, snapshot).await?;
            let known = snapshot.attempts.len();
            Survey { registry: &self.registry, nodes: &snapshot.nodes }
                .check(system, &plan, &mut tried)
                .await;
            let mut last = self.last_attempts.lock();
            for (address, finding) in &tried {
                last.remove(address);
                if let Some(attempts) = finding.restriction() {
                    last.insert(address.clone(), (Instant::now(), attempts.clone()));
                    snapshot.attempts.insert(address.clone(), attempts);
                }
            }
            if snapshot.attempts.len() == known {
                return Ok((plan, snapshot));
            }
        }
        solve(solver, system, selection, snapshot).await
    }
}

async fn with_details(
    system: &Arc<System>,
    wire: &v1::Submission,
    (mut plan, snapshot): (Plan, Snapshot),
) -> Result<(Plan, Snapshot), Error> {
    let (system, files) = (system.clone(), wire.test_files.clone());
    let describing = tokio::task::spawn_blocking(move || {
        plan.details = insitu_planner::details(&system, &plan);
        comparison::compare(&system, &files, &snapshot.learned, &mut plan);
        (plan, snapshot)
    });
    Ok(describing.await?)
}

async fn solve(
    solver: Solver,
    system: &Arc<System>,
    selection: &Selection,
    snapshot: Snapshot,
) -> Result<(Plan, Snapshot), Error> {
    let (system, selection) = (system.clone(), selection.clone());
    tokio::task::spawn_blocking(move || Ok((solver(&system, &selection, &snapshot)?, snapshot)))
        .await?
}
