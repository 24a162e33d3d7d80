//! What becomes of an exchange whose client has left, or has closed its sending side.
//!
//! Over HTTP/1 the two look the same, so the proxy does not guess: it closes its own sending side
//! too. The upstream then cancels or answers, as it would without a proxy.

use std::{future::poll_fn, task::Poll, time::Duration};

use tokio::time::{Instant, timeout_at};

use super::{
    Ticket,
    exchange::{Exchange, Outcome},
    message::Departure,
    upstream::Link,
};

/// HTTP/2 cannot pass a half-close on. One that comes later than this counts as a cancellation.
const PROMPT_HALF_CLOSE: Duration = Duration::from_millis(250);

// How long the upstream may be silent, once it has been told.
const STREAM_LIMIT: Duration = Duration::from_secs(1);
const READ_LIMIT: Duration = Duration::from_secs(60);
/// Only the answer shows that a write is over. This is longer than any hold.
const WRITE_LIMIT: Duration = Duration::from_secs(15 * 60);

pub async fn wind_down<T: Ticket>(exchange: &mut Exchange<'_, T>, link: &mut Link) -> Outcome {
    let left_a_stream = exchange.status.is_some();
    let is_prompt = !left_a_stream && exchange.began.elapsed() < PROMPT_HALF_CLOSE;
    let mut tell_at = Some(Instant::now() + exchange.ticket.linger());
    loop {
        let is_gone = exchange.departure == Some(Departure::Gone);
        let (has_begun, may_write) = (exchange.status.is_some(), exchange.may_write());
        let is_pointless = has_begun && !may_write || exchange.upload_failure.is_some();
        if tell_at.take_if(|at| is_pointless || *at <= Instant::now()).is_some() {
            exchange.is_uploading &= !is_gone;
            link.http1().into_iter().for_each(|connection| connection.half_close());
        }
        let is_cancelled = match link.http1() {
            Some(_) => is_gone && !may_write || is_malformed(exchange),
            None => is_gone || !is_prompt || exchange.upload_failure.is_some(),
        };
        if tell_at.is_none() && is_cancelled {
            return Outcome::Abandoned;
        }
        let limit = match may_write {
            _ if has_begun && (is_gone || left_a_stream) => STREAM_LIMIT,
            true => WRITE_LIMIT,
            false => READ_LIMIT,
        };
        let (deadline, frames) =
            (tell_at.unwrap_or(Instant::now() + limit), exchange.download.frames);
        match timeout_at(deadline, exchange.advance(link)).await {
            Ok(Some(outcome)) => return outcome,
            Ok(None) => {}
            Err(_) if tell_at.is_some() => {}
            Err(_) if is_gone => return Outcome::Abandoned,
            Err(_) => {
                let client = exchange.client.stream();
                let reads_slowly = poll_fn(|it| Poll::Ready(client.poll_ready(it).is_pending()));
                if !reads_slowly.await && exchange.download.frames == frames {
                    return Outcome::Abandoned;
                }
            }
        }
    }
}

/// Such a client is still there, and waits for its rejection.
fn is_malformed<T>(exchange: &Exchange<'_, T>) -> bool {
    exchange.upload_failure.as_ref().is_some_and(|it| it.kind() == std::io::ErrorKind::InvalidData)
}
