//! A message's properties and headers, to and from text.

use amq_protocol::{
    protocol::basic::AMQPProperties,
    types::{AMQPValue, FieldTable, ShortString},
};
use insitu_model::step::{Amqp, AmqpProperty, number::as_text};
use serde_json::Value;

use crate::{adapter::message::Message, error::StepError, scope::Scope};

/// Shown among a message's headers.
pub const ROUTING_KEY: &str = "amqp-routing-key";

pub fn short(text: &str) -> Result<ShortString, StepError> {
    ShortString::try_new(text)
        .map_err(|_| StepError::error("in AMQP, a name, key or property has at most 255 bytes"))
}

pub fn properties(
    amqp: &Amqp,
    message: &Message,
    scope: &Scope<'_>,
) -> Result<AMQPProperties, StepError> {
    let mut headers = FieldTable::default();
    for (name, text) in &message.headers {
        let mut value = AMQPValue::LongString(text.as_str().into());
        // A table has each name once.
        if let Some(earlier) = headers.inner().get(name.as_str()) {
            let earlier =
                earlier.as_array().map_or(std::slice::from_ref(earlier), |it| it.as_slice());
            value = AMQPValue::FieldArray([earlier, &[value]].concat().into());
        }
        headers.insert(short(name)?, value);
    }
    let content_type = if amqp.json.is_some() { "application/json" } else { "text/plain" };
    let mut all =
        AMQPProperties::default().with_headers(headers).with_content_type(short(content_type)?);
    for (name, text) in amqp.properties.iter() {
        let text = short(&scope.text(text)?)?;
        all = match name {
            AmqpProperty::ContentType => all.with_content_type(text),
            AmqpProperty::ContentEncoding => all.with_content_encoding(text),
            AmqpProperty::CorrelationId => all.with_correlation_id(text),
            AmqpProperty::ReplyTo => all.with_reply_to(text),
            AmqpProperty::MessageId => all.with_message_id(text),
            AmqpProperty::Type => all.with_type(text),
        };
    }
    Ok(all)
}

pub fn headers(properties: &AMQPProperties) -> Vec<(String, String)> {
    let named = [
        ("content-type", properties.content_type()),
        ("amqp-content-encoding", properties.content_encoding()),
        ("amqp-correlation-id", properties.correlation_id()),
        ("amqp-reply-to", properties.reply_to()),
        ("amqp-message-id", properties.message_id()),
        ("amqp-type", properties.kind()),
    ];
    let named =
        named.into_iter().filter_map(|(name, it)| Some((name.into(), it.as_ref()?.to_string())));
    let own = properties.headers().iter().flatten();
    own.map(|(name, value)| (name.to_string(), as_text(&json(value)).into())).chain(named).collect()
}

fn json(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::LongString(text) => String::from_utf8_lossy(text.as_bytes()).into(),
        AMQPValue::ByteArray(bytes) => String::from_utf8_lossy(bytes.as_slice()).into(),
        AMQPValue::FieldArray(items) => items.into_iter().map(json).collect(),
        AMQPValue::FieldTable(table) => {
            table.into_iter().map(|(name, value)| (name.as_str(), json(value))).collect()
        }
        // Every other kind is serialized as its name with a plain value.
        other => match serde_json::to_value(other) {
            Ok(Value::Object(named)) => named.into_values().next().unwrap_or_default(),
            _ => Value::Null,
        },
    }
}
