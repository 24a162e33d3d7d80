//! One AMQP connection with one channel. It uses only the frame codec of `lapin`, whose client starts
//! a thread for each connection and takes no TLS stream that others have set up.

use std::time::Duration;

use amq_protocol::{
    frame::{
        AMQPContentHeader, AMQPFrame, FRAME_OVERHEAD, ProtocolVersion, frame_len, gen_frame,
        parse_frame,
    },
    protocol::{
        AMQPClass,
        basic::{self, AMQPProperties},
        channel, confirm, connection,
    },
    types::{AMQPValue, FieldTable},
};
use bytes::BytesMut;
use percent_encoding::percent_decode_str;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Instant, timeout_at},
};

use super::content::{headers, short};
use crate::{
    adapter::{
        Call,
        connect::{Stream, connect},
        message::Message,
    },
    error::StepError,
    reply::{BODY_LIMIT, too_large},
};

/// An idle publisher sends no heartbeat, so it is not kept for long.
pub const MAX_IDLE: Duration = Duration::from_secs(10);
/// With heartbeats, the broker removes the queue of a tester whose node has vanished.
const HEARTBEAT_SECONDS: u16 = 60;
const MAX_FRAME_BYTES: u32 = 128 << 10;
const CHANNEL: u16 = 1;
const BASIC_CLASS: u16 = 60;
pub const ACCESS_REFUSED: u16 = 403;
const NOT_ALLOWED: u16 = 530;

pub struct Session {
    stream: Stream,
    unread: BytesMut,
    frame_size: usize,
    last_sent: Instant,
}

/// Why the broker closed the channel or the connection.
pub struct Refusal {
    pub code: u16,
    pub text: String,
}

impl From<Refusal> for StepError {
    fn from(Refusal { code, text }: Refusal) -> Self {
        match code {
            ACCESS_REFUSED | NOT_ALLOWED => Self::error(format!(
                "the broker said {text}; check the component's `login` and `address`"
            )),
            _ => Self::fail(format!("the broker said {text}")),
        }
    }
}

fn not_amqp() -> StepError {
    StepError::fail("the answer is not AMQP 0-9-1")
}

fn lost(error: std::io::Error) -> StepError {
    StepError::broken("lost the broker", &error)
}

impl Session {
    pub async fn open(call: &Call<'_>) -> Result<Self, StepError> {
        use connection::AMQPMethod::{Open, StartOk, Tune, TuneOk};
        let (stream, unread) = (connect(None, call).await?, BytesMut::new());
        let mut session = Self {
            stream,
            unread,
            frame_size: MAX_FRAME_BYTES as usize,
            last_sent: Instant::now(),
        };
        session.write(&[AMQPFrame::ProtocolHeader(ProtocolVersion::amqp_0_9_1())]).await?;
        session.method().await??;

        let (user, password) = call.login()?;
        let [user, password] = [user, password].map(|it| it.unwrap_or_else(|| "guest".into()));
        let (mut capabilities, mut client_properties) = <(FieldTable, FieldTable)>::default();
        for name in ["authentication_failure_close", "consumer_cancel_notify"] {
            capabilities.insert(short(name)?, AMQPValue::Boolean(true));
        }
        client_properties.insert(short("capabilities")?, AMQPValue::FieldTable(capabilities));
        client_properties.insert(short("connection_name")?, AMQPValue::LongString("insitu".into()));
        let login = connection::StartOk {
            client_properties,
            mechanism: short("PLAIN")?,
            response: format!("\0{user}\0{password}").into(),
            locale: short("en_US")?,
        };
        let AMQPClass::Connection(Tune(offer)) =
            session.ask(AMQPClass::Connection(StartOk(login))).await??
        else {
            return Err(not_amqp());
        };
        let frame_max = Some(offer.frame_max).filter(|&size| size >= 4096);
        let frame_max = frame_max.map_or(MAX_FRAME_BYTES, |size| size.min(MAX_FRAME_BYTES));
        session.frame_size = frame_max as usize;
        let terms =
            connection::TuneOk { channel_max: CHANNEL, frame_max, heartbeat: HEARTBEAT_SECONDS };
        session.write(&[frame(AMQPClass::Connection(TuneOk(terms)))]).await?;

        let name = call.target()?.base_path().strip_prefix('/').unwrap_or("/");
        let virtual_host = short(&percent_decode_str(name).decode_utf8_lossy())?;
        session.ask(AMQPClass::Connection(Open(connection::Open { virtual_host }))).await??;
        session.open_channel().await?;
        Ok(session)
    }

