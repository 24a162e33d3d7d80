//! Reduces exchanges to counts and shapes, for `observe`.

use std::time::{Duration, Instant};

use insitu_observe::{Body, Collector, CollectorTerms, Seen, Status};
use insitu_proto::v1::{
    Exchange, Exchanges, TapTerms, exchange::Ending, http_message::Kept, tap_report::Report,
};

use super::digest::{Digester, READ_FIELDS, message};

/// A busier gate is sampled. More requests would show little more.
const PER_SECOND: u32 = 1_000;
const BODY_BYTES_PER_SECOND: u32 = 2 << 20;
/// Reading bodies may take this much, and then a tenth of the time.
const FIRST_READING: Duration = Duration::from_secs(1);
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub(super) struct Observer {
    collector: Collector,
    spent: Duration,
}

impl Observer {
    pub fn new(terms: CollectorTerms) -> Self {
        Self { collector: Collector::new(terms), spent: Duration::ZERO }
    }
}

impl Digester for Observer {
    fn terms(&self) -> TapTerms {
        TapTerms {
            outline: true,
            only: Vec::new(),
            fields: READ_FIELDS.map(String::from).into(),
            exchanges_per_second: PER_SECOND,
            body_bytes_per_second: BODY_BYTES_PER_SECOND,
        }
    }

    fn add(&mut self, batch: Exchanges) -> serde_json::Result<Report> {
        let allowed = FIRST_READING + Duration::from_micros(batch.until_micros / 10);
        for exchange in batch.exchanges.iter().filter(|exchange| !exchange.held) {
            let (Some(status), began) = (status_of(exchange), Instant::now()) else { continue };
            self.collector.add(&Seen {
                method: &exchange.method,
                path: &String::from_utf8_lossy(&exchange.target),
                is_grpc: exchange.grpc,
                began_micros: exchange.began_micros,
                waited_micros: exchange.waited_micros,
                status,
                body: if self.spent < allowed { body_of(exchange) } else { Body::Unread },
            });
            self.spent += began.elapsed();
        }
        Ok(Report::Exchanges(Exchanges::default()))
    }

    fn finish(self: Box<Self>) -> serde_json::Result<Option<Report>> {
        Ok(Some(Report::DigestJson(serde_json::to_vec(&self.collector.finish())?)))
    }
}

/// Absent for a gRPC stream that has no status yet.
fn status_of(exchange: &Exchange) -> Option<Status> {
    Some(match (exchange.grpc_status(), exchange.ending(), exchange.status) {
        (Some(code), ..) => Status::grpc(code),
        (_, Ending::Failed, ..500) => Status::BROKEN_OFF,
        (_, _, 0) => Status::UNANSWERED,
        (_, Ending::Complete, 200) if exchange.grpc => Status::BROKEN_OFF,
        (_, _, 200) if exchange.grpc => return None,
        (_, _, status) => Status::http(status.try_into().ok()?),
    })
}

fn body_of(exchange: &Exchange) -> Body {
    let has_body = matches!(exchange.status, 200..=203) && exchange.method != "HEAD";
    if !has_body || exchange.grpc || exchange.ending() != Ending::Complete {
        return Body::Unread;
    }
    let reply = exchange.reply();
    if reply.kept() == Kept::Unwanted {
        return Body::NotJson;
    }
    let decoded = message(reply, reply.whole_body(), 0);
    let Some(text) = decoded.body() else { return Body::Unread };
    let text = String::from_utf8_lossy(text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text));
    // Of a stream of values, the first has the shape.
    match serde_json::Deserializer::from_str(&text).into_iter().next() {
        Some(Ok(json)) => Body::Json(json),
        _ => Body::NotJson,
    }
}
