//! How parallel test components meet and pass values, through messages that the host relays.
//!
//! A round is one row of the parameter table, counted from 1. No part takes a round's first step
//! before all parts are ready for it, so nothing is sent to a part that does not yet listen.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use insitu_model::{
    MAIN_PART,
    step::{
        Json, Pairs,
        number::{read, write},
    },
};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::{
    adapter::Call,
    context::Context,
    error::{ErrorKind, StepError},
    inbox::Inbox,
    lock,
    reply::Reply,
    scope::as_text,
};

const MAX_VALUE_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
struct Message {
    from: String,
    round: usize,
    news: Event,
}

#[derive(Serialize, Deserialize)]
enum Event {
    Ready,
    Reached(String),
    Value {
        name: String,
        json: String,
        secret: bool,
    },
    /// The sender has finished this round.
    Ended,
    Gone,
}

/// How often a part has come to each `sync`, by round and name.
type Arrivals = HashMap<(usize, String), usize>;

/// Another part: what its steps hold, and how far it has come.
#[derive(Default)]
struct Peer<'a> {
    name: &'a str,
    syncs: HashSet<&'a str>,
    sends: HashSet<&'a str>,
    ready_for: usize,
    ended: usize,
    reached: Arrivals,
}

pub struct Parts<'a> {
    context: &'a Context,
    own_name: &'a str,
    round: AtomicUsize,
    reached: Mutex<Arrivals>,
    others: watch::Sender<Vec<Peer<'a>>>,
    /// By round and the value's name.
    inboxes: Mutex<HashMap<(usize, String), Inbox>>,
}

impl<'a> Parts<'a> {
    pub fn new(context: &'a Context) -> Self {
        let own_name = context.job.part.as_deref().unwrap_or(MAIN_PART);
        let others = context.job.test.scripts().filter(|script| script.name != own_name);
        let others = others.map(|script| {
            let mut other = Peer { name: script.name, ..Peer::default() };
            script.walk(|step| {
                other.syncs.extend(step.sync.as_deref());
                other.sends.extend(step.send.iter().flat_map(Pairs::keys).map(String::as_str));
            });
            other
        });
        Self {
            context,
            own_name,
            round: AtomicUsize::new(0),
            reached: Mutex::default(),
            others: watch::Sender::new(others.collect()),
            inboxes: Mutex::default(),
        }
    }

    fn is_alone(&self) -> bool {
        self.context.job.test.parallel.is_empty()
    }

    fn tell(&self, news: Event) {
        if self.is_alone() {
            return;
        }
        let message = Message { from: self.own_name.into(), round: self.round.load(Relaxed), news };
        if let Ok(message) = serde_json::to_vec(&message) {
            self.context.host.send(message);
        }
    }

    /// Receives the other parts' messages for as long as it is polled.
    pub async fn listen(&self) -> Infallible {
        while !self.is_alone()
            && let Ok(message) =
                serde_json::from_slice::<Message>(&self.context.host.receive().await)
        {
            self.others.send_modify(|others| {
                if let Some(sender) = others.iter_mut().find(|other| other.name == message.from) {
                    self.note(message, sender);
                }
            });
        }
        std::future::pending().await
    }

    fn note(&self, Message { round, news, .. }: Message, sender: &mut Peer<'_>) {
        match news {
            Event::Ready => {
                // The sender may have started after this part said that it was ready.
                if sender.ready_for == 0 && self.round.load(Relaxed) > 0 {
                    self.tell(Event::Ready);
                }
                sender.ready_for = round;
            }
            Event::Reached(point) => *sender.reached.entry((round, point)).or_default() += 1,
            Event::Value { name, json, secret } => {
                if secret && let Ok(value) = read(json.as_bytes(), true) {
                    self.context.secrets.hide(&as_text(&value));
                }
                self.inbox(round, &name).push(Reply { body: json.into(), ..Reply::default() });
            }
            Event::Ended => sender.ended = round,
            Event::Gone => sender.ended = usize::MAX,
        }
    }

