//! Turns the kernel's lists of sockets into calls.
//!
//! A connection counts as a component's only if one of these shows it:
//!
//! - The kernel's trace names one of the component's processes, or one of them has the socket open.
//! - The socket is in a cgroup or a network namespace that the component has to itself.
//! - It comes from the address of such a namespace.
//!
//! The kernel remembers a closed connection for a minute, but not its owner. So outside containers
//! and without the trace, a short one must be caught while it is open, which is why a look follows soon
//! after a caller has run.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use insitu_host::{Connection, Connects, Listener, Network, Query, Table, Traced};
use insitu_model::{CallPurpose, CallQuery, Sightings, Unowned};

use super::{
    callees::{Callee, Callees},
    layout::{ContainerNamespace, Layout},
    members::Members,
};

const MAX_OUTSIDE: usize = 256;

/// The client's end and the server's.
type Ends = (SocketAddr, SocketAddr);

pub(super) struct Tracker<'a> {
    query: &'a CallQuery,
    layout: Layout,
    members: Members,
    callees: Callees,
    /// Absent without privilege, and while no caller is here.
    trace: Option<Connects>,
    /// The trace shows no connection that could lead to one of the `ports`, so the lists have nothing new.
    is_still: bool,
    /// Without any, all.
    ports: Vec<u16>,
    /// By network and inode, the open sockets whose owners have been sought.
    sought: HashMap<Network, HashMap<u64, Sought>>,
    /// The node's connections that are not to be counted as unowned, or not again.
    settled: HashSet<Ends>,
    is_first_sweep: bool,
    recent_unowned: u32,
    calls: BTreeSet<(usize, usize)>,
    outside: BTreeSet<(usize, SocketAddr)>,
    unowned: HashMap<usize, Unowned>,
    /// An undeclared call has been added.
    pub has_news: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sought {
    /// It may have closed just before the processes were asked.
    InVainOnce,
    Foreign,
    Of(usize),
}

impl<'a> Tracker<'a> {
    pub fn new(query: &'a CallQuery, layout: Layout) -> Self {
        let (members, callees) = (Members::of(&layout), Callees::new(query, &layout));
        let trace = trace_for(&layout);
        let mut tracker = Self {
            query,
            ports: wanted_ports(query, &layout, &callees),
            is_still: trace.is_some(),
            trace,
            layout,
            members,
            callees,
            sought: HashMap::new(),
            settled: HashSet::new(),
            is_first_sweep: true,
            recent_unowned: 0,
            calls: BTreeSet::new(),
            outside: BTreeSet::new(),
            unowned: HashMap::new(),
            has_news: false,
        };
        tracker.sweep();
        tracker
    }

    /// Components may have restarted or moved.
    pub fn move_to(&mut self, layout: Layout) {
        self.read_trace();
        (self.members, self.callees) = (Members::of(&layout), Callees::new(self.query, &layout));
        self.ports = wanted_ports(self.query, &layout, &self.callees);
        self.trace = self.trace.take().or_else(|| trace_for(&layout));
        self.layout = layout;
        self.sought.clear();
        self.is_still = false;
        // A call that goes on after its mark was cleared must be reported again.
        if self.query.purpose == CallPurpose::Background && !self.has_news {
            self.calls.clear();
        }
    }

    /// No caller is on this node.
    pub fn is_idle(&self) -> bool {
        self.layout.roots.is_empty() && self.layout.cgroups.is_empty()
    }

    /// How many connections to bystanders closed in the second before the watch.
    pub fn recent_unowned(&self) -> u32 {
        self.recent_unowned
    }

    /// Reads the open connections, where a caller may have made one.
    pub fn look(&mut self) {
        self.read_trace();
        let mut networks = self.members.active_networks(&self.layout);
        if self.is_still {
            return;
        }
        networks.extend((!self.layout.cgroups.is_empty()).then(Network::own));
        networks.into_iter().for_each(|network| self.read(network, false));
    }

    /// Sweeps if that can show more. The kernel takes milliseconds for it, which a test waits for.
    pub fn catch_up(&mut self) {
        self.read_trace();
        if !self.is_still {
            self.sweep();
        }
    }

