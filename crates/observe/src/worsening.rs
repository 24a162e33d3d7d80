//! The ways in which the statuses and times of a route can be worse than they were.

use insitu_model::{Mismatch, some_of};

use crate::{
    Status,
    baseline::Profile,
    route::Route,
    statistics::{Count, Rise, Threshold},
};

/// The least rises that count, as shares of all requests. Callers decide how many are rejected.
const MORE_ERRORS: f64 = 0.03;
const MORE_REJECTIONS: f64 = 0.1;
/// By quantile, how many times as long it must be, and by how many milliseconds at least.
const P95_SLOWER: (f64, f64) = (0.95, 1.65);
const MEDIAN_SLOWER: (f64, f64) = (0.5, 1.75);
const LEAST_MILLIS: f64 = 3.0;
/// Times drift between runs of the same program, so the old ones get this much allowance.
const DRIFT: f64 = 1.3;
const DRIFT_MILLIS: f64 = 1.0;
/// A slowdown may show in most requests or only in the slowest.
const QUANTILES: [f64; 4] = [0.5, 0.75, 0.9, 0.95];

/// Each subject reads as a clause.
pub(crate) type Worsening = Option<(Rise, Mismatch)>;

pub(crate) struct Comparison<'a> {
    pub route: &'a Route,
    pub now: Profile,
    pub before: &'a Profile,
}

impl<'a> Comparison<'a> {
    pub fn new(route: &'a Route, before: &'a Profile) -> Self {
        Self { route, now: Profile::of(route, before.run), before }
    }

    fn worsening(
        &self,
        rise: Rise,
        subject: &str,
        describe: impl Fn(&Profile) -> String,
    ) -> Worsening {
        let mismatch = || Mismatch {
            subject: subject.into(),
            expected: describe(self.before),
            actual: describe(&self.now),
        };
        (rise != Rise::None).then(|| (rise, mismatch()))
    }

    pub fn errors(&self, usual: Count, chance: f64) -> Worsening {
        let threshold = Threshold { chance, least: MORE_ERRORS, grave: 0.1 };
        let [now, before] = [&self.now, self.before].map(|it| it.count(Status::is_error));
        let has_outages = now.of > self.now.errors.of && threshold.is_passed(now, before);
        let rise = threshold.rise(&self.route.errors(), usual);
        let rise = rise.max(if has_outages { Rise::Spell } else { Rise::None });
        self.worsening(rise, "more errors", |it| describe_statuses(it, Status::is_error))
    }

    pub fn rejections(&self, chance: f64) -> Worsening {
        let threshold = Threshold { chance, least: MORE_REJECTIONS, grave: 0.3 };
        let usual = self.before.count(Status::is_rejection);
        let rise = threshold.rise(&self.route.series(Status::is_rejection), usual);
        // A spell of these is one caller's doing.
        let rise = if rise == Rise::Spell { Rise::None } else { rise };
        self.worsening(rise, "more rejections", |it| describe_statuses(it, Status::is_rejection))
    }

    /// As when 201 becomes 200, or 200 a redirect.
    pub fn status(&self, chance: f64) -> Worsening {
        let is_telling = |status: Status| status.is_success() && status != Status::NOT_MODIFIED;
        let successes = self.before.statuses.iter().filter(|(status, _)| is_telling(**status));
        let (&usual, _) = successes.max_by_key(|(_, count)| **count)?;
        let [now, before] = [&self.now, self.before].map(|it| Count {
            hits: it.count(|status| is_telling(status) && status != usual).hits,
            of: it.count(is_telling).hits,
        });
        let is_replaced = Threshold { chance, least: 0.9, grave: 1.0 }.is_passed(now, before);
        let rise = if is_replaced { Rise::Lasting } else { Rise::None };
        self.worsening(rise, "another status", |it| describe_statuses(it, is_telling))
    }

    pub fn latency(&self, chance: f64) -> Worsening {
        let (now, before) = (&self.now.latencies, &self.before.latencies);
        let is_slower = |(share, factor): (f64, f64)| {
            let times = now.quantile(share).zip(before.quantile(share));
            times.is_some_and(|(now, before)| now >= (before * factor).max(before + LEAST_MILLIS))
        };
        (is_slower(P95_SLOWER) || is_slower(MEDIAN_SLOWER)).then_some(())?;
        let threshold =
            Threshold { chance: chance / QUANTILES.len() as f64, least: 0.0, grave: 1.0 };
        let mut sorted: Vec<_> = self.route.times().collect();
        sorted.sort_by(f64::total_cmp);
        let rises = QUANTILES.into_iter().filter_map(|share| {
            let limit = *sorted.get((share * sorted.len() as f64) as usize)?;
            let series: Vec<_> = self.route.times().map(|millis| millis >= limit).collect();
            let usual = before.count(|it| (it * DRIFT).max(it + DRIFT_MILLIS) >= limit);
            Some(threshold.rise(&series, usual))
        });
        // A busy machine has slow spells all the time, but those leave the median as it was.
        let rise = rises.max().filter(|rise| *rise == Rise::Lasting || is_slower(MEDIAN_SLOWER))?;
        self.worsening(rise, "slower", describe_times)
    }
}

fn describe_statuses(profile: &Profile, is_meant: impl Fn(Status) -> bool) -> String {
    let count = profile.count(&is_meant);
    let meant = profile.statuses.iter().filter(|(status, _)| is_meant(**status));
    let each = some_of(meant.map(|(status, count)| format!("{count} × {status}")), 4);
    let each = if each.is_empty() { each } else { format!(": {each}") };
    format!("{:.1}% of {} requests{each}", count.share() * 100.0, count.of)
}

fn describe_times(Profile { latencies, .. }: &Profile) -> String {
    let [p50, p95] = [0.5, 0.95].map(|share| latencies.quantile(share).unwrap_or_default());
    format!("p50 {p50:.1} ms and p95 {p95:.1} ms in {} requests", latencies.total())
}