    fn inbox(&self, round: usize, name: &str) -> Inbox {
        lock(&self.inboxes).entry((round, name.into())).or_default().clone()
    }

    /// Waits until no part `is_awaited`. Fails if such a part ends, or at the deadline.
    async fn meet(
        &self,
        place: &str,
        deadline: Instant,
        is_awaited: impl Fn(&Peer<'_>) -> bool,
    ) -> Result<(), StepError> {
        let has_ended = |other: &Peer<'_>| other.ended >= self.round.load(Relaxed);
        let mut changes = self.others.subscribe();
        let settled = changes.wait_for(|others| {
            let mut awaited = others.iter().filter(|other| is_awaited(other)).peekable();
            awaited.peek().is_none() || awaited.any(has_ended)
        });
        let _ = timeout_at(deadline, settled).await;
        let others = self.others.borrow();
        match others.iter().filter(|other| is_awaited(other)).max_by_key(|other| has_ended(other)) {
            None => Ok(()),
            Some(other) if has_ended(other) => {
                Err(StepError::inconc(format!("the part `{}` ended before {place}", other.name)))
            }
            Some(other) => Err(StepError::inconc(format!(
                "the part `{}` did not come to {place} in time",
                other.name
            ))),
        }
    }

    pub async fn begin_round(&self, deadline: Instant) -> Result<(), StepError> {
        let round = self.round.fetch_add(1, Relaxed) + 1;
        if self.is_alone() {
            return Ok(());
        }
        lock(&self.reached).clear();
        lock(&self.inboxes).clear();
        self.others.send_modify(|others| others.iter_mut().for_each(|other| other.reached.clear()));
        self.tell(Event::Ready);
        self.meet("its first step", deadline, |other| other.ready_for < round).await
    }

    pub fn end_round(&self) {
        self.tell(Event::Ended);
    }

    /// Waits until the other parts have ended this round. A late one reports that by itself.
    pub async fn others_done(&self, deadline: Instant) {
        let round = self.round.load(Relaxed);
        if !self.is_alone() {
            let _ = self.meet("its end", deadline, |other| other.ended < round).await;
        }
    }

    pub async fn sync(&self, point: &str, call: &Call<'_>) -> Result<Reply, StepError> {
        let key = (self.round.load(Relaxed), point.to_owned());
        let times =
            *lock(&self.reached).entry(key.clone()).and_modify(|times| *times += 1).or_insert(1);
        self.tell(Event::Reached(point.into()));
        let is_awaited = |other: &Peer<'_>| {
            other.syncs.contains(point)
                && other.reached.get(&key).is_none_or(|their| *their < times)
        };
        self.meet(&format!("`sync: {point}`"), call.deadline, is_awaited).await?;
        Ok(Reply::default())
    }

    pub fn send(&self, values: &Pairs<String, Json>, call: &Call<'_>) -> Result<Reply, StepError> {
        for (name, value) in values.iter() {
            let json = write(&call.scope.json(value)?);
            if json.len() > MAX_VALUE_BYTES {
                return Err(StepError::inconc(format!(
                    "`{name}` is larger than the 256 KiB that a part may send"
                )));
            }
            let secret = self.context.secrets.mask(&json) != json;
            self.tell(Event::Value { name: name.clone(), json, secret });
        }
        Ok(Reply::default())
    }

    pub async fn receive(&self, name: &str, call: &Call<'_>) -> Result<Reply, StepError> {
        let round = self.round.load(Relaxed);
        let inbox = self.inbox(round, name);
        let close = async {
            let may_send = |other: &Peer<'_>| other.sends.contains(name) && other.ended < round;
            let _ = self.others.subscribe().wait_for(|others| !others.iter().any(may_send)).await;
            let why = StepError::inconc(format!("the other parts ended without sending `{name}`"));
            inbox.close(why.of_kind(ErrorKind::NoMessage));
            std::future::pending().await
        };
        tokio::select! {
            taken = inbox.take(call) => taken,
            never = close => never,
        }
    }
}

impl Drop for Parts<'_> {
    fn drop(&mut self) {
        self.tell(Event::Gone);
    }
}
