//! The moves of one test, as they are being chosen.

use insitu_model::Problem;

use crate::machine::{Machine, Move, Situation};

/// Of all tests of one model.
pub const MAX_STEPS: usize = 200_000;

pub fn too_many_steps() -> Problem {
    let cause = format!("the tests would have more than {MAX_STEPS} steps");
    Problem::new(&[], cause, "observe less, or bring far states nearer to the start")
}

pub struct Walk<'a> {
    machine: &'a Machine<'a>,
    pub moves: Vec<Move>,
    pub here: Situation,
    pub steps: usize,
}

impl<'a> Walk<'a> {
    pub fn new(machine: &'a Machine<'a>) -> Self {
        Self { machine, moves: Vec::new(), here: machine.start.clone(), steps: 0 }
    }

    pub fn can_take(&self, by: Move) -> Result<bool, Problem> {
        Ok(self.machine.attempt(&self.moves, &self.here, by)?.is_some())
    }

    /// Takes the move if it can fire, and then returns the situation before it.
    pub fn take(&mut self, by: Move) -> Result<Option<Situation>, Problem> {
        let Some(after) = self.machine.attempt(&self.moves, &self.here, by)? else {
            return Ok(None);
        };
        self.moves.push(by);
        self.steps += self.machine.transitions[by.transition].form.steps.len();
        if self.steps > MAX_STEPS {
            return Err(too_many_steps());
        }
        Ok(Some(std::mem::replace(&mut self.here, after)))
    }

    /// Takes each move of the model's `observe` that can fire, unless it was the last one.
    pub fn observe(&mut self, mut taken: impl FnMut(&Situation, Move)) -> Result<(), Problem> {
        let (machine, last) = (self.machine, self.moves.last().copied());
        let moves = machine.observers.iter().flat_map(|&observer| machine.moves_of(observer));
        for by in moves.filter(|&by| Some(by) != last) {
            self.take(by)?.iter().for_each(|before| taken(before, by));
        }
        Ok(())
    }
}
