//! A reply's body, in the forms that a step looks at.

use insitu_model::step::{Step, number};
use serde_json::Value;

use super::{
    text::{decode, readable},
    xml::Xml,
};
use crate::{
    error::StepError,
    reply::{Reply, Status},
};

/// Parsed JSON or XML takes up to 50 times the room of its text.
const MAX_VALUES: usize = 250_000;

/// Each error is what came instead, for a report.
pub struct Body<'r> {
    reply: &'r Reply,
    /// Null if the step looks at no JSON.
    pub json: Result<Value, String>,
    pub xml: Option<Result<Box<Xml>, String>>,
}

impl<'r> Body<'r> {
    pub fn read(step: &Step, reply: &'r Reply) -> Result<Self, StepError> {
        let expect = step.expect.as_deref();
        let (mut keeps_json, mut reads_xml) = (step.receive.is_some(), false);
        for capture in step.capture.values() {
            keeps_json |= capture.json.is_some();
            reads_xml |= capture.xpath.is_some();
        }
        let mut body = Self { reply, json: Ok(Value::Null), xml: None };
        if keeps_json || expect.is_some_and(|expect| !expect.json.is_empty()) {
            body.json = body.parse_json(keeps_json)?;
        }
        if reads_xml || expect.is_some_and(|expect| !expect.xpath.is_empty()) {
            let bytes =
                body.within_limit(b"<", "the XML has more than the limit of 250,000 tags")?;
            let parsed = Xml::parse(&decode(bytes, reply)?).map(Box::new);
            body.xml = Some(parsed.map_err(|error| instead(bytes, reply, error)));
        }
        Ok(body)
    }

    pub fn text(&self, is_negated: bool) -> Result<Value, StepError> {
        self.text_of(&self.reply.body, self.reply.body_cut, is_negated)
    }

    pub fn stderr(&self, is_negated: bool) -> Result<Value, StepError> {
        self.text_of(&self.reply.stderr, self.reply.stderr_cut, is_negated)
    }

    /// What has no media type may mix text with other bytes. Text that is found there is evidence,
    /// and text that is not found is none.
    fn text_of(&self, bytes: &[u8], is_cut: bool, is_negated: bool) -> Result<Value, StepError> {
        let (bytes, reply) = (whole(bytes, is_cut)?, self.reply);
        let is_typed = matches!(reply.status, Status::Http(_))
            || reply.headers.contains_key(http::header::CONTENT_TYPE);
        Ok(if is_typed || is_negated {
            decode(bytes, reply)?
        } else {
            String::from_utf8_lossy(bytes)
        }
        .into())
    }

    /// JSON is UTF-8 whatever its label says (RFC 8259), so a charset counts only if that fails.
    fn parse_json(&self, keeps_spelling: bool) -> Result<Result<Value, String>, StepError> {
        let too_many = "the JSON has more than the limit of 250,000 commas and brackets";
        let bytes = self.within_limit(b",[{", too_many)?;
        let parsed = number::read(bytes, keeps_spelling).or_else(|error| {
            let text = decode(bytes, self.reply).map_err(|_| error)?;
            number::read(text.as_bytes(), keeps_spelling)
        });
        Ok(parsed.map_err(|error| instead(bytes, self.reply, error)))
    }

    fn within_limit(&self, signs: &[u8], too_many: &str) -> Result<&'r [u8], StepError> {
        let bytes = whole(&self.reply.body, self.reply.body_cut)?;
        let count = || bytes.iter().filter(|byte| signs.contains(byte)).count();
        if bytes.len() > MAX_VALUES && count() > MAX_VALUES {
            return Err(StepError::inconc(format!("{too_many}, so it was not judged")));
        }
        Ok(bytes)
    }
}

fn whole(bytes: &[u8], is_cut: bool) -> Result<&[u8], StepError> {
    if is_cut {
        return Err(StepError::inconc(
            "the program printed more than the limit of 1 MiB, so its output was not judged",
        ));
    }
    Ok(bytes)
}

fn instead(bytes: &[u8], reply: &Reply, error: impl std::fmt::Display) -> String {
    match bytes {
        [] => "an empty body".into(),
        _ => format!("{} ({error})", Value::from(readable(bytes, reply))),
    }
}
