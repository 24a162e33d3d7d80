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

use crate::{
    goals::Goals,
    machine::{Machine, Move, STATE},
    search::Search,
    survey::Survey,
    walk::{MOST_STEPS, Walk, too_many_steps},
};
use insitu_model::Problem;

/// How many tries the search for a near goal gets.
const NEAR: u64 = 5000;
/// How many of a state's transitions are looked at before that search.
const LOOKED_AT: usize = 1000;

pub struct Tour {
    pub walks: Vec<Vec<Move>>,
    /// By goal.
    pub met: Vec<bool>,
}

/// What a move gives up, and so the order in which moves are preferred.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Effect {
    Nothing,
    Variables,
    State,
}

/// Transitions that may still have open goals: their effect, their rank, and which they are.
type Pending = BTreeSet<(Effect, usize, usize)>;

struct Guide<'a> {
    machine: &'a Machine<'a>,
    goals: &'a Goals,
    slots: Vec<usize>,
    closed: Vec<bool>,
    open: usize,
    /// By state, and last for the transitions that name none.
    pending: Vec<Pending>,
    /// A walk has ended early, as no goal was near.
    was_stranded: bool,
}

pub fn tour<'a>(
    machine: &'a Machine<'a>,
    goals: &'a Goals,
    survey: &Survey,
) -> Result<Tour, Problem> {
    let closed = survey.hopeless.clone();
    let lists = machine.leaving.iter().chain([&machine.anywhere]).enumerate();
    let mut guide = Guide {
        machine,
        goals,
        slots: machine.relevant(goals.reads()),
        open: closed.iter().filter(|closed| !**closed).count(),
        closed,
        was_stranded: false,
        pending: lists.map(|(state, list)| pending(machine, state, list)).collect(),
    };
    let mut found: Vec<usize> =
        (0..goals.list.len()).filter(|&goal| survey.distance(goal).is_some()).collect();
    found.sort_by_key(|&goal| (Reverse(survey.distance(goal)), goal));
    let mut found = VecDeque::from(found);
    let (mut walks, mut steps) = (Vec::new(), 0);
    while let Some(goal) = if guide.was_stranded { found.pop_back() } else { found.pop_front() } {
        if !guide.closed[goal] {
            let walk = guide.walk(&survey.way_to(goal))?;
            steps += walk.steps;
            if steps > MOST_STEPS {
                return Err(too_many_steps());
            }
            walks.push(walk.moves);
        }
    }
    let met =
        guide.closed.iter().zip(&survey.hopeless).map(|(closed, hopeless)| *closed && !hopeless);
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

impl<'a> Guide<'a> {
    fn walk(&mut self, way: &[Move]) -> Result<Walk<'a>, Problem> {
        let mut walk = Walk::new(self.machine);
        // A long way there is worth as long a stay.
        let mut spare =
            (self.machine.model.length as usize).saturating_sub(way.len()).max(way.len() - 1);
        for &by in way {
            while spare > 0
                && let Some(aside) =
                    self.at_hand(&walk, Effect::Nothing)?.filter(|&aside| aside != by)
            {
                self.take(&mut walk, aside)?;
                spare -= 1;
            }
            self.take(&mut walk, by)?;
        }
        while spare > 0 && self.open > 0 {
            let onward = match self.at_hand(&walk, Effect::State)? {
                Some(by) => vec![by],
                None => self.nearest(&walk)?,
            };
            onward.iter().try_for_each(|&by| self.take(&mut walk, by))?;
            self.was_stranded |= onward.is_empty();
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
    fn at_hand(&mut self, walk: &Walk<'_>, most: Effect) -> Result<Option<Move>, Problem> {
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
        for &entry @ (effect, _, transition) in candidates.take(LOOKED_AT) {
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
