//! Verifies an assignment against the original problem. It shares only the network with the
//! solvers.

use crate::network::Distances;
use crate::{Error, Problem, Tester};

/// The profit of putting each tester on its entry in `nodes`.
///
/// # Errors
/// [`Error::Rejected`] names the first constraint that the assignment breaks.
pub fn check(problem: &Problem, nodes: &[Option<usize>]) -> Result<i64, Error> {
    problem.validate()?;
    check_valid(problem, nodes)
}

pub(crate) fn check_valid(problem: &Problem, nodes: &[Option<usize>]) -> Result<i64, Error> {
    if nodes.len() != problem.testers.len() {
        return Err(Error::Rejected(format!(
            "{} entries for {} testers",
            nodes.len(),
            problem.testers.len()
        )));
    }
    let resources = problem.resources();
    let mut used = vec![0_u128; problem.capacity.len() * resources];
    let mut distances = Distances::new(problem.network);
    let mut total = 0;
    for (index, (tester, node)) in problem.testers.iter().zip(nodes).enumerate() {
        let Some(node) = *node else { continue };
        let barred = || Error::Rejected(format!("tester {index} may not run on node {node}"));
        let capacity = problem.capacity.get(node).ok_or_else(barred)?;
        let (profit, needs) = terms(problem, &mut distances, tester, node).ok_or_else(barred)?;
        total += profit;
        for (resource, (&need, limit)) in needs.iter().zip(capacity).enumerate() {
            let used = &mut used[node * resources + resource];
            *used += u128::from(need);
            if limit.is_some_and(|limit| *used > u128::from(limit)) {
                return Err(Error::Rejected(format!(
                    "node {node} runs out of resource {resource}"
                )));
            }
        }
    }
    Ok(total)
}

/// The profit and needs of a tester on a node, if it is allowed there.
fn terms<'a>(
    problem: &Problem,
    distances: &mut Distances,
    tester: &'a Tester,
    node: usize,
) -> Option<(i64, &'a [u64])> {
    match tester {
        Tester::Near { forbidden, .. } if forbidden.contains(&node) => None,
        Tester::Near { needs, targets, .. } => {
            let distance: Option<u64> =
                targets.iter().map(|&target| distances.distance(target, node)).sum();
            Some((problem.max_profit.checked_sub_unsigned(distance?)?, needs))
        }
        Tester::Options(choices) => choices
            .iter()
            .find(|choice| choice.node == node)
            .map(|choice| (choice.profit, choice.needs.as_slice())),
    }
}
