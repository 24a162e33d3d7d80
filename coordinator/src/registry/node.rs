//! One agent: its connection, what it last reported, and the orders that it has yet to answer.

use std::collections::BTreeMap;

use insitu_model::{AllowLists, GateStatus, NodeState, Resources};
use insitu_proto::v1::{
    Gates, Hello, Order, Reading, Reply, ToAgent, reply::Answer, to_agent::Message,
};
use tokio::sync::{mpsc, oneshot};

/// Agents report each second. After this many without a word, no new test goes to the node.
const STALE_AFTER: u32 = 4;
/// After this many, its tests are given up. An agent that only reconnects is back sooner.
const LOST_AFTER: u32 = 8;
/// After this many, an agent that is only cut off has noticed it, and has stopped its testers.
const STOPPED_AFTER: u32 = 45;

/// The latest reading, in the form in which each plan copies it.
#[derive(Default)]
pub(super) struct Amounts {
    pub total: Resources,
    pub free: Resources,
    pub scarce: Resources,
}

impl From<Reading> for Amounts {
    fn from(reading: Reading) -> Self {
        Self { total: reading.total(), free: reading.free(), scarce: reading.scarce() }
    }
}

#[derive(Default)]
pub(super) struct Node {
    /// The session's serial, and the way to the agent. The queue is bounded by the running tests.
    connection: Option<(u64, mpsc::UnboundedSender<ToAgent>)>,
    incarnation: Option<String>,
    /// By call, and so in the order of sending. Dropping one tells its caller that the node is lost.
    unanswered: BTreeMap<u64, (Order, oneshot::Sender<Answer>)>,
    pub silent_seconds: u32,
    pub reading: Amounts,
    pub capacity: Resources,
    pub reserved: Resources,
    /// The most that was reserved since the history last looked.
    pub peak_reserved: Resources,
    pub drained: bool,
    pub abilities: Vec<String>,
    pub allows: AllowLists,
    pub gates: Vec<GateStatus>,
    pub host: String,
}

impl Node {
    pub fn is_online(&self) -> bool {
        self.connection.is_some() && self.silent_seconds < STALE_AFTER
    }

    pub fn state(&self) -> NodeState {
        match self.silent_seconds {
            _ if self.is_online() => NodeState::Online,
            ..LOST_AFTER if self.incarnation.is_some() => NodeState::Stale,
            _ => NodeState::Lost,
        }
    }

    pub fn may_still_be_testing(&self) -> bool {
        (LOST_AFTER..STOPPED_AFTER).contains(&self.silent_seconds)
    }

    pub fn reserve(&mut self, needs: &Resources) {
        self.reserved.add(needs);
        for (name, amount) in self.reserved.iter() {
            self.peak_reserved.set(name, amount.max(self.peak_reserved.get(name).unwrap_or(0)));
        }
    }

    pub fn is_in(&self, session: u64) -> bool {
        self.connection.as_ref().is_some_and(|(serial, _)| *serial == session)
    }

    pub fn is_taken_from(&self, incarnation: &str) -> bool {
        self.is_online() && self.incarnation.as_deref() != Some(incarnation)
    }

    pub fn connect(&mut self, session: u64, sender: mpsc::UnboundedSender<ToAgent>, hello: Hello) {
        if self
            .incarnation
            .replace(hello.incarnation.clone())
            .is_some_and(|before| before != hello.incarnation)
        {
            // What a restarted agent has kept on disk, it can still answer.
            self.unanswered.retain(|_, (order, _)| hello.tokens.contains(&order.token));
        }
        self.connection = Some((session, sender));
        self.silent_seconds = 0;
        self.reading = hello.reading.unwrap_or_default().into();
        self.capacity = hello.capacity.into_iter().collect();
        (self.abilities, self.host) = (hello.abilities, hello.host);
        self.allows = serde_json::from_slice(&hello.allows_json).unwrap_or_default();
        self.set_gates(hello.gates.unwrap_or_default());
        self.unanswered.values().for_each(|(order, _)| self.send(Message::Order(order.clone())));
    }

    pub fn disconnect(&mut self) {
        self.connection = None;
    }

    pub fn set_gates(&mut self, gates: Gates) {
        self.gates = gates.gates.into_iter().map(GateStatus::from).collect();
    }

    pub fn send(&self, message: Message) {
        if let Some((_, sender)) = &self.connection {
            // If the stream has closed, `disconnect` follows.
            let _ = sender.send(ToAgent { message: Some(message) });
        }
    }

    pub fn order(&mut self, order: Order, caller: oneshot::Sender<Answer>) {
        if self.silent_seconds < LOST_AFTER {
            self.send(Message::Order(order.clone()));
            self.unanswered.insert(order.call, (order, caller));
        }
    }

    pub fn take_reply(&mut self, reply: Reply) {
        if let Some(((_, caller), answer)) = self.unanswered.remove(&reply.call).zip(reply.answer) {
            let _ = caller.send(answer);
        }
    }

    pub fn forget(&mut self, token: &str) {
        self.unanswered.retain(|_, (order, _)| order.token != token);
        self.send(Message::Forget(token.into()));
    }

    pub fn tick(&mut self) {
        self.silent_seconds = self.silent_seconds.saturating_add(1);
        if self.silent_seconds >= LOST_AFTER {
            self.lose();
        }
    }

    pub fn lose(&mut self) {
        self.silent_seconds = self.silent_seconds.max(LOST_AFTER);
        self.disconnect();
        self.unanswered.clear();
    }
}
