//! Improves an assignment in rounds of growing length, until it is proved optimal, the budget ends
//! or progress stalls.

use crate::bounds::{CapacityBound, Prices};
use crate::budget::Budget;
use crate::exact::{ExactResult, ExactSearch, Tree};
use crate::incumbent::Incumbent;
use crate::model::{Model, Picks, Score};
use crate::search::{self, PricedSlots};
use crate::{Settings, lanes};

/// Steps per tester in the first round and in the longest. Each round has three times those of the last.
const ROUND: (u64, u64) = (200, 30_000);
/// The search gives up after this many steps per tester, plus four times the steps up to its last gain.
const MAX_STALLED_WORK: u64 = 2_000_000;
/// With this many testers a proof is likely, and gets most of the work.
const SMALL: usize = 40;
/// With more testers than this, no proof is attempted.
pub(crate) const MAX_TESTERS_FOR_PROOF: usize = 250;

/// What one call of [`improve`] leaves for the next on the same part.
pub(crate) struct Progress<const R: usize> {
    pub prices: Prices<R>,
    /// The proof under way: of the count, or of the profit once the count is settled.
    tree: Option<Tree<R>>,
    rng: fastrand::Rng,
    /// Rounds in a row that failed to place one more.
    failures: u32,
    /// Annealing has failed to get rid of its overload, and should make less.
    pub crowded: bool,
    /// The steps of the next round, of all so far, and of those up to the last gain.
    round: u64,
    spent: u64,
    last_gain: u64,
}

impl<const R: usize> Progress<R> {
    pub fn new(model: &Model<R>, seed: u64) -> Self {
        Self {
            prices: Prices::zero(model),
            tree: None,
            rng: fastrand::Rng::with_seed(seed),
            failures: 0,
            crowded: false,
            round: model.items.len() as u64 * ROUND.0,
            spent: 0,
            last_gain: 0,
        }
    }
}

struct Rounds<'a, const R: usize> {
    model: &'a Model<R>,
    capacity_bound: &'a CapacityBound<R>,
    settings: &'a Settings,
    incumbent: &'a mut Incumbent,
    progress: &'a mut Progress<R>,
}

pub(crate) fn improve<const R: usize>(
    model: &Model<R>,
    capacity_bound: &CapacityBound<R>,
    incumbent: &mut Incumbent,
    progress: &mut Progress<R>,
    settings: &Settings,
    budget: &mut Budget,
) {
    let items = model.items.len() as u64;
    let resumed = progress.spent > 0;
    let mut rounds = Rounds { model, capacity_bound, settings, incumbent, progress };
    let mut is_short = resumed && budget.expected_steps() < items * ROUND.0;
    while !rounds.is_done() && !budget.is_over() && !is_short {
        let (before, began) = (rounds.incumbent.score, budget.spent());
        // One long round does more than two short ones, so the last takes all that is left.
        let last = budget.expected_steps() < 3 * rounds.progress.round;
        let work = if last { budget.expected_steps() } else { rounds.progress.round };
        rounds.seek_count(work, budget);
        let still_placing = !rounds.incumbent.is_full() && rounds.progress.failures == 0;
        if !settings.feasible_only && (last || !still_placing) {
            rounds.seek_profit(work, budget);
        }
        budget.spend(items);
        is_short = last && budget.expected_steps() < items * ROUND.0;

        let progress = &mut *rounds.progress;
        progress.spent += budget.spent() - began;
        if rounds.incumbent.score < before {
            progress.last_gain = progress.spent;
        }
        // The depth-first search starts afresh each round, so where it runs, rounds keep growing.
        let longest = if model.items.len() <= SMALL { u64::MAX } else { items * ROUND.1 };
        progress.round = (3 * work).clamp(items * ROUND.0, longest);
    }
}

