//! The live addresses that a test's parts connect to, and what agents found when they tried them.

use std::collections::HashMap;

use insitu_model::{Address, PlannedTest, Role, System, Technique, Test};

/// For an address that some machines reach and others do not: what each that tried found, by the
/// `host` of its agents. Only those that connected may take a part that needs the address.
pub type Attempts = HashMap<String, Result<(), String>>;

/// An instance's node, if the file names it, and its address.
pub(crate) type Instance<'a> = (Option<&'a str>, &'a Address);

/// One part of a planned test, and one live instance that it talks to.
pub struct Connection<'a> {
    pub from: &'a str,
    pub to: &'a Address,
    /// The instance's own node.
    pub at: Option<&'a str>,
}

pub fn connections<'a>(system: &'a System, planned: &'a PlannedTest) -> Vec<Connection<'a>> {
    let Some(test) = system.test(&planned.name) else { return Vec::new() };
    let first = test.covers.first().and_then(|name| system.components.get(name));
    let instance = (first.into_iter().flat_map(|first| first.instances()))
        .find(|(_, address)| Some(*address) == planned.instance.as_ref());
    let technique = |name: &str| planned.isolation.get(name).copied();
    let mut all = Vec::new();
    for part in &planned.parts {
        let live_instances = live_instances(system, test, &part.role, &technique, instance);
        all.extend(live_instances.into_iter().map(|(at, to)| Connection {
            from: &part.node,
            to,
            at,
        }));
    }
    all
}

/// A copy is reached through its agent, so only live instances count.
pub(crate) fn live_instances<'a>(
    system: &'a System,
    test: &'a Test,
    role: &Role,
    technique: &dyn Fn(&str) -> Option<Technique>,
    instance: Option<Instance<'a>>,
) -> Vec<Instance<'a>> {
    let names: Vec<&str> = match role {
        Role::Tester => test.entries().into_iter().map(|entry| entry.component).collect(),
        Role::Parallel(name) => {
            let parts = test.parts().into_iter();
            parts.filter(|part| part.name == name).flat_map(|part| part.near).collect()
        }
        Role::Copy(name) => {
            let peers = system.components.get(name).into_iter().flat_map(|it| it.dependencies());
            peers.map(String::as_str).filter(|peer| technique(peer).is_some()).collect()
        }
    };
    let live = names.into_iter().filter(|name| technique(name) != Some(Technique::Duplicate));
    let instance_of = |name: &str| {
        let chosen = instance.filter(|_| test.covers.first().is_some_and(|first| first == name));
        chosen.or_else(|| system.components.get(name)?.instances().next())
    };
    live.filter_map(instance_of).collect()
}
