//! One MQTT 5 connection. It uses only the packet codec of `rumqttc`, whose client would reconnect
//! and publish again by itself.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState},
    time::Duration,
};

use bytes::BytesMut;
use http::{HeaderMap, HeaderName, HeaderValue};
use insitu_model::Address;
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
        connect::{Stream, connect},
        headers::TAG,
    },
    context::Context,
    error::StepError,
    inbox::Inbox,
    reply::{BODY_LIMIT, Reply, too_large},
};

/// The ping interval, well within the keep-alive time.
pub const MAX_SILENCE: Duration = Duration::from_secs(10);
const KEEP_ALIVE_SECONDS: u16 = 60;
/// Shown among a message's headers.
const TOPIC: HeaderName = HeaderName::from_static("mqtt-topic");
pub const RETAINED: HeaderName = HeaderName::from_static("mqtt-retained");
/// The user property by which every part of a test knows the test's own messages.
pub const FINGERPRINT: &str = "insitu-sent";

/// A component may copy all properties into its answer, but not with the same topic and payload.
pub fn fingerprint(topic: &[u8], payload: &[u8]) -> String {
    format!("{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one((topic, payload)))
}

pub struct Session {
    stream: Stream,
    unread: BytesMut,
}

fn refused(what: &str, answer: impl std::fmt::Debug) -> StepError {
    StepError::fail(format!("the broker refused {what}: {answer:?}"))
}

impl Session {
    pub async fn open(
        target: &Address,
        login: Option<Login>,
        context: &Context,
    ) -> Result<Self, StepError> {
        let mut session =
            Self { stream: connect(target, None, context).await?, unread: BytesMut::new() };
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
    pub async fn listen(mut self, filter: String, token: String, inbox: Inbox) {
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
                return inbox.close(why);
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

/// Drops other tests' messages, and this test's own unless it awaits that exact topic.
fn deliver(message: Publish, filter: &str, token: &str, inbox: &Inbox) {
    let properties = message.properties.map(|all| all.user_properties).unwrap_or_default();
    if properties.iter().any(|(name, value)| name == TAG && value != token) {
        return;
    }
    let is_own = |(name, value): &(String, String)| {
        name == FINGERPRINT && *value == fingerprint(&message.topic, &message.payload)
    };
    if message.topic != filter.as_bytes() && properties.iter().any(is_own) {
        return;
    }
    let mut headers = HeaderMap::new();
    for (name, value) in properties {
        if let (Ok(name), Ok(value)) =
            (HeaderName::try_from(name), HeaderValue::from_bytes(value.as_bytes()))
        {
            let _ = headers.try_append(name, value);
        }
    }
    if let Ok(topic) = HeaderValue::from_bytes(&message.topic) {
        let _ = headers.try_insert(TOPIC, topic);
    }
    if message.retain {
        let _ = headers.try_insert(RETAINED, HeaderValue::from_static("true"));
    }
    // A copy, as a slice would keep the whole read buffer alive.
    let body = message.payload.to_vec().into();
    inbox.push(Reply { headers, body, is_evidence: true, ..Reply::default() });
}
