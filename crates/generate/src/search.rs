//! A bounded search through the situations that a model can get into.
//!
//! It goes breadth-first, and so finds the shortest ways. Where that would spend the whole bound
//! near the start, it later gives two turns in three to situations that show a value not seen before.

use std::{
    collections::{HashSet, VecDeque},
    ops::ControlFlow,
};

use insitu_model::Problem;
use rustc_hash::FxBuildHasher;

use crate::{
    machine::{FireError, Machine, Move, Situation},
    value::Value,
};

/// In transitions from the start.
const MAX_ROUTE_LENGTH: usize = 20_000;
/// Of the values that the situations of one search hold, which makes 256 MiB.
const MAX_VALUES: usize = 16 << 20;
/// How many tries go breadth-first at most.
const MAX_BREADTH_FIRST_TRIES: u64 = 25_000;

type Set<T> = HashSet<T, FxBuildHasher>;

pub struct Search<'a> {
    pub machine: &'a Machine<'a>,
    /// Situations that agree in these slots count as one.
    pub slots: &'a [usize],
    /// A value is new again for each value of these slots.
    pub context: [usize; 2],
    pub bound: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Stopped,
    /// Every move was tried in each of this many situations, and there are no others.
    Exhausted(usize),
    Bound,
    /// It could not go everywhere, for this reason.
    Limit(&'static str),
}

/// A move that fired.
#[derive(Clone, Copy)]
pub struct Edge {
    from: usize,
    pub by: Move,
    /// Of the way that ends with it.
    pub length: usize,
}

/// For each situation but the first, the edge that first led to it.
pub struct SearchTree(Vec<Edge>);

impl SearchTree {
    pub fn through(&self, last: Edge) -> Vec<Move> {
        let earlier = |edge: &Edge| edge.from.checked_sub(1).map(|place| self.0[place]);
        let mut way: Vec<_> =
            std::iter::successors(Some(last), earlier).map(|edge| edge.by).collect();
        way.reverse();
        way
    }
}

/// A visitor's answer for an edge: stop, or continue from these situations.
pub type Continuation = ControlFlow<(), [Option<Situation>; 2]>;

#[derive(Default)]
struct Frontier {
    /// By the order of their finding. One that was taken is `None`.
    situations: Vec<Option<Situation>>,
    seen: Set<Box<[Value]>>,
    /// All situations; those with a new value; those with a value that is new in its context.
    queues: [VecDeque<usize>; 3],
    values: Set<(usize, Value)>,
    values_in_context: Set<([Value; 2], usize, Value)>,
    turn: usize,
    key: Vec<Value>,
    captured: Vec<usize>,
}

impl Frontier {
    /// Whether the situation is new. Of captured values, it matters only which are the same.
    fn add(&mut self, situation: Situation, search: &Search<'_>) -> bool {
        let Self { key, captured, .. } = self;
        key.clear();
        captured.clear();
        key.extend(search.slots.iter().map(|&slot| match situation.values[slot] {
            Value::Captured(one) => {
                let rank = captured.iter().position(|&other| other == one);
                captured.extend(rank.is_none().then_some(one));
                Value::Captured(rank.unwrap_or(captured.len() - 1))
            }
            known => known,
        }));
        if self.seen.contains(key.as_slice()) {
            return false;
        }
        self.seen.insert(key.as_slice().into());
        let mut joins = [true, false, false];
        if search.bound > MAX_BREADTH_FIRST_TRIES {
            let context = search.context.map(|slot| situation.values[slot]);
            for (&slot, &value) in search.slots.iter().zip(&*key) {
                if self.values_in_context.insert((context, slot, value)) {
                    joins[2] = true;
                    joins[1] |= self.values.insert((slot, value));
                }
            }
        }
        for (queue, joins) in self.queues.iter_mut().zip(joins) {
            queue.extend(joins.then_some(self.situations.len()));
        }
        self.situations.push(Some(situation));
        true
    }

    fn take(&mut self, favour_new: bool) -> Option<(usize, Situation)> {
        self.turn += 1;
        let favoured = if favour_new { self.turn % self.queues.len() } else { 0 };
        [favoured, 1, 2, 0].into_iter().skip_while(|&queue| !favour_new && queue != 0).find_map(
            |queue| {
                let mut waiting = std::iter::from_fn(|| self.queues[queue].pop_front());
                waiting.find_map(|place| Some((place, self.situations[place].take()?)))
            },
        )
    }
}

impl Search<'_> {
    /// `visit` sees each edge with the situations before and after it. `so_far` led to `start`.
    pub fn run(
        &self,
        so_far: &[Move],
        start: Situation,
        mut visit: impl FnMut(Edge, &Situation, Situation) -> Result<Continuation, FireError>,
    ) -> Result<(SearchTree, End), Problem> {
        let (machine, mut ways) = (self.machine, SearchTree(Vec::new()));
        let (mut frontier, mut tries, mut limit) = (Frontier::default(), 0, None);
        // What holds a situation takes as much room as ten values.
        let most_situations = MAX_VALUES / (self.slots.len() + start.values.len() + 10);
        frontier.add(start, self);
        while let Some((from, before)) = frontier.take(tries > MAX_BREADTH_FIRST_TRIES) {
            let length = 1 + from.checked_sub(1).map_or(0, |place| ways.0[place].length);
            if length > MAX_ROUTE_LENGTH {
                limit = Some("a way passed 20,000 transitions");
                continue;
            }
            for by in machine.transitions_in(before.state()).flat_map(|one| machine.moves_of(one)) {
                tries += machine.transitions[by.transition].cost;
                if tries > self.bound {
                    return Ok((ways, End::Bound));
                }
                if ways.0.len() > most_situations {
                    return Ok((ways, End::Limit("the search filled its 256 MiB")));
                }
                let edge = Edge { from, by, length };
                let onward = (machine.fire(&before, by))
                    .and_then(|after| after.map(|after| visit(edge, &before, after)).transpose());
                match onward {
                    Ok(None) => {}
                    Ok(Some(ControlFlow::Break(()))) => return Ok((ways, End::Stopped)),
                    Ok(Some(ControlFlow::Continue(situations))) => {
                        for after in situations.into_iter().flatten() {
                            if after.values != before.values && frontier.add(after, self) {
                                ways.0.push(edge);
                            }
                        }
                    }
                    Err(FireError::Overflow) => limit = Some("a number passed 64 bits"),
                    Err(FireError::Invalid(problem)) => {
                        let way = [so_far, &ways.through(edge)[..length - 1]].concat();
                        return Err(machine.locate(problem, &way, by));
                    }
                }
            }
        }
        Ok((ways, limit.map_or(End::Exhausted(frontier.seen.len()), End::Limit)))
    }
}
