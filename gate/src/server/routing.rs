//! Carries out the decision on each request.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use http::{Method, StatusCode};
use insitu_model::tag::{RESIDUE, TRACE_PARENT, is_writing, trace_id};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::{
    Shared, dropped,
    late::Handling,
    lease::{LONGEST_HOLD, TestRequest},
    search::Searched,
    tap::{Copies, Tapped},
    tokens::{Decision, Open},
    traffic::{InFlight, Turn},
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

const UNKNOWN: &str = "the test token is unknown at this gate";
const LOST_TAG: &str = "the request holds a test's token, but has lost its tag";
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
        if request.method == Method::OPTIONS {
            self.answer_agent(&request)?;
        }
        self.forwarded.describe(client.peer(), &mut request.fields);
        if self.gate.taps.is_on()
            && matches!(self.token_of(&request), Ok(None))
            && let Some(copies) = self.gate.taps.begin(&request, client.peer())
        {
            return Box::pin(self.tapped(copies, request, client)).await;
        }
        let tag = tag::read(request.fields.iter());
        if tag == Tag::Absent
            && !trace_of(&request).is_some_and(is_writing)
            && !self.gate.tokens.knows_any()
        {
            return self.to_live(true, request, client).await;
        }
        // All but the common case are boxed, so that their state is not part of every connection's.
        Box::pin(self.beside_tests(request, client)).await
    }
}

fn trace_of(request: &Request) -> Option<&str> {
    request.fields.get(TRACE_PARENT).and_then(trace_id)
}

fn refusal(why: &'static str) -> Reply {
    Reply::new(StatusCode::FORBIDDEN, tag::REFUSED, why)
}

impl Router {
    fn answer_agent(&self, request: &Request) -> Result<(), Reply> {
        if let Some(nonce) = request.fields.get(proof::HEADER.as_str()) {
            return Err(Reply::new(StatusCode::OK, proof::HEADER, self.gate.signer.sign(nonce)));
        }
        let Some(question) = request.fields.get(proof::VIEW.as_str()) else { return Ok(()) };
        let question = String::from_utf8_lossy(question);
        // A proxy may have passed on a question that was meant for its own gate.
        let Some((token, _)) =
            question.split_once(' ').filter(|(_, name)| *name == self.gate.config.component)
        else {
            return Err(Reply::new(
                StatusCode::OK,
                proof::VIEW,
                "this is another component's gate",
            ));
        };
        let mut view = self.gate.tokens.view(token);
        view.counts.refused += u64::from(self.gate.late.has_refused(token));
        // How busy the component is, is no stranger's concern.
        view.is_idle &= self.gate.tokens.knows(token);
        let json = serde_json::to_string(&view).unwrap_or_default();
        Err(Reply::new(StatusCode::OK, proof::VIEW, json))
    }

    async fn tapped(
        &self,
        copies: Copies,
        request: Request,
        client: &mut dyn Downstream,
    ) -> Result<(), Reply> {
        let mut client = Tapped::new(copies, client, !self.gate.traffic.is_open());
        let outcome = self.search_untagged(request, &mut client).await;
        client.end(outcome.as_ref().err(), !self.gate.traffic.is_open());
        outcome
    }

    async fn beside_tests(
        &self,
        mut request: Request,
        client: &mut dyn Downstream,
    ) -> Result<(), Reply> {
        while let Some(token) = self.token_of(&request)? {
            let decision = self.gate.tokens.decide(&token, !request.method.is_safe());
            if matches!(decision, Decision::Pass(_) | Decision::Divert(..) | Decision::Admit(_)) {
                tag::set(&mut request.fields, &token);
            }
            match decision {
                Decision::Pass(open) => {
                    return self.to_test_side(&token, None, open, request, client).await;
                }
                Decision::Divert(copy, open) => {
                    return self.to_test_side(&token, Some(&copy), open, request, client).await;
                }
                Decision::Admit(test) => {
                    return forward(&self.upstream, request, client, test).await;
                }
                Decision::Refuse(why) => return Err(refusal(why)),
                Decision::NotRegistered(_) if !is_writing(&token) => return Err(refusal(UNKNOWN)),
                Decision::NotRegistered(hops) => {
                    self.gate.saved.keep_for_good(&token).await;
                    match self.gate.late.handle(&token, hops, false) {
                        Handling::Refuse => {
                            self.gate.tokens.note_late_refusal();
                            return Err(refusal(UNKNOWN));
                        }
                        Handling::Drop(_) => return self.drop_late(&request, client).await,
                        Handling::AsBusiness => {}
                    }
                }
                Decision::Untag => {}
            }
            tag::remove(&mut request.fields, &token);
        }
        self.search_untagged(request, client).await
    }

