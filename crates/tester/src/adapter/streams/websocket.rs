//! The `websocket` step. Only the request that opens a connection can carry the tag.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{
    SinkExt, StreamExt,
    future::join_all,
    stream::{SplitSink, SplitStream},
};
use http::{
    HeaderMap, HeaderValue,
    header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE},
};
use insitu_model::{
    step::{Http, WebSocket},
    tag,
};
use tokio::{sync::Mutex, time::timeout};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error, Message,
        handshake::{client::generate_key, derive_accept_key},
        protocol::{Role, WebSocketConfig},
    },
};
use tokio_util::sync::CancellationToken;

use super::{Named, describe, refusal};
use crate::{
    adapter::{
        Adapter, Call, Sent,
        connect::Stream,
        headers::{from_component, value},
        http::{open_stream, path_of},
        listeners::Listeners,
        message::{payload, received},
    },
    error::StepError,
    inbox::Inbox,
    lock,
    reply::{BODY_LIMIT, Reply, too_large},
};

/// How long the end of a test waits for a server to answer its goodbye.
const CLOSING_TIME: Duration = Duration::from_secs(1);

type Socket = WebSocketStream<Stream>;

#[derive(Default)]
pub struct WebSocketAdapter {
    listeners: Listeners,
    /// By component and path.
    senders: std::sync::Mutex<HashMap<(String, String), Arc<Sender>>>,
    named: Named,
}

struct Sender {
    sink: Mutex<SplitSink<Socket, Message>>,
    /// Whether the server repeated the token when it accepted the connection.
    has_shown_tag: bool,
    has_ended: CancellationToken,
}

impl Adapter for WebSocketAdapter {
    type Action = WebSocket;

    async fn exchange(&self, socket: &WebSocket, call: &Call<'_>) -> Result<Reply, StepError> {
        let (inbox, path) = self.inbox(socket, call).await?;
        if socket.wait_for.is_some() {
            return inbox.take(call).await;
        } else if socket.send.is_some() {
            call.in_time(self.send(payload(socket.content(), call.scope)?, path, call)).await?;
        }
        Ok(Reply { elapsed: call.started.elapsed(), ..Reply::default() })
    }

    fn describe(&self, socket: &WebSocket, call: &Call<'_>) -> Result<Sent, StepError> {
        let detail = payload(socket.content(), call.scope)?;
        Ok(Sent { detail, ..describe("websocket", socket.opening(), call)? })
    }

    async fn prepare(&self, socket: &WebSocket, call: &Call<'_>) {
        if self.named.is_first(socket.opening(), call) && socket.wait_for.is_some() {
            let _ = Box::pin(self.inbox(socket, call)).await;
        }
    }

    fn reset(&self) {
        self.listeners.clear();
        lock(&self.senders).clear();
        self.named.clear();
    }

    /// A server answers the goodbye after it has read all that was sent, so none of that arrives
    /// after the test's isolation has ended.
    async fn close(&self) {
        let senders = std::mem::take(&mut *lock(&self.senders));
        let goodbyes = senders.into_values().map(async |sender| {
            let _ = sender.sink.lock().await.send(Message::Close(None)).await;
            sender.has_ended.cancelled().await;
        });
        if goodbyes.len() > 0 {
            let _ = timeout(CLOSING_TIME, join_all(goodbyes)).await;
        }
    }
}

impl WebSocketAdapter {
    /// With the connection's path.
    async fn inbox(
        &self,
        socket: &WebSocket,
        call: &Call<'_>,
    ) -> Result<(Inbox, String), StepError> {
        let http = &socket.opening().to_http();
        let path = path_of(http, call)?;
        let key = (call.component().to_owned(), path.clone());
        let open = |inbox| async move {
            let (connection, has_shown_tag) = handshake(http, call).await?;
            let ((sink, messages), has_ended) = (connection.split(), CancellationToken::new());
            let ending = has_ended.clone().drop_guard();
            let sender = Sender { sink: sink.into(), has_shown_tag, has_ended };
            lock(&self.senders).entry(key).or_insert(sender.into());
            Ok(async move {
                let _ending = ending;
                listen(messages, inbox).await
            })
        };
        Ok((self.listeners.inbox(&path, call, open).await?, path))
    }

    async fn send(&self, text: String, path: String, call: &Call<'_>) -> Result<(), StepError> {
        let sender = lock(&self.senders).get(&(call.component().into(), path)).cloned();
        let sender = sender.filter(|sender| !sender.has_ended.is_cancelled());
        let sender =
            sender.ok_or_else(|| StepError::fail("the server has closed the WebSocket"))?;
        // The tag probe says nothing of this: frameworks pass upgrades by their HTTP middleware.
        if call.writes() && !call.is_at_copy() && !sender.has_shown_tag {
            return Err(StepError::inconc(
                "the message was not sent, as the live component did not show that it reads the tag of a \
                 WebSocket. Have it repeat `X-Insitu-Test` when it accepts one, or give it a `duplicate` \
                 with `isolation: duplicate`, or say `read_only: true` if the message changes nothing",
            ));
        }
        call.sending();
        sender.sink.lock().await.send(Message::text(text)).await.map_err(broken)
    }
}

async fn handshake(http: &Http, call: &Call<'_>) -> Result<(Socket, bool), StepError> {
    let key = generate_key();
    let wanted = HeaderMap::from_iter([
        (CONNECTION, HeaderValue::from_static("Upgrade")),
        (UPGRADE, HeaderValue::from_static("websocket")),
        (SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13")),
        (SEC_WEBSOCKET_KEY, value(&SEC_WEBSOCKET_KEY, &key)?),
    ]);
    let mut connection = open_stream(http, wanted, call).await?;
    let head = connection.head().await?;
    from_component(&head.headers)?;
    let proof = derive_accept_key(key.as_bytes());
    if head.status != 101 || head.headers.get(SEC_WEBSOCKET_ACCEPT).is_none_or(|it| *it != proof) {
        return Err(refusal("WebSocket", &head, &mut connection));
    }
    let token = &call.scope.context.job.token;
    let has_shown_tag = head.headers.get_all(tag::TEST).iter().any(|echo| echo == token);
    let (stream, unread) =
        connection.upgraded().ok_or_else(|| StepError::error("a WebSocket needs HTTP/1.1"))?;
    let limits = WebSocketConfig::default()
        .read_buffer_size(16 << 10)
        .max_message_size(Some(BODY_LIMIT))
        .max_frame_size(Some(BODY_LIMIT));
    let socket = Socket::from_partially_read(stream, unread.into(), Role::Client, Some(limits));
    Ok((socket.await, has_shown_tag))
}

async fn listen(mut messages: SplitStream<Socket>, inbox: Inbox) -> StepError {
    let mut farewell = String::new();
    // Reading on after a Close is what sends the answer to it.
    while let Some(message) = messages.next().await {
        match message {
            Ok(data @ (Message::Text(_) | Message::Binary(_))) => {
                inbox.push(received(Vec::new(), data.into_data().to_vec()));
            }
            Ok(Message::Close(Some(close))) => {
                farewell = format!(" with {} {}", close.code, close.reason)
            }
            Ok(_) => {}
            Err(error) if farewell.is_empty() => return broken(error),
            Err(_) => break,
        }
    }
    StepError::fail(format!("the server closed the WebSocket{}", farewell.trim_end()))
}

fn broken(error: Error) -> StepError {
    match error {
        Error::Capacity(_) => too_large("a message"),
        other => StepError::broken("lost the WebSocket", &other),
    }
}
