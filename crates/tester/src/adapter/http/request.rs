//! Turns an `http` step into a request.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, COOKIE},
};
use insitu_model::{
    Address, Piece, Template,
    step::{Auth, Http, Pairs, Text, stray_path},
};
use percent_encoding::{
    AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode,
};

use crate::{
    adapter::{
        Call,
        headers::{tagged, value},
    },
    error::StepError,
    reply::BODY_LIMIT,
    scope::Scope,
};

/// Escaped in variable values: every character that has a meaning in a URL.
const IN_DATA: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Escaped in the author's own text: characters that are illegal in a URL.
const IN_TEXT: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'<')
    .add(b'>')
    .add(b'`')
    .add(b'^')
    .add(b'|')
    .add(b'{')
    .add(b'}');
const IN_COOKIE: &AsciiSet = &CONTROLS.add(b' ').add(b';').add(b',').add(b'\\');

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    /// With the address's base path before it, and the query after it.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// `upload` is the content of the step's `body_file`.
pub fn build(http: &Http, upload: Bytes, call: &Call<'_>) -> Result<Request, StepError> {
    let (target, scope) = (call.target()?, call.scope);
    let mut headers = tagged(&http.headers, scope)?;
    let mut path = match &http.link {
        Some(link) => {
            let reference = scope.text(link)?;
            if reference.trim().is_empty() || reference == "null" {
                return Err(StepError::fail(format!("there is no link in {link}")));
            }
            let root = format!("{}/", target.base_path());
            let from = scope.source_of(link).unwrap_or(&root);
            let path = super::link::resolve("the link", &reference, from, &headers, call)?;
            utf8_percent_encode(&path, IN_TEXT).to_string()
        }
        None => path(&http.path, target, scope)?,
    };
    if !http.query.is_empty() {
        path.push(if path.contains('?') { '&' } else { '?' });
        path += &encode_pairs(&http.query, scope)?.replace('+', "%20");
    }
    headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
    let (body, content_type) = body(http, upload, scope)?;
    if let Some(content_type) = content_type {
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(content_type));
    }
    if let Some(auth) = &http.auth {
        headers.insert(AUTHORIZATION, value(&AUTHORIZATION, &credentials(auth, scope)?)?);
    }
    for (name, text) in http.cookies.iter() {
        let cookie = format!("{name}={}", utf8_percent_encode(&scope.text(text)?, IN_COOKIE));
        headers.append(COOKIE, value(&COOKIE, &cookie)?);
    }
    Ok(Request { method: http.method.0.clone(), path, headers, body })
}

fn path(template: &Template, target: &Address, scope: &Scope<'_>) -> Result<String, StepError> {
    let mut path = String::new();
    for piece in template.pieces() {
        match piece {
            Piece::Text(text) => path.extend(utf8_percent_encode(text, IN_TEXT)),
            Piece::Data(data) => path.extend(utf8_percent_encode(data, IN_DATA)),
            Piece::Variable(name) => {
                path.extend(utf8_percent_encode(&scope.lookup(name)?, IN_DATA))
            }
        }
    }
    let base = target.base_path();
    if let Some(why) = stray_path(&path).or_else(|| escapes_base_path(&path, base)) {
        return Err(StepError::fail(format!(
            "the path {path} was not sent, as it could leave the component: {why}"
        )));
    }
    let is_joined =
        path.starts_with('/') || (!base.is_empty() && (path.is_empty() || path.starts_with('?')));
    Ok([base, if is_joined { "" } else { "/" }, &path].concat())
}

/// Proxies such as nginx decode `..%2F` before they route. Above a base path lie other components.
pub fn escapes_base_path(path: &str, base: &str) -> Option<&'static str> {
    let decoded = percent_decode_str(path.split('?').next().filter(|_| !base.is_empty())?);
    let decoded = decoded.decode_utf8_lossy();
    decoded.split(['/', '\\']).any(|segment| segment == "..").then_some("it hides a `..` segment")
}

fn encode_pairs(pairs: &Pairs<String, Text>, scope: &Scope<'_>) -> Result<String, StepError> {
    let mut encoded = form_urlencoded::Serializer::new(String::new());
    for (name, values) in pairs.iter() {
        for text in values.items() {
            encoded.append_pair(name, &scope.text(text)?);
        }
    }
    Ok(encoded.finish())
}

fn body(
    http: &Http,
    upload: Bytes,
    scope: &Scope<'_>,
) -> Result<(Bytes, Option<&'static str>), StepError> {
    Ok(if let Some(json) = &http.json {
        (scope.json(json)?.to_string().into(), Some("application/json"))
    } else if let Some(form) = &http.form {
        (encode_pairs(form, scope)?.into(), Some("application/x-www-form-urlencoded"))
    } else if let Some(text) = &http.body {
        (scope.text(text)?.into_owned().into(), Some("text/plain; charset=utf-8"))
    } else if http.body_file.is_some() {
        (upload, Some("application/octet-stream"))
    } else {
        (Bytes::new(), None)
    })
}

pub fn read_upload(file: &std::path::Path) -> Result<Bytes, StepError> {
    let read = std::fs::metadata(file).and_then(|found| match found.len() {
        length if length > BODY_LIMIT as u64 => {
            Err(std::io::Error::other("it is larger than 8 MiB"))
        }
        _ => std::fs::read(file),
    });
    read.map(Bytes::from)
        .map_err(|error| StepError::error(format!("cannot send {}: {error}", file.display())))
}

fn credentials(auth: &Auth, scope: &Scope<'_>) -> Result<String, StepError> {
    Ok(match auth {
        Auth::Bearer(token) => format!("Bearer {}", scope.text(token)?),
        Auth::Basic { user, password } => {
            let user = scope.text_without(user, &[':'], "a user's name")?;
            format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{}", scope.text(password)?)))
        }
    })
}
