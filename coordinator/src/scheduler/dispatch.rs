//! Starts a run's tests in the plan's order, each as soon as its room and its components are free.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use insitu_model::{PlannedTest, Selection};
use insitu_trial::Trial;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    attempt::{self, Next, Waiting},
    context::RunContext,
    verdict::{ORPHANED, STOPPED},
};
use crate::{Error, registry::NotNow};

/// How many waiting tests are passed over in search of one that can start.
const LOOKAHEAD: usize = 64;
/// How often a test whose node cannot take it is planned again, and for how long.
const REPLAN_EVERY: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(8);

/// What an earlier coordinator left of a run.
#[derive(Default)]
pub(super) struct Resumption {
    /// Of the tests that it had started, by position.
    pub trials: HashMap<usize, Trial>,
    /// It has been so long that no more tests may start.
    pub is_stale: bool,
}

pub(super) struct Dispatcher {
    context: Arc<RunContext>,
    waiting: VecDeque<Waiting>,
    running: JoinSet<Result<Next, Error>>,
    is_stale: bool,
    /// Since when tests have been stuck for want of a node, with none of them getting anywhere.
    stuck_since: Option<Instant>,
    next_replan: Instant,
}

impl Dispatcher {
    pub fn new(
        context: Arc<RunContext>,
        tests: Vec<PlannedTest>,
        Resumption { mut trials, is_stale }: Resumption,
    ) -> Self {
        let (mut waiting, mut running) = (VecDeque::new(), JoinSet::new());
        for (position, test) in tests.into_iter().enumerate() {
            if let Some(trial) = trials.remove(&position) {
                running.spawn(attempt::resume(context.clone(), position, trial));
            } else if !context.live.result(position).has_ended() {
                waiting.push_back(Waiting::new(position, test));
            }
        }
        Self { context, waiting, running, is_stale, stuck_since: None, next_replan: Instant::now() }
    }

    /// Returns when no test runs any more. A broken store stops the run.
    pub async fn run(mut self) -> Result<(), Error> {
        let stop = self.context.live.stop.clone();
        let mut releases = self.context.services.registry.releases();
        let mut failure = None;
        while !(self.waiting.is_empty() && self.running.is_empty()) {
            releases.mark_unchanged();
            if let Some(reason) =
                stop.is_cancelled().then_some(STOPPED).or(self.is_stale.then_some(ORPHANED))
            {
                std::mem::take(&mut self.waiting)
                    .into_iter()
                    .for_each(|test| self.give_up(test, reason.into()));
            }
            let mut progress = self.start_what_fits().await;
            let is_waiting = !self.waiting.is_empty();
            tokio::select! {
                Some(ended) = self.running.join_next() => match ended.map_err(Error::from).flatten() {
                    Ok(Next::Again(test)) => self.waiting.push_front(*test),
                    Ok(Next::Done) => {}
                    Err(error) => progress = Err(error),
                },
                _ = releases.changed(), if is_waiting => {}
                () = stop.cancelled(), if is_waiting => {}
                () = sleep(REPLAN_EVERY), if is_waiting => {}
                else => {}
            }
            if let Err(error) = progress {
                self.context.services.store.confirm_lead().await;
                failure.get_or_insert(error);
                stop.cancel();
            }
        }
        failure.map_or(Ok(()), Err)
    }

    async fn start_what_fits(&mut self) -> Result<(), Error> {
        let context = self.context.clone();
        let mut stuck = Vec::new();
        let mut passed_over = 0;
        while let Some(next) = self.waiting.get(passed_over).filter(|_| passed_over < LOOKAHEAD) {
            let reserved = match &next.avoid {
                Some((_, why)) => Err(NotNow::Unavailable(why.clone())),
                None => context.services.registry.reserve(&context.submission.system, &next.test),
            };
            match reserved {
                Ok(reservation) => {
                    if let Some(test) = self.waiting.remove(passed_over) {
                        self.running.spawn(attempt::start(context.clone(), test, reservation));
                    }
                    self.stuck_since = None;
                    continue;
                }
                Err(NotNow::Busy) => {}
                Err(NotNow::Unavailable(why)) => stuck.push((passed_over, why)),
            }
            passed_over += 1;
        }
        if !stuck.is_empty() && Instant::now() >= self.next_replan {
            self.replan(stuck).await?;
        }
        Ok(())
    }

    /// Moves stuck tests to other nodes, or in the end gives them up.
    async fn replan(&mut self, stuck: Vec<(usize, String)>) -> Result<(), Error> {
        let RunContext { services, submission, .. } = &*self.context;
        let tests = || stuck.iter().filter_map(|(index, _)| self.waiting.get(*index));
        let mut snapshot = services.planner.snapshot(&submission.system).await?;
        for node in &mut snapshot.nodes {
            node.online &= !tests()
                .any(|test| test.avoid.as_ref().is_some_and(|(name, _)| *name == node.name));
        }
        let selection = Selection {
            tests: tests().map(|test| test.test.name.clone()).collect(),
            pins: submission.selection.pins.clone(),
            agreed: submission.selection.agreed.clone(),
            ..Selection::default()
        };
        let plan = services.planner.replan(&submission.system, &selection, snapshot).await?;
        let is_overdue = self.stuck_since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE;
        self.next_replan = Instant::now() + if is_overdue { Duration::ZERO } else { REPLAN_EVERY };
        for (index, why) in stuck.into_iter().rev() {
            let Some(waiting) = self.waiting.get_mut(index) else { continue };
            // With fewer agents a gate may be out of reach. The isolation that was planned stands.
            let is_same = |other: &&PlannedTest| {
                (&other.name, &other.instance, &other.isolation)
                    == (&waiting.test.name, &waiting.test.instance, &waiting.test.isolation)
                    && other.gates.len() >= waiting.test.gates.len()
            };
            if let Some(moved) = plan.tests.iter().find(is_same).filter(|_| !is_overdue) {
                (waiting.test, waiting.avoid) = (moved.clone(), None);
            } else if (is_overdue || waiting.avoid.is_some())
                && let Some(test) = self.waiting.remove(index)
            {
                self.give_up(test, format!("{why}, and no other node can take the test"));
            }
        }
        Ok(())
    }

    fn give_up(&mut self, test: Waiting, reason: String) {
        self.running.spawn(attempt::skip(self.context.clone(), test, reason));
    }
}
