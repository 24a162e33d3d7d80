//! What an agent makes of a tap's exchanges before anything leaves the node.

use std::time::Duration;

use http::{HeaderName, HeaderValue};
use insitu_proto::v1::{Exchanges, HttpMessage, TapTerms, tap_report::Report};
use insitu_tester::Message;

/// Those by which a status or a JSON body is read.
pub(super) const READ_FIELDS: [&str; 2] = ["content-encoding", "grpc-status"];

pub(super) fn whole_terms() -> TapTerms {
    TapTerms { exchanges_per_second: 2_000, body_bytes_per_second: 8 << 20, ..TapTerms::default() }
}

pub(super) trait Digester: Send {
    fn terms(&self) -> TapTerms;

    /// Each batch gets a report, by which the coordinator sees that the tap is alive.
    fn add(&mut self, batch: Exchanges) -> serde_json::Result<Report>;

    fn finish(self: Box<Self>) -> serde_json::Result<Option<Report>> {
        Ok(None)
    }
}

/// Passes the exchanges on as they are.
pub(super) struct Recorder;

impl Digester for Recorder {
    fn terms(&self) -> TapTerms {
        whole_terms()
    }

    fn add(&mut self, batch: Exchanges) -> serde_json::Result<Report> {
        Ok(Report::Exchanges(batch))
    }
}

/// Trailers count as headers, as gRPC's metadata does for a step.
pub(super) fn message(copy: &HttpMessage, body: Option<&[u8]>, micros: u64) -> Message {
    let fields = copy.headers.iter().chain(&copy.trailers);
    let mut headers = http::HeaderMap::new();
    for field in fields {
        if let (Ok(name), Ok(value)) =
            (HeaderName::try_from(&field.name), HeaderValue::from_bytes(&field.value))
        {
            let _ = headers.try_append(name, value);
        }
    }
    Message::new(headers, body, Duration::from_micros(micros))
}
