//! Watches a worker's connections to its queue's copy, to see when it is waiting for messages and
//! when it takes one.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use insitu_model::Address;
use memchr::memmem;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::watch,
    time::timeout,
};
use tokio_util::io::{InspectReader, InspectWriter};

/// A queue that delivers nothing for this long has nothing to deliver.
const EMPTY_AFTER: Duration = Duration::from_millis(100);
/// A worker on Redis may subscribe to its own affairs some time before it asks for jobs.
const ONLY_SUBSCRIBES_AFTER: Duration = Duration::from_secs(1);
/// In the names of the channels and queues on which Celery's workers talk to each other.
const CELERY_CONTROL: [&str; 2] = [".pidbox", "celeryev"];
/// The Redis commands that take from a list, a sorted set or a stream.
const TAKING: [&str; 17] = [
    "BLMOVE",
    "BLMPOP",
    "BLPOP",
    "BRPOP",
    "BRPOPLPUSH",
    "BZMPOP",
    "BZPOPMAX",
    "BZPOPMIN",
    "LMOVE",
    "LMPOP",
    "LPOP",
    "RPOP",
    "RPOPLPUSH",
    "XREAD",
    "XREADGROUP",
    "ZPOPMAX",
    "ZPOPMIN",
];
/// AMQP's class `basic`, and then its methods `consume` and `get`, or `deliver` and `get-ok`.
const AMQP_ASKS: [[u8; 4]; 2] = [[0, 60, 0, 20], [0, 60, 0, 70]];
const AMQP_DELIVERS: [[u8; 4]; 2] = [[0, 60, 0, 60], [0, 60, 0, 71]];

#[derive(Clone, Copy)]
enum Protocol {
    Redis,
    Nats,
    Amqp,
    /// Only a message that has the test's token in it can be told.
    Other,
}

pub(crate) struct Deliveries {
    protocol: Protocol,
    token: String,
    /// Whether the worker wants a message. Each delivery counts as a change.
    is_waiting: watch::Sender<bool>,
    /// A worker that takes from lists also subscribes, as to its own heartbeats.
    takes_from_lists: AtomicBool,
    count: AtomicU64,
}

impl Deliveries {
    pub fn new(queue: &Address, token: &str) -> Self {
        let protocol = match queue.scheme() {
            "redis" | "rediss" => Protocol::Redis,
            "nats" => Protocol::Nats,
            "amqp" | "amqps" => Protocol::Amqp,
            _ => Protocol::Other,
        };
        let (is_waiting, takes_from_lists, count) = Default::default();
        Self { protocol, token: token.into(), is_waiting, takes_from_lists, count }
    }

    /// Completes once the worker has asked for messages and the queue has none left. A message from
    /// the live backlog would else count as one of the test's.
    pub async fn awaited(&self) {
        let mut is_waiting = self.is_waiting.subscribe();
        while is_waiting.wait_for(|it| *it).await.is_ok() {
            let only_subscribes =
                matches!(self.protocol, Protocol::Redis) && !self.takes_from_lists.load(Relaxed);
            let quiet = if only_subscribes { ONLY_SUBSCRIBES_AFTER } else { EMPTY_AFTER };
            if timeout(quiet, is_waiting.changed()).await.is_err() {
                return;
            }
        }
    }

    /// The count since the last call.
    pub fn take_count(&self) -> u64 {
        self.count.swap(0, Relaxed)
    }

    pub fn watch<C: AsyncRead + AsyncWrite + Unpin>(
        self: &Arc<Self>,
        worker: C,
    ) -> impl AsyncRead + AsyncWrite + Unpin + use<C> {
        let is_taking = Arc::new(AtomicBool::new(false));
        let (this, was_taking) = (self.clone(), is_taking.clone());
        let worker =
            InspectReader::new(worker, move |sent: &[u8]| this.note_sent(sent, &is_taking));
        let this = self.clone();
        InspectWriter::new(worker, move |received: &[u8]| {
            if this.is_delivery(received, was_taking.load(Relaxed)) {
                this.count.fetch_add(1, Relaxed);
                // A subscription stands, but a list is asked again for each message.
                let must_ask = this.takes_from_lists.load(Relaxed);
                this.is_waiting.send_replace(!must_ask);
            }
        })
    }

    fn note_sent(&self, sent: &[u8], is_taking: &AtomicBool) {
        let has_line = |words: &[&str]| {
            lines(sent)
                .any(|line| words.iter().any(|word| line.eq_ignore_ascii_case(word.as_bytes())))
        };
        let asks = match self.protocol {
            _ if sent.is_empty() => false,
            _ if is_control(sent) => {
                is_taking.store(false, Relaxed);
                false
            }
            Protocol::Redis => {
                is_taking.store(has_line(&TAKING), Relaxed);
                let has_taken = self.takes_from_lists.fetch_or(is_taking.load(Relaxed), Relaxed);
                is_taking.load(Relaxed)
                    || !has_taken && has_line(&["SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE"])
            }
            Protocol::Nats => lines(sent).any(|line| line.starts_with(b"SUB ")),
            Protocol::Amqp => AMQP_ASKS.iter().any(|method| has(sent, method)),
            Protocol::Other => true,
        };
        self.is_waiting.send_if_modified(|is_waiting| asks && !std::mem::replace(is_waiting, true));
    }

    fn is_delivery(&self, received: &[u8], is_taking: bool) -> bool {
        has(received, self.token.as_bytes())
            || match self.protocol {
                _ if is_control(received) => false,
                // A wait that has timed out is answered with nil, which has no string in it.
                Protocol::Redis if is_taking => {
                    lines(received).any(|line| matches!(line, [b'$', b'0'..=b'9', ..]))
                }
                Protocol::Redis => {
                    !self.takes_from_lists.load(Relaxed)
                        && lines(received)
                            .any(|line| matches!(line, b"message" | b"pmessage" | b"smessage"))
                }
                // JetStream sends its heartbeats and timeouts as messages with a status.
                Protocol::Nats => {
                    lines(received).any(|line| line.starts_with(b"MSG ") || line == b"NATS/1.0")
                }
                Protocol::Amqp => AMQP_DELIVERS.iter().any(|method| has(received, method)),
                Protocol::Other => false,
            }
    }
}

fn is_control(bytes: &[u8]) -> bool {
    CELERY_CONTROL.iter().any(|name| has(bytes, name.as_bytes()))
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end)
}

fn has(bytes: &[u8], part: &[u8]) -> bool {
    memmem::find(bytes, part).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn celery_is_waiting_only_once_it_asks_for_jobs() {
        let deliveries = Deliveries::new(&"redis://queue".parse().unwrap(), "token");
        let is_taking = AtomicBool::new(false);
        let send = |command: &str| {
            deliveries.note_sent(command.replace(' ', "\r\n").as_bytes(), &is_taking);
            *deliveries.is_waiting.borrow()
        };
        assert!(!send("PSUBSCRIBE /0.celeryev/worker.*"));
        assert!(!send("BRPOP 7f3a.reply.celery.pidbox 1"));
        assert!(!deliveries.is_delivery(b"*2\r\n$24\r\n7f3a.reply.celery.pidbox", true));
        assert!(send("BRPOP celery 1"));
        assert!(deliveries.is_delivery(b"*2\r\n$6\r\ncelery\r\n$3\r\njob", true));
    }
}
