//! One request's trip to the upstream: how often it is sent, and what is known at the end.

use std::{io, time::Duration};

use http::{Method, StatusCode};

use super::{
    Ticket, Upstream,
    body::{MAX_REPLAY, Replay},
    departure::wind_down,
    exchange::{Exchange, Outcome},
    headers, http2,
    message::{Downstream, Framing, Reply, Request},
    upstream::Route,
};

/// How often a request is sent that the upstream provably has not processed.
const MAX_ATTEMPTS: u32 = 16;

/// Returns a reply only if the client has had no response yet.
pub async fn forward<T: Ticket>(
    upstream: &Upstream,
    mut request: Request,
    client: &mut dyn Downstream,
    mut ticket: T,
) -> Result<(), Reply> {
    if request.method == Method::CONNECT {
        ticket.answered();
        return Err(Reply::failed(StatusCode::NOT_IMPLEMENTED, "CONNECT is not forwarded"));
    }
    let wants_upgrade = headers::prepare_request(&mut request);
    upstream.origin.address(&mut request);
    let route = Route {
        http2: !wants_upgrade && upstream.takes_http2(&request),
        source: client.peer().source,
        patience: ticket.patience(),
    };
    let mut exchange =
        Exchange::new(&request, wants_upgrade, &upstream.origin, client, &mut ticket);
    let (outcome, may_be_running) = deliver(upstream, route, &mut exchange).await;

    let (has_begun, may_write) = (exchange.status.is_some(), exchange.may_write());
    let (has_left, upload_failure) = (exchange.departure.is_some(), exchange.upload_failure);
    if !may_be_running || has_begun && has_left && !may_write {
        ticket.answered();
    } else if may_write {
        ticket.unanswered(has_begun && !matches!(outcome, Outcome::Answered));
    }
    let (status, why) = match (outcome, upload_failure) {
        _ if has_begun => return Ok(()),
        (_, Some(cause)) => {
            (StatusCode::BAD_REQUEST, format!("the request's body broke off: {cause}"))
        }
        (Outcome::Cut, _) => (StatusCode::GATEWAY_TIMEOUT, "the test is over".into()),
        (Outcome::Failed(cause), _) if !has_left => {
            tracing::debug!(%cause, "no answer from the upstream");
            (StatusCode::BAD_GATEWAY, format!("the upstream failed: {cause}"))
        }
        _ => return Ok(()),
    };
    Err(Reply::failed(status, why))
}

/// Also returns whether the upstream may still be working on the request.
async fn deliver<T: Ticket>(
    upstream: &Upstream,
    route: Route,
    exchange: &mut Exchange<'_, T>,
) -> (Outcome, bool) {
    let Request { method, framing, .. } = exchange.request;
    let may_resend = method.is_safe() || exchange.ticket.resends_writes();
    let is_idempotent = may_resend && method.is_idempotent();
    let is_short = matches!(framing, Framing::Length(length) if *length <= MAX_REPLAY as u64);
    exchange.replay = (is_idempotent || may_resend && route.http2).then(Replay::default);

    let mut idle = upstream.reuse(route, is_idempotent && is_short);
    let (mut attempts, mut was_lost) = (0, false);
    loop {
        attempts += 1;
        let mut link = match idle.take() {
            Some(link) => link,
            None => {
                // Boxed, so that its large state is not part of every request's.
                let mut connecting = Box::pin(async {
                    if attempts > 2 {
                        tokio::time::sleep(Duration::from_millis(attempts.into())).await;
                    }
                    upstream.connect(route).await
                });
                match exchange.ticket.unless_cut(connecting.as_mut()).await {
                    Some(Ok(link)) => link,
                    Some(Err(cause)) => {
                        let cause = io::Error::other(format!("cannot connect: {cause}"));
                        return (Outcome::Failed(cause), was_lost);
                    }
                    None => return (Outcome::Cut, was_lost),
                }
            }
        };
        match exchange.send(&mut link) {
            Ok(()) => {}
            Err(cause) if http2::was_refused(&cause) && attempts < MAX_ATTEMPTS => continue,
            Err(cause) => return (Outcome::Failed(cause), was_lost),
        }
        let outcome = match exchange.advance(&mut link).await {
            Some(outcome) => outcome,
            None => Box::pin(wind_down(exchange, &mut link)).await,
        };
        let cause = match &outcome {
            Outcome::Answered => {
                upstream.recycle(link);
                return (outcome, was_lost && !method.is_safe());
            }
            Outcome::Failed(cause) => cause,
            Outcome::Abandoned | Outcome::Cut => return (outcome, true),
        };
        let can_resend = exchange.replay.is_some() && exchange.departure.is_none();
        if exchange.status.is_none() && http2::was_refused(cause) {
            if can_resend && attempts < MAX_ATTEMPTS {
                continue;
            }
            return (outcome, was_lost);
        }
        if exchange.status.is_none() && exchange.departure.is_none() {
            upstream.distrust_idle();
        }
        // RFC 9110, section 9.2.2: only an idempotent request, and only once.
        if !can_resend || !is_idempotent || was_lost || cause.kind() == io::ErrorKind::InvalidData {
            return (outcome, true);
        }
        was_lost = true;
    }
}
