//! Finds the nodes worth considering for a tester with targets, without measuring every pair.

use std::cmp::Reverse;

use crate::amounts::Amounts;
use crate::network::Distances;
use crate::{Problem, Tester};

/// How many nodes a tester of a large problem keeps near its targets.
const NEAR: usize = 26;
/// How many it keeps from a random draw of twice as many. These let a crowded region spill evenly.
const FAR: usize = 6;
/// How many nodes a tester looks at for room once its own list is full.
const PROBES: usize = 256;

/// A [`Tester::Near`].
#[derive(Clone, Copy)]
pub(super) struct NearTester<'a, const R: usize> {
    pub needs: Amounts<R>,
    pub targets: &'a [usize],
    pub forbidden: &'a [usize],
}

/// The hosts nearest to one target.
#[derive(Clone, Default)]
struct Neighbourhood {
    hosts: Vec<(usize, u64)>,
    /// Every other host is at least this far.
    radius: u64,
}

pub(crate) struct CandidateFinder<'a, const R: usize> {
    pub(super) problem: &'a Problem<'a>,
    pub(super) capacity: Vec<Amounts<R>>,
    /// Each node's number within its part.
    pub(super) local: Vec<u32>,
    /// The least that any tester needs. A node with less, such as a switch, is no host.
    least: Amounts<R>,
    /// The most that any node has, to reject at once a tester that is too large for all.
    most: Amounts<R>,
    /// By island, and last the hosts of all islands.
    hosts: Vec<Vec<usize>>,
    neighbourhoods: Vec<Option<Neighbourhood>>,
    distances: Distances<'a>,
    rng: fastrand::Rng,
}

impl<'a, const R: usize> CandidateFinder<'a, R> {
    pub fn new(problem: &'a Problem, seed: u64) -> Self {
        let network = problem.network;
        let capacity: Vec<_> =
            problem.capacity.iter().map(|limits| Amounts::capacity(limits)).collect();
        let least =
            problem.testers.iter().fold(Amounts([f64::MAX; R]), |least, tester| match tester {
                Tester::Near { needs, .. } => least.zip(Amounts::needs(needs), f64::min),
                Tester::Options(_) => least,
            });
        let most = capacity.iter().fold(Amounts::ZERO, |most, &limits| most.zip(limits, f64::max));
        let mut hosts = vec![Vec::new(); network.islands() + 1];
        for node in (0..network.nodes()).filter(|&node| least.fits(capacity[node])) {
            hosts[network.island(node)].push(node);
            hosts[network.islands()].push(node);
        }
        let (local, rng) = (vec![0; network.nodes()], fastrand::Rng::with_seed(seed));
        Self {
            problem,
            capacity,
            local,
            least,
            most,
            hosts,
            neighbourhoods: Vec::new(),
            distances: Distances::new(network),
            rng,
        }
    }

    /// Fills `found` with `(node, distance)`, for all allowed nodes if there are at most `affordable`.
    /// If it leaves some out, it returns a distance that none of them is below.
    pub(super) fn shortlist(
        &mut self,
        near_tester: NearTester<R>,
        affordable: usize,
        found: &mut Vec<(usize, u64)>,
    ) -> Option<u64> {
        found.clear();
        let island = self.island(near_tester).filter(|_| near_tester.needs.fits(self.most))?;
        if self.hosts[island].len() > affordable.max(NEAR + FAR) {
            let left_out = self.near(near_tester, found);
            if near_tester.targets.is_empty() || self.problem.network.measures_quickly() {
                self.draw(near_tester, island, found);
            }
            if found.is_empty() {
                let node = self.hosts[island]
                    .iter()
                    .copied()
                    .find(|&node| self.allows(near_tester, node))?;
                found.extend(self.nearest_with_room(near_tester, node, |_| true));
            }
            return Some(left_out);
        }
        found.extend(
            self.hosts[island]
                .iter()
                .filter(|&&node| self.allows(near_tester, node))
                .map(|&node| (node, 0)),
        );
        self.measure(near_tester, found);
        None
    }

    /// Any node for which `has_room` holds, given its number within the part, and its distance.
    pub(super) fn any_with_room(
        &mut self,
        near_tester: NearTester<R>,
        has_room: impl Fn(u32) -> bool,
    ) -> Option<(usize, u64)> {
        let hosts = &self.hosts[self.island(near_tester)?];
        let (before, after) = hosts.split_at(self.rng.usize(..=hosts.len()));
        let probes = after.iter().chain(before).take(PROBES);
        let open =
            probes.filter(|&&node| has_room(self.local[node]) && self.allows(near_tester, node));
        let mut found: Vec<_> = open.take(FAR).map(|&node| (node, 0)).collect();
        if !self.problem.network.measures_quickly() {
            return self.nearest_with_room(near_tester, found.first()?.0, has_room);
        }
        self.measure(near_tester, &mut found);
        found.into_iter().min_by_key(|&(_, distance)| distance)
    }

