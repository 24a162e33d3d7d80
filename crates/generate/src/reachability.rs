//! Finds a way from the start to each goal, or why there is none.

use std::{collections::BTreeSet, ops::ControlFlow};

use insitu_model::Problem;

use crate::{
    goals::{Goal, Goals, Kind},
    machine::{Machine, Move, STATE},
    search::{Edge, End, Search, SearchTree},
};

pub struct Reachability {
    searches: Vec<SearchTree>,
    /// By goal, the search that met it and the edge.
    found: Vec<Option<(usize, Edge)>>,
    pub connected_states: Vec<bool>,
    /// By goal, whether it is known that no way leads there.
    pub unreachable: Vec<bool>,
    /// Of the last search.
    pub end: End,
}

impl Reachability {
    /// The first search is after all goals, with a part of the bound. If a required one is left, a
    /// second tells fewer situations apart, and so gets further or to a proof.
    pub fn make(machine: &Machine<'_>, goals: &Goals) -> Result<Self, Problem> {
        let mut reachability = Self {
            searches: Vec::new(),
            found: vec![None; goals.list.len()],
            connected_states: machine.connected_states(),
            unreachable: Vec::new(),
            end: End::Stopped,
        };
        let is_cut_off = |state: &usize| !reachability.connected_states[*state];
        let unreachable = goals.list.iter().map(|goal| match &goal.kind {
            Kind::From(state) => state.as_ref().is_some_and(is_cut_off),
            _ => {
                let from = &machine.transitions[goal.transition].from;
                !from.is_empty() && from.iter().all(is_cut_off)
            }
        });
        reachability.unreachable = unreachable.collect();
        let bound = machine.model.bound;
        reachability.search(machine, goals, |_| true, goals.reads(), bound / 4)?;
        match reachability.end {
            End::Stopped => {}
            End::Exhausted(_) => {
                reachability.unreachable = reachability.found.iter().map(Option::is_none).collect()
            }
            End::Bound | End::Limit(_) => {
                reachability.search(machine, goals, Goal::is_required, BTreeSet::new(), bound)?;
            }
        }
        Ok(reachability)
    }

    fn search(
        &mut self,
        machine: &Machine<'_>,
        goals: &Goals,
        is_wanted: fn(&Goal) -> bool,
        reads: BTreeSet<usize>,
        bound: u64,
    ) -> Result<(), Problem> {
        let is_closed = |(index, goal): (usize, &Goal)| {
            self.unreachable[index] || self.found[index].is_some() || !is_wanted(goal)
        };
        let mut closed: Vec<bool> = goals.list.iter().enumerate().map(is_closed).collect();
        let mut open = closed.iter().filter(|closed| !**closed).count();
        if open == 0 {
            return Ok(());
        }
        let slots = machine.relevant(reads);
        let search = Search { machine, slots: &slots, context: [STATE; 2], bound };
        let (ways, end) = search.run(&[], machine.start.clone(), |edge, before, after| {
            for goal in goals.met_by(machine, &closed, before, edge.by) {
                (closed[goal], self.found[goal]) = (true, Some((self.searches.len(), edge)));
                open -= 1;
            }
            Ok(if open == 0 {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue([Some(after), None])
            })
        })?;
        self.searches.push(ways);
        self.end = end;
        Ok(())
    }

    /// The length of the way to a goal, if one was found.
    pub fn distance(&self, goal: usize) -> Option<usize> {
        self.found[goal].map(|(_, edge)| edge.length)
    }

    pub fn way_to(&self, goal: usize) -> Vec<Move> {
        self.found[goal].map_or(Vec::new(), |(search, edge)| self.searches[search].through(edge))
    }
}
