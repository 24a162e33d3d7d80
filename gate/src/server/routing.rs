//! Carries out the decision on each request.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use tokio::sync::oneshot;

use super::{
    Shared,
    lease::{LONGEST_HOLD, TestRequest},
    traffic::{Decision, InFlight},
};
use crate::{
    proof,
    proxy::{Body, Handler, Peer, Ticket, Upstream, forward, own_response},
    tag,
};

/// A released request that takes longer gives up its place on the ramp.
const RAMP_TURN: Duration = Duration::from_millis(25);
/// A restore may have restarted the upstream, which must not fail the requests that waited for it.
const RESTART_PATIENCE: Duration = Duration::from_secs(5);
/// Lets a handler that has sent its headers finish, yet soon ends a stream that nobody reads.
const BUSINESS_LINGER: Duration = Duration::from_secs(1);

const CLOSED: &str = "the gate is closed until `insitu clear`, as the state may be damaged";

pub struct Router {
    pub(super) gate: Arc<Shared>,
    pub upstream: Arc<Upstream>,
}

pub enum Pass {
    Business { _counted: InFlight, was_held: bool },
    Test(TestRequest),
    Diverted,
}

impl Handler for Router {
    type Ticket = Pass;

    async fn handle(
        self: Arc<Self>,
        request: Box<Request<Incoming>>,
        peer: Arc<Peer>,
    ) -> Response<Body<Pass>> {
        if request.method() == Method::OPTIONS
            && let Some(nonce) = request.headers().get(proof::HEADER)
        {
            let signature = self.gate.signer.sign(nonce.as_bytes());
            return own_response(StatusCode::OK, proof::HEADER, &signature);
        }
        let copy;
        let (upstream, pass) = match self.gate.traffic.decide(tag::read(request.headers())) {
            Decision::Forward(_counted) => {
                (&self.upstream, Pass::Business { _counted, was_held: false })
            }
            Decision::Admit(test) => {
                let writes = test.watch_for_write(request.method());
                let response = forward(&self.upstream, request, Pass::Test(test), peer).await;
                writes(response.status());
                return response;
            }
            Decision::Divert(upstream) => {
                copy = upstream;
                (&copy, Pass::Diverted)
            }
            Decision::Wait(turn) => return Box::pin(self.after_hold(turn, request, peer)).await,
            Decision::Refuse(why) => return own_response(StatusCode::FORBIDDEN, tag::REFUSED, why),
        };
        forward(upstream, request, pass, peer).await
    }
}

impl Router {
    async fn after_hold(
        &self,
        turn: oneshot::Receiver<InFlight>,
        request: Box<Request<Incoming>>,
        peer: Arc<Peer>,
    ) -> Response<Body<Pass>> {
        let Ok(_counted) = turn.await else {
            return own_response(StatusCode::SERVICE_UNAVAILABLE, tag::FAILED, CLOSED);
        };
        let place = self.gate.traffic.ramp.acquire().await;
        let pass = Pass::Business { _counted, was_held: true };
        let mut trip = Box::pin(forward(&self.upstream, request, pass, peer));
        if let Ok(response) = tokio::time::timeout(RAMP_TURN, &mut trip).await {
            return response;
        }
        drop(place);
        trip.await
    }
}

impl Ticket for Pass {
    fn answered(self) {
        if let Self::Test(test) = self {
            test.answered();
        }
    }

    fn poll_cut(&mut self, context: &mut Context<'_>) -> Poll<()> {
        match self {
            Self::Test(test) => test.poll_cut(context),
            _ => Poll::Pending,
        }
    }

    fn linger(&self) -> Duration {
        match self {
            Self::Test(_) => LONGEST_HOLD,
            Self::Business { .. } => BUSINESS_LINGER,
            Self::Diverted => Duration::ZERO,
        }
    }

    fn patience(&self) -> Duration {
        match self {
            Self::Business { was_held: true, .. } => RESTART_PATIENCE,
            _ => Duration::ZERO,
        }
    }
}
