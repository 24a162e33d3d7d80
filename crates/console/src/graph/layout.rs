//! Lays a directed graph out in layers from left to right, after Sugiyama's method.

pub(super) const BOX_WIDTH: f64 = 184.0;
pub(super) const BOX_HEIGHT: f64 = 60.0;
const COLUMN: f64 = BOX_WIDTH + 76.0;
const GAP: f64 = 14.0;
const SWEEPS: usize = 4;

pub(super) type Point = (f64, f64);

pub(super) struct Layout {
    /// The middle of each box's left side.
    pub boxes: Vec<Point>,
    /// For each edge, the same point of each box or lane that it meets, from its start to its end.
    pub routes: Vec<Vec<Point>>,
}

/// Each vertex's layer. Every edge leads to a later layer, except one in each cycle.
pub(crate) fn layers(count: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    let mut next = vec![Vec::new(); count];
    edges.iter().for_each(|&(from, to)| next[from].push(to));
    let (mut seen, mut finished) = (vec![false; count], Vec::new());
    for root in 0..count {
        let mut path = Vec::from_iter((!seen[root]).then(|| (root, next[root].iter())));
        seen[root] = true;
        while let Some((vertex, rest)) = path.last_mut() {
            if let Some(&unseen) = rest.find(|&&to| !seen[to]) {
                seen[unseen] = true;
                path.push((unseen, next[unseen].iter()));
            } else {
                finished.push(*vertex);
                path.pop();
            }
        }
    }
    let (mut layer, mut is_placed) = (vec![0; count], vec![false; count]);
    for &vertex in finished.iter().rev() {
        is_placed[vertex] = true;
        for &to in next[vertex].iter().filter(|&&to| !is_placed[to]) {
            layer[to] = layer[to].max(layer[vertex] + 1);
        }
    }
    layer
}

/// A box, or a lane through which a long edge crosses a layer.
#[derive(Default)]
struct Slot {
    layer: usize,
    height: f64,
    y: f64,
    neighbours: Vec<usize>,
}

pub(super) fn lay_out(count: usize, edges: &[(usize, usize)]) -> Layout {
    let as_box = |layer| Slot { layer, height: BOX_HEIGHT, ..Slot::default() };
    let mut slots: Vec<_> = layers(count, edges).into_iter().map(as_box).collect();
    let chains: Vec<_> = edges.iter().map(|&(from, to)| add_lanes(&mut slots, from, to)).collect();
    let mut columns = vec![Vec::new(); slots.iter().map(|slot| slot.layer + 1).max().unwrap_or(0)];
    let (connected, alone): (Vec<usize>, Vec<usize>) =
        (0..slots.len()).partition(|&slot| !slots[slot].neighbours.is_empty());
    connected.iter().for_each(|&slot| columns[slots[slot].layer].push(slot));
    for _ in 0..SWEEPS {
        columns.iter().for_each(|column| align(&mut slots, column, |other, own| other < own));
        columns.iter().rev().for_each(|column| align(&mut slots, column, |other, own| other > own));
    }
    let edge = |slot: usize, side: f64| slots[slot].y + side * slots[slot].height / 2.0;
    let top = connected.iter().map(|&slot| edge(slot, -1.0)).reduce(f64::min).unwrap_or(0.0);
    let below = connected.iter().map(|&slot| edge(slot, 1.0) + GAP).reduce(f64::max).unwrap_or(0.0);
    let across = columns.len().max(if connected.is_empty() { 3 } else { 2 });
    for (place, slot) in alone.into_iter().enumerate() {
        slots[slot].layer = place % across;
        slots[slot].y = below + (place / across) as f64 * (BOX_HEIGHT + GAP) + BOX_HEIGHT / 2.0;
    }
    let point = |slot: usize| (slots[slot].layer as f64 * COLUMN, (slots[slot].y - top).round());
    Layout {
        boxes: (0..count).map(point).collect(),
        routes: chains.into_iter().map(|chain| chain.into_iter().map(point).collect()).collect(),
    }
}

fn add_lanes(slots: &mut Vec<Slot>, from: usize, to: usize) -> Vec<usize> {
    let (start, end) = (slots[from].layer, slots[to].layer);
    let mut chain = vec![from];
    for step in 1..start.abs_diff(end) {
        chain.push(slots.len());
        let layer = if start < end { start + step } else { start - step };
        slots.push(Slot { layer, ..Slot::default() });
    }
    chain.push(to);
    for pair in chain.windows(2) {
        slots[pair[0]].neighbours.push(pair[1]);
        slots[pair[1]].neighbours.push(pair[0]);
    }
    chain
}

/// Moves a column's slots as near to their neighbours on one side as they get without overlapping.
fn align(slots: &mut [Slot], column: &[usize], is_on_side: fn(usize, usize) -> bool) {
    let wish = |&index: &usize| {
        let slot = &slots[index];
        let others = slot.neighbours.iter().map(|&other| &slots[other]);
        let heights: Vec<f64> = others
            .filter(|other| is_on_side(other.layer, slot.layer))
            .map(|other| other.y)
            .collect();
        let mean = heights.iter().sum::<f64>() / heights.len().max(1) as f64;
        (if heights.is_empty() { slot.y } else { mean }, index)
    };
    let mut wishes: Vec<_> = column.iter().map(wish).collect();
    wishes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut free_from, mut pushed) = (f64::MIN, 0.0);
    for &(wished, index) in &wishes {
        let slot = &mut slots[index];
        slot.y = wished.max(free_from + slot.height / 2.0);
        free_from = slot.y + slot.height / 2.0 + GAP;
        pushed += slot.y - wished;
    }
    column.iter().for_each(|&index| slots[index].y -= pushed / column.len() as f64);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_stand_left_of_what_they_call_and_no_boxes_overlap() {
        // A diamond with a shortcut, a cycle that hangs from it, and two boxes on their own.
        let edges = [(0, 1), (0, 2), (1, 3), (2, 3), (0, 3), (3, 4), (4, 5), (5, 3)];
        assert_eq!(layers(8, &edges), [0, 1, 1, 2, 3, 4, 0, 0]);
        let Layout { boxes, routes } = lay_out(8, &edges);
        for (index, a) in boxes.iter().enumerate() {
            assert!(a.1 >= BOX_HEIGHT / 2.0);
            assert!(boxes[..index].iter().all(|b| a.0 != b.0 || (a.1 - b.1).abs() >= BOX_HEIGHT));
        }
        let lane = routes[4][1];
        assert!(
            boxes[1..3].iter().all(|b| b.0 == lane.0 && (b.1 - lane.1).abs() > BOX_HEIGHT / 2.0)
        );
    }
}
