//! Reading what a tap has copied.

use crate::v1::{Exchange, HttpMessage, http_message::Kept};

static NO_MESSAGE: HttpMessage =
    HttpMessage { headers: Vec::new(), body: Vec::new(), trailers: Vec::new(), kept: 0 };

impl HttpMessage {
    /// The first header of this name, which is in lower case.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().find(|field| field.name == name).map(|field| &field.value[..])
    }

    pub fn whole_body(&self) -> Option<&[u8]> {
        (self.kept() == Kept::Whole).then_some(&self.body)
    }
}

impl Exchange {
    pub fn request(&self) -> &HttpMessage {
        self.request.as_ref().unwrap_or(&NO_MESSAGE)
    }

    /// Empty if there was none.
    pub fn reply(&self) -> &HttpMessage {
        self.reply.as_ref().unwrap_or(&NO_MESSAGE)
    }

    /// From the trailers, or from the head of a reply that has no body.
    pub fn grpc_status(&self) -> Option<u8> {
        let mut fields = self.reply().trailers.iter().chain(&self.reply().headers);
        let field = fields.find(|field| self.grpc && field.name == "grpc-status")?;
        str::from_utf8(&field.value).ok()?.parse().ok()
    }

    pub fn ended_micros(&self) -> u64 {
        self.began_micros.saturating_add(self.took_micros)
    }
}
