//! Has agents tap a component's gates, and joins their reports.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use futures_util::{
    StreamExt,
    future::join_all,
    stream::{self, BoxStream, SelectAll},
};
use insitu_model::{Component, some_of};
use insitu_planner::{TapPoint, TapPoints};
use insitu_proto::v1::{
    Empty, TapOpened, TapOrder, TapReport, tap_order::Digest, tap_report::Report, to_agent::Message,
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};
use tonic::{Status, Streaming};

use super::Registry;

const OPEN_LIMIT: Duration = Duration::from_secs(15);
/// An agent reports on each tap twice a second.
const SILENCE_LIMIT: Duration = Duration::from_secs(20);
/// Behind a load balancer that picks at random, this misses one gate in 3,000.
const TRIES_PER_GATE: usize = 8;

/// By the order's number: the node that may answer, and who waits for that.
pub(super) type Awaited = HashMap<u64, (String, oneshot::Sender<Result<Tap, TapError>>)>;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum TapError {
    #[error("no agent reports a gate of {0}; start one with `insitu gate`")]
    NoGate(String),
    #[error("no gate answers at {0}")]
    Unwatched(String),
    #[error("the agent on {0} did not answer")]
    Silent(String),
    #[error("on {node}, {cause}")]
    Failed { node: String, cause: String },
}

pub(super) struct Tap {
    opened: TapOpened,
    opened_at: Instant,
    reports: Streaming<TapReport>,
    finish: mpsc::UnboundedSender<Empty>,
}

/// The open taps of one component. Dropping this closes them.
pub(crate) struct Taps {
    /// By tap: its node, and when it was heard to be open.
    pub opened: Vec<(String, Instant)>,
    /// Why some of the component's traffic may pass unseen.
    pub gap: Option<TapError>,
    reports: SelectAll<BoxStream<'static, (usize, Result<Report, TapError>)>>,
    finishers: Vec<mpsc::UnboundedSender<Empty>>,
}

impl Taps {
    /// Absent once each tap has finished or failed. Cancel safe.
    pub async fn next(&mut self) -> Option<(usize, Report)> {
        loop {
            match self.reports.next().await? {
                (tap, Ok(report)) => return Some((tap, report)),
                (_, Err(error)) => drop(self.gap.get_or_insert(error)),
            }
        }
    }

    pub fn first_node(&self) -> Option<String> {
        self.opened.first().map(|(node, _)| node.clone())
    }

    /// Asks for the last reports.
    pub fn finish(&self) {
        self.finishers.iter().for_each(|finish| _ = finish.send(Empty {}));
    }

    fn add(&mut self, node: String, Tap { opened_at, reports, finish, .. }: Tap) {
        let position = self.opened.len();
        self.opened.push((node.clone(), opened_at));
        self.finishers.push(finish);
        let reports = stream::unfold(Some((reports, node)), |state| async {
            let (mut reports, node) = state?;
            let error = match timeout(SILENCE_LIMIT, reports.message()).await {
                Ok(Ok(Some(TapReport { report: Some(report), .. }))) => match report {
                    Report::Finished(_) => return None,
                    Report::Failed(cause) => TapError::Failed { node, cause },
                    report => return Some((Ok(report), Some((reports, node)))),
                },
                _ => TapError::Silent(node),
            };
            Some((Err(error), None))
        });
        self.reports.push(reports.map(move |report| (position, report)).boxed());
    }
}

impl Registry {
    /// Fails unless at least one gate proves to be the component's.
    pub async fn tap(
        &self,
        (name, component): (&str, &Component),
        points: &TapPoints,
        digest: Option<Digest>,
    ) -> Result<Taps, TapError> {
        let tries = if points.has_unlisted { TRIES_PER_GATE * points.gates.len() } else { 1 };
        let opening = points.gates.iter().map(|point| self.open_tap(point, tries, digest.clone()));
        let (opened, reports, finishers) = Default::default();
        let mut taps = Taps { opened, gap: None, reports, finishers };
        let (mut identities, mut watched, mut failure) = (HashSet::new(), HashSet::new(), None);
        for (point, outcome) in points.gates.iter().zip(join_all(opening).await) {
            match outcome {
                Ok(tap) => {
                    watched.insert(tap.opened.address.clone());
                    if identities.insert(tap.opened.identity.clone()) {
                        taps.add(point.node.clone(), tap);
                    }
                }
                Err(error) => drop(failure.get_or_insert(error)),
            }
        }
        if taps.opened.is_empty() {
            return Err(failure.unwrap_or(TapError::NoGate(name.into())));
        }
        let addresses = component.instances().map(|(_, address)| address);
        let unwatched = addresses.filter(|it| !watched.contains(&it.uri().to_string()));
        // Where each instance has its gate, one that failed to prove itself is another system's.
        taps.gap = match some_of(unwatched.map(ToString::to_string), 3) {
            none if none.is_empty() => failure.filter(|_| points.has_unlisted),
            some => Some(TapError::Unwatched(some)),
        };
        Ok(taps)
    }

    async fn open_tap(
        &self,
        TapPoint { node, gate, addresses }: &TapPoint,
        tries: usize,
        digest: Option<Digest>,
    ) -> Result<Tap, TapError> {
        let (answer, answered) = oneshot::channel();
        let number = {
            let mut state = self.state.lock();
            let number = state.next_serial();
            state.awaited_taps.retain(|_, (_, waiter)| !waiter.is_closed());
            state.awaited_taps.insert(number, (node.clone(), answer));
            number
        };
        let addresses = addresses.iter().map(|address| address.uri().to_string()).collect();
        let tries = u32::try_from(tries).unwrap_or(u32::MAX);
        let order = TapOrder { number, gate: gate.clone(), addresses, tries, digest };
        self.tell(node, Message::Tap(order));
        let answer = timeout(OPEN_LIMIT, answered).await.ok().and_then(Result::ok);
        answer.unwrap_or_else(|| Err(TapError::Silent(node.clone())))
    }

    /// Takes an agent's reports, and returns what it is told. `speaker` is the caller's node, if it
    /// is bound to one.
    pub async fn answer_tap(
        &self,
        speaker: Option<&str>,
        mut reports: Streaming<TapReport>,
    ) -> Result<mpsc::UnboundedReceiver<Empty>, Status> {
        let TapReport { number, report } = reports.message().await?.unwrap_or_default();
        let awaited = &mut self.state.lock().awaited_taps;
        let is_asked = awaited.get(&number).is_some_and(|it| speaker.is_none_or(|own| own == it.0));
        let (node, waiter) = (is_asked.then(|| awaited.remove(&number)).flatten())
            .ok_or_else(|| Status::permission_denied("nobody has asked this node for that tap"))?;
        let (finish, told) = mpsc::unbounded_channel();
        let _ = waiter.send(match report {
            Some(Report::Opened(opened)) => {
                Ok(Tap { opened, opened_at: Instant::now(), reports, finish })
            }
            Some(Report::Failed(cause)) => Err(TapError::Failed { node, cause }),
            _ => Err(TapError::Silent(node)),
        });
        Ok(told)
    }
}
