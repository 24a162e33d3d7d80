//! Problems and answers with names, as `insitu place` reads and prints them.

mod answer;
mod names;
mod syntax;

use std::time::Instant;

use crate::problem::within_limit;
use crate::{
    Choice, Error, MAX_RESOURCES, Network, Problem, Settings, Tester, Violation, error::each,
};
pub use answer::{Answer, Status};
use names::Names;
use syntax::{Amount, Entries};

#[derive(Debug)]
pub struct NamedProblem {
    nodes: Names,
    resources: Names,
    tester_names: Names,
    links: Option<Vec<(usize, usize, u32)>>,
    max_profit: i64,
    capacity: Vec<Vec<Option<u64>>>,
    weights: Vec<u32>,
    testers: Vec<Tester>,
}

/// Reads a problem from JSON or YAML.
///
/// # Errors
/// The text is malformed, repeats a name, or refers to a node that it does not list.
pub fn parse(text: &str) -> Result<NamedProblem, Error> {
    let file = syntax::read(text)?;
    let mut resources = Names::default();
    for (resource, _) in file.nodes.iter().flat_map(|node| &node.capacity.0) {
        resources.add(resource);
    }
    within_limit("resources", resources.len(), MAX_RESOURCES)?;
    let limits = |node: &syntax::Node| {
        resources.arrange(node.capacity.0.iter().map(|(r, limit)| (r, Some(limit.0))))
    };
    let mut problem = NamedProblem {
        nodes: Names::distinct("nodes", file.nodes.iter().map(|node| &node.name))?,
        tester_names: Names::distinct("testers", file.testers.iter().map(|tester| &tester.name))?,
        links: None,
        max_profit: file.max_profit,
        capacity: file.nodes.iter().map(limits).collect(),
        weights: Vec::new(),
        testers: Vec::new(),
        resources,
    };
    problem.set_weights(&file.weights.0)?;
    if let Some(links) = &file.links {
        problem.links = Some(each("links", links, |link| problem.link(link))?);
    }
    problem.testers = each("testers", &file.testers, |tester| problem.tester(tester))?;
    Ok(problem)
}

impl NamedProblem {
    /// Replaces the weights that break ties toward the least loaded node.
    ///
    /// # Errors
    /// No node limits one of the resources.
    pub fn set_weights(&mut self, weights: &[(String, u32)]) -> Result<(), Error> {
        if let Some((unknown, _)) =
            weights.iter().find(|(name, _)| self.resources.index(name).is_none())
        {
            return Err(Violation::UnknownResource(unknown.clone()).at("weights"));
        }
        let arranged = self.resources.arrange(weights.iter().map(|(name, weight)| (name, *weight)));
        self.weights = if weights.is_empty() { Vec::new() } else { arranged };
        Ok(())
    }

    /// # Errors
    /// As for [`crate::solve`].
    pub fn solve(&self, settings: &Settings) -> Result<Answer, Error> {
        let began = Instant::now();
        let network = match &self.links {
            Some(links) => Network::linked(self.nodes.len(), links.iter().copied())?,
            None => Network::complete(self.nodes.len()),
        };
        let problem = Problem {
            network: &network,
            max_profit: self.max_profit,
            capacity: self.capacity.clone(),
            weights: self.weights.clone(),
            testers: self.testers.clone(),
        };
        let time_limit = settings.time_limit.map(|limit| limit.saturating_sub(began.elapsed()));
        let solution = crate::solve(&problem, &Settings { time_limit, ..settings.clone() })?;
        Ok(Answer::new(&solution, began.elapsed(), &self.tester_names, &self.nodes))
    }

    fn node(&self, name: &str) -> Result<usize, Violation> {
        self.nodes.index(name).ok_or_else(|| Violation::UnknownNode(name.into()))
    }

    fn link(&self, link: &syntax::LinkEntry) -> Result<(usize, usize, u32), Violation> {
        let [a, b] = &link.between;
        Ok((self.node(a)?, self.node(b)?, link.length.unwrap_or(1)))
    }

    /// A resource that no node lists is unlimited, so a slip in its name would lift its limit.
    fn check_spelling(&self, resource: &str) -> Result<(), Violation> {
        if self.resources.index(resource).is_some() {
            return Ok(());
        }
        let is_meant = |listed: &&str| {
            listed.eq_ignore_ascii_case(resource)
                || listed.len() > 4
                    && listed.chars().all(char::is_alphabetic)
                    && strsim::damerau_levenshtein(listed, resource) == 1
        };
        match (0..self.resources.len()).map(|index| self.resources.name(index)).find(is_meant) {
            Some(meant) => {
                Err(Violation::MisspeltResource { written: resource.into(), meant: meant.into() })
            }
            None => Ok(()),
        }
    }

    fn tester(&self, tester: &syntax::Tester) -> Result<Tester, Violation> {
        let syntax::Tester { name, needs, targets, forbidden, options } = tester;
        let amounts = |needs: &Entries<Amount>| {
            needs.0.iter().try_for_each(|(name, _)| self.check_spelling(name))?;
            Ok::<_, Violation>(
                self.resources.arrange(needs.0.iter().map(|(name, need)| (name, need.0))),
            )
        };
        let nodes = |names: &[String]| {
            names.iter().map(|name| self.node(name)).collect::<Result<Vec<_>, _>>()
        };
        let Some(options) = options else {
            return Ok(Tester::Near {
                needs: amounts(needs)?,
                targets: nodes(targets)?,
                forbidden: nodes(forbidden)?,
            });
        };
        if !(needs.0.is_empty() && targets.is_empty() && forbidden.is_empty()) {
            return Err(Violation::OptionsBesideNeeds(name.clone()));
        }
        let choice = |(node, option): &(String, syntax::Choice)| {
            Ok(Choice {
                node: self.node(node)?,
                profit: option.profit,
                needs: amounts(&option.needs)?,
            })
        };
        options.0.iter().map(choice).collect::<Result<_, _>>().map(Tester::Options)
    }
}