    /// A live caller may have kept the tag for business, so its writes are kept before they go on.
    async fn to_test_side(
        &self,
        token: &str,
        copy: Option<&Upstream>,
        open: Open,
        request: Request,
        client: &mut dyn Downstream,
    ) -> Result<(), Reply> {
        let is_in_doubt =
            open.is_behind_live_caller() && is_writing(token) && !request.method.is_safe();
        let (Shared { tokens, saved, .. }, head) = (&*self.gate, dropped::head_of(&request));
        let recording = (is_in_doubt && tokens.search(&head, true).is_none())
            .then(|| saved.record(token, &head, open.tally()));
        let recording = recording.transpose().map_err(dropped::cannot_save)?;
        let mut client = Searched::recording(client, tokens, recording);
        match copy {
            Some(copy) => forward(copy, request, &mut client, ()).await,
            None => self.to_live(false, request, &mut client).await,
        }
    }

    /// From the tag, or else from a trace id that is a token.
    fn token_of(&self, request: &Request) -> Result<Option<String>, Reply> {
        Ok(match tag::read(request.fields.iter()) {
            Tag::Garbled => return Err(refusal("the request carries no single test token")),
            Tag::Token(token) => Some(token.into()),
            Tag::Absent => trace_of(request)
                .filter(|id| is_writing(id) || self.gate.tokens.knows(id))
                .map(String::from),
        })
    }

    async fn search_untagged(
        &self,
        mut request: Request,
        client: &mut dyn Downstream,
    ) -> Result<(), Reply> {
        let Shared { tokens, late, .. } = &*self.gate;
        if !tokens.knows_a_writing_one() {
            return self.to_live(true, request, client).await;
        }
        let seeks_residue =
            request.fields.get(RESIDUE).is_some_and(|it| tokens.search(it, true).is_some());
        if seeks_residue {
            request.fields.remove(RESIDUE);
            return self.to_live(false, request, client).await;
        }
        let stop = |token: &str| match tokens.note_stopped(token) {
            Some(hops) => late.handle(token, hops, true),
            None => Handling::Refuse,
        };
        // A request that is to be dropped or let through must not be found out when it is half sent.
        let mut client =
            Searched::begin(&mut request, client, tokens, late.has_released_a_lost_tag()).await;
        if let Some(handling) = client.found.as_deref().map(stop) {
            client.let_pass();
            match handling {
                Handling::Refuse => return Err(refusal(LOST_TAG)),
                Handling::Drop(_) => return self.drop_late(&request, &mut client).await,
                Handling::AsBusiness => {}
            }
        }
        let outcome = self.to_live(true, request, &mut client).await;
        match client.found.as_deref().map(stop) {
            Some(_) => outcome.map_err(|_| refusal(LOST_TAG)),
            None => outcome,
        }
    }

    async fn drop_late(&self, request: &Request, client: &mut dyn Downstream) -> Result<(), Reply> {
        dropped::acknowledge(request, client, &self.gate.saved).await
    }

    async fn to_live(
        &self,
        is_business: bool,
        request: Request,
        client: &mut dyn Downstream,
    ) -> Result<(), Reply> {
        match self.gate.traffic.enter(is_business, !request.method.is_safe()) {
            Turn::Now(in_flight) => {
                let (linger, patience) = Default::default();
                let ticket = Live { in_flight, is_business, linger, patience };
                forward(&self.upstream, request, client, ticket).await
            }
            Turn::Later(turn) => {
                Box::pin(self.after_hold(turn, is_business, request, client)).await
            }
        }
    }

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
