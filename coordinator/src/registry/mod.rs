//! The registry: which agents are connected, what they offer, and what running tests have reserved.

mod drain;
mod footprints;
mod history;
mod locks;
mod node;
mod orders;
mod probe;
mod reservations;
mod shortlist;
mod status;
mod taps;
mod trials;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use insitu_model::{Footprint, KeepFree, Token};
use insitu_proto::{
    WIRE_VERSION,
    v1::{Hello, ToAgent, Welcome, from_agent, to_agent::Message},
};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    time::MissedTickBehavior,
};
use tonic::Status;

use self::{history::History, locks::Locks, node::Node, trials::RunningTrial};
pub(crate) use self::{
    probe::{ProbeError, version_probe},
    reservations::{NotNow, Reservation},
    taps::{TapError, Taps},
    trials::Enrolment,
};

/// Agents redial at most 3 s apart.
const AGENTS_GATHER_FOR: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(crate) struct Registry {
    /// The one agent stands for every node.
    pub is_local: bool,
    /// Until then, agents may still be on their way to a new coordinator.
    gathering_until: Option<Instant>,
    state: Mutex<State>,
    history: History,
    /// Of components.
    footprints: History<Footprint>,
    /// Fires when a reservation ends.
    released: watch::Sender<()>,
    /// Fires when a node is drained.
    drains: watch::Sender<()>,
    gates_changed: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    nodes: BTreeMap<String, Node>,
    ranking: shortlist::Ranking,
    /// By node, from the latest system that named it.
    keep_free: HashMap<String, KeepFree>,
    locks: Locks,
    orphans: Vec<reservations::Orphan>,
    trials: HashMap<Token, RunningTrial>,
    awaited_taps: taps::Awaited,
    /// Those that the history has yet to take in.
    footprints: Vec<insitu_store::NodeSample<Footprint>>,
    /// Numbers sessions and calls.
    serial: u64,
}

/// One connection of one agent.
pub(crate) struct Session {
    node: String,
    serial: u64,
}

impl State {
    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Absent if the session is no longer the node's current one.
    fn node_of(&mut self, session: &Session) -> Option<&mut Node> {
        self.nodes.get_mut(&session.node).filter(|node| node.is_in(session.serial))
    }
}

impl Registry {
    pub fn fleet() -> Self {
        // A reply that was meant for an earlier coordinator must match no call of this one.
        let serial = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64);
        let gathering_until = Some(Instant::now() + AGENTS_GATHER_FOR);
        Self {
            gathering_until,
            state: State { serial, ..State::default() }.into(),
            ..Self::default()
        }
    }

    pub fn local() -> Self {
        Self { is_local: true, ..Self::default() }
    }

    pub fn attach(
        &self,
        hello: Hello,
    ) -> Result<(Session, mpsc::UnboundedReceiver<ToAgent>), Status> {
        let name = &hello.node;
        if hello.wire_version != WIRE_VERSION {
            let refusal = insitu_proto::other_version(&format!("agent {name}"), "coordinator");
            tracing::warn!("{}", refusal.message());
            return Err(refusal);
        }
        let mut state = self.state.lock();
        let session = Session { node: name.clone(), serial: state.next_serial() };
        let mut stale = hello.tokens.clone();
        stale.retain(|token| !state.trials.contains_key(&token.as_str().into()));
        let node = state.nodes.entry(name.clone()).or_default();
        if node.is_taken_from(&hello.incarnation) {
            return Err(Status::already_exists(format!(
                "another agent is connected as {name}; give each its own --name"
            )));
        }
        tracing::info!(node = name, "an agent connected");
        let (sender, receiver) = mpsc::unbounded_channel();
        let welcome = Message::Welcome(Welcome { wire_version: WIRE_VERSION });
        let _ = sender.send(ToAgent { message: Some(welcome) });
        node.connect(session.serial, sender, hello);
        stale.into_iter().for_each(|token| node.send(Message::Forget(token)));
        Ok((session, receiver))
    }

    pub fn detach(&self, session: &Session) {
        if let Some(node) = self.state.lock().node_of(session) {
            tracing::info!(node = session.node, "an agent disconnected");
            node.disconnect();
        }
    }

    /// Gives the node's tests up at once, as if it had been silent for long.
    pub fn expel(&self, session: &Session) {
        if let Some(node) = self.state.lock().node_of(session) {
            tracing::warn!(node = session.node, "an agent was revoked or replaced");
            node.lose();
        }
    }

    /// Returns whether the session is still the node's current one.
    pub fn receive(&self, session: &Session, message: Option<from_agent::Message>) -> bool {
        let mut state = self.state.lock();
        let Some(node) = state.node_of(session) else { return false };
        node.silent_seconds = 0;
        match message {
            Some(from_agent::Message::Reading(reading)) => node.reading = reading.into(),
            Some(from_agent::Message::Gates(gates)) => {
                node.set_gates(gates);
                self.gates_changed.send_replace(());
            }
            Some(from_agent::Message::Reply(reply)) => node.take_reply(reply),
            Some(from_agent::Message::Mail(mail)) => state.relay(&session.node, &mail),
            Some(from_agent::Message::Progress(progress)) => state.report(&session.node, progress),
            Some(from_agent::Message::Hello(_) | from_agent::Message::Observation(_)) | None => {}
        }
        true
    }

    pub fn is_online(&self, name: &str) -> bool {
        self.state.lock().nodes.get(name).is_some_and(Node::is_online)
    }

    pub fn has_agents(&self) -> bool {
        self.state.lock().nodes.values().any(Node::is_online)
    }

    /// Returns at once, unless the coordinator has just started and has no agent yet.
    pub async fn first_agent(&self) {
        while self.gathering_until.is_some_and(|it| Instant::now() < it) && !self.has_agents() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Counts only the seconds in which this process ran, so that a pause of its own loses no node.
    pub async fn count_silence(self: Arc<Self>) {
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            seconds.tick().await;
            let mut state = self.state.lock();
            state.nodes.values_mut().for_each(Node::tick);
            state.release_orphans();
            state.ranking = shortlist::Ranking::of(&state.nodes);
        }
    }
}
