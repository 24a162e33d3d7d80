//! What each tester may still do in one branch of the search.

use super::ExactSearch;
use crate::amounts::Amounts;

/// A tester in one slot, or left out.
#[derive(Clone, Copy)]
pub(super) struct Pair<const R: usize> {
    pub item: usize,
    pub pick: Option<u32>,
    /// Unused if it is left out.
    pub node: usize,
    pub needs: Amounts<R>,
    pub loss: f64,
}

/// Those of one tester are consecutive.
pub(super) fn pairs<const R: usize>(exact: &ExactSearch<R>) -> Vec<Pair<R>> {
    let model = exact.model;
    let mut pairs = Vec::with_capacity(model.pairs() + model.items.len());
    for item in 0..model.items.len() {
        let picks = (0..model.items[item].slots.len() as u32).map(Some);
        pairs.extend(picks.chain((exact.unplaced > 0).then_some(None)).map(|pick| {
            let slot = pick.map(|pick| model.slot(item, pick));
            Pair {
                item,
                pick,
                node: slot.map_or(0, |slot| slot.node as usize),
                needs: slot.map_or(Amounts::ZERO, |slot| model.needs_of(slot)),
                loss: exact.loss(item, pick) as f64,
            }
        }));
    }
    pairs
}

pub(super) struct Domains<const R: usize> {
    /// The pairs of testers that have a choice or must stay out, in order.
    pub open: Vec<u32>,
    /// By node: the pairs of testers that have nowhere else to go.
    pub fixed: Vec<Vec<u32>>,
    /// By node: what those leave.
    pub room: Vec<Amounts<R>>,
}

impl<const R: usize> Domains<R> {
    /// Narrows the `allowed` pairs to what follows from them. `None` if they admit no assignment.
    pub fn new(exact: &ExactSearch<R>, pairs: &[Pair<R>], allowed: &[u32]) -> Option<Self> {
        let model = exact.model;
        let (mut fixed, mut room) = (vec![Vec::new(); model.nodes.len()], model.capacity.clone());
        let (mut open, mut free) = (allowed.to_vec(), model.items.len());
        loop {
            let (mut next, mut seen, mut outs) = (Vec::with_capacity(open.len()), 0, 0);
            let before = free;
            for own in open.chunk_by(|&a, &b| pairs[a as usize].item == pairs[b as usize].item) {
                let start = next.len();
                next.extend(own.iter().filter(|&&index| {
                    pairs[index as usize].needs.fits(room[pairs[index as usize].node])
                }));
                seen += usize::from(next.len() > start);
                if let [only] = next[start..] {
                    let pair = &pairs[only as usize];
                    if pair.pick.is_none() {
                        outs += 1;
                        continue;
                    }
                    room[pair.node] -= pair.needs;
                    fixed[pair.node].push(only);
                    next.pop();
                    free -= 1;
                }
            }
            open = next;
            if seen < before || outs > exact.unplaced {
                return None;
            }
            if free == before {
                return Some(Self { open, fixed, room });
            }
        }
    }
}
