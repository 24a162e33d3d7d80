//! Response times, as a histogram whose buckets grow by 4%.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::statistics::Count;

const BUCKETS_PER_DOUBLING: f64 = 16.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Latencies(BTreeMap<u16, u32>);

impl FromIterator<f64> for Latencies {
    fn from_iter<T: IntoIterator<Item = f64>>(millis: T) -> Self {
        let mut buckets = BTreeMap::new();
        for time in millis {
            let bucket = ((time * 1000.0).max(1.0).log2() * BUCKETS_PER_DOUBLING).round();
            *buckets.entry(bucket as u16).or_default() += 1;
        }
        Self(buckets)
    }
}

impl Latencies {
    /// Milliseconds, with how many took so long.
    fn buckets(&self) -> impl Iterator<Item = (f64, f64)> {
        let millis = |bucket| (f64::from(bucket) / BUCKETS_PER_DOUBLING).exp2() / 1000.0;
        self.0.iter().map(move |(&bucket, &count)| (millis(bucket), count.into()))
    }

    pub fn total(&self) -> f64 {
        self.buckets().map(|(_, count)| count).sum()
    }

    /// In milliseconds. Absent if there are none.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let mut left = share * self.total();
        self.buckets().find_map(|(millis, count)| {
            left -= count;
            (left <= 0.0).then_some(millis)
        })
    }

    pub fn count(&self, is_hit: impl Fn(f64) -> bool) -> Count {
        let hits = self.buckets().filter(|&(millis, _)| is_hit(millis)).map(|(_, count)| count);
        Count { hits: hits.sum(), of: self.total() }
    }
}
