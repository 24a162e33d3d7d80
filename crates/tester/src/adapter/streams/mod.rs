//! The `websocket` and `sse` steps, whose connections start as HTTP requests.

mod sse;
mod websocket;

use std::{collections::HashSet, sync::Mutex};

use insitu_model::step::Opening;

pub use self::{sse::SseAdapter, websocket::WebSocketAdapter};
use super::{
    Call, Sent,
    http::{Connection, Head, path_of, url},
};
use crate::{error::StepError, lock, reply::show_headers};

/// The paths that a step has been seen to name, while the steps are prepared in their order.
#[derive(Default)]
struct Named(Mutex<HashSet<(String, String)>>);

impl Named {
    /// A stream whose first step awaits is opened before the test, so that no message is missed.
    fn is_first(&self, opening: Opening<'_>, call: &Call<'_>) -> bool {
        let path = opening.to_http().path.to_string();
        lock(&self.0).insert((call.component().into(), path))
    }

    fn clear(&self) {
        lock(&self.0).clear();
    }
}

fn describe(verb: &str, opening: Opening<'_>, call: &Call<'_>) -> Result<Sent, StepError> {
    let path = path_of(&opening.to_http(), call)?;
    Ok(Sent { summary: format!("{verb} {}", url(call.target()?, &path)), ..Sent::default() })
}

/// With the start of the body, which may say why.
fn refusal(what: &str, head: &Head, connection: &mut Connection) -> StepError {
    let piece = futures_util::FutureExt::now_or_never(connection.next_piece());
    let body = piece.and_then(|piece| piece.ok()?).unwrap_or_default();
    StepError::fail(format!("the server answered {} and opened no {what}", head.status.as_u16()))
        .after(show_headers(&head.headers) + &String::from_utf8_lossy(&body))
}
