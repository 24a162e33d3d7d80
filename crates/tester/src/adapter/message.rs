//! What all brokers' messages have in common: their content, their tag, and which of them a test sees.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use http::{HeaderMap, HeaderName, HeaderValue};
use insitu_model::{
    Piece, Template,
    step::{Content, number::write},
    tag,
};

use super::headers::TAG;
use crate::{error::StepError, reply::Reply, scope::Scope};

/// The header by which every part of a test knows the test's own messages.
const FINGERPRINT: &str = "insitu-sent";

pub struct Message {
    pub topic: String,
    pub headers: Vec<(String, String)>,
    pub payload: Vec<u8>,
}

/// A value fills one level of a topic, unless it is the whole topic. The first of `signs` separates
/// levels, and the others have a meaning of their own.
pub fn topic(template: &Template, signs: &[char], scope: &Scope<'_>) -> Result<String, StepError> {
    let is_whole = matches!(template.pieces(), [Piece::Variable(_) | Piece::Data(_)]);
    scope.text_without(template, signs.get(is_whole.into()..).unwrap_or_default(), "a topic")
}

pub fn payload(content: Content<'_>, scope: &Scope<'_>) -> Result<String, StepError> {
    Ok(match (content.json, content.body) {
        (Some(json), _) => write(&scope.json(json)?),
        (None, Some(text)) => scope.text(text)?.into(),
        (None, None) => String::new(),
    })
}

/// A component may copy all headers into its answer, but not with the same topic and payload.
fn fingerprint(topic: &str, payload: &[u8]) -> String {
    format!("{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one((topic, payload)))
}

impl Message {
    pub fn tagged(
        topic: String,
        content: Content<'_>,
        scope: &Scope<'_>,
    ) -> Result<Self, StepError> {
        let payload = payload(content, scope)?.into_bytes();
        let mut headers = vec![(TAG.to_owned(), scope.context.job.token.clone())];
        let own = content.headers.into_iter().flat_map(|headers| headers.iter());
        for (name, values) in own.filter(|(name, _)| !name.eq_ignore_ascii_case(TAG)) {
            for text in values.items() {
                headers.push((name.clone(), scope.text(text)?.into()));
            }
        }
        headers.push((FINGERPRINT.into(), fingerprint(&topic, &payload)));
        Ok(Self { topic, headers, payload })
    }

    /// Adds the tag as OpenTelemetry carries it, in place of the step's own headers of these names.
    pub fn traced(mut self, token: &str) -> Self {
        let mut baggage = format!("{TAG}={token}");
        let own = self.headers.extract_if(.., |(name, _)| name.eq_ignore_ascii_case("baggage"));
        own.for_each(|(_, members)| super::headers::add_baggage(&members, &mut baggage));
        self.headers.push(("baggage".into(), baggage));
        if let Some(trace_parent) = tag::trace_parent(token, None) {
            self.headers.retain(|(name, _)| !name.eq_ignore_ascii_case(tag::TRACE_PARENT));
            self.headers.push((tag::TRACE_PARENT.into(), trace_parent));
        }
        self
    }

    pub fn show(&self) -> String {
        String::from_utf8_lossy(&self.payload).into()
    }

    /// Not if it is another test's, nor if it is this test's own and only a wildcard matched it.
    pub fn is_for(&self, filter: &str, token: &str) -> bool {
        let is_foreign = |(name, value): &(String, String)| {
            (name.eq_ignore_ascii_case(TAG) || name.eq_ignore_ascii_case(tag::TEST))
                && value != token
        };
        let is_own = |(name, value): &(String, String)| {
            name == FINGERPRINT && *value == fingerprint(&self.topic, &self.payload)
        };
        !self.headers.iter().any(is_foreign)
            && (self.topic == filter || !self.headers.iter().any(is_own))
    }

    /// The topic is shown as the header `topic_header`.
    pub fn into_reply(self, topic_header: &str) -> Reply {
        let Self { topic, mut headers, payload } = self;
        headers.retain(|(name, _)| !name.eq_ignore_ascii_case(topic_header));
        headers.push((topic_header.into(), topic));
        received(headers, payload)
    }
}

pub fn received(pairs: Vec<(String, String)>, payload: Vec<u8>) -> Reply {
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            let _ = headers.try_append(name, value);
        }
    }
    Reply { headers, body: payload.into(), is_evidence: true, ..Reply::default() }
}
