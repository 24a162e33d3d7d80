//! Takes the value of a capture from a reply.

use insitu_model::step::{Capture, Encoding, Selected, number::as_text};
use serde_json::Value;

use super::{
    Inspection,
    body::Body,
    matcher::{Source, Subject},
    show,
    text::from_base64,
};
use crate::error::StepError;

/// What was expected, and what was there.
pub type Miss = (String, String);

fn shown(values: &[Value]) -> String {
    show(Subject { values: &values.iter().collect::<Vec<_>>(), source: Source::Query })
}

impl Inspection<'_, '_> {
    pub(super) fn capture(
        &self,
        capture: &Capture,
        body: &Body<'_>,
    ) -> Result<Result<Value, Miss>, StepError> {
        let scope = self.scope;
        let mut found = match (capture, &body.json, &body.xml) {
            (Capture { header: Some(name), .. }, ..) => self.header(name),
            (Capture { json: Some(_), .. }, Err(actual), _) => {
                return Ok(Err(("JSON".into(), actual.clone())));
            }
            (Capture { json: Some(path), .. }, Ok(json), _) => match scope.select(path, json)? {
                Selected::One(Some(Value::Array(items))) if capture.all => items.clone(),
                Selected::One(None) if capture.all => {
                    return Ok(Err(("a list".into(), shown(&[]))));
                }
                Selected::One(value) => value.into_iter().cloned().collect(),
                // Two are enough to show that it is not one.
                Selected::Many(values) => values
                    .into_iter()
                    .take(if capture.all { usize::MAX } else { 2 })
                    .cloned()
                    .collect(),
            },
            (Capture { xpath: Some(path), .. }, _, Some(xml)) => match xml.as_deref() {
                Ok(xml) => xml.select(&path.render(|name| scope.lookup(name))?)?,
                Err(actual) => return Ok(Err(("XML".into(), actual.clone()))),
            },
            _ => vec![body.text(false)?],
        };
        if let Some(pattern) = &capture.regex {
            let regex = scope.context.regex(pattern.render(|name| scope.lookup(name))?)?;
            let texts: Vec<_> = found.iter().map(as_text).collect();
            let matches = texts.iter().flat_map(|text| regex.captures_iter(text));
            let parts = matches.map(|groups| groups.get(1).unwrap_or(groups.get_match()).as_str());
            let parts: Vec<Value> =
                parts.take(if capture.all { usize::MAX } else { 1 }).map(Value::from).collect();
            if parts.is_empty() && !capture.all {
                return Ok(Err((format!("matching /{regex}/"), shown(&found))));
            }
            found = parts;
        }
        if capture.decode == Some(Encoding::Base64) {
            match found.iter().map(|it| from_base64(&as_text(it)).map(Value::from)).collect() {
                Some(decoded) => found = decoded,
                None => return Ok(Err(("text in base64".into(), shown(&found)))),
            }
        }
        Ok(match found.len() {
            _ if capture.all => Ok(found.into()),
            1 => Ok(found.swap_remove(0)),
            _ => Err(("one value".into(), shown(&found))),
        })
    }
}
