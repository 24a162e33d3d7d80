//! Joins two agents' streams into one connection, so that a copy on one node can serve callers on
//! another without any agent opening a port to the network.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use futures_util::StreamExt;
use insitu_proto::v1::{TunnelData, TunnelStart, to_agent::Message};
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::timeout};
use tonic::{Status, Streaming};

use super::Answers;
use crate::registry::Registry;

const ANSWER_LIMIT: Duration = Duration::from_secs(10);

struct Waiting {
    /// The one node that may answer.
    to: String,
    dialler: Streaming<TunnelData>,
    /// Gives the dialling end what the answering end sends.
    hand_over: oneshot::Sender<Streaming<TunnelData>>,
}

#[derive(Default)]
pub(super) struct Tunnels {
    waiting: Mutex<HashMap<u64, Waiting>>,
    next: AtomicU64,
}

impl Tunnels {
    /// Takes one end's stream, and returns the other end's. `speaker` is the caller's node, if it is
    /// bound to one.
    pub async fn join(
        &self,
        registry: &Registry,
        speaker: Option<&str>,
        mut own: Streaming<TunnelData>,
    ) -> Result<Answers<TunnelData>, Status> {
        let unanswered = || Status::unavailable("the other end of the tunnel is gone");
        let start = own.message().await?.and_then(|first| first.start).ok_or_else(unanswered)?;
        if let Some(number) = start.answering {
            let Waiting { dialler, hand_over, .. } = match self.waiting.lock().entry(number) {
                Entry::Occupied(found) if speaker.is_none_or(|node| node == found.get().to) => {
                    found.remove()
                }
                _ => return Err(unanswered()),
            };
            hand_over.send(own).map_err(|_| unanswered())?;
            return Ok(dialler.boxed());
        }
        let (node, trial) = (start.node.clone(), registry.trial(&start.token.as_str().into()));
        let mut ends = speaker.into_iter().chain([node.as_str()]);
        if !trial.is_some_and(|trial| ends.all(|end| trial.nodes().contains(end))) {
            return Err(Status::permission_denied(
                "a tunnel joins only two nodes of one running test",
            ));
        }
        let number = self.next.fetch_add(1, Ordering::Relaxed);
        let (hand_over, answer) = oneshot::channel();
        {
            // A dialler that hung up while it waited has left its entry behind.
            let mut waiting = self.waiting.lock();
            waiting.retain(|_, waiting| !waiting.hand_over.is_closed());
            waiting.insert(number, Waiting { to: node.clone(), dialler: own, hand_over });
        }
        registry
            .tell(&node, Message::AnswerTunnel(TunnelStart { answering: Some(number), ..start }));
        let answerer = timeout(ANSWER_LIMIT, answer).await.ok().and_then(Result::ok);
        answerer.map(StreamExt::boxed).ok_or_else(unanswered)
    }
}
