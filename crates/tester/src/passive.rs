//! Applies steps' matchers and captures to messages that others have sent.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::HeaderMap;
use insitu_model::{Address, Mismatch, step::Step};

use crate::{
    BoxFuture, Host, HostError, Job, StepError,
    adapter::decode_body,
    check::check,
    context::Context,
    reply::{Reply, Status},
    scope::{Scope, as_text},
};

/// It keeps compiled patterns and schemas.
pub struct Inspector(Context);

/// A request or a reply.
pub struct Message(Reply);

pub enum Inspected {
    /// With the value of the step's one capture, if it has one.
    Matches(Option<String>),
    /// It is as expected, and lacks what the step captures.
    LacksCapture,
    Differs(Mismatch),
}

impl Message {
    /// Without a `body`, or with one that cannot be decoded, what looks at the body gets an error.
    pub fn new(headers: HeaderMap, body: Option<&[u8]>, elapsed: Duration) -> Self {
        let body = body.and_then(|body| decode_body(&headers, Bytes::copy_from_slice(body)).ok());
        let (body_cut, body) = (body.is_none(), body.unwrap_or_default());
        Self(Reply { headers, body, body_cut, elapsed, ..Reply::default() })
    }

    pub fn with_status(self, http: u16, grpc: Option<u8>) -> Self {
        let status = match grpc {
            Some(code) => Status::Grpc(i32::from(code).into(), String::new()),
            None => http.try_into().map_or(Status::Absent, Status::Http),
        };
        Self(Reply { status, ..self.0 })
    }

    /// Decoded.
    pub fn body(&self) -> Option<&[u8]> {
        (!self.0.body_cut).then_some(&self.0.body)
    }
}

impl Inspector {
    pub fn new() -> Result<Self, serde_json::Error> {
        let (part, token, targets, copies, live_targets, late_writes) = Default::default();
        let (folder, memory_limit, meter, cache, baseline) = Default::default();
        let test = serde_json::from_str(r#"{ "covers": [] }"#)?;
        let job = Job {
            test,
            part,
            token,
            targets,
            copies,
            live_targets,
            late_writes,
            folder,
            memory_limit,
            meter,
            cache,
            baseline,
        };
        Ok(Self(Context::new(job, Arc::new(NoHost))))
    }

    /// Uses the step's `expect` and `capture`. An error means that the message cannot be judged.
    pub fn inspect(&self, step: &Step, message: &Message) -> Result<Inspected, StepError> {
        let findings = check(step, step, &message.0, &Scope::new(&self.0))?;
        let captured = findings.captured.first().map(|(_, value)| value);
        Ok(match findings.mismatches.into_iter().next() {
            Some(mismatch) if !findings.is_expected => Inspected::Differs(mismatch),
            Some(_) => Inspected::LacksCapture,
            None if captured.is_some_and(|value| value.is_null()) => Inspected::LacksCapture,
            None => Inspected::Matches(captured.map(|value| as_text(value).into_owned())),
        })
    }
}

/// Nothing is sent or started, and there are no secrets.
struct NoHost;

impl Host for NoHost {
    fn tagging_proxy(
        &self,
        _: &Address,
        _: bool,
        _: Option<insitu_tls::Client>,
    ) -> BoxFuture<'_, Result<Address, HostError>> {
        Box::pin(std::future::ready(Err("a monitor sends nothing".into())))
    }

    fn step_started(&self, _: usize, _: &dyn Fn() -> String) {}

    fn send(&self, _: Vec<u8>) {}

    fn receive(&self) -> BoxFuture<'_, Vec<u8>> {
        Box::pin(std::future::pending())
    }

    fn variable(&self, _: &str) -> Option<String> {
        None
    }
}
