//! This node's share of one attempt at one test, from its first order until it is forgotten.

mod orders;
mod shelf;
mod testers;
mod tunnel;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use futures_util::{FutureExt, future::join_all};
use insitu_model::{Resources, show_amount};
use insitu_process::{Meter, Usage};
use insitu_proto::v1::{
    self, Evidence, HoldReport, KeptTrial, Open, Reading, Reply, Sighting, reply::Answer,
};
pub(crate) use orders::obey;
use parking_lot::Mutex;
pub(crate) use shelf::Shelf;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::Agent;

/// For how many seconds in a row the node must be below `keep_free` before its tests give way.
const YIELD_AFTER: u32 = 3;
/// After how many seconds without a coordinator a trial is undone, and after how many only the disk has it.
const ORPHANED_AFTER: u32 = 30;
const FORGOTTEN_AFTER: u32 = 60 * 60;

pub(crate) struct Trial {
    token: String,
    isolation: insitu_isolation::Trial,
    keep_free: Resources,
    needs_coordinator: bool,
    /// Stops the testers.
    halt: CancellationToken,
    testers: TaskTracker,
    /// Ends the tunnels.
    undone: CancellationToken,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    answers: HashMap<orders::Key, orders::Pending>,
    /// By the position of the part.
    meters: BTreeMap<u32, Meter>,
    mail: testers::Mailboxes,
    door_ports: Vec<u16>,
    halted_because: Option<String>,
    /// Why it was undone while the test may have depended on it.
    abandoned_because: Option<String>,
    yielded: bool,
    seconds_short: u32,
    seconds_alone: u32,
}

impl Trial {
    fn new(token: String, isolation: insitu_isolation::Trial, open: &Open) -> Self {
        Self {
            token,
            isolation,
            keep_free: open.keep_free.iter().map(|(name, &amount)| (name, amount)).collect(),
            needs_coordinator: open.needs_coordinator,
            halt: CancellationToken::new(),
            testers: TaskTracker::new(),
            undone: CancellationToken::new(),
            state: Mutex::default(),
        }
    }

    pub fn usage(&self) -> Usage {
        self.state.lock().meters.values().map(Meter::current).sum()
    }

    fn meter(&self, part: u32) -> Meter {
        self.state.lock().meters.entry(part).or_default().clone()
    }

    fn halt_testers(&self, reason: String) {
        self.state.lock().halted_because.get_or_insert(reason);
        self.halt.cancel();
    }

    /// Testers go first, so that none of their writes can follow a restore.
    async fn undo(&self) -> Evidence {
        self.halt_testers("its isolation was undone".into());
        self.testers.close();
        self.testers.wait().await;
        let found = self.isolation.undo().await;
        self.undone.cancel();
        let state = self.state.lock();
        let sightings = found.witnessed.into_iter().map(|seen| Sighting {
            component: seen.component,
            tagged: seen.tagged,
            untagged: seen.untagged,
            refused: seen.refused,
        });
        let holds = found.holds.into_iter().map(|hold| HoldReport {
            component: hold.component,
            held_us: hold.held.as_micros() as u64,
            expired: hold.expired,
        });
        let peak =
            |usage: Usage| v1::Usage { cpu: usage.cpu_millicores, memory: usage.memory_bytes };
        Evidence {
            sightings: sightings.collect(),
            holds: holds.collect(),
            dirty: found.dirty.into_iter().collect(),
            broken: state.abandoned_because.iter().cloned().chain(found.broken).collect(),
            yielded: state.yielded,
            peaks: state.meters.iter().map(|(&part, meter)| (part, peak(meter.peak()))).collect(),
        }
    }

