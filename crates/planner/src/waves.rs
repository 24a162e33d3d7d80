//! Packs tests into waves: each wave fits the nodes, and its tests do not exclude each other.

use std::cmp::Reverse;

use fixedbitset::FixedBitSet;
use insitu_model::{LockMode, Plan, PlannedTest, Skipped, System};
use insitu_placement::{Problem, Settings, Solver, solve};

use crate::{
    Error,
    demand::{Demand, describe},
    fleet::{Fleet, MAX_PROFIT, Room},
    graph::Graph,
};

/// How often a wave is offered further tests for the room that is left.
const ROUNDS: usize = 4;
/// How many tests too large for what is left are passed over before a round stops looking.
const MAX_SKIPPED: usize = 32;

/// How much harder the solver tries for a test that is otherwise given up.
const LAST_TRY_WORK_FACTOR: usize = 100;

/// The bit that stands for a lock in a set.
fn bit(component: usize, mode: LockMode) -> usize {
    component * LockMode::ALL.len() + mode as usize
}

/// Adds the locks that cannot be held beside those of this test.
fn exclude(excluded: &mut FixedBitSet, test: &PlannedTest, system: &System) {
    for (component, mode) in test.locks.numbers(system) {
        for other in LockMode::ALL.into_iter().filter(|&other| mode.excludes(other)) {
            excluded.insert(bit(component, other));
        }
    }
}

/// A test without a wave yet. Every wave scans all of these, so the fields for that scan are kept
/// inline.
struct Pending {
    /// In `demands`.
    position: usize,
    /// Its locks' bits. Those that kept it out of recent waves are first, as they are the likeliest
    /// to do so again: a test may have hundreds, and wait for thousands of waves.
    locks: Box<[u32]>,
}

impl Pending {
    fn is_kept_out(&mut self, excluded: &FixedBitSet) -> bool {
        let Some(found) = self.locks.iter().position(|&bit| excluded.contains(bit as usize)) else {
            return false;
        };
        self.locks[..=found].rotate_right(1);
        true
    }
}

struct Packer<'f> {
    system: &'f System,
    fleet: &'f Fleet<'f>,
    problem: Problem<'f>,
    /// The problem's capacity as each wave starts, and which of its rows have been drawn on since.
    empty_room: Room,
    drawn_on: Vec<usize>,
    /// The sum of the problem's capacity by resource, and that sum as each wave starts.
    total: Vec<u64>,
    empty_total: Vec<u64>,
    /// The locks that the tests of this wave rule out.
    excluded: FixedBitSet,
    demands: Vec<Option<Demand>>,
    /// In the order in which they should start.
    pending: Vec<Pending>,
    /// Which of `demands` have left `pending`, or are about to.
    settled: FixedBitSet,
    wave: u32,
    uses_milp: bool,
}

pub(crate) fn arrange(
    graph: &Graph,
    fleet: &Fleet,
    mut demands: Vec<Demand>,
    plan: &mut Plan,
) -> Result<(), Error> {
    // Long tests first, so that none starts last and runs alone.
    demands.sort_by_key(|demand| Reverse((demand.urgent, demand.test.expected_ms)));
    let pending = |(position, demand): (usize, &Demand)| Pending {
        position,
        locks: (demand.test.locks.numbers(graph.system))
            .map(|(component, mode)| bit(component, mode) as u32)
            .collect(),
    };
    let mut packer = Packer {
        system: graph.system,
        fleet,
        problem: Problem {
            network: &fleet.network,
            max_profit: MAX_PROFIT,
            capacity: Vec::new(),
            weights: vec![1; fleet.resources.len()],
            testers: Vec::new(),
        },
        empty_room: Vec::new(),
        drawn_on: Vec::new(),
        total: Vec::new(),
        empty_total: Vec::new(),
        excluded: FixedBitSet::with_capacity(graph.len() * LockMode::ALL.len()),
        pending: demands.iter().enumerate().map(pending).collect(),
        settled: FixedBitSet::with_capacity(demands.len()),
        demands: demands.into_iter().map(Some).collect(),
        wave: 1,
        uses_milp: graph.system.solver == Some(insitu_model::Solver::Milp),
    };
    // The first wave goes beside other runs. Later ones count on those having ended.
    if fleet.agents.iter().any(|node| node.free != node.offered) {
        packer.use_room(fleet.room(|node| &node.free));
        packer.fill_wave(plan)?;
        packer.wave += 1;
    }
    packer.use_room(fleet.room(|node| &node.offered));
    while let Some(&Pending { position: first, .. }) = packer.pending.first() {
        if packer.fill_wave(plan)? || packer.place(&[first], LAST_TRY_WORK_FACTOR, plan)? {
            packer.wave += 1;
        } else {
            packer.settled.insert(first);
            plan.skipped.extend(packer.demands[first].take().map(too_large));
        }
        packer.empty();
    }
    Ok(())
}

