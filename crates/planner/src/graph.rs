//! The system's dependencies, by index.

use std::collections::HashSet;

use fixedbitset::FixedBitSet;
use insitu_model::{Component, Duplicate, Mark, System};

pub(crate) struct Graph<'a> {
    pub system: &'a System,
    pub names: Vec<&'a str>,
    pub components: Vec<&'a Component>,
    pub calls: &'a [Vec<usize>],
    pub stores: Vec<Vec<usize>>,
    pub consumes: Vec<Vec<usize>>,
    /// The reverse of `consumes`.
    pub consumers: Vec<Vec<usize>>,
    /// All of the above, each once. What is put into a queue has its effect through the consumers.
    pub dependencies: Vec<Vec<usize>>,
    /// The reverse of `dependencies`.
    pub dependents: Vec<Vec<usize>>,
}

impl<'a> Graph<'a> {
    pub fn new(system: &'a System) -> Self {
        let components: Vec<&Component> = system.components.values().collect();
        let indices = |names: &mut dyn Iterator<Item = &String>| -> Vec<usize> {
            names.filter_map(|name| system.components.get_index_of(name)).collect()
        };
        let mut dependencies: Vec<_> =
            components.iter().map(|c| indices(&mut c.dependencies())).collect();
        let consumes: Vec<_> = components.iter().map(|c| indices(&mut c.consumes.iter())).collect();
        let mut consumers = vec![Vec::new(); components.len()];
        for (worker, &queue) in
            consumes.iter().enumerate().flat_map(|(at, all)| all.iter().map(move |it| (at, it)))
        {
            consumers[queue].push(worker);
            dependencies[queue].push(worker);
        }
        let mut dependents = vec![Vec::new(); components.len()];
        for (dependent, all) in dependencies.iter_mut().enumerate() {
            all.retain(|&dependency| {
                let is_new = dependents[dependency].last() != Some(&dependent);
                dependents[dependency].extend(is_new.then_some(dependent));
                is_new
            });
        }
        Self {
            system,
            names: system.components.keys().map(String::as_str).collect(),
            calls: &system.calls,
            stores: components.iter().map(|c| indices(&mut c.stores.iter())).collect(),
            consumes,
            consumers,
            components,
            dependencies,
            dependents,
        }
    }

    /// Also with the calls that were seen but not declared, if there are any. Only for selecting.
    pub fn widened(&self, marks: &[Mark]) -> Option<Self> {
        let standing = marks.iter().filter(|mark| mark.stands_in(self.system));
        let calls = standing.filter_map(Mark::undeclared_call);
        let mut widened = None;
        for (from, to) in calls.filter_map(|(from, to)| self.index(from).zip(self.index(to))) {
            let graph = widened.get_or_insert_with(|| Self::new(self.system));
            graph.dependencies[from].push(to);
            graph.dependents[to].push(from);
        }
        widened
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn index(&self, name: &str) -> Option<usize> {
        self.system.components.get_index_of(name)
    }

    pub fn indices(&self, names: &'a [String]) -> impl Iterator<Item = usize> + '_ {
        names.iter().filter_map(|name| self.index(name))
    }

    /// Whether its duplicate is a stub.
    pub fn is_stub(&self, index: usize) -> bool {
        self.components[index].duplicate.as_ref().is_some_and(Duplicate::is_stub)
    }

    pub fn empty_set(&self) -> FixedBitSet {
        FixedBitSet::with_capacity(self.len())
    }

    /// All that depend on these, directly or not, nearest first, each with the one it depends on.
    /// A starting component is among them only if another of them, or itself, leads back to it.
    pub fn dependents_of(&self, starts: &[usize]) -> Vec<(usize, usize)> {
        let mut seen = self.empty_set();
        let mut found: Vec<_> = starts.iter().map(|&start| (start, start)).collect();
        let mut next = 0;
        while let Some(&(dependency, _)) = found.get(next) {
            next += 1;
            let fresh =
                self.dependents[dependency].iter().filter(|&&dependent| !seen.put(dependent));
            found.extend(fresh.map(|&dependent| (dependent, dependency)));
        }
        found.split_off(starts.len())
    }
}

/// The components that traffic at these neither gets to nor comes from, by what the file declares.
pub fn bystanders<'a>(system: &'a System, used: &[&str]) -> HashSet<&'a str> {
    let graph = Graph::new(system);
    let mut waiting: Vec<_> = used.iter().filter_map(|name| graph.index(name)).collect();
    let callers = graph.dependents_of(&waiting);
    let mut involved = graph.empty_set();
    while let Some(index) = waiting.pop() {
        if !involved.put(index) {
            waiting.extend(&graph.dependencies[index]);
        }
    }
    involved.extend(callers.into_iter().map(|(caller, _)| caller));
    involved.zeroes().map(|index| graph.names[index]).collect()
}
