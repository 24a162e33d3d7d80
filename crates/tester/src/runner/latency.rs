//! Judges the times of a step's repeated requests.

use std::time::Duration;

use insitu_model::{Mismatch, step::Latency};

use crate::reply::show_time;

/// A smaller rise is noise, however large a share it is of a very short time.
const MIN_REGRESSION: Duration = Duration::from_millis(1);

pub struct Times(Vec<Duration>);

impl Times {
    pub fn new(mut times: Vec<Duration>) -> Self {
        times.sort_unstable();
        Self(times)
    }

    /// By nearest rank, so it is a time that was measured.
    pub fn percentile(&self, percent: usize) -> Duration {
        let rank = (self.0.len() * percent).div_ceil(100);
        self.0.get(rank.saturating_sub(1)).copied().unwrap_or_default()
    }

    /// How many limits were checked, and those that were exceeded. `before_ms` is the earlier p95.
    pub fn judge(&self, limits: &Latency, before_ms: Option<f64>) -> (u64, Vec<Mismatch>) {
        let fixed = [
            (50, limits.p50),
            (90, limits.p90),
            (95, limits.p95),
            (99, limits.p99),
            (100, limits.max),
        ];
        let fixed = fixed
            .into_iter()
            .filter_map(|(percent, limit)| Some((percent, *limit?, format!("within {}", limit?))));
        let relative = limits.regression.zip(before_ms).and_then(|(share, before_ms)| {
            let before = Duration::try_from_secs_f64(before_ms / 1000.0).ok()?;
            let rise = Duration::try_from_secs_f64(before.as_secs_f64() * share.0 / 100.0).ok()?;
            let words = format!(
                "at most {share} above the {} of the last passing version",
                show_time(before)
            );
            Some((95, before.saturating_add(rise.max(MIN_REGRESSION)), words))
        });
        let (mut checks, mut mismatches) = (0, Vec::new());
        for (percent, limit, expected) in fixed.chain(relative) {
            checks += 1;
            let measured = self.percentile(percent);
            if measured > limit {
                let name = if percent == 100 { "longest".into() } else { format!("p{percent}") };
                let subject = format!("{name} of {} requests", self.0.len());
                mismatches.push(Mismatch { subject, expected, actual: show_time(measured) });
            }
        }
        (checks, mismatches)
    }
}
