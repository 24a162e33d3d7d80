//! The `tcp` step. Raw bytes cannot carry the tag, so the planner sends its writes to a copy.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use bytes::{Bytes, BytesMut};
use insitu_model::{
    Address, Template,
    step::{Matcher, Tcp},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Instant, timeout_at},
};

use super::{
    Adapter, Call, Sent,
    connect::{Stream, connect},
};
use crate::{
    error::StepError,
    lock,
    reply::{BODY_LIMIT, Reply, too_large},
};

/// A reply with no stated end is over after this much silence.
const QUIET: Duration = Duration::from_secs(1);
/// Trying each part of a longer reply as the whole would take quadratic time.
const MAX_UNDELIMITED_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct TcpAdapter {
    connections: Mutex<HashMap<Address, Connection>>,
}

struct Connection {
    stream: Stream,
    /// What came after the end of the last reply.
    unread: BytesMut,
    closed: bool,
}

impl Adapter for TcpAdapter {
    type Action = Tcp;

    async fn exchange(&self, tcp: &Tcp, call: &Call<'_>) -> Result<Reply, StepError> {
        let target = call.target()?;
        let message = tcp.send.as_ref().map(|text| encode(text, tcp, call)).transpose()?;
        let reads = call.step.expect.as_ref().is_some_and(|it| !it.is_only_of_certificate())
            || !call.step.capture.is_empty()
            || !call.step.alt.is_empty();
        // A step that only connects needs a new connection to prove anything.
        let only_connects =
            message.is_none() && !reads && tcp.until.is_none() && tcp.bytes.is_none();
        let kept = lock(&self.connections).remove(target).filter(|_| !only_connects);
        let mut connection = match kept {
            Some(connection) => connection,
            None => {
                let stream = call.in_time(connect(None, call)).await?;
                Connection { stream, unread: BytesMut::new(), closed: false }
            }
        };
        if let Some(message) = &message {
            call.sending();
            let write = async {
                connection.stream.write_all(message).await?;
                connection.stream.flush().await
            };
            let write =
                async { write.await.map_err(|error| StepError::broken("cannot send", &error)) };
            call.in_time(write).await?;
        }
        let reply = if only_connects {
            Reply { is_evidence: true, elapsed: call.started.elapsed(), ..Reply::default() }
        } else {
            connection.read(tcp, reads, call).await?
        };
        if !connection.closed {
            lock(&self.connections).insert(target.clone(), connection);
        }
        Ok(reply)
    }

    fn describe(&self, tcp: &Tcp, call: &Call<'_>) -> Result<Sent, StepError> {
        let mut summary = format!("tcp {}", call.target()?.authority());
        if let Some(text) = &tcp.send {
            summary += &format!(" {}", serde_json::Value::from(call.scope.text(text)?));
        }
        Ok(Sent { summary, ..Sent::default() })
    }

    fn reset(&self) {
        lock(&self.connections).clear();
    }
}

/// A line break in a value would start a command of its own.
fn encode(template: &Template, tcp: &Tcp, call: &Call<'_>) -> Result<Vec<u8>, StepError> {
    let text = call.scope.text_without(template, &['\r', '\n', '\0'], "a line")?;
    if !tcp.hex {
        return Ok(text.into());
    }
    hex::decode(text.split_whitespace().collect::<String>())
        .map_err(|error| StepError::error(format!("`{text}` is not hexadecimal: {error}")))
}

impl Connection {
    async fn read(
        &mut self,
        tcp: &Tcp,
        is_checked: bool,
        call: &Call<'_>,
    ) -> Result<Reply, StepError> {
        let until = tcp.until.as_ref().map(|text| encode(text, tcp, call)).transpose()?;
        let length = tcp.bytes.map(|length| length as usize);
        let has_stated_end = until.is_some() || length.is_some();
        let as_reply = |bytes: &[u8], last_read: Instant| Reply {
            body: if tcp.hex { hex::encode(bytes).into() } else { Bytes::copy_from_slice(bytes) },
            elapsed: last_read - call.started,
            ..Reply::default()
        };
        let expected_body = call.step.expect.as_ref().and_then(|expect| expect.body.as_ref());
        let may_guess = !has_stated_end && !expected_body.is_some_and(Matcher::negates);
        let (mut searched, mut last_read) = (0, Instant::now());
        let end = loop {
            let unread = &self.unread[..];
            let end = match &until {
                Some(until) => find(unread, until, &mut searched),
                None => length.filter(|length| *length <= unread.len()),
            };
            let looks_whole =
                may_guess && unread.ends_with(b"\n") && unread.len() <= MAX_UNDELIMITED_BYTES;
            if let Some(end) = end {
                break end;
            } else if looks_whole && (!is_checked || (call.accepts)(&as_reply(unread, last_read))) {
                break unread.len();
            } else if unread.len() > BODY_LIMIT {
                return Err(too_large("the reply"));
            }
            let may_end = !has_stated_end && !unread.is_empty();
            let quiet_at = Some(last_read + QUIET).filter(|at| may_end && *at < call.deadline);
            self.unread.reserve(4096);
            let read = self.stream.read_buf(&mut self.unread);
            let error = match timeout_at(quiet_at.unwrap_or(call.deadline), read).await {
                Ok(Ok(1..)) => {
                    last_read = Instant::now();
                    continue;
                }
                Ok(Ok(0)) if may_end => {
                    self.closed = true;
                    break self.unread.len();
                }
                Err(_) if quiet_at.is_some() => break self.unread.len(),
                Ok(Ok(0)) => StepError::fail("the connection was closed before the reply's end"),
                Ok(Err(error)) => StepError::broken("no whole reply", &error),
                Err(_) => call.silence(),
            };
            return Err(error
                .after(String::from_utf8_lossy(&as_reply(&self.unread, last_read).body).into()));
        };
        Ok(as_reply(&self.unread.split_to(end), last_read))
    }
}

/// Where `needle` ends. `searched` keeps later calls from starting over.
fn find(bytes: &[u8], needle: &[u8], searched: &mut usize) -> Option<usize> {
    let from = std::mem::replace(searched, bytes.len().saturating_sub(needle.len()));
    let found =
        bytes.get(from..)?.windows(needle.len().max(1)).position(|window| window == needle)?;
    Some(from + found + needle.len())
}
