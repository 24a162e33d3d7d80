//! One adapter for each protocol. It encodes a step's action, carries it to the step's target and to
//! nowhere else, tags it where the protocol can, and decodes the answer.
//!
//! To add a kind of step: define its `Protocol` in the model, implement [`Adapter`], and add a
//! line to the table at the end of this file.

mod amqp;
mod auth;
mod connect;
mod exec;
mod grpc;
mod headers;
mod http;
mod listeners;
mod message;
mod mqtt;
mod nats;
mod sql;
mod streams;
mod tcp;
mod tls;

use std::{sync::atomic::Ordering, time::Duration};

use insitu_model::{
    Address, Template,
    step::{Action, ClientSettings, Step, Tls},
};
use tokio::time::{Instant, timeout_at};

pub use self::{
    exec::ttcn3,
    http::{CookieJar, decode_body},
    tls::{Roots, node_client, settings as tls_settings},
};
use crate::{
    error::{ErrorKind, StepError},
    reply::{Reply, show_time},
    scope::Scope,
};

/// One execution of a step.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub step: &'a Step,
    pub scope: &'a Scope<'a>,
    pub started: Instant,
    pub deadline: Instant,
    /// Whether the step is taken again until its reply is as expected.
    pub is_polled: bool,
    /// Whether a message is the one that the step waits for.
    pub accepts: &'a (dyn Fn(&Reply) -> bool + Sync),
}

/// What a kept connection leads to. Two components may share an address and differ in their login,
/// and one component is both a copy and, for `residue`, the live one.
pub type Peer = (String, Address);

/// A request in words, for the report of a failure.
#[derive(Default)]
pub struct Sent {
    pub summary: String,
    pub detail: String,
}

/// An adapter lasts for one job. The branches of an `alt` use it at the same time.
pub trait Adapter: Default {
    type Action;

    /// Returns by `call.deadline`, and sends nothing twice. It may be dropped at any wait.
    async fn exchange(&self, action: &Self::Action, call: &Call<'_>) -> Result<Reply, StepError>;

    /// What `exchange` sent. It is asked only after a failure.
    fn describe(&self, action: &Self::Action, call: &Call<'_>) -> Result<Sent, StepError>;

    /// Sets up what must be in place before the test's first step.
    async fn prepare(&self, _action: &Self::Action, _call: &Call<'_>) {}

    /// Forgets what steps have left behind, before the next row or retry.
    fn reset(&self) {}

    /// Waits until all that the adapter started is gone.
    async fn close(&self) {}
}

impl<'a> Call<'a> {
    /// A step that is taken once, and accepts any message.
    pub fn new(step: &'a Step, scope: &'a Scope<'a>, started: Instant, deadline: Instant) -> Self {
        Self { step, scope, started, deadline, is_polled: false, accepts: &|_| true }
    }

    pub fn component(&self) -> &'a str {
        let test = &self.scope.context.job.test;
        self.step.at.as_deref().or(test.covers.first().map(String::as_str)).unwrap_or_default()
    }

    pub fn peer(&self) -> Result<Peer, StepError> {
        Ok((self.component().into(), self.target()?.clone()))
    }

    pub fn tls(&self) -> Tls {
        self.scope.context.job.test.tls_at(self.component())
    }

    /// For a protocol whose address does not say whether it has TLS.
    pub fn demands_tls(&self) -> bool {
        !self.is_at_copy() && self.tls() != Tls::default()
    }

    pub fn writes(&self) -> bool {
        !self.scope.context.job.test.read_only && self.step.writes()
    }

    pub fn is_at_copy(&self) -> bool {
        let context = self.scope.context;
        !context.seeks_residue() && context.job.copies.contains(self.component())
    }

    /// What the step's component says about talking to it.
    pub fn client(&self) -> Option<&'a ClientSettings> {
        self.scope.context.job.test.clients.get(self.component())
    }

    /// The user and password of the component's `login`.
    pub fn login(&self) -> Result<(Option<String>, Option<String>), StepError> {
        let Some(login) = self.client().and_then(|client| client.login.as_ref()) else {
            return Ok((None, None));
        };
        let fill = |text: &Option<Template>| {
            text.as_ref().map(|text| self.scope.text(text).map(String::from)).transpose()
        };
        Ok((fill(&login.user)?, fill(&login.password)?))
    }

    /// `None` for a component without an address, where only programs run.
    pub fn address(&self) -> Option<&Address> {
        let (context, job) = (self.scope.context, &self.scope.context.job);
        let targets = if context.seeks_residue() { &job.live_targets } else { &job.targets };
        targets.get(self.component())
    }

    pub fn target(&self) -> Result<&Address, StepError> {
        self.address().ok_or_else(|| StepError::error("the step's component has no address here"))
    }

    /// To be called before the first byte of the action leaves.
    pub fn sending(&self) {
        if self.writes() {
            self.scope.context.wrote.store(true, Ordering::Relaxed);
        }
    }

    pub fn time_allowed(&self) -> Duration {
        self.deadline.saturating_duration_since(self.started)
    }

    pub fn silence(&self) -> StepError {
        StepError::fail(format!("no reply within {}", show_time(self.time_allowed())))
            .of_kind(ErrorKind::Unanswered)
    }

    pub async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, StepError>>,
    ) -> Result<T, StepError> {
        timeout_at(self.deadline, work).await.unwrap_or_else(|_| Err(self.silence()))
    }
}

