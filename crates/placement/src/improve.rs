//! Improves an assignment in rounds of growing length, until a proof, the budget's end or a long spell without gain.

use crate::Settings;
use crate::bounds::{Census, Prices};
use crate::budget::Budget;
use crate::exact::Quest;
use crate::model::{Model, Picks, Score};
use crate::search::{self, Menu};
use crate::standing::Standing;

/// Steps per tester in the first round and in the longest. Each round has three times those of the last.
const ROUND: (u64, u64) = (200, 30_000);
/// The search gives up after this many steps per tester, plus four times the steps up to its last gain.
const PATIENCE: u64 = 1_000_000;
/// With this many testers a proof is likely, and gets most of the work.
const SMALL: usize = 40;
/// With more testers than this, no proof is attempted.
pub(crate) const PROVABLE: usize = 250;
/// Less work than this does not pay for starting a thread.
const WORTH_A_THREAD: u64 = 100_000;
const MOST_THREADS: usize = 64;

struct Rounds<'a, const R: usize> {
    model: &'a Model<R>,
    census: &'a Census<R>,
    settings: &'a Settings,
    standing: &'a mut Standing,
    prices: Prices<R>,
    rng: fastrand::Rng,
    /// Rounds in a row that failed to place one more.
    failures: u32,
}

pub(crate) fn improve<const R: usize>(
    model: &Model<R>,
    census: &Census<R>,
    standing: &mut Standing,
    settings: &Settings,
    budget: &mut Budget,
) {
    let rng = fastrand::Rng::with_seed(settings.seed);
    let mut rounds =
        Rounds { model, census, settings, standing, prices: Prices::zero(model), rng, failures: 0 };
    let items = model.items.len() as u64;
    let (mut work, mut last_gain) = (items * ROUND.0, 0);
    while !rounds.is_done()
        && !budget.is_over()
        && budget.spent() < 4 * last_gain + items * PATIENCE
    {
        let before = rounds.standing.score;
        // One long round does more than two short ones, so the last takes all that is left.
        let last = budget.expected_steps() < 3 * work;
        if last {
            work = budget.expected_steps();
        }
        rounds.seek_count(work, budget);
        let still_placing = !rounds.standing.is_full() && rounds.failures == 0;
        if !settings.feasible_only && (last || !still_placing) {
            rounds.seek_profit(work, budget);
        }
        budget.spend(items);
        if last && budget.expected_steps() < items * ROUND.0 {
            break;
        }
        if rounds.standing.score < before {
            last_gain = budget.spent();
        }
        // A proof starts afresh each round, so where one is likely, rounds keep growing.
        work = if model.items.len() <= SMALL { 3 * work } else { (3 * work).min(items * ROUND.1) };
    }
}

