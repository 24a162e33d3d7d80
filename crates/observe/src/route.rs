//! The requests of one route in one observation.

use std::collections::BTreeMap;

use crate::{
    Status, Traffic,
    baseline::{Baseline, Digest, Profile},
    collect::Sample,
    fold::{Folded, fold},
    latency::Latencies,
    shape::Shape,
};

/// A request without a reply is an error once it has waited so long, and twice as long as is usual.
const LEAST_PATIENCE_MILLIS: f64 = 100.0;
/// So many errors in a row have one cause.
const OUTAGE: usize = 5;

#[derive(Default)]
pub(crate) struct Route {
    /// `GET /orders/{id}`. Empty for the requests whose paths found no room.
    pub name: String,
    pub folded: Folded,
    /// In the order in which they came.
    pub samples: Vec<Sample>,
    pub shape: Shape,
}

impl Route {
    /// The routes of all gates together.
    pub fn all_in(gates: &[Traffic], baseline: &Baseline) -> Vec<Self> {
        let paths: Vec<_> = gates.iter().flat_map(|gate| &gate.paths).collect();
        let (mut routes, mut positions) = (vec![Self::default()], BTreeMap::new());
        let mut route_of = Vec::with_capacity(paths.len());
        for (path, folded) in paths.iter().zip(fold(&paths, baseline)) {
            let name = format!("{} {}", path.method, folded.path);
            let position = *positions.entry(name.clone()).or_insert_with(|| {
                routes.push(Self { name, folded, ..Self::default() });
                routes.len() - 1
            });
            routes[position].shape.merge(&path.shape);
            route_of.push(position);
        }
        let mut rest = &route_of[..];
        for gate in gates {
            let own;
            (own, rest) = rest.split_at(gate.paths.len());
            for sample in with_outages(&gate.samples) {
                let position = sample.path.and_then(|path| own.get(path as usize));
                routes[position.copied().unwrap_or(0)].samples.push(sample);
            }
        }
        for route in &mut routes {
            route.samples.sort_by_key(|sample| sample.began_micros);
            route.drop_unhurried(baseline.routes.get(&route.digest()));
        }
        routes
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.name)
    }

    /// Callers also leave for reasons of their own, and some requests are open at any moment.
    fn drop_unhurried(&mut self, before: Option<&Profile>) {
        let usual = before.and_then(|before| before.latencies.quantile(0.95));
        let usual = usual.or_else(|| Latencies::from_iter(self.times()).quantile(0.95));
        let patience = usual.map_or(f64::INFINITY, |it| (2.0 * it).max(LEAST_PATIENCE_MILLIS));
        self.samples.retain(|it| it.status != Status::UNANSWERED || it.millis() >= patience);
    }

    /// Of the successful requests, as an error may come much sooner or later.
    pub fn times(&self) -> impl Iterator<Item = f64> {
        self.samples.iter().filter(|it| it.status.is_success()).map(Sample::millis)
    }

    /// Whether each request was an error. An outage counts once, unless that is the route's usual state.
    pub fn errors(&self) -> Vec<bool> {
        let in_outage = self.samples.iter().filter(|sample| sample.is_in_outage).count();
        let counts = |it: &&Sample| !it.is_in_outage || in_outage * 3 > self.samples.len();
        self.samples.iter().filter(counts).map(|sample| sample.status.is_error()).collect()
    }

    pub fn series(&self, is_hit: impl Fn(Status) -> bool) -> Vec<bool> {
        self.samples.iter().map(|sample| is_hit(sample.status)).collect()
    }
}

fn with_outages(samples: &[Sample]) -> Vec<Sample> {
    let mut samples = samples.to_vec();
    samples.sort_by_key(|sample| sample.began_micros);
    let rows = samples.chunk_by_mut(|one, next| one.status.is_error() && next.status.is_error());
    let outages = rows.filter(|row| row.len() >= OUTAGE);
    outages.flat_map(|row| row.iter_mut().skip(1)).for_each(|sample| sample.is_in_outage = true);
    samples
}
