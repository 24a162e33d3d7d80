//! Random walks, to compare with or to run beside the generated tests.

use fastrand::Rng;
use insitu_model::Problem;

use crate::{
    machine::{Machine, Move},
    walk::Walk,
};

/// One walk for each of `lengths`, which are in steps. What a dead end cuts off goes into a further walk.
pub fn walks(
    machine: &Machine<'_>,
    lengths: &[usize],
    seed: u64,
) -> Result<Vec<Vec<Move>>, Problem> {
    let (mut random, mut walks) = (Rng::with_seed(seed), Vec::new());
    let (mut wanted, mut taken) = (0, 0);
    for length in lengths {
        wanted += length;
        while taken < wanted {
            let mut walk = Walk::new(machine);
            while taken + walk.steps < wanted && advance(machine, &mut walk, &mut random)? {}
            if walk.moves.is_empty() {
                return Ok(walks);
            }
            taken += walk.steps;
            walks.push(walk.moves);
        }
    }
    Ok(walks)
}

/// Each transition that can fire is equally likely, and then each choice of its inputs.
fn advance(machine: &Machine<'_>, walk: &mut Walk<'_>, random: &mut Rng) -> Result<bool, Problem> {
    let mut transitions: Vec<_> = machine.transitions_in(walk.here.state()).collect();
    while !transitions.is_empty() {
        let transition = transitions.swap_remove(random.u32(..transitions.len() as u32) as usize);
        let mut moves: Vec<_> = machine.moves_of(transition).collect();
        random.shuffle(&mut moves);
        for by in moves {
            if walk.take(by)?.is_some() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