    /// Also after a refusal, which closes the channel.
    pub async fn open_channel(&mut self) -> Result<(), StepError> {
        self.ask(AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {}))).await??;
        Ok(())
    }

    pub async fn confirming(mut self) -> Result<Self, StepError> {
        let select = confirm::AMQPMethod::Select(confirm::Select { nowait: false });
        self.ask(AMQPClass::Confirm(select)).await??;
        Ok(self)
    }

    /// Returns once a queue has the message.
    pub async fn publish(
        &mut self,
        exchange: &str,
        message: &Message,
        properties: AMQPProperties,
    ) -> Result<(), StepError> {
        let (exchange, routing_key) = (short(exchange)?, short(&message.topic)?);
        let publish = basic::Publish { exchange, routing_key, mandatory: true, immediate: false };
        let body_size = message.payload.len() as u64;
        let mut frames = vec![
            frame(AMQPClass::Basic(basic::AMQPMethod::Publish(publish))),
            AMQPFrame::Header(
                CHANNEL,
                AMQPContentHeader { class_id: BASIC_CLASS, body_size, properties },
            ),
        ];
        let pieces = message.payload.chunks(self.frame_size - FRAME_OVERHEAD);
        frames.extend(pieces.map(|piece| AMQPFrame::Body(CHANNEL, piece.into())));
        self.write(&frames).await?;
        match self.method().await?? {
            AMQPClass::Basic(basic::AMQPMethod::Ack(_)) => Ok(()),
            AMQPClass::Basic(basic::AMQPMethod::Return(_)) => {
                Err(StepError::fail(format!("no queue takes the key `{}`", message.topic)))
            }
            _ => Err(StepError::fail("the broker refused the message")),
        }
    }

    /// Passes on messages until the connection is lost.
    pub async fn listen(mut self, deliver: impl Fn(Message)) -> StepError {
        loop {
            match self.delivery().await {
                Ok(message) => deliver(message),
                Err(why) => return why,
            }
        }
    }

    async fn delivery(&mut self) -> Result<Message, StepError> {
        let AMQPClass::Basic(basic::AMQPMethod::Deliver(delivery)) = self.method().await?? else {
            return Err(StepError::fail("the broker ended the subscription"));
        };
        let AMQPFrame::Header(_, head) = self.read().await? else { return Err(not_amqp()) };
        if head.body_size > BODY_LIMIT as u64 {
            return Err(too_large("a message"));
        }
        let mut payload = Vec::new();
        while (payload.len() as u64) < head.body_size {
            let AMQPFrame::Body(_, piece) = self.read().await? else { return Err(not_amqp()) };
            payload.extend(piece);
        }
        Ok(Message {
            topic: delivery.routing_key.into(),
            headers: headers(&head.properties),
            payload,
        })
    }

    pub async fn ask(
        &mut self,
        method: AMQPClass,
    ) -> Result<Result<AMQPClass, Refusal>, StepError> {
        self.write(&[frame(method)]).await?;
        self.method().await
    }

    async fn method(&mut self) -> Result<Result<AMQPClass, Refusal>, StepError> {
        let AMQPFrame::Method(_, method) = self.read().await? else { return Err(not_amqp()) };
        let (code, text, receipt) = match method {
            AMQPClass::Connection(connection::AMQPMethod::Close(close)) => {
                let receipt = connection::AMQPMethod::CloseOk(connection::CloseOk {});
                (close.reply_code, close.reply_text, AMQPClass::Connection(receipt))
            }
            AMQPClass::Channel(channel::AMQPMethod::Close(close)) => {
                let receipt = channel::AMQPMethod::CloseOk(channel::CloseOk {});
                (close.reply_code, close.reply_text, AMQPClass::Channel(receipt))
            }
            other => return Ok(Ok(other)),
        };
        let _ = self.write(&[frame(receipt)]).await;
        Ok(Err(Refusal { code, text: text.into() }))
    }

    async fn write(&mut self, frames: &[AMQPFrame]) -> Result<(), StepError> {
        let mut bytes = Vec::new();
        for frame in frames {
            let written = gen_frame(frame)(Vec::new().into())
                .map_err(|error| StepError::error(format!("cannot encode the message: {error}")))?;
            bytes.extend(written.write);
        }
        self.last_sent = Instant::now();
        self.stream.write_all(&bytes).await.map_err(lost)?;
        self.stream.flush().await.map_err(lost)
    }

    /// Sends heartbeats while it waits, and passes over the broker's.
    async fn read(&mut self) -> Result<AMQPFrame, StepError> {
        loop {
            if self.last_sent.elapsed() >= MAX_IDLE {
                self.write(&[AMQPFrame::Heartbeat]).await?;
            }
            match frame_len(&self.unread[..]) {
                Ok(length) if length > MAX_FRAME_BYTES.into() => return Err(not_amqp()),
                Ok(length) if length <= self.unread.len() as u64 => {
                    let bytes = self.unread.split_to(length as usize);
                    match parse_frame(&bytes[..]).map_err(|_| not_amqp())?.1 {
                        AMQPFrame::Heartbeat => continue,
                        frame => return Ok(frame),
                    }
                }
                _ => self.unread.reserve(4096),
            }
            let read = self.stream.read_buf(&mut self.unread);
            if let Ok(read) = timeout_at(self.last_sent + MAX_IDLE, read).await
                && read.map_err(lost)? == 0
            {
                return Err(StepError::fail("the broker closed the connection"));
            }
        }
    }
}

fn frame(method: AMQPClass) -> AMQPFrame {
    AMQPFrame::Method(if matches!(method, AMQPClass::Connection(_)) { 0 } else { CHANNEL }, method)
}

/// Says goodbye if that does not block, which keeps warnings out of the broker's log.
impl Drop for Session {
    fn drop(&mut self) {
        let goodbye = connection::Close { reply_code: 200, ..Default::default() };
        let goodbye = [frame(AMQPClass::Connection(connection::AMQPMethod::Close(goodbye)))];
        let _ = futures_util::FutureExt::now_or_never(self.write(&goodbye));
    }
}
