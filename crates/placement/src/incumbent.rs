use crate::bounds::Prices;
use crate::merge::merge;
use crate::model::{Model, Picks, Score};

/// The best assignment so far, and what is proved about any other.
pub(crate) struct Incumbent {
    pub picks: Picks,
    pub score: Score,
    pub least_unplaced: usize,
    /// No assignment that places as many, or more, has a higher profit.
    pub bound: i64,
}

impl Incumbent {
    pub fn new<const R: usize>(model: &Model<R>, picks: Picks, least_unplaced: usize) -> Self {
        let score = model.score(&picks);
        let bound = if score == Score::default() {
            model.profit(score)
        } else {
            Prices::zero(model).profit_bound(model, least_unplaced, score.unplaced)
        };
        Self { picks, score, least_unplaced, bound }
    }

    /// Whether no more testers can be placed.
    pub fn is_full(&self) -> bool {
        self.score.unplaced == self.least_unplaced
    }

    pub fn is_optimal<const R: usize>(&self, model: &Model<R>) -> bool {
        self.is_full() && model.profit(self.score) == self.bound
    }

    /// Keeps the bound that these prices give, if it is lower.
    pub fn tighten<const R: usize>(&mut self, model: &Model<R>, prices: &Prices<R>) {
        let bound = prices.profit_bound(model, self.least_unplaced, self.score.unplaced);
        self.bound = self.bound.min(bound);
    }

    /// Keeps whatever is better in a feasible assignment.
    pub fn adopt<const R: usize>(&mut self, model: &Model<R>, picks: &[Option<u32>]) {
        self.picks = merge(model, &self.picks, picks);
        self.score = model.score(&self.picks);
    }
}
