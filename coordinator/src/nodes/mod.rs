//! The registry of agents, and the delivery of orders to them.

mod audience;
mod drain;
mod history;
mod node;
mod room;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

pub(crate) use history::{History, keep as keep_history};
use insitu_model::KeepFree;
use insitu_proto::v1::{
    Empty, Hello, Mail, Order, Refusal, ToAgent, from_agent, order::Kind, reply::Answer,
    to_agent::Message,
};
use parking_lot::Mutex;
pub(crate) use room::{NotNow, Reservation};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::MissedTickBehavior,
};
use tonic::Status;

use self::{audience::Audience, node::Node};
use crate::{Error, Mode, ledger::Locks};

#[derive(Clone)]
pub(crate) struct Nodes(Arc<Shared>);

struct Shared {
    mode: Mode,
    state: Mutex<State>,
    /// Fires when a reservation ends.
    released: watch::Sender<()>,
    /// Fires when a node is drained.
    drains: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    nodes: BTreeMap<String, Node>,
    /// By node, from the latest system that named it.
    keep_free: HashMap<String, KeepFree>,
    locks: Locks,
    orphans: Vec<room::Orphan>,
    trials: HashMap<String, Audience>,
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

    /// A node may write only as a part that runs on it.
    fn relay(&self, from: &str, mail: &Mail) {
        let audience =
            self.trials.get(&mail.token).filter(|audience| audience.runs_on(mail.from_part, from));
        (audience.into_iter().flat_map(|audience| &audience.nodes))
            .filter_map(|name| self.nodes.get(name))
            .for_each(|node| node.send(Message::Mail(mail.clone())));
    }
}

pub(crate) fn check_name(node: &str) -> Result<(), Error> {
    if node.trim().is_empty() || node.len() > 200 || node.contains(char::is_control) {
        return Err(Error::BadRequest("a node's name is 1 to 200 printable characters".into()));
    }
    Ok(())
}

