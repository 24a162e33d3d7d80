//! Carries out the decision on each request.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use http::{Method, StatusCode};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::{
    Shared,
    lease::{LONGEST_HOLD, TestRequest},
    traffic::{Decision, InFlight},
};
use crate::{
    proof,
    proxy::{Downstream, Forwarded, Handler, Reply, Request, Ticket, Upstream, forward},
    tag::{self, Tag},
};

/// A released request that takes longer gives up its place on the ramp.
const RAMP_TURN: Duration = Duration::from_millis(25);
/// A restore may have restarted the upstream, which must not fail the requests that waited for it.
const RESTART_PATIENCE: Duration = Duration::from_secs(5);
/// How long a write counts as running once its connection has ended without a response.
pub const UNANSWERED_WRITE: Duration = Duration::from_secs(30);
/// The same for one whose response had begun. Most of these are streams that were cancelled.
const BROKEN_OFF_WRITE: Duration = Duration::from_secs(5);

const CLOSED: &str = "the gate is closed until `insitu clear`, as the state may be damaged";

pub struct Router {
    pub(super) gate: Arc<Shared>,
    pub upstream: Arc<Upstream>,
    pub forwarded: Forwarded,
}

/// A request that goes to the live component and that a hold waits for.
struct Live {
    in_flight: InFlight,
    is_business: bool,
    linger: Duration,
    patience: Duration,
}

impl Handler for Router {
    async fn handle(&self, mut request: Request, client: &mut dyn Downstream) -> Result<(), Reply> {
        if request.method == Method::OPTIONS
            && let Some(nonce) = request.fields.get(proof::HEADER.as_str())
        {
            return Err(Reply::new(StatusCode::OK, proof::HEADER, self.gate.signer.sign(nonce)));
        }
        self.forwarded.describe(client.peer(), &mut request.fields);
        let tag = tag::read(request.fields.iter());
        let is_business = tag == Tag::Absent;
        // All but the common case are boxed, so that their state is not part of every connection's.
        match self.gate.traffic.decide(tag, !request.method.is_safe()) {
            Decision::Forward(in_flight) => {
                let (linger, patience) = Default::default();
                let ticket = Live { in_flight, is_business, linger, patience };
                forward(&self.upstream, request, client, ticket).await
            }
            Decision::Wait(turn) => {
                Box::pin(self.after_hold(turn, is_business, request, client)).await
            }
            Decision::Admit(test) => Box::pin(forward(&self.upstream, request, client, test)).await,
            Decision::Divert(copy) => Box::pin(forward(&copy, request, client, ())).await,
            Decision::Refuse(why) => Err(Reply::new(StatusCode::FORBIDDEN, tag::REFUSED, why)),
        }
    }
}

impl Router {
    async fn after_hold(
        &self,
        turn: oneshot::Receiver<InFlight>,
        is_business: bool,
        request: Request,
        client: &mut dyn Downstream,
    ) -> Result<(), Reply> {
        let arrived = Instant::now();
        let Ok(in_flight) = turn.await else {
            return Err(Reply::failed(StatusCode::SERVICE_UNAVAILABLE, CLOSED));
        };
        let place = self.gate.traffic.ramp.acquire().await;
        // A write whose client gave up during the hold gets the time that the hold took from it.
        let linger = if request.method.is_safe() { Duration::ZERO } else { arrived.elapsed() };
        let ticket = Live { in_flight, is_business, linger, patience: RESTART_PATIENCE };
        let mut trip = Box::pin(forward(&self.upstream, request, client, ticket));
        if let Ok(outcome) = timeout(RAMP_TURN, &mut trip).await {
            return outcome;
        }
        drop(place);
        trip.await
    }
}

impl Ticket for Live {
    fn unanswered(self, response_began: bool) {
        let (in_flight, time) =
            (self.in_flight, if response_began { BROKEN_OFF_WRITE } else { UNANSWERED_WRITE });
        tokio::spawn(async move {
            sleep(time).await;
            drop(in_flight);
        });
    }

    fn linger(&self) -> Duration {
        self.linger
    }

    fn patience(&self) -> Duration {
        self.patience
    }

    fn resends_writes(&self) -> bool {
        self.is_business
    }
}

impl Ticket for TestRequest {
    fn responded(&mut self, method: &Method, status: StatusCode) {
        if !method.is_safe() && status.as_u16() < 400 {
            self.note_write();
        }
    }

    fn answered(self) {
        Self::answered(self);
    }

    fn poll_cut(&mut self, context: &mut Context<'_>) -> Poll<()> {
        Self::poll_cut(self, context)
    }

    /// The restore waits for the answer, which a cancelled request would not get.
    fn linger(&self) -> Duration {
        LONGEST_HOLD
    }
}
