//! What live components must show, in each run, before a test may write to them.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Address, Checker, Component, Definition, PlannedTest, System, Technique};

/// Where a component answers the tag probe: a path, or a URL if its address is not HTTP.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a path, a URL, or a path for each component that it calls")]
pub enum TagProbe {
    One(String),
    /// For a proxy: the path that leads to each callee.
    ByCallee(IndexMap<String, String>),
}

/// The claims of one component that the tag probe must prove.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Proof {
    pub component: String,
    /// Each instance must echo the token.
    pub reads_tag: bool,
    /// The components to which each instance must be seen to pass the tag on.
    pub hops: Vec<String>,
}

/// What came back from one request of the tag probe.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Echo {
    pub status: u16,
    /// The reply repeats the token.
    pub is_echoed: bool,
    /// The callees whose echo of the token it relays.
    pub relayed: Vec<String>,
    /// The instance then had the token for the same request without a tag.
    pub is_kept: bool,
}

impl PlannedTest {
    /// In the order in which its writes get to the components.
    pub fn proofs(&self, system: &System) -> Vec<Proof> {
        let name = |number: usize| system.names[number].clone();
        let mut proofs = Vec::new();
        self.each_proof(system, |component, reads_tag, hops| {
            let hops = hops.iter().copied().map(name).collect();
            proofs.push(Proof { component: name(component), reads_tag, hops });
        });
        proofs
    }

    /// Visits the fields of each [`Proof`], with positions for names.
    pub fn each_proof(&self, system: &System, mut visit: impl FnMut(usize, bool, &[usize])) {
        let (mut is_written, mut hops) = (vec![false; system.names.len()], Vec::new());
        for (number, technique) in self.isolation.numbers(system) {
            is_written[number] = technique.writes();
        }
        for (number, technique) in self.isolation.numbers(system).filter(|it| it.1.writes_live()) {
            hops.clear();
            hops.extend(system.calls[number].iter().filter(|&&callee| is_written[callee]));
            if technique == Technique::Tag || !hops.is_empty() {
                visit(number, technique == Technique::Tag, &hops);
            }
        }
    }

    /// The live components that get its writes and call `callee`. Only these can lose the tag.
    pub fn live_callers<'a>(
        &'a self,
        system: &'a Definition,
        callee: &'a str,
    ) -> impl Iterator<Item = &'a String> {
        let live = self.isolation.iter().filter(|(_, technique)| technique.writes_live());
        live.map(|(name, _)| name).filter(move |name| {
            system.components.get(*name).is_some_and(|it| it.calls.iter().any(|to| to == callee))
        })
    }

    pub fn has_live_caller(&self, system: &Definition, callee: &str) -> bool {
        self.live_callers(system, callee).next().is_some()
    }
}

impl Component {
    /// Where the probe goes, each with its node. Empty if nothing can take an HTTP request.
    pub fn probed_instances(&self) -> Vec<(Option<&str>, Address)> {
        if let Some(TagProbe::One(url)) = &self.tag_probe
            && let Some((origin, _)) = split_url(url)
        {
            return vec![(self.node.as_deref(), origin)];
        }
        let instances = self.instances().map(|(node, address)| (node, address.clone()));
        let all: Vec<_> = instances.collect();
        if all.iter().all(|(_, address)| address.is_http()) { all } else { Vec::new() }
    }

    /// Each with the callee that it leads to, if the file says.
    pub fn probe_paths(&self) -> Vec<(Option<&str>, &str)> {
        match &self.tag_probe {
            None => vec![(None, self.ready.as_deref().unwrap_or("/"))],
            Some(TagProbe::One(text)) => vec![(None, split_url(text).map_or(text, |it| it.1))],
            Some(TagProbe::ByCallee(paths)) => {
                paths.iter().map(|(callee, path)| (Some(callee.as_str()), path.as_str())).collect()
            }
        }
    }
}

fn split_url(url: &str) -> Option<(Address, &str)> {
    let rest = url.strip_prefix("http://").or_else(|| url.strip_prefix("https://"))?;
    let path = rest.find('/').map_or("", |start| &rest[start..]);
    Some((url.strip_suffix(path)?.parse().ok()?, if path.is_empty() { "/" } else { path }))
}

impl TagProbe {
    pub(crate) fn validate(&self, component: &Component, checker: &mut Checker) {
        let check_path = |path: &str, checker: &mut Checker| {
            if !path.starts_with('/') {
                checker.report(format!("`{path}` is not a path"), "write one like /probe");
            }
        };
        match self {
            Self::One(url) if split_url(url).is_none() => check_path(url, checker),
            Self::One(_) if component.instances().count() > 1 => {
                checker.report("one URL cannot probe several instances", "give a path");
            }
            Self::One(_) => {}
            Self::ByCallee(paths) if paths.is_empty() => {
                checker.report("it names no path", "write one like /probe");
            }
            Self::ByCallee(paths) => {
                for (callee, path) in paths {
                    checker.within(callee, |checker| {
                        check_path(path, checker);
                        if !component.calls.contains(callee) {
                            let cause = format!("`{callee}` is not under `calls`");
                            checker.report(cause, "name a component that this one calls");
                        }
                    });
                }
            }
        }
    }
}
