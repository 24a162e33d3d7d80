//! One MQTT 5 connection. It uses only the packet codec of `rumqttc`, whose client would reconnect
//! and publish again by itself.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use bytes::BytesMut;
use http::{HeaderName, HeaderValue};
use rumqttc::v5::mqttbytes::{
    Error, QoS,
    v5::{
        Connect, ConnectReturnCode, Disconnect, DisconnectReasonCode, Filter, Login, Packet,
        PingReq, PubAckReason, Publish, Subscribe, SubscribeReasonCode,
    },
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    adapter::{
        Call,
        connect::{Stream, connect},
        message::Message,
    },
    error::StepError,
    inbox::Inbox,
    reply::{BODY_LIMIT, too_large},
};

/// The ping interval, well within the keep-alive time.
pub const MAX_SILENCE: Duration = Duration::from_secs(10);
const KEEP_ALIVE_SECONDS: u16 = 60;
/// Shown among a message's headers.
const TOPIC: &str = "mqtt-topic";
pub const RETAINED: HeaderName = HeaderName::from_static("mqtt-retained");

pub struct Session {
    stream: Stream,
    unread: BytesMut,
}

fn refused(what: &str, answer: impl std::fmt::Debug) -> StepError {
    StepError::fail(format!("the broker refused {what}: {answer:?}"))
}

impl Session {
    pub async fn open(login: Option<Login>, call: &Call<'_>) -> Result<Self, StepError> {
        let mut session = Self { stream: connect(None, call).await?, unread: BytesMut::new() };
        // The id must be unique: a broker disconnects an existing client with the same id.
        let client_id = format!("insitu{:016x}", RandomState::new().hash_one(()));
        let hello = Connect {
            keep_alive: KEEP_ALIVE_SECONDS,
            client_id,
            clean_start: true,
            properties: None,
        };
        session.write(Packet::Connect(hello, None, login)).await?;
        match session.read().await? {
            Packet::ConnAck(answer) if answer.code == ConnectReturnCode::Success => Ok(session),
            Packet::ConnAck(answer) => Err(refused("the connection", answer.code)),
            other => Err(refused("the connection", other)),
        }
    }

    async fn write(&mut self, packet: Packet) -> Result<(), StepError> {
        let mut bytes = BytesMut::new();
        (packet.write(&mut bytes, None))
            .map_err(|error| StepError::error(format!("cannot encode the message: {error}")))?;
        let written = self.stream.write_all(&bytes).await.and(self.stream.flush().await);
        written.map_err(|error| StepError::broken("lost the broker", &error))
    }

    /// Cancel safe.
    async fn read(&mut self) -> Result<Packet, StepError> {
        loop {
            match Packet::read(&mut self.unread, Some(BODY_LIMIT as u32)) {
                Err(Error::InsufficientBytes(missing)) => self.unread.reserve(missing.max(4096)),
                Err(Error::PayloadSizeLimitExceeded { .. }) => return Err(too_large("a message")),
                Err(error) => return Err(StepError::broken("the answer is not MQTT 5", &error)),
                Ok(Packet::Disconnect(goodbye)) => {
                    return Err(refused("to go on", goodbye.reason_code));
                }
                Ok(packet) => return Ok(packet),
            }
            match self.stream.read_buf(&mut self.unread).await {
                Ok(0) => return Err(StepError::fail("the broker closed the connection")),
                Ok(_) => {}
                Err(error) => return Err(StepError::broken("lost the broker", &error)),
            }
        }
    }

    /// Returns once the broker has the message.
    pub async fn publish(&mut self, message: Publish) -> Result<(), StepError> {
        let is_acknowledged = message.qos != QoS::AtMostOnce;
        self.write(Packet::Publish(Publish { pkid: is_acknowledged.into(), ..message })).await?;
        if !is_acknowledged {
            // Waits for the broker, or the message could arrive after the test's isolation has
            // ended.
            self.write(Packet::PingReq(PingReq)).await?;
        }
        match self.read().await? {
            Packet::PingResp(_) => Ok(()),
            Packet::PubAck(answer) => match answer.reason {
                PubAckReason::Success | PubAckReason::NoMatchingSubscribers => Ok(()),
                reason => Err(refused("the message", reason)),
            },
            other => Err(refused("the message", other)),
        }
    }

    /// At QoS 0 the broker keeps nothing for a tester that falls behind.
    pub async fn subscribe(
        &mut self,
        filter: &str,
        token: &str,
        inbox: &Inbox,
    ) -> Result<(), StepError> {
        let request = Subscribe::new(Filter::new(filter, QoS::AtMostOnce), None);
        self.write(Packet::Subscribe(Subscribe { pkid: 1, ..request })).await?;
        loop {
            match self.read().await? {
                Packet::Publish(message) => deliver(message, filter, token, inbox),
                Packet::SubAck(answer) => {
                    return match answer.return_codes.as_slice() {
                        [SubscribeReasonCode::Success(_)] => Ok(()),
                        codes => Err(refused("the subscription", codes)),
                    };
                }
                other => return Err(refused("the subscription", other)),
            }
        }
    }

    /// Queues messages until the connection is lost.
    pub async fn listen(mut self, filter: String, token: String, inbox: Inbox) -> StepError {
        let mut pings =
            tokio::time::interval_at(tokio::time::Instant::now() + MAX_SILENCE, MAX_SILENCE);
        loop {
            let result = tokio::select! {
                _ = pings.tick() => self.write(Packet::PingReq(PingReq)).await,
                packet = self.read() => packet.map(|packet| {
                    if let Packet::Publish(message) = packet {
                        deliver(message, &filter, &token, &inbox);
                    }
                }),
            };
            if let Err(why) = result {
                return why;
            }
        }
    }
}

/// Sends DISCONNECT if that does not block, which keeps errors out of the broker's log.
impl Drop for Session {
    fn drop(&mut self) {
        let goodbye = Disconnect::new(DisconnectReasonCode::NormalDisconnection);
        let _ = futures_util::FutureExt::now_or_never(self.write(Packet::Disconnect(goodbye)));
    }
}

fn deliver(packet: Publish, filter: &str, token: &str, inbox: &Inbox) {
    let message = Message {
        topic: String::from_utf8_lossy(&packet.topic).into(),
        headers: packet.properties.map(|all| all.user_properties).unwrap_or_default(),
        // A copy, as a slice would keep the whole read buffer alive.
        payload: packet.payload.to_vec(),
    };
    if message.is_for(filter, token) {
        let mut reply = message.into_reply(TOPIC);
        if packet.retain {
            let _ = reply.headers.try_insert(RETAINED, HeaderValue::from_static("true"));
        }
        inbox.push(reply);
    }
}
