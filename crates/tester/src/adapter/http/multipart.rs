//! Writes a `multipart/form-data` body (RFC 7578).

use std::borrow::Cow;

use insitu_model::step::{Multipart, number::write};

use super::request::Uploads;
use crate::{error::StepError, scope::Scope};

/// The body and its `Content-Type`.
pub fn encode(
    form: &Multipart,
    uploads: &Uploads,
    scope: &Scope<'_>,
) -> Result<(Vec<u8>, String), StepError> {
    let (mut parts, mut hasher) = (Vec::new(), blake3::Hasher::new());
    for (name, part) in form.iter().flat_map(|(name, all)| all.iter().map(move |it| (name, it))) {
        let (content, usual_type): (Cow<'_, [u8]>, _) = match (&part.file, &part.json, &part.text) {
            (Some(file), ..) => (uploads.get(file).into(), Some("application/octet-stream")),
            (_, Some(json), _) => {
                (write(&scope.json(json)?).into_bytes().into(), Some("application/json"))
            }
            (.., Some(text)) => (scope.text(text)?.as_bytes().to_vec().into(), None),
            _ => continue,
        };
        let mut head = format!("Content-Disposition: form-data; name=\"{}\"", quoted(name));
        let typed_name = part.filename.as_ref().map(|text| scope.text(text)).transpose()?;
        let own_name = || Some(part.file.as_ref()?.file_name()?.to_string_lossy());
        if let Some(filename) = typed_name.or_else(own_name) {
            head += &format!("; filename=\"{}\"", quoted(&filename));
        }
        if let Some(content_type) = part.content_type.as_deref().or(usual_type) {
            head += &format!("\r\nContent-Type: {content_type}");
        }
        hasher.update(&content);
        parts.push((head, content));
    }
    // No content can hold its own hash.
    let boundary = format!("insitu-{:.32}", hasher.finalize().to_hex());
    let mut body = Vec::new();
    for (head, content) in parts {
        body.extend_from_slice(format!("--{boundary}\r\n{head}\r\n\r\n").as_bytes());
        body.extend_from_slice(&content);
        body.extend_from_slice(b"\r\n");
    }
    body.extend_from_slice(format!("--{boundary}--\r\n").as_bytes());
    Ok((body, format!("multipart/form-data; boundary={boundary}")))
}

/// As browsers do it. Some servers take a backslash for an escape.
fn quoted(name: &str) -> String {
    name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A").replace('\\', "%5C")
}
