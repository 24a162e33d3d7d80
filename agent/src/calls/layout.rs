//! Where on this node each component runs.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, HashMap, HashSet},
    net::{IpAddr, SocketAddr},
    time::SystemTime,
};

use insitu_host::{self as host, KnownServers, Listener, Network};
use insitu_isolation::{ContainerNetwork, Containers, RunningContainer};
use insitu_model::{Address, CallPurpose, CallQuery, Whereabouts};

const HIDDEN: &str =
    "the agent may not look into its process; run the agent as its user, or as root";
const HIDDEN_CONTAINER: &str = "the agent does not see the processes of its container";

pub(super) struct Gate {
    pub component: String,
    pub listen: SocketAddr,
    pub upstream: Address,
}

/// Components go by their position in the query.
#[derive(Default)]
pub(super) struct Layout {
    /// The node's own.
    pub listeners: Vec<Listener>,
    /// By component: where its gates send its traffic.
    pub upstreams: Vec<Vec<Address>>,
    /// The first processes of callers.
    pub roots: Vec<Root>,
    /// The callers whose processes are hidden, but that have a cgroup to themselves.
    pub cgroups: HashMap<u64, usize>,
    pub containers: Vec<ContainerNamespace>,
    /// The components that listen at each of the node's listeners, by its inode.
    pub served: HashMap<u64, Vec<usize>>,
    pub hidden: BTreeMap<usize, String>,
}

pub(super) struct Root {
    pub process: u32,
    pub component: usize,
    pub network: Network,
}

/// The network of a container, and of those that have joined it.
pub(super) struct ContainerNamespace {
    id: String,
    /// Absent if the agent sees no process in it.
    pub network: Option<Network>,
    pub addresses: Vec<IpAddr>,
    pub started: Option<SystemTime>,
    pub listening: HashSet<u16>,
    /// Each with the ports in here that its addresses lead to.
    pub components: BTreeMap<usize, Vec<u16>>,
}

impl ContainerNamespace {
    /// The component that all its connections belong to.
    pub fn owner(&self) -> Option<usize> {
        self.components.keys().next().copied().filter(|_| self.components.len() == 1)
    }
}

impl Layout {
    pub fn find(
        query: &CallQuery,
        gates: &[Gate],
        servers: &KnownServers,
        list_containers: impl FnOnce() -> Result<Containers, String>,
    ) -> Self {
        let components = &query.components;
        let mut layout = Self { listeners: Network::own().listeners(), ..Self::default() };
        for component in components {
            let is_own = |gate: &&Gate| {
                gate.component == component.name
                    && component.instances.iter().any(|it| it.port() == gate.listen.port())
            };
            layout
                .upstreams
                .push(gates.iter().filter(is_own).map(|it| it.upstream.clone()).collect());
        }
        layout.find_processes(components, gates, servers);

        // Asking Docker takes longer than all the rest, and a test of plain processes can do without.
        let needs_docker = |(index, component): (usize, &Whereabouts)| {
            let is_named = component.container.is_some() || component.compose.is_some();
            component.is_caller && (is_named || !layout.watches(index))
        };
        let is_test = matches!(query.purpose, CallPurpose::Test { .. });
        if !is_test || components.iter().enumerate().any(needs_docker) {
            match list_containers() {
                Ok(containers) => layout.find_containers(components, gates, &containers.0),
                Err(cause) => {
                    let wanted = components.iter().enumerate().filter(|&it| needs_docker(it));
                    for index in Vec::from_iter(wanted.map(|(index, _)| index)) {
                        layout.hidden.entry(index).or_insert_with(|| cause.clone());
                    }
                }
            }
        }
        layout.drop_shared_processes(components);
        layout
    }

    pub fn watches(&self, component: usize) -> bool {
        self.roots.iter().any(|root| root.component == component)
            || self.cgroups.values().any(|&it| it == component)
    }

    fn listeners_at(&self, address: &Address) -> Vec<Listener> {
        // A name is looked up only if it may matter.
        let ips = LazyCell::new(|| host::resolve(&address.host()));
        let on_port = self.listeners.iter().filter(|it| it.address.port() == address.port());
        on_port.filter(|it| ips.iter().any(|&ip| it.is_at(ip, address.port()))).copied().collect()
    }

