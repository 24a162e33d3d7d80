//! Turns an `http` step into a request.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method,
    header::{ACCEPT, CONTENT_TYPE, COOKIE},
};
use insitu_model::{
    Piece,
    step::{Http, Pairs, Protocol, Text, number::write, stray_path},
};
use percent_encoding::{
    AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode,
};

use crate::{
    adapter::{
        Call,
        headers::{tagged, typed, value},
    },
    context::Context,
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
pub struct Request<'a> {
    pub method: Method,
    /// With the address's base path before it, and the query after it.
    pub path: String,
    pub headers: HeaderMap,
    /// The names of headers as they were typed.
    pub spellings: Vec<&'a str>,
    pub body: Bytes,
}

/// All but what `auth` adds.
pub fn build<'a>(
    http: &'a Http,
    uploads: &Uploads,
    call: &Call<'a>,
) -> Result<Request<'a>, StepError> {
    let (target, scope) = (call.target()?, call.scope);
    let mut headers = tagged(&http.headers, call)?;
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
        None => path_of(http, call)?,
    };
    if !http.query.is_empty() {
        path.push(if path.contains('?') { '&' } else { '?' });
        path += &encode_pairs(&http.query, scope)?.replace('+', "%20");
    }
    headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
    let (body, content_type) = body(http, uploads, scope)?.unzip();
    if let Some(content_type) = content_type {
        // A typed `multipart/form-data` lacks the boundary.
        if http.multipart.is_some() || !headers.contains_key(CONTENT_TYPE) {
            headers.insert(CONTENT_TYPE, value(&CONTENT_TYPE, &content_type)?);
        }
    }
    for (name, text) in http.cookies.iter() {
        let cookie = format!("{name}={}", utf8_percent_encode(&scope.text(text)?, IN_COOKIE));
        headers.append(COOKIE, value(&COOKIE, &cookie)?);
    }
    let spellings = typed(&http.headers, call).map(|(name, _)| name.as_str()).collect();
    Ok(Request {
        method: http.method.0.clone(),
        path,
        headers,
        spellings,
        body: body.unwrap_or_default(),
    })
}

/// Its `path`, after the base path of the step's target.
pub fn path_of(http: &Http, call: &Call<'_>) -> Result<String, StepError> {
    let (target, scope, mut path) = (call.target()?, call.scope, String::new());
    for piece in http.path.pieces() {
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
    uploads: &Uploads,
    scope: &Scope<'_>,
) -> Result<Option<(Bytes, Cow<'static, str>)>, StepError> {
    Ok(Some(if let Some(json) = &http.json {
        (write(&scope.json(json)?).into(), "application/json".into())
    } else if let Some(form) = &http.form {
        (encode_pairs(form, scope)?.into(), "application/x-www-form-urlencoded".into())
    } else if let Some(form) = &http.multipart {
        let (body, content_type) = super::multipart::encode(form, uploads, scope)?;
        (body.into(), content_type.into())
    } else if let Some(text) = &http.body {
        (scope.text(text)?.into_owned().into(), "text/plain; charset=utf-8".into())
    } else if let Some(file) = &http.body_file {
        (uploads.get(file).to_vec().into(), "application/octet-stream".into())
    } else {
        return Ok(None);
    }))
}

/// The content of the files that a step sends.
#[derive(Default)]
pub struct Uploads(Vec<(PathBuf, Vec<u8>)>);

impl Uploads {
    pub async fn read(http: &Http, context: &Context) -> Result<Self, StepError> {
        let mut uploads = Self::default();
        for name in http.files() {
            let file = context.file(name);
            let content = insitu_process::unblock(move || read_upload(&file)).await?;
            uploads.0.push((name.into(), content));
        }
        Ok(uploads)
    }

    pub fn get(&self, file: &Path) -> &[u8] {
        self.0.iter().find(|(name, _)| name == file).map_or(&[], |(_, content)| content)
    }
}

fn read_upload(file: &Path) -> Result<Vec<u8>, StepError> {
    let read = std::fs::metadata(file).and_then(|found| match found.len() {
        length if length > BODY_LIMIT as u64 => {
            Err(std::io::Error::other("it is larger than 8 MiB"))
        }
        _ => std::fs::read(file),
    });
    read.map_err(|error| StepError::error(format!("cannot send {}: {error}", file.display())))
}
