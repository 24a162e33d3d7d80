//! The main move of the search: an ejection chain.
//!
//! A tester moves to another node and may push one out there, which moves on in turn. The chain ends on a
//! node that takes the last tester as it is, or back where it began. Shifts and swaps are its short cases.
//! It is followed only while what it has gained so far could pay for the next link.

use super::priced_slots::Entry;
use super::state::State;

const MAX_CHAIN_LENGTH: usize = 8;
/// How many nodes each link tries, and how many of each node's members it tries to push out.
const NODES_TRIED: usize = 7;
const MEMBERS_TRIED: usize = 10;

impl<const R: usize> State<'_, R> {
    /// Applies a chain from `first` if it finds one that costs less than `allowance`. Entries that cost up to
    /// `reach` more than the gain are tried too. As many testers stay out as before. Returns the steps taken.
    pub fn try_chain(&mut self, first: usize, allowance: f64, reach: f64) -> u64 {
        let priced = self.priced;
        let start = self.entries[first];
        let origin = &self.nodes[start.node as usize];
        let vacated = origin.room + priced.needs(start);
        let mut gain = allowance + f64::from(start.cost) + origin.cost;
        let left_vacant =
            if start.node == priced.out { f64::INFINITY } else { origin.cost_with(vacated) };

        let mut links = [(first, start); MAX_CHAIN_LENGTH];
        let (mut item, mut steps) = (first, 1);
        for length in 0..MAX_CHAIN_LENGTH {
            let entries = priced.of(item);
            let limit = (gain + reach) as f32;
            let entries = &entries[..entries.iter().take_while(|entry| entry.cost < limit).count()];
            steps += 1 + entries.len() as u64 / 8;
            if length > 0
                && let Some(&back) = entries.iter().find(|entry| entry.node == start.node)
                && f64::from(back.cost)
                    + self.nodes[start.node as usize].cost_with(vacated - priced.needs(back))
                    < gain
            {
                links[length] = (item, back);
                return steps + self.apply(&links[..=length]);
            }

            let (mut next, mut next_cost) = (None, gain);
            for _ in 0..entries.len().min(NODES_TRIED) {
                // The lesser of two draws leans toward the cheap entries.
                let entry = entries[self.below(entries.len()).min(self.below(entries.len()))];
                if entry.node == start.node
                    || links[..length].iter().any(|link| link.1.node == entry.node)
                {
                    continue;
                }
                let members = self.nodes[entry.node as usize].members.len();
                let mut position = self.below(members);
                steps += 1 + members.min(MEMBERS_TRIED) as u64;
                let node = &self.nodes[entry.node as usize];
                let (crowded, moved) =
                    (node.room - priced.needs(entry), f64::from(entry.cost) - node.cost);
                if entry.node != priced.out && moved + node.cost_with(crowded) + left_vacant < gain
                {
                    links[length] = (item, entry);
                    return steps + self.apply(&links[..=length]);
                }
                for _ in 0..members.min(MEMBERS_TRIED) {
                    let other = node.members[position] as usize;
                    position = if position + 1 == members { 0 } else { position + 1 };
                    let seat = self.entries[other];
                    let cost =
                        moved + node.cost_with(crowded + priced.needs(seat)) - f64::from(seat.cost);
                    if cost < next_cost {
                        (next, next_cost) = (Some((entry, other)), cost);
                    }
                }
            }
            let Some((entry, other)) = next else { break };
            links[length] = (item, entry);
            (item, gain) = (other, gain - next_cost);
        }
        steps
    }

    fn apply(&mut self, links: &[(usize, Entry)]) -> u64 {
        links.iter().for_each(|&(item, entry)| self.shift(item, entry));
        4 * links.len() as u64
    }
}
