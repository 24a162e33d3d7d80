//! One connection in the NATS client protocol, which is lines of text.
//!
//! `async-nats` will not do here. It reconnects by itself, so that lost messages would look like
//! silence, and it cannot tell when the server has accepted a message or a subscription.

use std::{
    hash::{BuildHasher, RandomState},
    io,
    time::Duration,
};

use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio_util::either::Either;

use crate::{
    adapter::{
        Call,
        connect::{Stream, dial, secure},
        message::Message,
    },
    error::StepError,
    reply::{BODY_LIMIT, too_large},
};

/// An idle publisher answers no ping, for which the server would drop it after minutes.
pub const MAX_IDLE: Duration = Duration::from_secs(10);
/// Shown among a message's headers.
pub const SUBJECT: &str = "nats-subject";
/// The code in the first line of the headers, with which the server itself answers.
const STATUS: &str = "nats-status";
const MAX_LINE_BYTES: u64 = 64 << 10;

pub struct Session {
    stream: BufReader<Stream>,
    max_payload: usize,
    requests: u64,
}

#[derive(Deserialize)]
struct Info {
    max_payload: usize,
    #[serde(default)]
    headers: bool,
    #[serde(default)]
    tls_required: bool,
}

enum Event {
    Message(Message),
    Pong,
}

fn lost(error: io::Error) -> StepError {
    StepError::broken("lost the broker", &error)
}

fn not_nats() -> StepError {
    StepError::fail("the answer is not that of a NATS server")
}

async fn line(stream: impl AsyncBufRead + Unpin) -> Result<String, StepError> {
    let mut line = Vec::new();
    match stream.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.map_err(lost)? {
        0 => Err(StepError::fail("the broker closed the connection")),
        _ if !line.ends_with(b"\n") => Err(not_nats()),
        _ => Ok(String::from_utf8_lossy(&line).trim_end().into()),
    }
}

impl Session {
    pub async fn open(call: &Call<'_>) -> Result<Self, StepError> {
        let mut plain = BufReader::new(dial(call.target()?).await?);
        let greeting = line(&mut plain).await?;
        let info = greeting.strip_prefix("INFO ").and_then(|json| serde_json::from_str(json).ok());
        let info: Info = info.ok_or_else(not_nats)?;
        if !info.headers {
            return Err(StepError::error(
                "the server has no headers for the tag; it needs NATS 2.2",
            ));
        }
        let stream = if info.tls_required || call.demands_tls() {
            secure(plain.into_inner(), None, call).await?
        } else {
            Either::Left(plain.into_inner())
        };
        let mut hello = json!({
            "name": "insitu", "lang": "rust", "version": env!("CARGO_PKG_VERSION"), "protocol": 1,
            "verbose": false, "pedantic": false, "headers": true, "no_responders": true,
        });
        match call.login()? {
            (Some(user), password) => {
                (hello["user"], hello["pass"]) = (user.into(), password.into())
            }
            (None, Some(token)) => hello["auth_token"] = token.into(),
            (None, None) => {}
        }
        let max_payload = info.max_payload;
        let mut session = Self { stream: BufReader::new(stream), max_payload, requests: 0 };
        session.confirm(format!("CONNECT {hello}\r\n").into()).await?;
        Ok(session)
    }

    /// Returns once the server has the message.
    pub async fn publish(&mut self, message: &Message) -> Result<(), StepError> {
        self.confirm(self.encode(message, None)?).await.map(drop)
    }

    /// Returns the messages that came before the server's confirmation.
    pub async fn subscribe(&mut self, subject: &str) -> Result<Vec<Message>, StepError> {
        self.confirm(format!("SUB {subject} 0\r\n").into()).await
    }

    pub async fn request(&mut self, message: &Message) -> Result<Message, StepError> {
        self.requests += 1;
        let id = self.requests;
        let inbox = format!("_INBOX.insitu{:016x}", RandomState::new().hash_one(id));
        let subscription = format!("SUB {inbox} {id}\r\nUNSUB {id} 1\r\n").into_bytes();
        self.write(&[subscription, self.encode(message, Some(&inbox))?].concat()).await?;
        loop {
            let Event::Message(reply) = self.read().await? else { continue };
            if reply.headers.iter().any(|(name, code)| name == STATUS && code == "503") {
                return Err(StepError::fail(format!("nothing subscribes to {}", message.topic)));
            }
            return Ok(reply);
        }
    }

