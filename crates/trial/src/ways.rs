//! Where a probe's tag can get to, past the callees of the component that is probed.

use std::collections::{HashMap, HashSet};

use insitu_model::{Component, System};

pub(crate) struct Ways<'a> {
    system: &'a System,
    probed: &'a str,
    /// Each component that another may pass the tag to, with the callees at which those ways begin.
    indirect: HashMap<&'a str, HashSet<&'a str>>,
}

impl<'a> Ways<'a> {
    pub fn from(system: &'a System, probed: &'a str, is_gated: impl Fn(&str) -> bool) -> Self {
        let mut ways = Self { system, probed, indirect: HashMap::new() };
        let ungated = ways.next(probed).filter(|callee| !is_gated(callee));
        let mut waiting: Vec<_> = ungated.map(|callee| (callee, callee)).collect();
        while let Some((name, first)) = waiting.pop() {
            for next in ways.next(name) {
                let is_new = !ways.is_indirect(next);
                let firsts = ways.indirect.entry(next).or_default();
                // Two ways are enough to make a sighting ambiguous.
                if firsts.len() < 2
                    && firsts.insert(first)
                    && (!is_gated(next) || ways.keeps_tag(next))
                {
                    waiting.push((next, first));
                    // Its gate now passes the tag on also when the probed component calls it.
                    waiting.extend((is_new && ways.is_direct(next)).then_some((next, next)));
                }
            }
        }
        ways
    }

    fn next(&self, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let (all, probed) = (self.system.components.get(name).into_iter(), self.probed);
        all.flat_map(Component::dependencies).map(String::as_str).filter(move |it| *it != probed)
    }

    fn is_direct(&self, name: &str) -> bool {
        self.next(self.probed).any(|callee| callee == name)
    }

    pub fn is_indirect(&self, name: &str) -> bool {
        self.indirect.contains_key(name)
    }

    /// Whether its gate is to leave the tag on.
    pub fn keeps_tag(&self, name: &str) -> bool {
        self.is_indirect(name) && self.system.components.get(name).is_some_and(|it| it.test_aware)
    }

    /// The callee by which the tag must have gone, if it got to `name`.
    pub fn only_way_to(&self, name: &str) -> Option<&'a str> {
        let firsts = self.indirect.get(name).filter(|it| it.len() == 1 && !self.is_direct(name))?;
        firsts.iter().next().copied()
    }
}
