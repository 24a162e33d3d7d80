use crate::check::check_valid;
use crate::network::Ruler;
use crate::{Error, Problem, Settings, Solution, Tester};

/// The best solution found within the settings. It has passed [`crate::check`].
///
/// # Errors
/// The problem is malformed or passes a limit.
pub fn solve(problem: &Problem, _settings: &Settings) -> Result<Solution, Error> {
    problem.validate()?;
    let mut room = problem.capacity.clone();
    let mut ruler = Ruler::new(problem.network);
    let mut nodes = Vec::new();
    for tester in &problem.testers {
        let fits = |node: usize, needs: &[u64]| {
            room[node].iter().zip(needs).all(|(r, n)| r.is_none_or(|r| *n <= r))
        };
        let best = match tester {
            Tester::Near { needs, targets, forbidden } => (0..room.len())
                .filter(|node| fits(*node, needs) && !forbidden.contains(node))
                .filter_map(|node| {
                    Some((
                        targets.iter().map(|&t| ruler.distance(t, node)).sum::<Option<u64>>()?,
                        node,
                    ))
                })
                .min()
                .map(|(_, node)| (node, needs)),
            Tester::Options(choices) => choices
                .iter()
                .filter(|c| fits(c.node, &c.needs))
                .max_by_key(|c| c.profit)
                .map(|c| (c.node, &c.needs)),
        };
        if let Some((node, needs)) = best {
            room[node]
                .iter_mut()
                .zip(needs)
                .for_each(|(room, need)| *room = room.map(|room| room - need));
        }
        nodes.push(best.map(|(node, _)| node));
    }
    let profit = check_valid(problem, &nodes)?;
    Ok(Solution { placed_bound: nodes.len(), nodes, profit, bound: None, optimal: false })
}
