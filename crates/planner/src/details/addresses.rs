//! Finds live addresses in an unsealed program's arguments and environment. This is a hint for a reviewer: a
//! program can also take an address from a file.

use std::{
    cell::OnceCell,
    collections::{BTreeSet, HashMap, HashSet},
};

use insitu_model::{System, step::Step};

pub(super) struct LiveAddresses<'a> {
    system: &'a System,
    /// Each host's components, with their ports. All loopback hosts are `localhost`.
    by_host: OnceCell<HashMap<String, Vec<(&'a str, String)>>>,
}

const LOOPBACK: &str = "localhost";

impl<'a> LiveAddresses<'a> {
    pub fn new(system: &'a System) -> Self {
        Self { system, by_host: OnceCell::new() }
    }

    fn by_host(&self) -> &HashMap<String, Vec<(&'a str, String)>> {
        self.by_host.get_or_init(|| {
            let mut by_host = HashMap::<_, Vec<_>>::new();
            for (name, component) in &self.system.components {
                let instances = component.instances().map(|(_, address)| address);
                for address in instances.chain(&component.also_at) {
                    let host = if address.is_loopback() { LOOPBACK.into() } else { address.host() };
                    by_host.entry(host).or_default().push((&**name, address.port().to_string()));
                }
            }
            by_host
        })
    }

    /// Host and port may be separate words, as in `psql -h db -p 5432`. A host with one component
    /// needs no port, and a port on loopback needs no host.
    pub fn named_by(&self, step: &Step) -> Vec<String> {
        if !step.runs_program() {
            return Vec::new();
        }
        let mut text = String::new();
        step.action_templates(&mut |template| {
            let Ok(filled) = template.render(|_| Ok::<_, std::convert::Infallible>(" ".into()));
            text += &filled.to_lowercase();
            text.push(' ');
        });
        let words: HashSet<_> =
            text.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)).collect();
        let mut named = BTreeSet::new();
        for &host in words.iter().chain([&LOOPBACK]) {
            let Some(there) = self.by_host().get(host) else { continue };
            let needs_port = host == LOOPBACK || there.iter().any(|(name, _)| *name != there[0].0);
            let found = there.iter().filter(|(_, port)| !needs_port || words.contains(&**port));
            named.extend(found.map(|(name, _)| *name));
        }
        named.into_iter().map(String::from).collect()
    }
}