    /// Undoes the trial without being told to. A result that is already whole stays good.
    pub fn abandon(self: &Arc<Self>, reason: String) -> impl Future<Output = ()> + use<> {
        let mut state = self.state.lock();
        let has_tested =
            state.answers.keys().any(orders::Key::is_tester) && self.testers.is_empty();
        let is_whole = self.halt.is_cancelled() || (has_tested && !self.needs_coordinator);
        if !is_whole {
            state.abandoned_because = Some(reason.clone());
        }
        drop(state);
        self.halt_testers(reason);
        let trial = self.clone();
        let undoing = tokio::spawn(async move { trial.undo().await });
        async { drop(undoing.await) }
    }

    pub fn discard(self: Arc<Self>) {
        if !self.undone.is_cancelled() {
            drop(self.abandon("the coordinator gave the test up".into()));
        }
    }

    pub fn coordinator_lost(self: &Arc<Self>, agent: &Arc<Agent>) {
        const REASON: &str = "an agent lost the coordinator during the test";
        if self.needs_coordinator {
            drop(self.abandon(REASON.into()));
        }
        let (trial, agent) = (self.clone(), agent.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = agent.registered() => return,
                () = trial.until_tested() => trial.abandon(REASON.into()).await,
                () = trial.undone.cancelled() => {}
            }
            trial.shelve(&agent).await;
        });
    }

    /// Never returns if no tester has started here.
    async fn until_tested(&self) {
        let answers = self.state.lock().answers.clone();
        let testers = answers.into_iter().filter(|(key, _)| key.is_tester());
        if join_all(testers.map(|(_, answer)| answer)).await.is_empty() {
            std::future::pending().await
        }
    }

    /// Undoes the trial if that is still to do, and puts its answers on disk.
    pub async fn shelve(&self, agent: &Agent) {
        let Some(shelf) = agent.shelf.clone() else { return };
        let evidence = Answer::Evidence(self.undo().await);
        // What has not been answered by now came before the testers, so none of them ran.
        let answers = self.state.lock().answers.clone();
        let mut kept = KeptTrial { token: self.token.clone(), ..KeptTrial::default() };
        let mut keep = |key: orders::Key, answer| {
            kept.answers.insert(key.to_string(), Reply { call: 0, answer })
        };
        for (key, answer) in answers {
            keep(key, if key.is_tester() { Some(answer.await) } else { answer.now_or_never() });
        }
        keep(orders::Key::UNDO, Some(evidence));
        match tokio::task::spawn_blocking(move || shelf.put(&kept)).await {
            Ok(Err(error)) => tracing::warn!("a result is kept in memory alone: {error}"),
            _ => tracing::info!("a result waits on disk for the coordinator"),
        }
    }

    /// Returns whether the trial is still worth remembering.
    pub fn pass_a_second(self: &Arc<Self>, node: &str, reading: &Reading, connected: bool) -> bool {
        let mut free = reading.scarce();
        // The reading counts the memory of tests as free, but business cannot use it.
        free.subtract(&Resources::from_iter([(insitu_model::MEMORY, self.usage().memory_bytes)]));
        let shortfall = free.shortfalls(&self.keep_free).next();
        let mut state = self.state.lock();
        state.seconds_short =
            if shortfall.is_some() { state.seconds_short.saturating_add(1) } else { 0 };
        state.seconds_alone = if connected { 0 } else { state.seconds_alone + 1 };
        let is_remembered = state.seconds_alone < FORGOTTEN_AFTER;
        let reason = match shortfall {
            _ if self.halt.is_cancelled() => return is_remembered,
            Some((resource, kept, left)) if state.seconds_short >= YIELD_AFTER => {
                state.yielded = true;
                let [kept, left] = [kept, left].map(|amount| show_amount(resource, amount));
                format!(
                    "it gave way to business: {node} had {left} {resource} free, below its `keep_free` of {kept}"
                )
            }
            _ if state.seconds_alone >= ORPHANED_AFTER => {
                format!("the coordinator was out of reach for {ORPHANED_AFTER} s during the test")
            }
            _ => return is_remembered,
        };
        drop(state);
        drop(self.abandon(reason));
        is_remembered
    }
}
