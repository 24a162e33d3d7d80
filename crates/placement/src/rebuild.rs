//! A second start for a large part, from its prices. Moving testers there one by one would take too long.

use crate::amounts::Amounts;
use crate::budget::Budget;
use crate::improve::Progress;
use crate::incumbent::Incumbent;
use crate::model::{CandidateFinder, Model};
use crate::packing::Packing;
use crate::search::{self, PricedSlots};
use crate::{Settings, lanes};

/// Annealing takes at most this many steps per tester. The rounds that follow do better with the rest.
const MAX_WORK: u64 = 4_000;

pub(crate) fn rebuild<const R: usize>(
    model: &mut Model<R>,
    finder: &mut CandidateFinder<R>,
    incumbent: &mut Incumbent,
    settings: &Settings,
    budget: &mut Budget,
) -> Progress<R> {
    let mut progress = Progress::new(model, settings.seed);
    let (prices, all_may_fit) = (&mut progress.prices, incumbent.least_unplaced == 0);
    let (share, unplaced) = if all_may_fit {
        (0.2, 0)
    } else {
        (0.1, incumbent.least_unplaced.midpoint(incumbent.score.unplaced))
    };
    let start = budget
        .lend(share, u64::MAX, |budget| prices.balance(model, &incumbent.picks, unplaced, budget));
    incumbent.tighten(model, prices);
    // Where some must stay out, the time is better spent on placing more.
    let priced = all_may_fit.then(|| PricedSlots::new(model, prices, false, budget));
    let Some(priced) = priced.flatten() else { return progress };

    let anneal = |lane, budget: &mut Budget| {
        search::anneal(&priced, &start, lane, false, settings.seed ^ lane, budget)
    };
    let work = (MAX_WORK * start.len() as u64).min(budget.expected_steps() / 5 * 2);
    let threads = lanes::worthwhile(settings.threads, work);
    let (first, others) = budget
        .lend(0.6, work, |budget| lanes::beside(threads, budget, |own| anneal(0, own), anneal));
    progress.crowded = first.contains(&None);
    for picks in [first].iter().chain(&others) {
        let mut packing = Packing::of(model, picks, Amounts::ZERO);
        for item in (0..picks.len()).filter(|&item| picks[item].is_none()) {
            if let Some(pick) = model.widen(item, &packing.room, finder) {
                packing.put(model, item, pick);
            }
        }
        incumbent.adopt(model, &packing.picks);
    }
    progress
}
