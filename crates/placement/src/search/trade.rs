//! Two nodes trade up to three testers at once, such as two small ones for a large one. A chain cannot.

use super::priced_slots::Entry;
use super::state::State;
use crate::amounts::Amounts;

/// How many members of each node are considered.
const SAMPLE: usize = 20;

/// One tester moving between the two nodes.
#[derive(Clone, Copy)]
struct Transfer<const R: usize> {
    item: usize,
    to: Entry,
    cost: f64,
    /// The change in the room of each of the two nodes.
    rooms: [Amounts<R>; 2],
}

impl<const R: usize> State<'_, R> {
    /// Makes the best trade between the node of `item` and another that it could use, if that costs less than
    /// `allowance`. Returns the steps taken.
    pub fn try_trade(&mut self, item: usize, allowance: f64) -> u64 {
        let entries = self.priced.of(item);
        let pair = [self.entries[item].node, entries[self.below(entries.len())].node];
        if pair[0] == pair[1] || pair.contains(&self.priced.out) {
            return 1;
        }
        let transfers = self.transfers(pair);
        let [a, b] = pair.map(|node| &self.nodes[node as usize]);
        let (mut least, mut best, mut steps) =
            (allowance + a.cost + b.cost, Vec::new(), 8 * transfers.len() as u64);
        let after = |(cost, rooms): (f64, [Amounts<R>; 2]), index: usize| {
            let transfer: &Transfer<R> = &transfers[index];
            (cost + transfer.cost, [rooms[0] + transfer.rooms[0], rooms[1] + transfer.rooms[1]])
        };
        let mut consider = |(cost, rooms): (f64, [Amounts<R>; 2]), trade: &[usize]| {
            let cost = cost + a.cost_with(rooms[0]) + b.cost_with(rooms[1]);
            if cost < least {
                (least, best) = (cost, trade.to_vec());
            }
        };
        // One tester from the first node or the second, against one or two from the other.
        let split = transfers.partition_point(|transfer| transfer.to.node == pair[1]);
        for (ones, others) in
            [(0..split, split..transfers.len()), (split..transfers.len(), 0..split)]
        {
            for first in ones {
                let one = after((0.0, [a.room, b.room]), first);
                for second in others.clone() {
                    let two = after(one, second);
                    consider(two, &[first, second]);
                    (others.start..second)
                        .for_each(|third| consider(after(two, third), &[first, second, third]));
                }
                steps += (others.len() * others.len()) as u64 / 6;
            }
        }
        best.into_iter().for_each(|index| self.shift(transfers[index].item, transfers[index].to));
        steps
    }

    fn transfers(&mut self, pair: [u32; 2]) -> Vec<Transfer<R>> {
        let mut transfers = Vec::with_capacity(2 * SAMPLE);
        for side in 0..2 {
            let offset = self.below(self.nodes[pair[side] as usize].members.len());
            let (before, after) = self.nodes[pair[side] as usize].members.split_at(offset);
            for item in after.iter().chain(before).take(SAMPLE).map(|&item| item as usize) {
                let Some(&to) =
                    self.priced.of(item).iter().find(|entry| entry.node == pair[1 - side])
                else {
                    continue;
                };
                let from = self.entries[item];
                let mut rooms = [self.priced.needs(from), Amounts::ZERO - self.priced.needs(to)];
                rooms.rotate_left(side);
                transfers.push(Transfer { item, to, cost: f64::from(to.cost - from.cost), rooms });
            }
        }
        transfers
    }
}
