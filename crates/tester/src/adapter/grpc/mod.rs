//! The `grpc` step: JSON in and out.

mod channel;
mod editions;
mod json;
mod reflection;
mod schema;

use std::{collections::HashMap, path::PathBuf, sync::Mutex};

use bytes::Bytes;
use http::HeaderMap;
use insitu_model::{
    Address, Mismatch,
    step::{Grpc, number::write},
};
use prost_reflect::{DescriptorPool, MethodDescriptor};
use serde_json::{Value, json};
use tokio::time::Instant;
use tonic::Code;

use self::{
    channel::{Answer, Channel},
    json::JsonError,
    reflection::Reflection,
};
use super::{
    Adapter, Call, Peer, Sent,
    auth::{self, auth_for, authorize},
    headers::tagged,
};
use crate::{
    error::StepError,
    lock,
    reply::{Reply, Status, show_headers},
};

/// How many types that `Any` fields name are looked up for one message.
const MAX_LOOKUPS: usize = 100;

#[derive(Default)]
pub struct GrpcAdapter {
    channels: Mutex<HashMap<Peer, Channel>>,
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
        let mut metadata = tagged(&grpc.headers, call)?;
        if let Some(auth) = auth_for(grpc.auth.as_deref(), &metadata, call) {
            Box::pin(authorize(auth, &mut metadata, call)).await?;
        }
        call.in_time(Exchange { adapter: self, grpc, metadata, call }.run()).await
    }

    fn describe(&self, grpc: &Grpc, call: &Call<'_>) -> Result<Sent, StepError> {
        let metadata = tagged(&grpc.headers, call)?;
        let auth = auth::shown(auth_for(grpc.auth.as_deref(), &metadata, call));
        Ok(Sent {
            summary: format!("grpc {} at {}", grpc.method, call.target()?),
            detail: format!("{}{auth}{}", show_headers(&metadata), write(&request(grpc, call)?)),
        })
    }

    async fn prepare(&self, grpc: &Grpc, call: &Call<'_>) {
        auth::prepare(grpc.auth.as_deref(), call).await;
    }
}

struct Exchange<'a> {
    adapter: &'a GrpcAdapter,
    grpc: &'a Grpc,
    metadata: HeaderMap,
    call: &'a Call<'a>,
}

impl Exchange<'_> {
    async fn run(&self) -> Result<Reply, StepError> {
        let Self { grpc, call, .. } = *self;
        let (request, mut method) = (request(grpc, call)?, self.method().await?);
        let messages = self.convert(&mut method, |method| json::encode(&request, method)).await?;
        let name = format!("{}/{}", method.parent_service().full_name(), method.name());
        let enough =
            grpc.messages.filter(|_| method.is_server_streaming()).map(|count| count as usize);

        let started = Instant::now();
        let channel = self.channel().await?;
        call.sending();
        let answer = channel.call(&name, self.metadata.clone(), messages, enough).await?;
        let elapsed = started.elapsed();

        let body = if answer.code == Code::Ok || method.is_server_streaming() {
            self.convert(&mut method, |method| json::decode(&answer.messages, method)).await?
        } else {
            Box::pin(self.error_body(&answer)).await?
        };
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

    async fn channel(&self) -> Result<Channel, StepError> {
        let channels = &self.adapter.channels;
        let key = self.call.peer()?;
        if let Some(open) = lock(channels).get(&key).filter(|channel| channel.is_open()) {
            return Ok(open.clone());
        }
        let channel = Box::pin(Channel::open(self.call)).await?;
        lock(channels).insert(key, channel.clone());
        Ok(channel)
    }

    fn origin(&self) -> Result<Origin, StepError> {
        Ok(match (self.grpc.proto.as_slice(), self.grpc.target().unwrap_or_default()) {
            _ if self.grpc.is_health_check() => Origin::Health,
            ([], (service, _)) => Origin::Reflection(self.call.target()?.clone(), service.into()),
            (files, _) => Origin::Files(files.into()),
        })
    }

    async fn method(&self) -> Result<MethodDescriptor, StepError> {
        let (origin, (service, method)) = (self.origin()?, self.grpc.target().unwrap_or_default());
        let known = lock(&self.adapter.schemas).get(&origin).cloned();
        let pool = match (known, &origin) {
            (Some(pool), _) => pool,
            (None, Origin::Health) => schema::health()?,
            (None, Origin::Files(files)) => schema::compile(files, self.call.scope.context).await?,
            (None, Origin::Reflection(..)) => {
                let mut pool = DescriptorPool::global();
                if !Box::pin(self.learn(service, &mut pool)).await? {
                    return Err(StepError::fail("the server does not describe this service"));
                }
                pool
            }
        };
        let found = pool
            .get_service_by_name(service)
            .and_then(|service| service.methods().find(|own| own.name() == method));
        let missing = match origin {
            Origin::Reflection(..) => || StepError::fail("the server has no such method"),
            _ => || StepError::error("the .proto files have no such method"),
        };
        lock(&self.adapter.schemas).insert(origin, pool);
        found.ok_or_else(missing)
    }

    /// False if neither protobuf itself nor the server knows the symbol.
    async fn learn(&self, symbol: &str, pool: &mut DescriptorPool) -> Result<bool, StepError> {
        let well_known = DescriptorPool::global();
        if well_known.get_message_by_name(symbol).is_some() {
            return Ok(pool
                .add_file_descriptor_protos(well_known.file_descriptor_protos().cloned())
                .is_ok());
        }
        Reflection { channel: self.channel().await?, metadata: &self.metadata }
            .learn(symbol, pool)
            .await
    }

    /// Looks up each type that an `Any` turns out to hold, and tries again.
    async fn convert<T>(
        &self,
        method: &mut MethodDescriptor,
        convert: impl Fn(&MethodDescriptor) -> Result<T, JsonError>,
    ) -> Result<T, StepError> {
        for _ in 0..=MAX_LOOKUPS {
            let name = match convert(method) {
                Ok(converted) => return Ok(converted),
                Err(JsonError::Other(error)) => return Err(error),
                Err(JsonError::UnknownType(name)) => name,
            };
            let mut pool = method.parent_pool().clone();
            let _ = Box::pin(self.learn(&name, &mut pool)).await;
            if pool.get_message_by_name(&name).is_none() {
                return Err(StepError::error(format!(
                    "an `Any` holds a {name}, which nothing describes; list its file under `proto`"
                )));
            }
            lock(&self.adapter.schemas).insert(self.origin()?, pool);
            *method = self.method().await?;
        }
        Err(StepError::error(format!("the `Any` fields hold more than {MAX_LOOKUPS} types")))
    }

    /// Details are shown as far as their types can be found.
    async fn error_body(&self, answer: &Answer) -> Result<Bytes, StepError> {
        let mut pool = self.method().await?.parent_pool().clone();
        for detail in json::details(answer).iter().take(MAX_LOOKUPS) {
            for name in
                ["google.protobuf.Any", detail.type_url.rsplit('/').next().unwrap_or_default()]
            {
                if pool.get_message_by_name(name).is_none() {
                    let _ = self.learn(name, &mut pool).await;
                }
            }
        }
        let body = json::of_error(answer, &pool);
        lock(&self.adapter.schemas).insert(self.origin()?, pool);
        Ok(body)
    }
}

fn request(grpc: &Grpc, call: &Call<'_>) -> Result<Value, StepError> {
    grpc.json.as_ref().map_or_else(|| Ok(json!({})), |json| call.scope.json(json))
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