    /// Reads all connections, also the closed ones.
    pub fn sweep(&mut self) {
        if self.is_idle() {
            return;
        }
        self.read_trace();
        let of_callers = self.layout.roots.iter().map(|root| root.network);
        let of_containers = self.layout.containers.iter().filter_map(|it| it.network);
        let networks: HashSet<_> =
            of_callers.chain(of_containers).chain([Network::own()]).collect();
        networks.into_iter().for_each(|network| self.read(network, true));
        self.is_first_sweep = false;
    }

    fn read_trace(&mut self) {
        let Some(Traced { connects, forks, may_have_gaps }) =
            self.trace.as_mut().map(Connects::take)
        else {
            return;
        };
        forks.into_iter().for_each(|(parent, child)| self.members.adopt(parent, child));
        self.is_still &= !may_have_gaps;
        for (process, server) in connects {
            let is_wanted = self.ports.is_empty() || self.ports.contains(&server.port());
            let member = self.members.find(process);
            // The kernel may translate an unknown address into a component's.
            self.is_still &=
                !is_wanted && (member.is_none() || self.callees.has_port(server.port()));
            if let Some((caller, network)) =
                member.filter(|it| is_wanted && self.query.components[it.0].is_caller)
            {
                self.note_call(caller, server, network, true);
            }
        }
    }

    fn read(&mut self, network: Network, with_closed: bool) {
        let Table { listeners, connections } =
            network.table(Query { ports: &self.ports, with_closed });
        let mut by_port = HashMap::<u16, Vec<Listener>>::new();
        listeners.into_iter().for_each(|it| by_port.entry(it.address.port()).or_default().push(it));
        let is_accepted = |it: &Connection| {
            let mut on_port = by_port
                .get(&it.local.port())
                .into_iter()
                .flatten()
                .map(|it| it.address.ip().to_canonical());
            on_port.any(|ip| ip.is_unspecified() || ip == it.local.ip())
        };
        let (accepted, made): (Vec<_>, Vec<_>) = connections.into_iter().partition(is_accepted);
        let container = self.layout.containers.iter().find(|it| it.network == Some(network));
        let sole_owner = container.and_then(ContainerNamespace::owner);
        if sole_owner.is_none() {
            self.seek_owners(network, &made);
        }

        let (mut present, is_of_node) = (HashSet::new(), network == Network::own());
        for (connection, is_made) in
            made.iter().map(|it| (it, true)).chain(accepted.iter().map(|it| (it, false)))
        {
            let Connection { local, remote, inode, closed_for, .. } = *connection;
            let ends @ (client, server) = if is_made { (local, remote) } else { (remote, local) };
            if ends_predate_a_container(&self.layout, ends, closed_for) {
                continue;
            }
            let sought = self.sought.get(&network).and_then(|it| it.get(&inode)).copied();
            let caller = match sought {
                Some(Sought::Of(component)) => Some(component),
                _ if is_made => sole_owner,
                _ => self
                    .layout
                    .containers
                    .iter()
                    .find(|it| it.addresses.contains(&client.ip()))
                    .and_then(ContainerNamespace::owner),
            };
            if let Some(caller) = caller.filter(|&it| self.query.components[it].is_caller) {
                self.note_call(caller, server, network, is_made);
            }
            let is_from_the_node =
                is_made || client.ip() == server.ip() || client.ip().is_loopback();
            if !is_of_node || !is_from_the_node {
                continue;
            }
            // An accepted end also has no process until the server takes it.
            let is_closed = closed_for.is_some() || (is_made && inode == 0);
            if is_closed && !self.settled.contains(&ends) {
                self.note_unowned(server, closed_for);
            }
            if is_closed || self.is_first_sweep || sought.is_some_and(|it| it != Sought::InVainOnce)
            {
                self.settled.insert(ends);
            }
            present.insert(ends);
        }
        if with_closed && is_of_node {
            self.settled.retain(|ends| present.contains(ends));
        }
    }

