//! The exchanges of one recording that a test could repeat.

use std::{collections::BTreeMap, time::Duration};

use http::{HeaderValue, header::CONTENT_ENCODING};
use insitu_model::{Address, KeptReply};
use insitu_proto::v1::{self, exchange::Ending};
use serde::Serialize;

use crate::{reply::Reply, request::Request};

const MAX_EXCHANGES: usize = 20_000;
const MAX_BYTES: usize = 64 << 20;

pub struct Traffic {
    base: String,
    pub(crate) exchanges: Vec<Exchange>,
    bytes: usize,
    /// How many requests were left out, by cause.
    pub skipped: BTreeMap<Skipped, u64>,
}

pub(crate) struct Exchange {
    pub began_micros: u64,
    /// Its address and program, which several users may share.
    pub client: String,
    pub request: Request,
    pub reply: Reply,
    /// The method and the path, with ids folded.
    pub route: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum Skipped {
    #[error("came faster than the gate copies")]
    Missed,
    #[error("got no whole reply")]
    Unanswered,
    #[error("were gRPC, WebSocket or an event stream")]
    Stream,
    #[error("had more than 64 KiB or 500 values")]
    Large,
    #[error("had an upload, or a body that is no text")]
    Binary,
    #[error("may have a credential within free text, or as a number")]
    Credential,
    #[error("were outside the path of the component's address")]
    Elsewhere,
    #[error("had a method, path or query that a step cannot send")]
    Unusual,
}

impl Traffic {
    pub fn at(address: Option<&Address>) -> Self {
        let base = address.map_or("", Address::base_path).into();
        Self { base, exchanges: Vec::new(), bytes: 0, skipped: BTreeMap::new() }
    }

    /// More would take memory, and not be tried anyway.
    pub fn is_full(&self) -> bool {
        self.exchanges.len() >= MAX_EXCHANGES || self.bytes >= MAX_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.exchanges.is_empty()
    }

    pub fn add(&mut self, batch: v1::Exchanges) {
        if batch.missed > 0 {
            *self.skipped.entry(Skipped::Missed).or_default() += batch.missed;
        }
        for exchange in &batch.exchanges {
            match self.read(exchange) {
                Ok(exchange) => self.exchanges.push(exchange),
                Err(why) => *self.skipped.entry(why).or_default() += 1,
            }
        }
    }

    fn read(&mut self, exchange: &v1::Exchange) -> Result<Exchange, Skipped> {
        let (asked, answered) = (exchange.request(), exchange.reply());
        let is_events =
            answered.header("content-type").is_some_and(|it| it.starts_with(b"text/event-stream"));
        if exchange.grpc || exchange.status == 101 || is_events {
            return Err(Skipped::Stream);
        } else if exchange.ending() != Ending::Complete {
            return Err(Skipped::Unanswered);
        }
        let request = Request::read(exchange, &self.base)?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let headers: Vec<_> =
            answered.headers.iter().map(|it| (it.name.clone(), text(&it.value))).collect();
        let encoding =
            answered.header("content-encoding").and_then(|it| HeaderValue::from_bytes(it).ok());
        let encoding = encoding.into_iter().map(|it| (CONTENT_ENCODING, it)).collect();
        let decoded = insitu_tester::Message::new(encoding, answered.whole_body(), Duration::ZERO);
        let reply = KeptReply::new(
            u16::try_from(exchange.status).unwrap_or_default(),
            headers,
            decoded.body(),
        );
        self.bytes += exchange.target.len() + asked.body.len() + reply.bytes();
        self.bytes += asked.headers.iter().map(|it| it.value.len()).sum::<usize>();
        let [behind, program] =
            ["x-forwarded-for", "user-agent"].map(|it| text(asked.header(it).unwrap_or_default()));
        Ok(Exchange {
            began_micros: exchange.began_micros,
            client: format!("{} {behind} {program}", exchange.caller),
            request,
            reply: reply.into(),
            route: String::new(),
        })
    }
}
