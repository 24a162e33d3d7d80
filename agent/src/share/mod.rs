//! This node's share of one trial, from its arrival until the coordinator has stored the result.

mod files;
mod kept_tag;
mod losses;
mod orders;
mod stalls;
mod testers;
mod tunnel;

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use futures_util::future::{BoxFuture, Shared, join_all};
use insitu_isolation::Isolation;
use insitu_model::{CPU, MEMORY, Resources, Token, show_amount};
use insitu_process::{Meter, Usage};
use insitu_proto::v1::{Mail, Reading};
use insitu_trial::{Answer, Evidence, OrderLog, Report, Share, TagLoss};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub(crate) use self::testers::yield_to_business;
use crate::Agent;

/// For how many seconds in a row the node must be below `keep_free` before its tests give way.
const YIELD_AFTER: u32 = 3;
/// After how many seconds without a coordinator a share is undone.
const ORPHANED_AFTER: u32 = 30;
/// After how many only the disk has it.
const FORGOTTEN_AFTER: u32 = 60 * 60;

type PendingAnswer = Shared<BoxFuture<'static, Answer>>;

pub(crate) struct RunningShare {
    token: Token,
    share: Share,
    isolation: Isolation,
    /// Stops the testers.
    halt: CancellationToken,
    testers: TaskTracker,
    /// Ends the tunnels.
    undone: CancellationToken,
    /// All of the trial's mail, so that a tester that starts late misses none.
    mail: watch::Sender<Vec<Mail>>,
    /// By component, the local ends of the tunnels to copies on other nodes.
    tunnels: tokio::sync::Mutex<HashMap<String, SocketAddr>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    orders: OrderLog<PendingAnswer>,
    /// By the position of the part.
    meters: BTreeMap<usize, Meter>,
    losses: Vec<TagLoss>,
    /// As in [`Evidence::coincidences`].
    coincidences: Vec<String>,
    stalls: Vec<Duration>,
    /// By component, the requests that programs have sent.
    proxied: BTreeMap<String, u64>,
    yielded: bool,
    seconds_short: u32,
    seconds_alone: u32,
}

impl RunningShare {
    pub fn new(token: Token, share: Share, isolation: Isolation) -> Self {
        let (halt, testers, undone, mail, tunnels, state) = Default::default();
        Self { token, share, isolation, halt, testers, undone, mail, tunnels, state }
    }

    pub fn usage(&self) -> Usage {
        self.state.lock().meters.values().map(Meter::current).sum()
    }

    pub fn deliver(&self, mail: Mail) {
        self.mail.send_modify(|all| all.push(mail));
    }

    fn meter(&self, part: usize) -> Meter {
        self.state.lock().meters.entry(part).or_default().clone()
    }

    fn halted_because(&self) -> Option<String> {
        self.state.lock().orders.halted().map(String::from)
    }

    /// Testers end first, so that none of their writes can follow a restore.
    async fn undo(&self) -> Evidence {
        self.halt.cancel();
        self.testers.close();
        self.testers.wait().await;
        let mut evidence = self.isolation.undo().await;
        self.undone.cancel();
        let state = self.state.lock();
        let peak = |usage: Usage| {
            Resources::from_iter([(CPU, usage.cpu_millicores), (MEMORY, usage.memory_bytes)])
        };
        evidence.broken.splice(..0, state.orders.doubt().map(String::from));
        evidence.yielded = state.yielded;
        evidence.stalled = state.stalls.iter().max().copied();
        evidence.losses.clone_from(&state.losses);
        evidence.coincidences.clone_from(&state.coincidences);
        evidence.proxied = state.proxied.clone().into_iter().collect();
        evidence.peaks =
            state.meters.iter().map(|(&part, meter)| (part, peak(meter.peak()))).collect();
        evidence
    }

    /// Undoes the share without an order. The undoing goes on if the future is dropped.
    pub fn abandon(self: &Arc<Self>, reason: &str) -> impl Future<Output = ()> + use<> {
        let orders = &mut self.state.lock().orders;
        let has_tested = orders.testers().next().is_some() && self.testers.is_empty();
        orders.abandon(reason, has_tested && !self.share.needs_coordinator);
        self.halt.cancel();
        let share = self.clone();
        let undoing = tokio::spawn(async move { share.undo().await });
        async { drop(undoing.await) }
    }

    pub fn discard(self: Arc<Self>) {
        if !self.undone.is_cancelled() {
            drop(self.abandon("the coordinator gave the test up"));
        }
    }

    /// A test that can do without the coordinator runs to its end. Then the result goes to disk.
    pub fn coordinator_lost(self: &Arc<Self>, agent: &Arc<Agent>) {
        const REASON: &str = "an agent lost the coordinator during the test";
        if self.share.needs_coordinator {
            drop(self.abandon(REASON));
        }
        let (share, agent) = (self.clone(), agent.clone());
        tokio::spawn(async move {
            let tested = async { Some(share.tester_answers().await).filter(|all| !all.is_empty()) };
            tokio::select! {
                () = agent.registered() => return,
                Some(_) = tested => share.abandon(REASON).await,
                () = share.undone.cancelled() => {}
            }
            share.spool(&agent).await;
        });
    }

    /// Waits for the testers that have started.
    async fn tester_answers(&self) -> BTreeMap<usize, Answer> {
        let (positions, pending): (Vec<_>, Vec<_>) =
            self.state.lock().orders.testers().map(|(at, answer)| (at, answer.clone())).unzip();
        positions.into_iter().zip(join_all(pending).await).collect()
    }

    /// Puts the result of a share that is being undone on disk.
    pub async fn spool(&self, agent: &Agent) {
        let Some(spool) = agent.spool.as_ref().filter(|_| !self.share.keeps_replies) else {
            return;
        };
        let (evidence, testers) = (self.undo().await, self.tester_answers().await);
        match spool.put(Report { token: self.token.clone(), testers, evidence }).await {
            Ok(()) => tracing::info!("a result waits on disk for the coordinator"),
            Err(error) => tracing::warn!("a result is kept in memory alone: {error}"),
        }
    }

    /// To be called each second. Returns whether the share must still be kept in memory.
    pub fn tick(self: &Arc<Self>, node: &str, reading: &Reading, connected: bool) -> bool {
        let mut free = reading.scarce();
        // The reading counts the memory of tests as free, but business cannot use it.
        free.subtract(&Resources::from_iter([(MEMORY, self.usage().memory_bytes)]));
        let shortfall = free.shortfalls(&self.share.limits.keep_free).next();
        let mut state = self.state.lock();
        state.seconds_short =
            if shortfall.is_some() { state.seconds_short.saturating_add(1) } else { 0 };
        state.seconds_alone = if connected { 0 } else { state.seconds_alone + 1 };
        let is_kept = state.seconds_alone < FORGOTTEN_AFTER;
        let reason = match shortfall {
            _ if state.orders.is_undoing() => return is_kept,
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
            _ => return is_kept,
        };
        drop(state);
        drop(self.abandon(&reason));
        is_kept
    }
}
