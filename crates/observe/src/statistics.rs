//! Whether something happens more often than it did.

use std::ops::Add;

use serde::{Deserialize, Serialize};

/// A series is cut into at most so many parts of about so many requests, to see how even it is.
const MOST_PARTS: usize = 20;
const PART: usize = 25;
/// One part in so many may be a passing spell.
const SPELL: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Count {
    pub hits: f64,
    pub of: f64,
}

impl Count {
    pub fn in_series(series: &[bool]) -> Self {
        Self { hits: series.iter().filter(|&&hit| hit).count() as f64, of: series.len() as f64 }
    }

    pub fn with_share(share: f64, of: f64) -> Self {
        Self { hits: share * of, of }
    }

    pub fn share(self) -> f64 {
        if self.of > 0.0 { self.hits / self.of } else { 0.0 }
    }

    /// The same share, with less weight.
    pub fn divided(self, by: f64) -> Self {
        Self { hits: self.hits / by, of: self.of / by }
    }

    /// The chance of so many hits or more, if nothing has changed: Fisher's exact test, one-sided.
    pub fn chance_after(self, before: Self) -> f64 {
        if self.share() <= before.share() {
            return 1.0;
        }
        let [mut hits, n, old_hits, old_n] =
            [self.hits, self.of, before.hits, before.of].map(f64::round);
        let all = hits + old_hits;
        let mut term =
            (ln_choose(n, hits) + ln_choose(old_n, old_hits) - ln_choose(n + old_n, all)).exp();
        let mut sum = 0.0;
        while term > sum * 1e-9 {
            sum += term;
            term *= (n - hits) * (all - hits) / ((hits + 1.0) * (old_n - all + hits + 1.0));
            hits += 1.0;
        }
        sum.min(1.0)
    }
}

impl Add for Count {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { hits: self.hits + other.hits, of: self.of + other.of }
    }
}

/// Stirling's series, which is off by less than 0.03% from 1 on.
fn ln_factorial(n: f64) -> f64 {
    if n < 1.0 {
        return 0.0;
    }
    let correction = 1.0 / (12.0 * n) - 1.0 / (360.0 * n.powi(3));
    n * n.ln() - n + (std::f64::consts::TAU * n).ln() / 2.0 + correction
}

fn ln_choose(n: f64, k: f64) -> f64 {
    ln_factorial(n) - ln_factorial(k) - ln_factorial(n - k)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rise {
    None,
    /// It is there for a part of the time only, as a pause of the machine or of a dependency is.
    Spell,
    Lasting,
}

/// What it takes for a rise to count.
#[derive(Clone, Copy)]
pub(crate) struct Threshold {
    /// The most that the chance of a false alarm may be.
    pub chance: f64,
    /// The least rise of the share.
    pub least: f64,
    /// A rise of so much outside the worst spell lasts, however uneven it is.
    pub grave: f64,
}

impl Threshold {
    pub fn is_passed(self, now: Count, before: Count) -> bool {
        now.share() - before.share() >= self.least && now.chance_after(before) <= self.chance
    }

    /// Requests that are close in time fail together, and so are less evidence than their number says.
    pub fn rise(self, series: &[bool], before: Count) -> Rise {
        if !self.is_passed(Count::in_series(series), before) {
            return Rise::None;
        }
        let number = (series.len() / PART).clamp(SPELL, MOST_PARTS);
        let edge = |part: usize| part * series.len() / number;
        let parts = (0..number).map(|part| Count::in_series(&series[edge(part)..edge(part + 1)]));
        let mut parts: Vec<_> = parts.collect();
        if dispersion(&parts) <= 1.0 {
            return Rise::Lasting;
        }
        parts.sort_by(|one, other| one.share().total_cmp(&other.share()));
        parts.truncate(number - number / SPELL);
        let rest = parts.iter().copied().fold(Count::default(), Count::add);
        let by = if rest.share() - before.share() >= self.grave { 1.0 } else { dispersion(&parts) };
        if self.is_passed(rest.divided(by), before.divided(by)) {
            Rise::Lasting
        } else {
            Rise::Spell
        }
    }
}

/// How many times as much the parts differ as chance would make them. 1 unless that is clear.
fn dispersion(parts: &[Count]) -> f64 {
    let share = parts.iter().copied().fold(Count::default(), Count::add).share();
    let (variance, freedom) = (share * (1.0 - share), parts.len() as f64 - 1.0);
    let squares: f64 = parts.iter().map(|part| part.of * (part.share() - share).powi(2)).sum();
    let is_clear = squares > variance * (freedom + 3.0 * (2.0 * freedom).sqrt());
    if is_clear && variance > 0.0 { squares / variance / freedom } else { 1.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chance_is_that_of_the_hypergeometric_tail() {
        let chance = |[hits, of, old_hits, old_of]: [f64; 4]| {
            Count { hits, of }.chance_after(Count { hits: old_hits, of: old_of })
        };
        // Fisher's tea tasting: 3 and 4 of 4 cups are right.
        for (counts, exact) in [([3., 4., 1., 4.], 17.0 / 70.0), ([4., 4., 0., 4.], 1.0 / 70.0)] {
            assert!((chance(counts) / exact - 1.0).abs() < 0.01, "{counts:?}");
        }
        assert_eq!(chance([5., 500., 6., 500.]), 1.0);
        assert!(chance([9e4, 1e5, 1e4, 1e5]) < 1e-100);
    }
}
