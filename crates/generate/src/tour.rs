//! A short set of walks that meets every goal.
//!
//! A walk heads for the farthest goal that is left, as the way there meets others. From there it goes
//! to the nearest, again and again, until it is long enough. Once one finds none near, the goals lie
//! behind it, so the later walks head for the goal that is nearest to the start.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, VecDeque},
    ops::ControlFlow,
};

use insitu_model::Problem;

use crate::{
    goals::Goals,
    machine::{Machine, Move, STATE},
    reachability::Reachability,
    search::Search,
    walk::{MAX_STEPS, Walk, too_many_steps},
};

/// How many tries the search for a near goal gets.
const NEAR: u64 = 5000;
/// How many of a state's transitions are looked at before that search.
const MAX_IMMEDIATE_TRIES: usize = 1000;

pub struct Tour {
    pub walks: Vec<Vec<Move>>,
    /// By goal.
    pub met: Vec<bool>,
}

/// How much a move changes, which orders moves from most to least preferred.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effect {
    Nothing,
    Variables,
    State,
}

/// Transitions that may still have open goals: their effect, their rank, and which they are.
type Pending = BTreeSet<(Effect, usize, usize)>;

struct TourBuilder<'a> {
    machine: &'a Machine<'a>,
    goals: &'a Goals,
    slots: Vec<usize>,
    closed: Vec<bool>,
    open: usize,
    /// By state, and last for the transitions that name none.
    pending: Vec<Pending>,
    /// A walk has ended early, as no goal was near.
    hit_dead_end: bool,
}

pub fn tour<'a>(
    machine: &'a Machine<'a>,
    goals: &'a Goals,
    reachability: &Reachability,
) -> Result<Tour, Problem> {
    let closed = reachability.unreachable.clone();
    let lists = machine.leaving.iter().chain([&machine.anywhere]).enumerate();
    let mut builder = TourBuilder {
        machine,
        goals,
        slots: machine.relevant(goals.reads()),
        open: closed.iter().filter(|closed| !**closed).count(),
        closed,
        hit_dead_end: false,
        pending: lists.map(|(state, list)| pending(machine, state, list)).collect(),
    };
    let mut found: Vec<usize> =
        (0..goals.list.len()).filter(|&goal| reachability.distance(goal).is_some()).collect();
    found.sort_by_key(|&goal| (Reverse(reachability.distance(goal)), goal));
    let mut found = VecDeque::from(found);
    let (mut walks, mut steps) = (Vec::new(), 0);
    while let Some(goal) = if builder.hit_dead_end { found.pop_back() } else { found.pop_front() } {
        if !builder.closed[goal] {
            let walk = builder.walk(&reachability.way_to(goal))?;
            steps += walk.steps;
            if steps > MAX_STEPS {
                return Err(too_many_steps());
            }
            walks.push(walk.moves);
        }
    }
    let met = builder
        .closed
        .iter()
        .zip(&reachability.unreachable)
        .map(|(closed, unreachable)| *closed && !unreachable);
    Ok(Tour { walks, met: met.collect() })
}

fn pending(machine: &Machine<'_>, state: usize, transitions: &[usize]) -> Pending {
    let entry = |(rank, &index): (usize, &usize)| {
        let transition = &machine.transitions[index];
        let effect = match (transition.stays_in(state), transition.keeps_variables()) {
            (true, true) => Effect::Nothing,
            (true, false) => Effect::Variables,
            (false, _) => Effect::State,
        };
        (effect, rank, index)
    };
    transitions.iter().enumerate().map(entry).collect()
}

