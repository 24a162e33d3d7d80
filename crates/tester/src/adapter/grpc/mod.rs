//! The `grpc` step: JSON in and out.

mod channel;
mod schema;

use std::{collections::HashMap, path::PathBuf, sync::Mutex};

use bytes::Bytes;
use http::HeaderMap;
use insitu_model::{Address, Mismatch, step::Grpc};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MethodDescriptor, SerializeOptions};
use serde_json::{Value, json};
use tokio::time::Instant;
use tonic::Code;

use self::channel::Channel;
use super::{Adapter, Call, Sent, headers::tagged};
use crate::{
    error::StepError,
    lock,
    reply::{BODY_LIMIT, Reply, Status, show_headers, too_large},
};

/// Fields keep their names and their zero values, so that a JSONPath finds what the `.proto` shows.
const AS_JSON: SerializeOptions = SerializeOptions::new()
    .use_proto_field_name(true)
    .skip_default_fields(false)
    .stringify_64_bit_integers(false);

#[derive(Default)]
pub struct GrpcAdapter {
    channels: Mutex<HashMap<Address, Channel>>,
    schemas: Mutex<HashMap<Origin, DescriptorPool>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Origin {
    Health,
    Files(Vec<PathBuf>),
    Reflection(Address, String),
}

impl Adapter for GrpcAdapter {
    type Action = Grpc;

    async fn exchange(&self, grpc: &Grpc, call: &Call<'_>) -> Result<Reply, StepError> {
        call.in_time(self.call(grpc, call)).await
    }

    fn describe(&self, grpc: &Grpc, call: &Call<'_>) -> Result<Sent, StepError> {
        Ok(Sent {
            summary: format!("grpc {} at {}", grpc.method, call.target()?),
            detail: format!(
                "{}{}",
                show_headers(&tagged(&grpc.headers, call.scope)?),
                request(grpc, call)?
            ),
        })
    }
}

impl GrpcAdapter {
    async fn call(&self, grpc: &Grpc, call: &Call<'_>) -> Result<Reply, StepError> {
        let metadata = tagged(&grpc.headers, call.scope)?;
        let method = self.method(grpc, &metadata, call).await?;
        let message =
            DynamicMessage::deserialize(method.input(), request(grpc, call)?).map_err(|error| {
                StepError::error(format!("`json` is not a {}: {error}", method.input().full_name()))
            })?;
        let name = format!("{}/{}", method.parent_service().full_name(), method.name());
        let enough =
            grpc.messages.filter(|_| method.is_server_streaming()).map(|count| count as usize);

        let started = Instant::now();
        let channel = self.channel(call).await?;
        call.sending();
        let answer = channel.call(&name, metadata, message.encode_to_vec(), enough).await?;
        let elapsed = started.elapsed();

        let body = as_json(&answer.messages, &method)?;
        let mut faults = Vec::new();
        let due = if method.is_server_streaming() { enough } else { Some(1) };
        if let Some(due) =
            due.filter(|due| answer.code == Code::Ok && *due != answer.messages.len())
        {
            let (expected, actual) = (due.to_string(), answer.messages.len().to_string());
            faults.push(Mismatch { subject: "messages".into(), expected, actual });
        } else if grpc.is_health_check() && answer.code == Code::Ok {
            faults.extend(unhealthy(&body, call));
        }
        let status = Status::Grpc(answer.code, answer.explanation);
        Ok(Reply { status, headers: answer.metadata, body, elapsed, faults, ..Reply::default() })
    }

    async fn channel(&self, call: &Call<'_>) -> Result<Channel, StepError> {
        let target = call.target()?;
        if let Some(open) = lock(&self.channels).get(target).filter(|channel| channel.is_open()) {
            return Ok(open.clone());
        }
        let channel = Channel::open(target, call.scope.context).await?;
        lock(&self.channels).insert(target.clone(), channel.clone());
        Ok(channel)
    }

    async fn method(
        &self,
        grpc: &Grpc,
        metadata: &HeaderMap,
        call: &Call<'_>,
    ) -> Result<MethodDescriptor, StepError> {
        let (service, method) = grpc.target().unwrap_or_default();
        let origin = match grpc.proto.as_slice() {
            _ if grpc.is_health_check() => Origin::Health,
            [] => Origin::Reflection(call.target()?.clone(), service.into()),
            files => Origin::Files(files.into()),
        };
        let known = lock(&self.schemas).get(&origin).cloned();
        let pool = match (known, &origin) {
            (Some(pool), _) => pool,
            (None, Origin::Health) => schema::health()?,
            (None, Origin::Files(files)) => schema::compile(files, call.scope.context).await?,
            (None, Origin::Reflection(..)) => {
                schema::reflect(service, &self.channel(call).await?, metadata).await?
            }
        };
        let found = pool
            .get_service_by_name(service)
            .and_then(|service| service.methods().find(|own| own.name() == method));
        let missing = match origin {
            Origin::Reflection(..) => || StepError::fail("the server has no such method"),
            _ => || StepError::error("the .proto files have no such method"),
        };
        lock(&self.schemas).insert(origin, pool);
        found.ok_or_else(missing)
    }
}

fn request(grpc: &Grpc, call: &Call<'_>) -> Result<Value, StepError> {
    grpc.json.as_ref().map_or_else(|| Ok(json!({})), |json| call.scope.json(json))
}

/// A stream's messages make a list.
fn as_json(messages: &[Bytes], method: &MethodDescriptor) -> Result<Bytes, StepError> {
    let garbled = |error: &dyn std::fmt::Display| {
        StepError::fail(format!("the reply is not a {}: {error}", method.output().full_name()))
    };
    let mut json = Vec::new();
    for (index, bytes) in messages.iter().enumerate() {
        json.extend((index > 0).then_some(b','));
        let message = DynamicMessage::decode(method.output(), bytes.clone())
            .map_err(|error| garbled(&error))?;
        let mut writer = serde_json::Serializer::new(&mut json);
        message.serialize_with_options(&mut writer, &AS_JSON).map_err(|error| garbled(&error))?;
        if json.len() > BODY_LIMIT {
            return Err(too_large("the reply as JSON"));
        }
    }
    Ok(if method.is_server_streaming() { [b"[", &json[..], b"]"].concat() } else { json }.into())
}

/// A health check needs SERVING, unless the step says what it expects of the message.
fn unhealthy(body: &[u8], call: &Call<'_>) -> Option<Mismatch> {
    let mut steps = std::iter::once(call.step).chain(&call.step.alt);
    if steps.any(|step| step.expect.as_ref().is_some_and(|expect| !expect.json.is_empty())) {
        return None;
    }
    let message: Value = serde_json::from_slice(body).unwrap_or_default();
    let actual = message.get("status").and_then(Value::as_str).unwrap_or("UNKNOWN");
    (actual != "SERVING").then(|| Mismatch {
        subject: "health".into(),
        expected: "SERVING".into(),
        actual: actual.into(),
    })
}
