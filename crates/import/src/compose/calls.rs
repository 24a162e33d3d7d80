//! Which Compose service uses which, and at what port.

use std::collections::HashMap;

use super::{mounts, service::Service};
use crate::{
    Location, Result,
    draft::DraftComponent,
    files::Files,
    mentions::{self, Mention},
    protocol,
    tree::Node,
};

/// One piece of evidence that a service is called.
pub struct Use {
    pub caller: usize,
    /// Inside the callee's container.
    pub port: Option<u16>,
    pub scheme: Option<&'static str>,
    /// The caller's name for it, if a setting has one.
    pub host: Option<String>,
}

/// Fills each part's `calls`. Returns, for each service, how others use it.
pub fn find(
    services: &[Service<'_>],
    project: &str,
    model: &Node,
    parts: &mut [DraftComponent],
    files: &Files,
) -> Result<Vec<Vec<Use>>> {
    let mut finder = Finder::new(services, project);
    for (caller, part) in parts.iter_mut().enumerate() {
        finder.declared(caller, part, files);
        finder.in_settings(caller, part);
        finder.in_files(caller, &mounts::read(services[caller].node, model, files)?, part);
    }
    Ok(finder.uses)
}

struct Finder<'a> {
    services: &'a [Service<'a>],
    by_name: HashMap<&'a str, usize>,
    by_host: HashMap<String, Vec<usize>>,
    by_published_port: HashMap<u16, usize>,
    uses: Vec<Vec<Use>>,
}

impl<'a> Finder<'a> {
    fn new(services: &'a [Service<'a>], project: &str) -> Self {
        let (mut by_name, mut by_published_port) = (HashMap::new(), HashMap::new());
        let mut by_host = HashMap::<_, Vec<_>>::new();
        for (index, service) in services.iter().enumerate() {
            by_name.insert(service.name, index);
            by_published_port
                .extend(service.ports.iter().filter_map(|it| Some((it.fixed()?, index))));
            for host in service.host_names(project) {
                by_host.entry(host).or_default().push(index);
            }
        }
        let uses = services.iter().map(|_| Vec::new()).collect();
        Self { services, by_name, by_host, by_published_port, uses }
    }

    fn declared(&mut self, caller: usize, part: &mut DraftComponent, files: &Files) {
        let service = &self.services[caller];
        let node = service.node;
        let depends_on = node.entries_at("depends_on").map(|(name, at)| ("depends_on", name, at));
        let links = service.links().map(|(name, _, at)| ("links", name, at));
        let owner = service.network_owner().zip(node.at("network_mode"));
        let owner = owner.map(|(name, at)| ("network_mode", name, at));
        let volumes = node.items_at("volumes_from").iter().filter_map(|at| {
            let name = at.text()?.split(':').next().filter(|name| *name != "container")?;
            Some(("volumes_from", name, at))
        });
        for (key, name, at) in depends_on.chain(links).chain(owner).chain(volumes) {
            match self.by_name.get(name) {
                Some(&callee) => {
                    part.call(callee, key, &at.place);
                    self.uses[callee].push(Use { caller, port: None, scheme: None, host: None });
                }
                None if at.flag_at("required") == Some(false) => {}
                None => files.warn(
                    &at.place,
                    format!(
                        "{} has {name} in {key}, and no active service has that name",
                        part.name
                    ),
                ),
            }
        }
    }

    fn in_settings(&mut self, caller: usize, part: &mut DraftComponent) {
        let service = &self.services[caller];
        let variables = service.environment.iter().map(|(name, node)| (&**name, &**name, node));
        let commands = ["entrypoint", "command"].into_iter();
        let commands = commands.filter_map(|key| Some((key, "", service.node.at(key)?)));
        let links = self.links(caller);
        for (setting, name, node) in variables.chain(commands) {
            let words: Vec<_> = node.items().iter().filter_map(Node::text).collect();
            for mention in mentions::find(name, &words.join(" ")) {
                if !self.follow(caller, &links, &mention, (setting, &node.place), part) {
                    part.unknown_host(&mention, setting, &node.place);
                }
            }
        }
    }

    /// A file's examples and defaults name many hosts that nothing defines, so those are not reported.
    fn in_files(&mut self, caller: usize, texts: &[Node], part: &mut DraftComponent) {
        let links = self.links(caller);
        for file in texts {
            for (line, mention) in mentions::find_in_file(file.text().unwrap_or_default()) {
                let place = file.place.at_line(file.place.line + line);
                self.follow(caller, &links, &mention, ("a mounted file", &place), part);
            }
        }
    }

    /// The services that it is linked to, by its names for them.
    fn links(&self, caller: usize) -> HashMap<String, usize> {
        let links = self.services[caller].links();
        links
            .filter_map(|(name, alias, _)| Some((alias.to_lowercase(), *self.by_name.get(name)?)))
            .collect()
    }

    /// Returns whether the host is a service.
    fn follow(
        &mut self,
        caller: usize,
        links: &HashMap<String, usize>,
        mention: &Mention,
        (setting, place): (&str, &Location),
        part: &mut DraftComponent,
    ) -> bool {
        let service = &self.services[caller];
        let callees = match links.get(&mention.host) {
            Some(&linked) => vec![linked],
            None => self.named(&mention.host, service),
        };
        let through_host = self.through_host(mention, service);
        for &callee in callees.iter().chain(&through_host) {
            part.call(callee, setting, place);
        }
        let scheme = mention.scheme.as_deref().and_then(protocol::named);
        let port = mention.port.or(match scheme {
            Some("http") => Some(80),
            Some("https") => Some(443),
            _ => None,
        });
        for &callee in callees.iter().filter(|&&callee| callee != caller) {
            self.uses[callee].push(Use { caller, port, scheme, host: Some(mention.host.clone()) });
        }
        !callees.is_empty() || through_host.is_some()
    }

    /// Where several services have the name, the caller's networks decide.
    fn named(&self, host: &str, caller: &Service<'_>) -> Vec<usize> {
        let all = self.by_host.get(host).cloned().unwrap_or_default();
        let is_near = |&callee: &usize| caller.shares_network_with(&self.services[callee]);
        let near: Vec<_> = all.iter().copied().filter(is_near).collect();
        if near.is_empty() { all } else { near }
    }

    /// The service that publishes the port, if the caller asks the engine's machine.
    fn through_host(&self, mention: &Mention, caller: &Service<'_>) -> Option<usize> {
        let is_host = mention.host == "host.docker.internal"
            || mention.is_local() && caller.is_on_host_network();
        self.by_published_port.get(&mention.port.filter(|_| is_host)?).copied()
    }
}