    fn find_processes(&mut self, components: &[Whereabouts], gates: &[Gate], known: &KnownServers) {
        let services = LazyCell::new(host::service_cgroups);
        let mut sought = Vec::new();
        let mut in_cgroup = HashMap::<u64, HashSet<usize>>::new();
        for (index, component) in components.iter().enumerate() {
            let addresses = component.instances.iter().chain(&self.upstreams[index]);
            let mut listeners: Vec<_> = addresses.flat_map(|it| self.listeners_at(it)).collect();
            for listener in &listeners {
                self.served.entry(listener.inode).or_default().push(index);
                in_cgroup.entry(listener.cgroup.unwrap_or_default()).or_default().insert(index);
            }
            if !component.is_caller {
                continue;
            }
            listeners.retain(|it| !gates.iter().any(|gate| gate.listen == it.address));
            if let Err(why) = self.find_named_process(index, component) {
                let is_it = |name: &str| {
                    let unit = component.unit.as_deref();
                    unit == Some(name)
                        || unit.is_some_and(|it| name.strip_suffix(".service") == Some(it))
                };
                self.cgroups
                    .extend(services.iter().filter(|it| is_it(it.1)).map(|(&id, _)| (id, index)));
                self.hidden.extend(listeners.is_empty().then_some((index, why)));
            }
            sought.extend(listeners.into_iter().map(|listener| (index, listener)));
        }
        let wanted = Vec::from_iter(sought.iter().map(|&(_, listener)| listener));
        for (servers, (index, listener)) in
            known.of(&wanted, &self.listeners).into_iter().zip(sought)
        {
            // Docker's proxies are in the daemon's cgroup.
            let is_own_service = |id: &u64| {
                services.get(id).is_some_and(|unit| unit != "docker.service")
                    && in_cgroup.get(id).is_some_and(|components| components.len() == 1)
            };
            if let Ok(servers) = servers {
                servers.into_iter().for_each(|process| self.add_root(process, index));
            } else if let Some(id) = listener.cgroup.filter(is_own_service) {
                self.cgroups.insert(id, index);
            } else {
                self.hidden.insert(index, HIDDEN.into());
            }
        }
        self.hidden.retain(|index, _| !self.cgroups.values().any(|it| it == index));
    }

    /// By its pid file or its unit, if it names one.
    fn find_named_process(&mut self, index: usize, component: &Whereabouts) -> Result<(), String> {
        let process = match (&component.pid_file, &component.unit) {
            (Some(file), _) => host::in_pid_file(file),
            (_, Some(unit)) => host::of_unit(unit),
            _ => return Ok(()),
        };
        let process = process.map_err(|error| error.to_string())?;
        host::sockets_of(process).map_err(|_| HIDDEN)?;
        self.add_root(process, index);
        Ok(())
    }

    fn add_root(&mut self, process: u32, component: usize) {
        if !self.roots.iter().any(|it| (it.process, it.component) == (process, component)) {
            self.roots.push(Root { process, component, network: Network::containing(process) });
        }
    }

    fn find_containers(
        &mut self,
        components: &[Whereabouts],
        gates: &[Gate],
        all: &[RunningContainer],
    ) {
        let processes = LazyCell::new(first_processes_of_containers);
        for (index, component) in components.iter().enumerate() {
            for (container, ports) in containers_of(component, &self.upstreams[index], gates, all) {
                let first = processes.get(&container.id).map_or(&[][..], Vec::as_slice);
                let holder = match &container.network {
                    ContainerNetwork::Own => Some(container),
                    ContainerNetwork::Of(name) => all.iter().find(|it| it.is_named(name)),
                    ContainerNetwork::Host => None,
                };
                let network = match holder {
                    Some(holder) => self.join(holder, first.first().copied(), index, ports),
                    None => first.first().map(|&process| Network::containing(process)),
                };
                if !component.is_caller {
                    continue;
                }
                let Some(network) = network.filter(|_| !first.is_empty()) else {
                    self.hidden.insert(index, HIDDEN_CONTAINER.into());
                    continue;
                };
                self.hidden.remove(&index);
                self.roots.retain(|root| root.component != index || !first.contains(&root.process));
                self.roots.extend(first.iter().map(|&process| Root {
                    process,
                    component: index,
                    network,
                }));
            }
        }
        let is_whole = |network| {
            self.containers.iter().any(|it| it.network == Some(network) && it.owner().is_some())
        };
        self.roots.retain(|root| {
            let shows = is_whole(root.network) || host::sockets_of(root.process).is_ok();
            if !shows {
                self.hidden.insert(root.component, HIDDEN.into());
            }
            shows
        });
    }

