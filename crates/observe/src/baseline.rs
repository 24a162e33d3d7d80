//! What is stored of a component's traffic. It has no path, and of replies only the names of fields.

use std::{cmp::Reverse, collections::BTreeMap};

use insitu_model::RunId;
use serde::{Deserialize, Serialize};

use crate::{Status, latency::Latencies, route::Route, shape::Shape, statistics::Count};

const MAX_ROUTES: usize = 500;
/// A route with fewer requests on either side is not compared by itself.
pub(crate) const LEAST_OF_A_ROUTE: usize = 10;
/// Small rates need many requests, so those of passing runs that agree are added up, to about this many.
const MOST_POOLED: f64 = 4000.0;

/// Stands for a route, or for the beginning of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Digest(u64);

impl Digest {
    pub fn of(text: &str) -> Self {
        let mut bytes = [0; 8];
        blake3::Hasher::new().update(text.as_bytes()).finalize_xof().fill(&mut bytes);
        Self(u64::from_le_bytes(bytes))
    }
}

impl From<Digest> for u64 {
    fn from(digest: Digest) -> Self {
        digest.0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    /// Of all requests together.
    pub(crate) whole: Profile,
    pub(crate) routes: BTreeMap<Digest, Profile>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Profile {
    pub run: RunId,
    pub statuses: BTreeMap<Status, u64>,
    /// As [`Route::errors`] counts them, and with those of earlier runs.
    pub errors: Count,
    pub latencies: Latencies,
    pub shape: Shape,
    /// As in [`crate::fold::Folded`].
    pub words: Vec<Digest>,
    pub open: Vec<Digest>,
}

impl Profile {
    pub fn of(route: &Route, run: RunId) -> Self {
        let mut statuses = BTreeMap::new();
        route.samples.iter().for_each(|sample| *statuses.entry(sample.status).or_default() += 1);
        Self {
            run,
            statuses,
            errors: Count::in_series(&route.errors()),
            latencies: route.times().collect(),
            shape: Shape::default(),
            words: route.folded.words.clone(),
            open: route.folded.open.clone(),
        }
    }

    pub fn count(&self, is_hit: impl Fn(Status) -> bool) -> Count {
        let hits = self.statuses.iter().filter(|(status, _)| is_hit(**status)).map(|(_, n)| n);
        Count { hits: hits.sum::<u64>() as f64, of: self.statuses.values().sum::<u64>() as f64 }
    }

    fn succeed(&mut self, route: &Route, run: RunId) {
        let (earlier, shape) = (self.errors, std::mem::take(&mut self.shape));
        *self = Self::of(route, run);
        // Most bodies are not read under heavy load.
        let has_shape = route.shape.replies >= LEAST_OF_A_ROUTE as u64;
        self.shape = if has_shape { route.shape.outline() } else { shape };
        // A rate that has fallen is the new standard. One that creeps up stays tied to the old.
        if earlier.chance_after(self.errors) > 0.01 && self.errors.of < MOST_POOLED {
            let room = MOST_POOLED - self.errors.of;
            self.errors = self.errors + earlier.divided((earlier.of / room).max(1.0));
        }
    }
}

impl Baseline {
    /// The latest run that it has traffic of.
    pub fn run(&self) -> RunId {
        self.whole.run
    }

    /// A route that had too few requests this time stays as it was.
    pub(crate) fn succeeded_by(&self, whole: &Route, routes: &[Route], run: RunId) -> Self {
        let mut next = self.clone();
        next.whole.succeed(whole, run);
        for route in routes.iter().filter(|route| !route.name.is_empty()) {
            let known = self.routes.get(&route.digest()).map_or(0.0, |it| it.count(|_| true).of);
            if route.samples.len() >= (known as usize + 1).clamp(2, LEAST_OF_A_ROUTE) {
                next.routes.entry(route.digest()).or_default().succeed(route, run);
            }
        }
        let mut routes = Vec::from_iter(next.routes);
        routes.sort_by_cached_key(|(_, it)| {
            let requests = it.count(|_| true).of as usize;
            Reverse((requests >= LEAST_OF_A_ROUTE, it.run, requests))
        });
        Self { routes: routes.into_iter().take(MAX_ROUTES).collect(), ..next }
    }
}
