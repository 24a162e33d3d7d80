//! The processes of the watched components, as they come and go.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use insitu_host::{self as host, Network, ProcessTable};

use super::layout::{Layout, Root};

/// With more new ids than this, listing all processes costs less than trying each.
const MAX_TRIED_IDS: u32 = 256;

pub(super) struct Members {
    by_id: HashMap<u32, Member>,
    /// All processes up to this one have been considered.
    newest: u32,
}

#[derive(Clone, Copy)]
struct Member {
    component: usize,
    network: Network,
    /// Absent once it has ended. It stays for one more look, as the trace may still name it.
    cpu_time: Option<Duration>,
}

impl Members {
    pub fn of(layout: &Layout) -> Self {
        let newest = host::newest_process().unwrap_or_default();
        let table = std::cell::LazyCell::new(ProcessTable::read);
        let mut by_id = HashMap::new();
        for root in &layout.roots {
            for process in processes_of(root, layout, &table) {
                let cpu_time = host::cpu_time(process);
                by_id.insert(
                    process,
                    Member { component: root.component, network: root.network, cpu_time },
                );
            }
        }
        Self { by_id, newest }
    }

    /// Each with its component.
    pub fn processes(&self) -> impl Iterator<Item = (u32, usize)> {
        self.by_id.iter().map(|(&process, member)| (process, member.component))
    }

    /// The networks of those that have run since the last call. A client that waits for a reply has.
    pub fn active_networks(&mut self, layout: &Layout) -> HashSet<Network> {
        let mut networks = HashSet::new();
        self.by_id.retain(|&process, member| {
            let now = host::cpu_time(process);
            let before = std::mem::replace(&mut member.cpu_time, now);
            if now.is_some() && now != before {
                networks.insert(member.network);
            }
            before.or(now).is_some()
        });
        if !networks.is_empty() {
            self.adopt_children(layout);
        }
        networks
    }

    /// The component and the network of a process, if it is a member.
    pub fn find(&self, process: u32) -> Option<(usize, Network)> {
        self.by_id.get(&process).map(|member| (member.component, member.network))
    }

    pub fn adopt(&mut self, parent: u32, child: u32) {
        match self.by_id.get(&parent) {
            Some(&parent) => {
                self.by_id
                    .entry(child)
                    .or_insert(Member { cpu_time: Some(Duration::ZERO), ..parent });
            }
            // The id of an ended member has been given out again.
            None if self.by_id.get(&child).is_some_and(|it| it.cpu_time.is_none()) => {
                self.by_id.remove(&child);
            }
            None => {}
        }
    }

    fn adopt_children(&mut self, layout: &Layout) {
        let Some(newest) = host::newest_process() else { return };
        if newest.checked_sub(self.newest).is_none_or(|new| new > MAX_TRIED_IDS) {
            *self = Self::of(layout);
            return;
        }
        // The ids of threads have no clock.
        for child in (self.newest + 1..=newest).filter(|&id| host::cpu_time(id).is_some()) {
            if let Some(parent) = host::parent_of(child) {
                self.adopt(parent, child);
            }
        }
        self.newest = newest;
    }

    /// The component of each socket that members have open in this network, by inode.
    pub fn sockets_in(&mut self, network: Network, layout: &Layout) -> HashMap<u64, usize> {
        let mut owners = HashMap::new();
        let mut read = |(&process, member): (&u32, &Member)| {
            let open =
                (member.network == network).then(|| host::sockets_of(process).ok()).flatten();
            owners.extend(open.into_iter().flatten().map(|inode| (inode, member.component)));
        };
        // The known ones first, as the socket in question may be about to close.
        let known = self.by_id.clone();
        known.iter().for_each(&mut read);
        self.adopt_children(layout);
        self.by_id.iter().filter(|(id, _)| !known.contains_key(id)).for_each(read);
        owners
    }
}

/// The root and its descendants, without insitu and the other components that it has started.
fn processes_of(root: &Root, layout: &Layout, table: &ProcessTable) -> Vec<u32> {
    let is_own = |components: &Vec<usize>| components.contains(&root.component);
    let holds_listener = |process: u32, own: bool| {
        let is_it = |inode| layout.served.get(&inode).is_some_and(|it| is_own(it) == own);
        host::find_socket(process, is_it).is_ok_and(|it| it.is_some())
    };
    // The search reads all of a process's descriptors, which may be thousands.
    let has_neighbours = !layout.served.values().all(is_own);
    let is_another = |child: u32| {
        layout.roots.iter().any(|other| other.process == child)
            || (has_neighbours && holds_listener(child, false))
    };
    let is_part = |child: u32| child != std::process::id() && !is_another(child);
    let (others, mut children): (Vec<_>, Vec<_>) =
        table.children(root.process).partition(|&child| is_another(child));
    children.retain(|&child| child != std::process::id());
    // A supervisor of several components keeps the socket that it hands on, and is none of them.
    let is_heir = |&child: &u32| !others.is_empty() && holds_listener(child, true);
    let heirs: Vec<_> = children.iter().copied().filter(is_heir).collect();
    let (own, branches) =
        if heirs.is_empty() { (Some(root.process), children) } else { (None, heirs) };
    own.into_iter().chain(branches.into_iter().flat_map(|it| table.family(it, is_part))).collect()
}