impl<const R: usize> Rounds<'_, R> {
    fn is_done(&self) -> bool {
        self.standing.is_optimal(self.model)
            || (self.settings.feasible_only && self.standing.is_full())
    }

    fn seek_count(&mut self, work: u64, budget: &mut Budget) {
        if self.standing.is_full() {
            return;
        }
        let before = self.standing.score.unplaced;
        let share = if self.settings.feasible_only {
            1.0
        } else {
            0.6 / (1.0 + 0.3 * f64::from(self.failures))
        };
        budget.lend(share, (2.0 * share * work as f64) as u64, |budget| self.squeeze(budget));
        if let Some(work) = self.proof_work(work) {
            budget.lend(0.5, work, |budget| self.prove_count(budget));
        }
        self.failures = if self.standing.score.unplaced < before { 0 } else { self.failures + 1 };
    }

    fn seek_profit(&mut self, work: u64, budget: &mut Budget) {
        let pricing =
            self.model.pairs() as u64 * if self.model.items.len() <= SMALL { 10 } else { 150 };
        budget.lend(0.15, pricing, |budget| self.price(budget));
        if !self.is_done() {
            budget.lend(1.0, work, |budget| self.anneal(budget));
        }
        if let Some(work) =
            self.proof_work(work).filter(|_| self.standing.is_full() && !self.is_done())
        {
            budget.lend(0.5, work, |budget| self.prove_profit(budget));
        }
    }

    /// What a proof may spend beside a search of `work` steps.
    fn proof_work(&self, work: u64) -> Option<u64> {
        let items = self.model.items.len();
        (items <= PROVABLE && self.model.is_complete()).then_some(if items <= SMALL {
            work.saturating_mul(4)
        } else {
            work / 4
        })
    }

    fn price(&mut self, budget: &mut Budget) {
        let Standing { score, least_unplaced, bound, .. } = &mut *self.standing;
        self.prices.tune(self.model, *score, budget);
        *bound = self.prices.profit_bound(self.model, *least_unplaced, score.unplaced).min(*bound);
    }

    fn squeeze(&mut self, budget: &mut Budget) {
        let (prices, least_unplaced) = (Prices::zero(self.model), self.standing.least_unplaced);
        let Some(menu) = Menu::new(self.model, &prices, true, budget) else { return };
        let (picks, seed) = (&self.standing.picks, self.rng.u64(..));
        let job = |lane, budget: &mut Budget| {
            search::squeeze(&menu, picks, least_unplaced, seed ^ lane, budget)
        };
        race(self.settings.threads, budget, job)
            .iter()
            .for_each(|picks| self.standing.adopt(self.model, picks));
    }

    fn anneal(&mut self, budget: &mut Budget) {
        let Some(menu) =
            Menu::new(self.model, &self.prices, self.standing.score.unplaced > 0, budget)
        else {
            return;
        };
        let (picks, seed) = (&self.standing.picks, self.rng.u64(..));
        let heat = |lane: u64| if lane.is_multiple_of(2) { 0.8 } else { 1.3 };
        let job = |lane, budget: &mut Budget| {
            search::anneal(&menu, picks, heat(lane), seed ^ lane, budget)
        };
        race(self.settings.threads, budget, job)
            .iter()
            .for_each(|picks| self.standing.adopt(self.model, picks));
    }

    fn prove_count(&mut self, budget: &mut Budget) {
        let (model, smallest_first, prices) =
            (self.model, &self.census.smallest_first, &Prices::zero(self.model));
        while !self.standing.is_full() {
            let unplaced = self.standing.score.unplaced - 1;
            let finding =
                Quest { model, smallest_first, prices, unplaced, to_beat: 1, for_profit: false }
                    .pursue(budget);
            match finding.picks {
                Some(picks) => self.standing.adopt(model, &picks),
                None if finding.proved => {
                    self.standing.least_unplaced = self.standing.score.unplaced
                }
                None => break,
            }
        }
    }

    fn prove_profit(&mut self, budget: &mut Budget) {
        let Score { unplaced, loss } = self.standing.score;
        let (model, smallest_first, prices) =
            (self.model, &self.census.smallest_first, &self.prices);
        let finding =
            Quest { model, smallest_first, prices, unplaced, to_beat: loss, for_profit: true }
                .pursue(budget);
        if let Some(picks) = finding.picks {
            self.standing.adopt(model, &picks);
        }
        let loss = if finding.proved { self.standing.score.loss } else { finding.least_loss };
        self.standing.bound = self.standing.bound.min(model.profit(Score { unplaced, loss }));
    }
}

/// Runs `job` once on each thread, given its number and a copy of the budget. Results come in that order.
fn race(
    threads: usize,
    budget: &mut Budget,
    job: impl Fn(u64, &mut Budget) -> Picks + Sync,
) -> Vec<Picks> {
    let threads = if budget.work_left() < WORTH_A_THREAD { 1 } else { threads.min(MOST_THREADS) };
    std::thread::scope(|scope| {
        let spawn = |lane| {
            let (mut budget, job) = (budget.clone(), &job);
            std::thread::Builder::new().spawn_scoped(scope, move || job(lane, &mut budget)).ok()
        };
        let others: Vec<_> = (1..threads as u64).filter_map(spawn).collect();
        let mut results = vec![job(0, budget)];
        results.extend(
            others
                .into_iter()
                .map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
        );
        results
    })
}