    /// Searches outward from the first target. The known `open` node guarantees a result.
    fn nearest_with_room(
        &mut self,
        near_tester: NearTester<R>,
        open: usize,
        has_room: impl Fn(u32) -> bool,
    ) -> Option<(usize, u64)> {
        let Self { distances, capacity, local, .. } = self;
        let suits = |node: usize| near_tester.allowed(node, capacity) && has_room(local[node]);
        let nearest = match near_tester.targets.first() {
            Some(&target) => distances.outward(target).find(|&(node, _)| suits(node))?.0,
            None => open,
        };
        let mut found = [(nearest, 0)];
        self.measure(near_tester, &mut found);
        Some(found[0])
    }

    fn near(&mut self, near_tester: NearTester<R>, found: &mut Vec<(usize, u64)>) -> u64 {
        self.neighbourhoods.resize(self.capacity.len(), None);
        let mut left_out = 0;
        for &target in near_tester.targets {
            let Self { neighbourhoods, distances, capacity, least, .. } = self;
            let around = neighbourhoods[target].get_or_insert_with(|| {
                let mut around = Neighbourhood { hosts: Vec::with_capacity(NEAR), radius: 0 };
                for (node, distance) in distances.outward(target).take(2 * NEAR) {
                    around.radius = distance;
                    if around.hosts.len() == NEAR {
                        break;
                    }
                    around.hosts.extend(least.fits(capacity[node]).then_some((node, distance)));
                }
                around
            });
            left_out += around.radius;
            found.extend(
                around.hosts.iter().filter(|&&(node, _)| near_tester.allowed(node, capacity)),
            );
        }
        if near_tester.targets.len() > 1 {
            left_out = left_out.max(self.least_total(near_tester.targets));
            found.sort_unstable();
            found.dedup_by_key(|&mut (node, _)| node);
            self.measure(near_tester, found);
            if found.len() > NEAR {
                let salt = self.rng.usize(..);
                let (_, next, _) = found.select_nth_unstable_by_key(NEAR, |&(node, distance)| {
                    (distance, Reverse(node ^ salt))
                });
                left_out = left_out.min(next.1);
                found.truncate(NEAR);
            }
        }
        left_out
    }

    /// No node has a smaller sum of distances to `targets`. By the triangle inequality, its distances to
    /// two of them add up to at least theirs, and a round trip counts each target twice.
    fn least_total(&mut self, targets: &[usize]) -> u64 {
        let legs = targets.iter().zip(targets.iter().cycle().skip(1));
        let trip: u64 = legs.map(|(&a, &b)| self.distances.distance(a, b).unwrap_or(0)).sum();
        trip.div_ceil(2)
    }

    fn draw(&mut self, near_tester: NearTester<R>, island: usize, found: &mut Vec<(usize, u64)>) {
        let near = found.len();
        let wanted = if near_tester.targets.is_empty() { NEAR + FAR } else { FAR };
        for _ in 0..wanted + FAR {
            let node = self.hosts[island][self.rng.usize(..self.hosts[island].len())];
            if self.allows(near_tester, node) && found.iter().all(|&(known, _)| known != node) {
                found.push((node, 0));
            }
        }
        self.measure(near_tester, &mut found[near..]);
        found[near..].sort_by_key(|&(_, distance)| distance);
        found.truncate(near + wanted);
    }

    fn measure(&mut self, near_tester: NearTester<R>, found: &mut [(usize, u64)]) {
        found.iter_mut().for_each(|(_, distance)| *distance = 0);
        for &target in near_tester.targets {
            for (node, distance) in found.iter_mut() {
                *distance += self.distances.distance(target, *node).unwrap_or(0);
            }
        }
    }

    /// The index into `hosts` of the nodes that reach every target, if any do.
    fn island(&self, near_tester: NearTester<R>) -> Option<usize> {
        let network = self.problem.network;
        let mut islands = near_tester.targets.iter().map(|&target| network.island(target));
        let first = islands.next().unwrap_or(network.islands());
        islands.all(|island| island == first).then_some(first)
    }

    fn allows(&self, near_tester: NearTester<R>, node: usize) -> bool {
        near_tester.allowed(node, &self.capacity)
    }
}

impl<const R: usize> NearTester<'_, R> {
    fn allowed(&self, node: usize, capacity: &[Amounts<R>]) -> bool {
        self.needs.fits(capacity[node]) && !self.forbidden.contains(&node)
    }
}