    /// Notes that a component is in the network of `holder`.
    fn join(
        &mut self,
        holder: &RunningContainer,
        process: Option<u32>,
        component: usize,
        ports: Vec<u16>,
    ) -> Option<Network> {
        let position =
            self.containers.iter().position(|it| it.id == holder.id).unwrap_or_else(|| {
                let network = process.map(Network::of);
                let listeners = network.into_iter().flat_map(Network::listeners);
                self.containers.push(ContainerNamespace {
                    id: holder.id.clone(),
                    network,
                    addresses: holder.addresses.clone(),
                    started: process.and_then(host::started),
                    listening: listeners.map(|it| it.address.port()).collect(),
                    components: BTreeMap::new(),
                });
                self.containers.len() - 1
            });
        self.containers[position].components.entry(component).or_default().extend(ports);
        self.containers[position].network
    }

    /// A socket does not show which of the components in one process has opened it.
    fn drop_shared_processes(&mut self, components: &[Whereabouts]) {
        let sharer = |root: &Root| {
            let serves_another =
                |served: &Vec<usize>| served.iter().any(|&it| it != root.component);
            let is_shared = |inode| self.served.get(&inode).is_some_and(serves_another);
            let shared = (self.served.values().any(serves_another))
                .then(|| host::find_socket(root.process, is_shared).ok()?)
                .flatten();
            let served = shared.iter().flat_map(|inode| &self.served[inode]).copied();
            let named =
                self.roots.iter().filter(|it| it.process == root.process).map(|it| it.component);
            served.chain(named).find(|&other| other != root.component)
        };
        let mut sharers = Vec::from_iter(self.roots.iter().map(sharer)).into_iter();
        self.roots.retain(|root| {
            let Some(other) = sharers.next().flatten() else { return true };
            self.hidden.insert(
                root.component,
                format!("it shares its process with {}", components[other].name),
            );
            false
        });
    }
}

/// The component's containers and those of its gates, each with the ports in it that the component's
/// addresses lead to.
fn containers_of<'a>(
    component: &Whereabouts,
    upstreams: &[Address],
    gates: &[Gate],
    all: &'a [RunningContainer],
) -> Vec<(&'a RunningContainer, Vec<u16>)> {
    let is_gated = || gates.iter().any(|gate| gate.component == component.name);
    let addresses: Vec<_> = (component.instances.iter().chain(upstreams))
        .map(|address| (address, LazyCell::new(|| host::resolve(&address.host()))))
        .collect();
    let ports_in = |container: &RunningContainer| -> Vec<u16> {
        let may_lead_there = |address: &Address| {
            address.host().parse::<IpAddr>().is_ok()
                || container.published.iter().any(|it| it.0.port() == address.port())
        };
        let likely = addresses.iter().filter(|(address, _)| may_lead_there(address));
        likely.filter_map(|(address, ips)| container.port_for(ips, address.port())).collect()
    };
    let is_named = |container: &RunningContainer| {
        component.container.as_ref().is_some_and(|name| container.is_named(name))
            || (component.compose.is_some() && container.compose == component.compose)
    };
    let found = all.iter().map(|container| (container, ports_in(container)));
    let mut found: Vec<_> = found.filter(|(it, ports)| !ports.is_empty() || is_named(it)).collect();
    // A gate in a container knows its upstream by the name of a service in its project.
    if let Some(project) = found
        .iter()
        .find_map(|it| Some(it.0.compose.as_ref()?.project.as_str()))
        .filter(|_| is_gated())
    {
        let own = gates.iter().filter(|gate| gate.component == component.name);
        for upstream in own.map(|gate| &gate.upstream) {
            let is_it = |it: &&RunningContainer| {
                it.compose
                    .as_ref()
                    .is_some_and(|it| it.project == project && it.service == upstream.host())
            };
            found.extend(all.iter().filter(is_it).map(|it| (it, vec![upstream.port()])));
        }
    }
    found
}

/// By container, its processes whose parents are outside it. The oldest comes first.
pub(super) fn first_processes_of_containers() -> HashMap<String, Vec<u32>> {
    let mut all = HashMap::<String, Vec<u32>>::new();
    for (container, process) in
        host::processes().filter_map(|it| Some((host::container_of(it)?, it)))
    {
        all.entry(container).or_default().push(process);
    }
    for processes in all.values_mut() {
        let inside: HashSet<_> = processes.iter().copied().collect();
        processes.retain(|&it| host::parent_of(it).is_some_and(|parent| !inside.contains(&parent)));
        processes.sort_by_cached_key(|&it| host::started(it));
    }
    all
}