macro_rules! adapters {
    ($($variant:ident => $field:ident: $adapter:ty,)*) => {
        #[derive(Default)]
        pub struct Adapters {
            $($field: $adapter,)*
        }

        impl Adapters {
            pub async fn exchange(&self, action: Action<'_>, call: &Call<'_>) -> Result<Reply, StepError> {
                // The planner sees to this too. Here it holds whatever a plan says.
                if action.protocol().is_some_and(|it| it.needs_copy()) && !call.is_at_copy() {
                    return Err(StepError::error(
                        "this step changes stored data, so it was not sent to the live component",
                    ));
                }
                match action {
                    $(Action::$variant(action) => Box::pin(self.$field.exchange(action, call)).await,)*
                    Action::Send(_) | Action::Receive(_) | Action::Sync(_) | Action::Wait(_) => {
                        Err(StepError::error(format!("no adapter takes `{}`", action.key())))
                    }
                }
            }

            pub fn describe(&self, action: Action<'_>, call: &Call<'_>) -> Sent {
                let sent = match action {
                    $(Action::$variant(action) => self.$field.describe(action, call).ok(),)*
                    _ => None,
                };
                sent.unwrap_or_else(|| Sent { summary: action.to_string(), ..Sent::default() })
            }

            pub async fn prepare(&self, action: Action<'_>, call: &Call<'_>) {
                match action {
                    $(Action::$variant(action) => self.$field.prepare(action, call).await,)*
                    _ => {}
                }
            }

            pub fn reset(&self) {
                $(self.$field.reset();)*
            }

            pub async fn close(&self) {
                $(self.$field.close().await;)*
            }
        }
    };
}

adapters! {
    Http => http: http::HttpAdapter,
    Grpc => grpc: grpc::GrpcAdapter,
    Tcp => tcp: tcp::TcpAdapter,
    Mqtt => mqtt: mqtt::MqttAdapter,
    Nats => nats: nats::NatsAdapter,
    Amqp => amqp: amqp::AmqpAdapter,
    WebSocket => websocket: streams::WebSocketAdapter,
    Sse => sse: streams::SseAdapter,
    Sql => sql: sql::SqlAdapter,
    Exec => exec: exec::ExecAdapter,
    Ttcn3 => ttcn3: ttcn3::Ttcn3Adapter,
}
