//! Measures the CPU and memory of each component's processes.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use insitu_host::{self as host, Network};
use insitu_model::{CallQuery, Footprint};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::{
    layout::{Layout, Root},
    members::Members,
};
use crate::Agent;

/// Looking for processes costs far more than measuring them.
const LOCATE_EVERY: Duration = Duration::from_secs(60);
/// While a component has just ended, or none is found. For one that was never found, the pause grows from this.
const LOCATE_SOON: Duration = Duration::from_secs(5);
/// Of one component, at most this much is searched for pages that its processes have in common.
const MAX_SEARCHED_BYTES: u64 = 2 << 30;
const FORGET_AFTER: Duration = Duration::from_secs(60);

/// By the token that the coordinator gave each.
#[derive(Default)]
pub(crate) struct Meters(Mutex<HashMap<String, Meter>>);

struct Meter {
    query: CallQuery,
    layout: Layout,
    members: Members,
    locate_at: Instant,
    /// Since when a component that was there is missing.
    missing_since: Option<Instant>,
    read_at: Instant,
    /// By component, the CPU time at the last reading.
    cpu_times: HashMap<usize, Duration>,
    /// By component, what is left of its processes' own bytes when common pages count once.
    distinct: HashMap<usize, f64>,
    began: Instant,
}

impl Meters {
    pub fn forget_unused(&self) {
        self.0.lock().retain(|_, meter| meter.read_at.elapsed() < FORGET_AFTER);
    }

    /// By component. The first call for a token brings the query, and only starts the clocks. Absent if
    /// the token is unknown.
    pub async fn read(
        agent: Arc<Agent>,
        token: String,
        query: Option<CallQuery>,
    ) -> Option<BTreeMap<String, Footprint>> {
        let runtime = Handle::current();
        insitu_process::unblock(move || {
            let known = agent.meters.0.lock().remove(&token);
            let mut meter = query.map(Meter::new).or(known)?;
            if Instant::now() >= meter.locate_at {
                let servers = &agent.call_watches.servers;
                meter.move_to(super::locate(&meter.query, &agent.isolator, servers, &runtime));
            }
            let footprints = meter.read();
            agent.meters.0.lock().insert(token, meter);
            Some(footprints)
        })
        .await
    }
}

impl Meter {
    fn new(query: CallQuery) -> Self {
        let (layout, now) = (Layout::default(), Instant::now());
        let (members, cpu_times) = (Members::of(&layout), HashMap::new());
        Self {
            query,
            layout,
            members,
            locate_at: now,
            missing_since: None,
            read_at: now,
            cpu_times,
            distinct: HashMap::new(),
            began: now,
        }
    }

    fn move_to(&mut self, mut layout: Layout) {
        // Another user's sockets are hidden, but what its processes use is not.
        let services = std::cell::LazyCell::new(host::service_cgroups);
        layout.roots.extend(layout.cgroups.iter().filter_map(|(id, &component)| {
            let process = host::of_unit(services.get(id)?).ok()?;
            Some(Root { process, component, network: Network::own() })
        }));
        let roots = |layout: &Layout, component| {
            Vec::from_iter(
                layout.roots.iter().filter(|it| it.component == component).map(|it| it.process),
            )
        };
        // The time of other processes says nothing of these.
        self.cpu_times.retain(|&it, _| roots(&layout, it) == roots(&self.layout, it));
        let is_seeking = layout.roots.is_empty() && self.layout.roots.is_empty()
            || self.missing_since.is_some_and(|since| since.elapsed() < LOCATE_EVERY);
        let has_all = (0..self.query.components.len()).all(|it| !roots(&layout, it).is_empty());
        let pause = match (is_seeking, has_all) {
            (true, _) => LOCATE_SOON,
            (false, true) => LOCATE_EVERY,
            (false, false) => (self.began.elapsed() / 2).clamp(LOCATE_SOON, LOCATE_EVERY),
        };
        self.locate_at = Instant::now() + pause;
        (self.members, self.layout) = (Members::of(&layout), layout);
        let mut families = HashMap::<usize, Vec<u32>>::new();
        self.members.processes().for_each(|(it, of)| families.entry(of).or_default().push(it));
        let shares = families.into_iter().filter_map(|(it, all)| Some((it, distinct_share(&all)?)));
        self.distinct = shares.collect();
    }

    fn read(&mut self) -> BTreeMap<String, Footprint> {
        if self.layout.roots.iter().any(|root| host::cpu_time(root.process).is_none()) {
            (self.locate_at, self.missing_since) = (Instant::now(), Some(Instant::now()));
        }
        self.members.active_networks(&self.layout);
        let mut totals = HashMap::<usize, host::ProcessUse>::new();
        for (process, component) in self.members.processes() {
            let Some(own) = host::use_of(process) else { continue };
            let total = totals.entry(component).or_default();
            total.cpu_time += own.cpu_time;
            total.private += own.private;
            // Its processes mostly share the same pages: their program, and a database's buffers.
            total.shared = total.shared.max(own.shared);
        }
        let elapsed = std::mem::replace(&mut self.read_at, Instant::now()).elapsed();
        let now = totals.iter().map(|(&component, total)| (component, total.cpu_time)).collect();
        let before = std::mem::replace(&mut self.cpu_times, now);
        let footprints = totals.into_iter().filter_map(|(component, total)| {
            let cores =
                total.cpu_time.saturating_sub(*before.get(&component)?).div_duration_f64(elapsed);
            let private = total.private as f64 * self.distinct.get(&component).unwrap_or(&1.0);
            let footprint =
                Footprint { cpu: (cores * 1000.0) as u64, memory: private as u64 + total.shared };
            Some((self.query.components.get(component)?.name.clone(), footprint))
        });
        footprints.collect()
    }
}

fn distinct_share(family: &[u32]) -> Option<f64> {
    let (mut room, mut shares, mut wholes) = (MAX_SEARCHED_BYTES, 0, 0);
    for &process in family.iter().filter(|_| family.len() > 1) {
        let left = host::use_of(process).and_then(|it| room.checked_sub(it.private + it.shared));
        if let Some((left, (share, whole))) =
            left.and_then(|it| Some((it, host::private_share(process)?)))
        {
            (room, shares, wholes) = (left, shares + share, wholes + whole);
        }
    }
    (wholes > 0).then(|| shares as f64 / wholes as f64)
}
