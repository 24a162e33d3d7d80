//! A system as an importer sees it, before it is written.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use crate::{Location, files::Files, mentions::Mention, probe::Request};

pub struct Draft {
    pub name: String,
    pub source: Location,
    pub parts: Vec<DraftComponent>,
}

pub struct DraftComponent {
    pub name: String,
    pub place: Location,
    pub node: Option<String>,
    pub address: Option<String>,
    pub also_at: Vec<String>,
    pub ready: Option<String>,
    pub watch: Option<Watch>,
    /// By the callee's position in the draft: where each dependency was seen.
    pub calls: IndexMap<usize, IndexSet<String>>,
    /// Hosts that it uses and that nothing defines, each with its setting and place.
    unknown_hosts: IndexMap<String, (String, Location)>,
    /// Lines of YAML that let tests write to a copy of it.
    pub isolation: Vec<String>,
    /// Comments for the reader of the system file.
    pub notes: Vec<String>,
    pub check: Option<(Check, Location)>,
}

pub enum Watch {
    Compose { project: String, service: String },
    Container(String),
    Kubernetes { workload: Workload, service: Option<(String, u16)> },
}

#[derive(Clone)]
pub struct Workload {
    pub namespace: String,
    /// In lower case.
    pub kind: String,
    pub name: String,
}

/// The one read-only test that a component starts with.
pub enum Check {
    /// Its own health check, sent from outside.
    Probe(Request),
    /// Any HTTP answer but a server error.
    Answers,
    Connects,
    /// What the Docker engine says of a service's containers.
    Engine {
        project: String,
        service: String,
        state: State,
    },
    Rollout(Workload),
}

#[derive(Clone, Copy)]
pub enum State {
    Healthy { within_seconds: u64 },
    WorkloadPod,
    Completed,
}

impl DraftComponent {
    pub fn new(name: &str, place: &Location) -> Self {
        Self {
            name: name.into(),
            place: place.clone(),
            node: None,
            address: None,
            also_at: Vec::new(),
            ready: None,
            watch: None,
            calls: IndexMap::new(),
            unknown_hosts: IndexMap::new(),
            isolation: Vec::new(),
            notes: Vec::new(),
            check: None,
        }
    }

    pub fn call(&mut self, callee: usize, setting: &str, place: &Location) {
        self.calls.entry(callee).or_default().insert(format!("{setting} ({place})"));
    }

    pub fn unknown_host(&mut self, mention: &Mention, setting: &str, place: &Location) {
        if mention.is_certain && !mention.is_local() {
            self.unknown_hosts
                .entry(mention.host.clone())
                .or_insert((setting.into(), place.clone()));
        }
    }
}

impl Draft {
    /// Makes the names valid, and warns of all that the graph may lack.
    pub fn finish(&mut self, files: &Files) {
        let mut taken = HashSet::new();
        for (index, part) in self.parts.iter_mut().enumerate() {
            part.name = valid_name(&part.name);
            while !taken.insert(part.name.clone()) {
                part.name = format!("{:.80}-{}", part.name, index + 1);
            }
            part.calls.shift_remove(&index);
            for (host, (setting, place)) in &part.unknown_hosts {
                let message =
                    format!("{} uses {host} in {setting}, and nothing defines it", part.name);
                files.warn(place, format!("{message}; if it is called, add it as a component"));
                part.notes
                    .push(format!("Also uses {host}, which nothing defines: {setting} ({place})."));
            }
            if part.check.is_none() {
                files.warn(
                    &part.place,
                    format!("{} has no test, so a change to it is inconc", part.name),
                );
            }
        }
        self.name = valid_name(&self.name);
        let called: HashSet<usize> =
            self.parts.iter().flat_map(|part| part.calls.keys().copied()).collect();
        let remedy = "a change retests nothing else until you add `calls`";
        if called.is_empty() {
            return files.warn(&self.source, format!("found no dependencies at all; {remedy}"));
        }
        for (index, part) in self.parts.iter().enumerate() {
            if part.calls.is_empty() && !called.contains(&index) {
                let message = format!("found no dependencies to or from {}; {remedy}", part.name);
                files.warn(&part.place, message);
            }
        }
    }
}

fn valid_name(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "-");
    match name.trim_start_matches(['-', '_', '.']) {
        "" => "unnamed".into(),
        name => format!("{name:.90}"),
    }
}
