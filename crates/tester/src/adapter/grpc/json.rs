//! Messages to and from JSON.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use insitu_model::step::number::rounded;
use prost::Message;
use prost_reflect::{
    DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor, SerializeOptions,
    prost_types::Any,
};
use serde_json::{Value, json};

use super::channel::Answer;
use crate::{
    error::StepError,
    reply::{BODY_LIMIT, too_large},
};

/// Fields keep their names and their zero values, so that a JSONPath finds what the `.proto` shows.
const AS_JSON: SerializeOptions = SerializeOptions::new()
    .use_proto_field_name(true)
    .skip_default_fields(false)
    .stringify_64_bit_integers(false);

pub enum JsonError {
    /// An `Any` holds a message of this type, which no file so far defines.
    UnknownType(String),
    Other(StepError),
}

impl JsonError {
    /// `prost-reflect` names a missing type only in the text of its error.
    fn new(what: &str, kind: &MessageDescriptor, error: impl std::fmt::Display) -> Self {
        let error = error.to_string();
        match error.strip_prefix("message '").and_then(|rest| rest.split_once("' not found")) {
            Some((name, _)) => Self::UnknownType(name.into()),
            None => Self::Other(StepError::error(format!(
                "{what} is not a {}: {error}",
                kind.full_name()
            ))),
        }
    }
}

/// For a method that takes a stream, a list stands for its messages.
pub fn encode(json: &Value, method: &MethodDescriptor) -> Result<Vec<Vec<u8>>, JsonError> {
    let (json, kind) = (rounded(json), method.input());
    let list = json.as_array().filter(|_| method.is_client_streaming());
    let messages = list.map_or(std::slice::from_ref(&*json), Vec::as_slice).iter().map(|json| {
        let message = DynamicMessage::deserialize(kind.clone(), json);
        Ok(message.map_err(|error| JsonError::new("`json`", &kind, error))?.encode_to_vec())
    });
    messages.collect()
}

/// A stream's messages make a list.
pub fn decode(messages: &[Bytes], method: &MethodDescriptor) -> Result<Bytes, JsonError> {
    let mut json = Vec::new();
    for (index, bytes) in messages.iter().enumerate() {
        json.extend((index > 0).then_some(b','));
        write(bytes.clone(), method.output(), &mut json)?;
        if json.len() > BODY_LIMIT {
            return Err(JsonError::Other(too_large("the reply as JSON")));
        }
    }
    Ok(if method.is_server_streaming() { [b"[", &json[..], b"]"].concat() } else { json }.into())
}

fn write(bytes: Bytes, kind: MessageDescriptor, json: &mut Vec<u8>) -> Result<(), JsonError> {
    let garbled = |error: &dyn std::fmt::Display| JsonError::new("the reply", &kind, error);
    let message = DynamicMessage::decode(kind.clone(), bytes).map_err(|error| garbled(&error))?;
    let mut writer = serde_json::Serializer::new(json);
    message.serialize_with_options(&mut writer, &AS_JSON).map_err(|error| garbled(&error))
}

/// Of `google.rpc.Status`.
#[derive(Clone, PartialEq, Message)]
struct ErrorDetails {
    #[prost(message, repeated, tag = "3")]
    details: Vec<Any>,
}

pub fn details(answer: &Answer) -> Vec<Any> {
    ErrorDetails::decode(answer.details.clone()).unwrap_or_default().details
}

/// A detail of a type that is not in `pool` is shown in base64.
pub fn of_error(answer: &Answer, pool: &DescriptorPool) -> Bytes {
    let details = details(answer).into_iter().map(|detail| {
        let (kind, mut text) = (pool.get_message_by_name("google.protobuf.Any"), Vec::new());
        let written = kind.and_then(|it| write(detail.encode_to_vec().into(), it, &mut text).ok());
        written.and_then(|()| serde_json::from_slice::<Value>(&text).ok()).unwrap_or_else(
            || json!({ "@type": detail.type_url, "value": BASE64_STANDARD.encode(&detail.value) }),
        )
    });
    let (code, details) = (answer.code as i32, details.collect::<Vec<_>>());
    json!({ "code": code, "message": answer.explanation, "details": details }).to_string().into()
}