impl Nodes {
    pub fn new(mode: Mode) -> Self {
        // A reply that was meant for an earlier coordinator must match no call of this one.
        let serial = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64);
        let state = Mutex::new(State { serial, ..State::default() });
        let shared = Arc::new(Shared {
            mode,
            state,
            released: watch::Sender::new(()),
            drains: watch::Sender::new(()),
        });
        if mode == Mode::Server {
            tokio::spawn(count_silence(Arc::downgrade(&shared)));
        }
        Self(shared)
    }

    pub fn attach(
        &self,
        hello: Hello,
    ) -> Result<(Session, mpsc::UnboundedReceiver<ToAgent>), Status> {
        let mut state = self.0.state.lock();
        let session = Session { node: hello.node.clone(), serial: state.next_serial() };
        let stale: Vec<_> = hello
            .tokens
            .iter()
            .filter(|token| !state.trials.contains_key(*token))
            .cloned()
            .collect();
        let node = state.nodes.entry(hello.node.clone()).or_default();
        if node.is_taken_from(&hello.incarnation) {
            let name = &hello.node;
            return Err(Status::already_exists(format!(
                "another agent is connected as {name}; give each its own --name"
            )));
        }
        tracing::info!(node = hello.node, "an agent connected");
        let (sender, receiver) = mpsc::unbounded_channel();
        let _ = sender.send(ToAgent { message: Some(Message::Welcome(Empty {})) });
        node.connect(session.serial, sender, hello);
        stale.into_iter().for_each(|token| node.send(Message::Forget(token)));
        Ok((session, receiver))
    }

    pub fn detach(&self, session: &Session) {
        if let Some(node) = self
            .0
            .state
            .lock()
            .nodes
            .get_mut(&session.node)
            .filter(|node| node.is_in(session.serial))
        {
            tracing::info!(node = session.node, "an agent disconnected");
            node.disconnect();
        }
    }

    /// Gives the node's tests up at once, as if it had been silent for long.
    pub fn expel(&self, session: &Session) {
        let mut state = self.0.state.lock();
        if let Some(node) =
            state.nodes.get_mut(&session.node).filter(|node| node.is_in(session.serial))
        {
            tracing::warn!(node = session.node, "an agent was revoked or replaced");
            node.lose();
        }
    }

    /// Returns whether the session is still the node's current one.
    pub fn receive(&self, session: &Session, message: Option<from_agent::Message>) -> bool {
        let mut state = self.0.state.lock();
        let Some(node) =
            state.nodes.get_mut(&session.node).filter(|node| node.is_in(session.serial))
        else {
            return false;
        };
        node.silent_seconds = 0;
        match message {
            Some(from_agent::Message::Reading(reading)) => node.room = reading.into(),
            Some(from_agent::Message::Gates(gates)) => node.set_gates(gates),
            Some(from_agent::Message::Reply(reply)) => node.settle(reply),
            Some(from_agent::Message::Mail(mail)) => state.relay(&session.node, &mail),
            Some(from_agent::Message::Progress(progress)) => {
                if let Some(audience) =
                    state.trials.get(&progress.token).filter(|audience| audience.has(&session.node))
                {
                    (audience.progress)(progress);
                }
            }
            Some(from_agent::Message::Hello(_) | from_agent::Message::Observation(_)) | None => {}
        }
        true
    }

    /// Sends at once, and again after each reconnection, until the node answers or counts as lost.
    pub fn order(
        &self,
        name: &str,
        token: &str,
        number: usize,
        kind: Kind,
    ) -> impl Future<Output = Result<Answer, Refusal>> + use<> {
        let mut state = self.0.state.lock();
        if let Some(audience) = state.trials.get_mut(token) {
            audience.note_order(name, &kind);
        }
        let order = Order {
            call: state.next_serial(),
            token: token.into(),
            number: number as u32,
            kind: Some(kind),
        };
        let (settle, settled) = oneshot::channel();
        state.nodes.entry(name.into()).or_default().order(order, settle);
        let name = name.to_owned();
        async move {
            match settled.await {
                Ok(Answer::Refusal(refusal)) => Err(refusal),
                Ok(answer) => Ok(answer),
                Err(_) => Err(Refusal::inconc(format!(
                    "the node {name} was lost: its agent fell silent or restarted"
                ))),
            }
        }
    }

    pub fn online(&self) -> Vec<String> {
        let state = self.0.state.lock();
        state
            .nodes
            .iter()
            .filter(|(_, node)| node.is_online())
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Sends a message that may be lost.
    pub fn tell(&self, name: &str, message: Message) {
        if let Some(node) = self.0.state.lock().nodes.get(name) {
            node.send(message);
        }
    }

    /// Makes a trial known: its parts get each other's mail, and its agents may remember it.
    pub fn enrol(
        &self,
        token: &str,
        nodes: Vec<String>,
        parts: Vec<String>,
        progress: impl Fn(insitu_proto::v1::Progress) + Send + 'static,
    ) {
        self.0.state.lock().trials.insert(
            token.into(),
            Audience { nodes, parts, progress: Box::new(progress), files: HashMap::new() },
        );
    }

    /// Lets agents forget a trial whose result is stored.
    pub fn forget(&self, token: &str) {
        let mut state = self.0.state.lock();
        for name in state.trials.remove(token).into_iter().flat_map(|audience| audience.nodes) {
            if let Some(node) = state.nodes.get_mut(&name) {
                node.forget(token);
            }
        }
    }
}

/// Counts only the seconds in which this process ran: after a pause of its own, nobody is lost.
async fn count_silence(shared: Weak<Shared>) {
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        seconds.tick().await;
        let Some(shared) = shared.upgrade() else { return };
        let mut state = shared.state.lock();
        state.nodes.values_mut().for_each(Node::pass_a_second);
        state.release_orphans();
    }
}
