//! Improves an assignment in rounds of growing length, until it is proved optimal, the budget ends
//! or progress stalls.

use crate::Settings;
use crate::bounds::{CapacityBound, Prices};
use crate::budget::Budget;
use crate::exact::ExactSearch;
use crate::incumbent::Incumbent;
use crate::model::{Model, Picks, Score};
use crate::search::{self, PricedSlots};

/// Steps per tester in the first round and in the longest. Each round has three times those of the last.
const ROUND: (u64, u64) = (200, 30_000);
/// The search gives up after this many steps per tester, plus four times the steps up to its last gain.
const MAX_STALLED_WORK: u64 = 1_000_000;
/// With this many testers a proof is likely, and gets most of the work.
const SMALL: usize = 40;
/// With more testers than this, no proof is attempted.
pub(crate) const MAX_TESTERS_FOR_PROOF: usize = 250;
/// Less work than this does not pay for starting a thread.
const MIN_WORK_PER_THREAD: u64 = 100_000;
const MAX_THREADS: usize = 64;

struct Rounds<'a, const R: usize> {
    model: &'a Model<R>,
    capacity_bound: &'a CapacityBound<R>,
    settings: &'a Settings,
    incumbent: &'a mut Incumbent,
    prices: Prices<R>,
    rng: fastrand::Rng,
    /// Rounds in a row that failed to place one more.
    failures: u32,
}

pub(crate) fn improve<const R: usize>(
    model: &Model<R>,
    capacity_bound: &CapacityBound<R>,
    incumbent: &mut Incumbent,
    settings: &Settings,
    budget: &mut Budget,
) {
    let rng = fastrand::Rng::with_seed(settings.seed);
    let mut rounds = Rounds {
        model,
        capacity_bound,
        settings,
        incumbent,
        prices: Prices::zero(model),
        rng,
        failures: 0,
    };
    let items = model.items.len() as u64;
    let (mut work, mut last_gain) = (items * ROUND.0, 0);
    while !rounds.is_done()
        && !budget.is_over()
        && budget.spent() < 4 * last_gain + items * MAX_STALLED_WORK
    {
        let before = rounds.incumbent.score;
        // One long round does more than two short ones, so the last takes all that is left.
        let last = budget.expected_steps() < 3 * work;
        if last {
            work = budget.expected_steps();
        }
        rounds.seek_count(work, budget);
        let still_placing = !rounds.incumbent.is_full() && rounds.failures == 0;
        if !settings.feasible_only && (last || !still_placing) {
            rounds.seek_profit(work, budget);
        }
        budget.spend(items);
        if last && budget.expected_steps() < items * ROUND.0 {
            break;
        }
        if rounds.incumbent.score < before {
            last_gain = budget.spent();
        }
        // A proof starts afresh each round, so where one is likely, rounds keep growing.
        work = if model.items.len() <= SMALL { 3 * work } else { (3 * work).min(items * ROUND.1) };
    }
}