impl<const R: usize> Rounds<'_, R> {
    fn is_done(&self) -> bool {
        let Progress { spent, last_gain, .. } = *self.progress;
        self.incumbent.is_optimal(self.model)
            || (self.settings.feasible_only && self.incumbent.is_full())
            || spent >= 4 * last_gain + self.model.items.len() as u64 * MAX_STALLED_WORK
    }

    fn seek_count(&mut self, work: u64, budget: &mut Budget) {
        if self.incumbent.is_full() {
            return;
        }
        let (model, before) = (self.model, self.incumbent.score.unplaced);
        let share = if self.settings.feasible_only {
            1.0
        } else {
            0.6 / (1.0 + 0.3 * f64::from(self.progress.failures))
        };
        let prices = Prices::zero(model);
        if let Some(priced) = PricedSlots::new(model, &prices, true, budget) {
            let least_unplaced = self.incumbent.least_unplaced;
            let search = |picks: &Picks, _, seed, budget: &mut Budget| {
                search::place_more(&priced, picks, least_unplaced, seed, budget)
            };
            let work = (2.0 * share * work as f64) as u64;
            self.advance(&prices, false, (share, work), search, budget);
        }
        let failed = self.incumbent.score.unplaced == before;
        self.progress.failures = if failed { self.progress.failures + 1 } else { 0 };
    }

    fn seek_profit(&mut self, work: u64, budget: &mut Budget) {
        let model = self.model;
        let pricing = model.pairs() as u64 * if model.items.len() <= SMALL { 10 } else { 150 };
        // A few subgradient steps add nothing to the prices that a large part starts with.
        if model.items.len() <= MAX_TESTERS_FOR_PROOF || budget.expected_steps() >= 2 * pricing {
            budget.lend(0.15, pricing, |budget| self.price(budget));
        }
        if self.is_done() {
            return;
        }
        let (prices, anyone_out) =
            (self.progress.prices.clone(), self.incumbent.score.unplaced > 0);
        let Some(priced) = PricedSlots::new(model, &prices, anyone_out, budget) else { return };
        let crowded = self.progress.crowded;
        let search = |picks: &Picks, lane, seed, budget: &mut Budget| {
            search::anneal(&priced, picks, lane, crowded, seed, budget)
        };
        self.advance(&prices, true, (1.0, work), search, budget);
    }

    fn price(&mut self, budget: &mut Budget) {
        self.progress.prices.tune(self.model, self.incumbent.score, budget);
        self.incumbent.tighten(self.model, &self.progress.prices);
    }

    /// Gives a local `search` a share of the budget, and at most `work`. Where a proof is in reach, that has
    /// one of the threads meanwhile, or follows.
    fn advance(
        &mut self,
        prices: &Prices<R>,
        for_profit: bool,
        (share, work): (f64, u64),
        search: impl Fn(&Picks, u64, u64, &mut Budget) -> Picks + Sync,
        budget: &mut Budget,
    ) {
        let (items, seed) = (self.model.items.len(), self.progress.rng.u64(..));
        let threads = lanes::worthwhile(self.settings.threads, work.min(budget.work_left()));
        let provable = items <= MAX_TESTERS_FOR_PROOF && self.model.is_complete();
        let proof_beside = provable && threads > 1 && for_profit == self.incumbent.is_full();
        let start = self.incumbent.picks.clone();
        let search = |lane, budget: &mut Budget| search(&start, lane, seed ^ lane, budget);
        let first = |budget: &mut Budget| {
            if proof_beside {
                self.prove(prices, for_profit, budget);
                return None;
            }
            Some(search(0, budget))
        };
        let (first, others) =
            budget.lend(share, work, |budget| lanes::beside(threads, budget, first, search));
        first.iter().chain(&others).for_each(|picks| self.adopt(picks));
        if provable && (!proof_beside || items <= SMALL) {
            let work = if items <= SMALL { work.saturating_mul(4) } else { work };
            budget.lend(0.5, work, |budget| self.prove(prices, for_profit, budget));
        }
    }

    fn adopt(&mut self, picks: &Picks) {
        let before = self.incumbent.score.unplaced;
        self.incumbent.adopt(self.model, picks);
        if self.incumbent.score.unplaced < before {
            self.progress.tree = None;
        }
    }

    /// Searches completely for a higher profit once the count is settled, or before that for a higher count.
    fn prove(&mut self, prices: &Prices<R>, for_profit: bool, budget: &mut Budget) {
        while for_profit == self.incumbent.is_full() && !self.is_done() && !budget.is_over() {
            let Score { unplaced, loss } = self.incumbent.score;
            let ExactResult { picks, proved, least_loss } = ExactSearch {
                model: self.model,
                smallest_first: &self.capacity_bound.smallest_first,
                prices,
                unplaced: if for_profit { unplaced } else { unplaced - 1 },
                to_beat: if for_profit { loss } else { 1 },
                for_profit,
            }
            .optimize(&mut self.progress.tree, budget);
            picks.iter().for_each(|picks| self.adopt(picks));
            if for_profit {
                let loss = if proved { self.incumbent.score.loss } else { least_loss };
                let bound = self.model.profit(Score { unplaced, loss });
                self.incumbent.bound = self.incumbent.bound.min(bound);
            } else if proved && picks.is_none() {
                self.incumbent.least_unplaced = unplaced;
                self.progress.tree = None;
            }
            if picks.is_none() {
                break;
            }
        }
    }
}