impl<'a> TourBuilder<'a> {
    fn walk(&mut self, way: &[Move]) -> Result<Walk<'a>, Problem> {
        let mut walk = Walk::new(self.machine);
        // The longer the route here, the more steps the walk may spend here.
        let mut spare =
            (self.machine.model.length as usize).saturating_sub(way.len()).max(way.len() - 1);
        for &by in way {
            while spare > 0
                && let Some(aside) =
                    self.immediate_move(&walk, Effect::Nothing)?.filter(|&aside| aside != by)
            {
                self.take(&mut walk, aside)?;
                spare -= 1;
            }
            self.take(&mut walk, by)?;
        }
        while spare > 0 && self.open > 0 {
            let onward = match self.immediate_move(&walk, Effect::State)? {
                Some(by) => vec![by],
                None => self.nearest(&walk)?,
            };
            onward.iter().try_for_each(|&by| self.take(&mut walk, by))?;
            self.hit_dead_end |= onward.is_empty();
            spare = if onward.is_empty() { 0 } else { spare.saturating_sub(onward.len()) };
        }
        Ok(walk)
    }

    /// A reply does not show all that a write did, so one that meets a goal is observed.
    fn take(&mut self, walk: &mut Walk<'a>, by: Move) -> Result<(), Problem> {
        let Self { machine, goals, closed, open, .. } = self;
        let mut close = |before: &_, by| {
            let met = goals.met_by(machine, closed, before, by);
            met.iter().for_each(|&goal| closed[goal] = true);
            *open -= met.len();
            !met.is_empty()
        };
        let meets_goal = walk.take(by)?.is_some_and(|before| close(&before, by));
        if meets_goal && machine.transitions[by.transition].writes() {
            walk.observe(|before, by| _ = close(before, by))?;
        }
        Ok(())
    }

    /// A move that meets a goal at once, with as little effect as can be and no more than `most`.
    fn immediate_move(&mut self, walk: &Walk<'_>, most: Effect) -> Result<Option<Move>, Problem> {
        let (state, anywhere) = (walk.here.state(), self.machine.leaving.len());
        let own = self.first_of(state, walk, most)?;
        let shared = self.first_of(anywhere, walk, own.map_or(most, |(effect, _)| effect))?;
        Ok(own.into_iter().chain(shared).min_by_key(|(effect, _)| *effect).map(|(_, by)| by))
    }

    fn first_of(
        &mut self,
        list: usize,
        walk: &Walk<'_>,
        most: Effect,
    ) -> Result<Option<(Effect, Move)>, Problem> {
        let Self { machine, goals, closed, pending, .. } = self;
        let (mut done, mut best) = (Vec::new(), None);
        let candidates = pending[list].iter().take_while(|(effect, ..)| *effect <= most);
        for &entry @ (effect, _, transition) in candidates.take(MAX_IMMEDIATE_TRIES) {
            if goals.within_reach(machine, transition, walk.here.state()).all(|goal| closed[goal]) {
                done.push(entry);
                continue;
            }
            let mut most_met = 0;
            for by in machine.moves_of(transition) {
                if walk.can_take(by)? {
                    let met = goals.met_by(machine, closed, &walk.here, by).len();
                    if met > most_met {
                        (most_met, best) = (met, Some((effect, by)));
                    }
                }
            }
            if best.is_some() {
                break;
            }
        }
        done.iter().for_each(|entry| _ = pending[list].remove(entry));
        Ok(best)
    }

    /// Empty if no goal is near.
    fn nearest(&self, walk: &Walk<'_>) -> Result<Vec<Move>, Problem> {
        let Self { machine, goals, closed, slots, .. } = self;
        let search =
            Search { machine, slots, context: [STATE; 2], bound: NEAR.min(machine.model.bound) };
        let mut last = None;
        let (ways, _) = search.run(&walk.moves, walk.here.clone(), |edge, before, after| {
            if goals.met_by(machine, closed, before, edge.by).is_empty() {
                return Ok(ControlFlow::Continue([Some(after), None]));
            }
            last = Some(edge);
            Ok(ControlFlow::Break(()))
        })?;
        Ok(last.map_or(Vec::new(), |edge| ways.through(edge)))
    }
}