fn too_large(demand: Demand) -> Skipped {
    let parts =
        demand.test.parts.iter().map(|part| format!("{} ({})", describe(&part.role), part.needs));
    let reason = format!(
        "its parts fit one by one, but not together: {}",
        parts.collect::<Vec<_>>().join(", ")
    );
    Skipped { name: demand.test.name, instance: demand.test.instance, reason }
}

impl Packer<'_> {
    fn use_room(&mut self, room: Room) {
        let sum = |resource: usize| {
            room.iter().map(|node| node[resource].unwrap_or(u64::MAX)).fold(0, u64::saturating_add)
        };
        self.empty_total = (0..self.fleet.resources.len()).map(sum).collect();
        self.problem.capacity.clone_from(&room);
        self.empty_room = room;
        self.empty();
    }

    fn empty(&mut self) {
        for node in self.drawn_on.drain(..) {
            self.problem.capacity[node].clone_from(&self.empty_room[node]);
        }
        self.total.clone_from(&self.empty_total);
        self.excluded.clear();
        self.pending.retain(|pending| !self.settled.contains(pending.position));
    }

    /// Whether it placed any test.
    fn fill_wave(&mut self, plan: &mut Plan) -> Result<bool, Error> {
        let (mut cursor, mut placed_any) = (0, false);
        for _ in 0..ROUNDS {
            let batch = self.next_batch(&mut cursor);
            if batch.is_empty() {
                break;
            }
            placed_any |= self.place(&batch, 1, plan)?;
        }
        Ok(placed_any)
    }

    /// The next tests of one urgency that can run together and that the room left might hold.
    fn next_batch(&mut self, cursor: &mut usize) -> Vec<usize> {
        let (mut excluded, mut left) = (self.excluded.clone(), self.total.clone());
        let (mut batch, mut urgency, mut passed_over) = (Vec::new(), None, 0);
        while let Some(pending) =
            self.pending.get_mut(*cursor).filter(|_| passed_over < MAX_SKIPPED)
        {
            if pending.is_kept_out(&excluded) {
                *cursor += 1;
                continue;
            }
            let index = pending.position;
            let Some(demand) = &self.demands[index] else { break };
            if urgency.is_some_and(|urgent| urgent != demand.urgent) {
                break;
            }
            *cursor += 1;
            if demand.total.iter().zip(&left).any(|(needed, left)| needed > left) {
                passed_over += 1;
                continue;
            }
            left.iter_mut().zip(&demand.total).for_each(|(left, needed)| *left -= needed);
            exclude(&mut excluded, &demand.test, self.system);
            urgency = Some(demand.urgent);
            batch.push(index);
        }
        batch
    }

    /// Adds to the plan those of these tests for which the solver places every part.
    fn place(&mut self, batch: &[usize], effort: usize, plan: &mut Plan) -> Result<bool, Error> {
        let items =
            batch.iter().flat_map(|&index| &self.demands[index]).flat_map(|demand| &demand.items);
        self.problem.testers = items.cloned().collect();
        let settings = if self.uses_milp {
            Settings { solver: Solver::Milp, ..Settings::default() }
        } else {
            Settings::for_planning(self.problem.testers.len() * effort)
        };
        let solution = solve(&self.problem, &settings)?;
        let gap = (solution.bound).map(|bound| {
            bound.saturating_sub(solution.profit).max(0) as f64 / bound.unsigned_abs().max(1) as f64
        });
        let worst = plan.gap.zip(gap).map(|(before, gap)| before.max(gap));
        plan.gap = if plan.tests.is_empty() { gap } else { worst };
        let mut answers = solution.nodes.into_iter();
        let planned_before = plan.tests.len();
        for &index in batch {
            let parts = self.demands[index].as_ref().map_or(0, |demand| demand.items.len());
            let nodes: Vec<usize> = answers.by_ref().take(parts).flatten().collect();
            if let Some(demand) = self.demands[index].take_if(|_| nodes.len() == parts) {
                self.settled.insert(index);
                self.admit(demand, &nodes, plan);
            }
        }
        Ok(plan.tests.len() > planned_before)
    }

    fn admit(&mut self, Demand { mut test, total, .. }: Demand, nodes: &[usize], plan: &mut Plan) {
        for (part, &node) in test.parts.iter_mut().zip(nodes) {
            part.node.clone_from(&self.fleet.agents[node].name);
            part.seal = part
                .seal
                .map(|_| insitu_model::SealKind::of_node(&self.fleet.agents[node].abilities));
            let room = self.problem.capacity[node].iter_mut().zip(self.fleet.amounts(&part.needs));
            room.for_each(|(room, needed)| *room = room.map(|room| room.saturating_sub(needed)));
            self.drawn_on.push(node);
        }
        self.total
            .iter_mut()
            .zip(total)
            .for_each(|(left, needed)| *left = left.saturating_sub(needed));
        exclude(&mut self.excluded, &test, self.system);
        test.node = test.parts.first().map(|part| part.node.clone()).unwrap_or_default();
        test.wave = self.wave;
        plan.tests.push(test);
    }
}
