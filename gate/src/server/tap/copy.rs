//! The copy of one exchange, while that goes on.

use std::sync::Arc;

use http::StatusCode;
use insitu_proto::v1::{
    Exchange, HttpField, HttpMessage, TapTerms, exchange::Ending, http_message::Kept,
};
use memchr::memmem;

use crate::proxy::{Fields, Frame, Framing, Peer, Request, Response};

const MAX_BODY: usize = 1 << 20;
/// What an exchange or a field takes beside its text.
const EXCHANGE_BYTES: usize = 512;
const FIELD_BYTES: usize = 64;

pub struct Copy {
    exchange: Exchange,
    terms: Arc<TapTerms>,
    /// The reply's type does not say whether it is JSON, so its first byte decides.
    is_untyped: bool,
    last_upload_micros: u64,
    /// A component may answer without reading all of the request.
    is_uploaded: bool,
    /// What it takes of the tap's room.
    pub bytes: usize,
}

impl Copy {
    pub fn new(
        request: &Request,
        peer: &Peer,
        terms: Arc<TapTerms>,
        with_body: bool,
        now: u64,
    ) -> Self {
        let (mut target, is_outline) = (&request.target[..], terms.outline);
        if is_outline {
            target = target.split(|&byte| byte == b'?').next().unwrap_or_default();
        }
        let mut copy = Self {
            exchange: Exchange {
                began_micros: now,
                method: request.method.as_str().into(),
                target: target.into(),
                grpc: request.is_grpc(),
                ..Exchange::default()
            },
            terms,
            is_untyped: false,
            last_upload_micros: now,
            is_uploaded: request.framing == Framing::EMPTY,
            bytes: EXCHANGE_BYTES + target.len(),
        };
        if !is_outline {
            copy.exchange.caller.clone_from(&peer.address_text);
            let kept = if with_body { Kept::Whole } else { Kept::None };
            copy.exchange.request = Some(copy.message(&request.fields, kept));
        }
        copy
    }

    fn fields(&mut self, fields: &Fields) -> Vec<HttpField> {
        let names = &self.terms.fields;
        let is_wanted = |name: &[u8]| {
            names.is_empty() || names.iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes()))
        };
        let wanted = fields.iter().filter(|(name, _)| is_wanted(name));
        let copies = Vec::from_iter(wanted.map(|(name, value)| HttpField {
            name: String::from_utf8_lossy(name).to_ascii_lowercase(),
            value: value.into(),
        }));
        self.bytes +=
            copies.iter().map(|it| FIELD_BYTES + it.name.len() + it.value.len()).sum::<usize>();
        copies
    }

    fn message(&mut self, headers: &Fields, kept: Kept) -> HttpMessage {
        HttpMessage { headers: self.fields(headers), kept: kept.into(), ..HttpMessage::default() }
    }

    pub fn mark_held(&mut self) {
        self.exchange.held = true;
    }

    pub fn upload(&mut self, frame: &Frame, room: usize, now: u64) {
        (self.last_upload_micros, self.is_uploaded) = (now, frame.is_last);
        if let Some(request) = self.exchange.request.take() {
            self.exchange.request = Some(self.append(request, frame, room));
        }
    }

    pub fn reply(&mut self, response: &Response, with_body: bool, now: u64) {
        self.answered(response.status, now);
        let kind = response.fields.get("content-type").unwrap_or_default();
        let is_json = memmem::find(kind, b"json").is_some();
        let is_encoded = response.fields.get("content-encoding").is_some();
        let may_be_json =
            is_json || !is_encoded || kind.is_empty() || kind.starts_with(b"text/plain");
        let is_wanted = response.status.is_success() && !self.exchange.grpc && may_be_json;
        self.is_untyped = self.terms.outline && !is_json && !is_encoded;
        let kept = match () {
            () if self.terms.outline && !is_wanted => Kept::Unwanted,
            () if with_body => Kept::Whole,
            () => Kept::None,
        };
        self.exchange.reply = Some(self.message(&response.fields, kept));
    }

    pub fn answered(&mut self, status: StatusCode, now: u64) {
        self.exchange.status = status.as_u16().into();
        self.exchange.waited_micros = now.saturating_sub(self.last_upload_micros);
    }

    pub fn download(&mut self, frame: &Frame, room: usize) {
        let Some(mut reply) = self.exchange.reply.take() else { return };
        if self.is_untyped
            && let Some(first) = frame.data.trim_ascii_start().first()
        {
            self.is_untyped = false;
            if !matches!(first, b'{' | b'[') {
                reply.set_kept(Kept::Unwanted);
            }
        }
        self.exchange.reply = Some(self.append(reply, frame, room));
    }

    fn append(&mut self, mut message: HttpMessage, frame: &Frame, room: usize) -> HttpMessage {
        if let Some(trailers) = &frame.trailers {
            message.trailers = self.fields(trailers);
        }
        if message.kept() != Kept::Whole {
            return message;
        }
        if frame.data.len() <= room.min(MAX_BODY - message.body.len()) {
            message.body.extend_from_slice(&frame.data);
            self.bytes += frame.data.len();
        } else {
            message.set_kept(Kept::None);
            self.bytes -= std::mem::take(&mut message.body).len();
        }
        message
    }

    pub fn end(mut self, ending: Ending, now: u64) -> Exchange {
        if self.exchange.status == 0 {
            self.exchange.waited_micros = now.saturating_sub(self.last_upload_micros);
        }
        self.exchange.took_micros = now.saturating_sub(self.exchange.began_micros);
        self.exchange.set_ending(ending);
        let Exchange { request, reply, .. } = &mut self.exchange;
        let cut = [(request, !self.is_uploaded), (reply, ending != Ending::Complete)];
        for message in cut.into_iter().filter(|(_, is_cut)| *is_cut).flat_map(|(it, _)| it) {
            (message.body, message.kept) = (Vec::new(), Kept::None.into());
        }
        self.exchange
    }
}