    fn seek_owners(&mut self, network: Network, made: &[Connection]) {
        let before = self.sought.remove(&network).unwrap_or_default();
        let mut open_in_members = None;
        let mut now = HashMap::new();
        for connection in made.iter().filter(|it| it.inode != 0) {
            let in_cgroup = connection.cgroup.and_then(|id| self.layout.cgroups.get(&id));
            let sought = match (before.get(&connection.inode), in_cgroup) {
                (_, Some(&component)) => Sought::Of(component),
                (Some(&known @ (Sought::Of(_) | Sought::Foreign)), _) => known,
                (earlier, None) => {
                    let open = open_in_members
                        .get_or_insert_with(|| self.members.sockets_in(network, &self.layout));
                    let otherwise =
                        if earlier.is_some() { Sought::Foreign } else { Sought::InVainOnce };
                    open.get(&connection.inode).map_or(otherwise, |&it| Sought::Of(it))
                }
            };
            now.insert(connection.inode, sought);
        }
        self.sought.insert(network, now);
    }

    fn note_call(&mut self, caller: usize, server: SocketAddr, network: Network, is_made: bool) {
        let components = &self.query.components;
        let callees = self.callees.at(server, network, &self.layout);
        let is_declared =
            |it: &&Callee| components[caller].may_call(&components[it.component].name);
        // Of several components at one address, only a declared one is named.
        let callee =
            callees.iter().find(is_declared).or(callees.first().filter(|_| callees.len() == 1));
        match callee {
            Some(callee) if callee.component == caller => {}
            Some(callee) => {
                self.has_news |=
                    self.calls.insert((caller, callee.component)) && !is_declared(&callee);
            }
            None if server.ip().is_loopback() && network != Network::own() => {}
            None if is_made
                && self.query.purpose == CallPurpose::Discovery
                && self.outside.len() < MAX_OUTSIDE =>
            {
                self.outside.insert((caller, server));
            }
            None => {}
        }
    }

    fn note_unowned(&mut self, server: SocketAddr, closed_for: Option<Duration>) {
        let [Callee { component, is_behind_gate: false }] =
            self.callees.at(server, Network::own(), &self.layout)[..]
        else {
            return;
        };
        if !self.query.components[component].is_bystander {
            return;
        }
        let counts = self.unowned.entry(component).or_default();
        if self.is_first_sweep {
            counts.before += 1;
            self.recent_unowned += u32::from(closed_for < Some(Duration::from_secs(1)));
        } else {
            counts.during += 1;
        }
    }

    pub fn sightings(&self) -> Sightings {
        let name = |index: usize| self.query.components[index].name.clone();
        let roots = self.layout.roots.iter().map(|root| root.component);
        Sightings {
            calls: self.calls.iter().map(|&(from, to)| (name(from), name(to))).collect(),
            watched: roots.chain(self.layout.cgroups.values().copied()).map(name).collect(),
            hidden: self.layout.hidden.iter().map(|(&it, why)| (name(it), why.clone())).collect(),
            outside: self.outside.iter().map(|&(from, address)| (name(from), address)).collect(),
            unowned: self.unowned.iter().map(|(&to, &counts)| (name(to), counts)).collect(),
        }
    }
}

fn trace_for(layout: &Layout) -> Option<Connects> {
    layout.roots.first()?;
    Connects::trace().inspect_err(|error| tracing::debug!("cannot trace connections: {error}")).ok()
}

/// Only a discovery cares for declared calls and for those that leave the system.
fn wanted_ports(query: &CallQuery, layout: &Layout, callees: &Callees) -> Vec<u16> {
    if query.purpose == CallPurpose::Discovery {
        return Vec::new();
    }
    let roots = layout.roots.iter().map(|root| root.component);
    let callers: HashSet<_> = roots.chain(layout.cgroups.values().copied()).collect();
    let is_undeclared = |callee: usize| {
        callers.iter().any(|&it| !query.components[it].may_call(&query.components[callee].name))
    };
    // No connection has port 0, and an empty list would mean all.
    [callees.ports(layout, is_undeclared), vec![0]].concat()
}

/// Docker gives a container's address to the next one, while old connections are still remembered.
fn ends_predate_a_container(
    layout: &Layout,
    (client, server): Ends,
    closed_for: Option<Duration>,
) -> bool {
    let Some(closed) = closed_for.map(|it| SystemTime::now() - it) else { return false };
    let has_an_end = |it: &&ContainerNamespace| {
        [client, server].iter().any(|end| it.addresses.contains(&end.ip()))
    };
    layout
        .containers
        .iter()
        .filter(has_an_end)
        .any(|it| it.started.is_none_or(|started| started > closed))
}