    /// Passes on messages until the connection is lost.
    pub async fn listen(mut self, deliver: impl Fn(Message)) -> StepError {
        loop {
            match self.read().await {
                Ok(Event::Message(message)) => deliver(message),
                Ok(Event::Pong) => {}
                Err(why) => return why,
            }
        }
    }

    /// The server answers in order, so any refusal of `command` comes before the PONG.
    async fn confirm(&mut self, mut command: Vec<u8>) -> Result<Vec<Message>, StepError> {
        command.extend_from_slice(b"PING\r\n");
        self.write(&command).await?;
        let mut early = Vec::new();
        while let Event::Message(message) = self.read().await? {
            early.push(message);
        }
        Ok(early)
    }

    fn encode(&self, message: &Message, reply_to: Option<&str>) -> Result<Vec<u8>, StepError> {
        let mut head = String::from("NATS/1.0\r\n");
        for (name, value) in &message.headers {
            if value.contains(['\r', '\n']) {
                let reason =
                    format!("a value with a line break cannot be put into the header {name}");
                return Err(StepError::fail(reason));
            }
            head.extend([name, ": ", value, "\r\n"]);
        }
        head += "\r\n";
        let (size, limit) = (head.len() + message.payload.len(), self.max_payload);
        if size > limit {
            let reason = format!("the message has {size} bytes, and the server takes {limit}");
            return Err(StepError::error(reason));
        }
        let reply_to = reply_to.map_or(String::new(), |inbox| format!(" {inbox}"));
        let start = format!("HPUB {}{reply_to} {} {size}\r\n{head}", message.topic, head.len());
        Ok([start.as_bytes(), &message.payload, b"\r\n"].concat())
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), StepError> {
        self.stream.write_all(bytes).await.map_err(lost)?;
        self.stream.flush().await.map_err(lost)
    }

    async fn read(&mut self) -> Result<Event, StepError> {
        loop {
            let line = line(&mut self.stream).await?;
            let (subject, head, size) = match *line.split_whitespace().collect::<Vec<_>>() {
                ["MSG", subject, _, .., size] => (subject, "0", size),
                ["HMSG", subject, _, .., head, size] => (subject, head, size),
                ["PONG"] => return Ok(Event::Pong),
                ["PING"] => {
                    self.write(b"PONG\r\n").await?;
                    continue;
                }
                ["INFO" | "+OK", ..] => continue,
                ["-ERR", ..] => return Err(refusal(line.trim_start_matches("-ERR "))),
                _ => return Err(not_nats()),
            };
            let sizes = head.parse::<usize>().ok().zip(size.parse::<usize>().ok());
            let (head, size) = sizes.filter(|(head, size)| head <= size).ok_or_else(not_nats)?;
            if size > BODY_LIMIT {
                return Err(too_large("a message"));
            }
            let mut bytes = vec![0; size + 2];
            self.stream.read_exact(&mut bytes).await.map_err(lost)?;
            bytes.truncate(size);
            let (payload, topic) = (bytes.split_off(head), subject.into());
            return Ok(Event::Message(Message { topic, headers: headers(&bytes), payload }));
        }
    }
}

fn headers(head: &[u8]) -> Vec<(String, String)> {
    let head = String::from_utf8_lossy(head);
    let mut lines = head.lines();
    let status = lines.next().and_then(|first| Some((STATUS, first.split_whitespace().nth(1)?)));
    let pairs = status.into_iter().chain(lines.filter_map(|line| line.split_once(':')));
    pairs.map(|(name, value)| (name.trim().into(), value.trim().into())).collect()
}

fn refusal(said: &str) -> StepError {
    let reason = format!("the broker said {said}");
    match said.to_lowercase() {
        text if text.contains("authorization") || text.contains("permissions") => {
            StepError::error(format!("{reason}; check the component's `login`"))
        }
        text if text.contains("slow consumer") => StepError::inconc(reason),
        _ => StepError::fail(reason),
    }
}