impl<const R: usize> Rounds<'_, R> {
    fn is_done(&self) -> bool {
        self.incumbent.is_optimal(self.model)
            || (self.settings.feasible_only && self.incumbent.is_full())
    }

    fn seek_count(&mut self, work: u64, budget: &mut Budget) {
        if self.incumbent.is_full() {
            return;
        }
        let before = self.incumbent.score.unplaced;
        let share = if self.settings.feasible_only {
            1.0
        } else {
            0.6 / (1.0 + 0.3 * f64::from(self.failures))
        };
        budget.lend(share, (2.0 * share * work as f64) as u64, |budget| self.place_more(budget));
        if let Some(work) = self.proof_work(work) {
            budget.lend(0.5, work, |budget| self.prove_count(budget));
        }
        self.failures = if self.incumbent.score.unplaced < before { 0 } else { self.failures + 1 };
    }

    fn seek_profit(&mut self, work: u64, budget: &mut Budget) {
        let pricing =
            self.model.pairs() as u64 * if self.model.items.len() <= SMALL { 10 } else { 150 };
        budget.lend(0.15, pricing, |budget| self.price(budget));
        if !self.is_done() {
            budget.lend(1.0, work, |budget| self.anneal(budget));
        }
        if let Some(work) =
            self.proof_work(work).filter(|_| self.incumbent.is_full() && !self.is_done())
        {
            budget.lend(0.5, work, |budget| self.prove_profit(budget));
        }
    }

    /// What a proof may spend beside a search of `work` steps.
    fn proof_work(&self, work: u64) -> Option<u64> {
        let items = self.model.items.len();
        (items <= MAX_TESTERS_FOR_PROOF && self.model.is_complete()).then_some(if items <= SMALL {
            work.saturating_mul(4)
        } else {
            work / 4
        })
    }

    fn price(&mut self, budget: &mut Budget) {
        let Incumbent { score, least_unplaced, bound, .. } = &mut *self.incumbent;
        self.prices.tune(self.model, *score, budget);
        *bound = self.prices.profit_bound(self.model, *least_unplaced, score.unplaced).min(*bound);
    }

    fn place_more(&mut self, budget: &mut Budget) {
        let (prices, least_unplaced) = (Prices::zero(self.model), self.incumbent.least_unplaced);
        let Some(priced) = PricedSlots::new(self.model, &prices, true, budget) else { return };
        let (picks, seed) = (&self.incumbent.picks, self.rng.u64(..));
        let job = |lane, budget: &mut Budget| {
            search::place_more(&priced, picks, least_unplaced, seed ^ lane, budget)
        };
        race(self.settings.threads, budget, job)
            .iter()
            .for_each(|picks| self.incumbent.adopt(self.model, picks));
    }

    fn anneal(&mut self, budget: &mut Budget) {
        let Some(priced) =
            PricedSlots::new(self.model, &self.prices, self.incumbent.score.unplaced > 0, budget)
        else {
            return;
        };
        let (picks, seed) = (&self.incumbent.picks, self.rng.u64(..));
        let heat = |lane: u64| if lane.is_multiple_of(2) { 0.8 } else { 1.3 };
        let job = |lane, budget: &mut Budget| {
            search::anneal(&priced, picks, heat(lane), seed ^ lane, budget)
        };
        race(self.settings.threads, budget, job)
            .iter()
            .for_each(|picks| self.incumbent.adopt(self.model, picks));
    }

    fn prove_count(&mut self, budget: &mut Budget) {
        let (model, smallest_first, prices) =
            (self.model, &self.capacity_bound.smallest_first, &Prices::zero(self.model));
        while !self.incumbent.is_full() {
            let unplaced = self.incumbent.score.unplaced - 1;
            let finding = ExactSearch {
                model,
                smallest_first,
                prices,
                unplaced,
                to_beat: 1,
                for_profit: false,
            }
            .optimize(budget);
            match finding.picks {
                Some(picks) => self.incumbent.adopt(model, &picks),
                None if finding.proved => {
                    self.incumbent.least_unplaced = self.incumbent.score.unplaced
                }
                None => break,
            }
        }
    }

    fn prove_profit(&mut self, budget: &mut Budget) {
        let Score { unplaced, loss } = self.incumbent.score;
        let (model, smallest_first, prices) =
            (self.model, &self.capacity_bound.smallest_first, &self.prices);
        let finding = ExactSearch {
            model,
            smallest_first,
            prices,
            unplaced,
            to_beat: loss,
            for_profit: true,
        }
        .optimize(budget);
        if let Some(picks) = finding.picks {
            self.incumbent.adopt(model, &picks);
        }
        let loss = if finding.proved { self.incumbent.score.loss } else { finding.least_loss };
        self.incumbent.bound = self.incumbent.bound.min(model.profit(Score { unplaced, loss }));
    }
}

/// Runs `job` once on each thread, given its number and a copy of the budget. Results come in that order.
fn race(
    threads: usize,
    budget: &mut Budget,
    job: impl Fn(u64, &mut Budget) -> Picks + Sync,
) -> Vec<Picks> {
    let threads =
        if budget.work_left() < MIN_WORK_PER_THREAD { 1 } else { threads.min(MAX_THREADS) };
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
