//! The `sse` step. A stream that ends is not opened again.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::{
    HeaderValue,
    header::{ACCEPT, CONTENT_ENCODING, CONTENT_TYPE},
};
use insitu_model::step::Sse;
use sse_stream::SseByteStream;
use tokio::time::timeout;

use super::{Named, describe, refusal};
use crate::{
    adapter::{
        Adapter, Call, Sent,
        headers::from_component,
        http::{Connection, open_stream, path_of},
        listeners::Listeners,
        message::received,
    },
    error::StepError,
    inbox::Inbox,
    reply::{BODY_LIMIT, Reply, too_large},
};

const MEDIA_TYPE: &str = "text/event-stream";
/// Some servers hold back the head until their first event, which a later step may have to cause.
const HEAD_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct SseAdapter {
    listeners: Listeners,
    named: Named,
}

impl Adapter for SseAdapter {
    type Action = Sse;

    async fn exchange(&self, sse: &Sse, call: &Call<'_>) -> Result<Reply, StepError> {
        let inbox = self.inbox(sse, call).await?;
        if sse.wait_for.is_some() { inbox.take(call).await } else { Ok(Reply::default()) }
    }

    fn describe(&self, sse: &Sse, call: &Call<'_>) -> Result<Sent, StepError> {
        describe("sse", sse.opening(), call)
    }

    async fn prepare(&self, sse: &Sse, call: &Call<'_>) {
        if self.named.is_first(sse.opening(), call) && sse.wait_for.is_some() {
            let _ = Box::pin(self.inbox(sse, call)).await;
        }
    }

    fn reset(&self) {
        self.listeners.clear();
        self.named.clear();
    }
}

impl SseAdapter {
    async fn inbox(&self, sse: &Sse, call: &Call<'_>) -> Result<Inbox, StepError> {
        let http = &sse.opening().to_http();
        let open = |inbox: Inbox| async move {
            let wanted = [(ACCEPT, HeaderValue::from_static(MEDIA_TYPE))];
            let mut connection = open_stream(http, wanted.into_iter().collect(), call).await?;
            let prompt =
                timeout(HEAD_PATIENCE, accepted(&mut connection)).await.ok().transpose()?;
            // Without a head there is no evidence that the server listens, and so none of silence.
            inbox.set_confirmed(prompt.is_some());
            Ok(async move {
                if prompt.is_none()
                    && let Err(refusal) = accepted(&mut connection).await
                {
                    return refusal;
                }
                inbox.set_confirmed(true);
                listen(connection, inbox).await
            })
        };
        self.listeners.inbox(&path_of(http, call)?, call, open).await
    }
}

/// Cancel safe.
async fn accepted(connection: &mut Connection) -> Result<(), StepError> {
    let head = connection.head().await?;
    from_component(&head.headers)?;
    let kind = head.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
    if head.status != 200 || !kind.to_lowercase().starts_with(MEDIA_TYPE) {
        Err(refusal(MEDIA_TYPE, &head, connection))
    } else if head.headers.get(CONTENT_ENCODING).is_some_and(|name| name != "identity") {
        Err(StepError::inconc("the event stream is compressed, so it was not read"))
    } else {
        Ok(())
    }
}

async fn listen(connection: Connection, inbox: Inbox) -> StepError {
    let of_this_event = Arc::new(AtomicUsize::new(0));
    let pieces = stream::try_unfold((connection, of_this_event.clone()), async |(mut it, size)| {
        let Some(piece) = it.next_piece().await? else { return Ok(None) };
        if size.fetch_add(piece.len(), Relaxed) > BODY_LIMIT {
            return Err(too_large("an event"));
        }
        Ok(Some((piece, (it, size))))
    });
    let (mut events, mut last_id) = (SseByteStream::new(pieces.boxed()), None);
    while let Some(event) = events.next().await {
        of_this_event.store(0, Relaxed);
        let event = match event {
            Ok(event) => event,
            Err(sse_stream::Error::Body(ref error))
                if let Some(own) = error.downcast_ref::<StepError>() =>
            {
                return own.clone();
            }
            Err(error) => {
                return StepError::inconc(format!("cannot read the event stream: {error}"));
            }
        };
        last_id = event.id.or(last_id);
        let Some(data) = event.data else { continue };
        let kind = event.event.filter(|kind| !kind.is_empty()).unwrap_or_else(|| "message".into());
        let id = last_id.clone().map(|id| ("sse-id".into(), id));
        inbox.push(received(
            [("sse-event".into(), kind)].into_iter().chain(id).collect(),
            data.into(),
        ));
    }
    StepError::fail("the event stream ended")
}
