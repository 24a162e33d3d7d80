//! Sends the tag probe, and reads the echoes in its reply.

use std::{sync::Arc, time::Duration};

use insitu_model::{Echo, step::Step, tag};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    Host, Job, StepError,
    adapter::{Adapters, Call},
    context::Context,
    error::ErrorKind,
    reply::{Reply, Status},
    scope::Scope,
};

const PATIENCE: Duration = Duration::from_secs(10);

/// One GET for each path, to the one target of `job`. Any status will do.
pub async fn probe(
    job: Job,
    host: Arc<dyn Host>,
    paths: &[String],
    carrier: Option<tag::Carrier>,
) -> Result<Vec<Echo>, StepError> {
    let (context, adapters) =
        (Context::new(job, host).tagging_only_in(carrier), Adapters::default());
    let mut echoes = Vec::new();
    for path in paths {
        let reply = match get(&context, &adapters, path, false).await {
            Err(error) if error.kind == ErrorKind::Unanswered => {
                Err(StepError::inconc(error.reason))
            }
            // A gRPC server may speak nothing else.
            Err(error) => get(&context, &adapters, path, true).await.map_err(|_| error),
            reply => reply,
        };
        echoes.push(echo_in(&reply?, &context.job.token));
    }
    Ok(echoes)
}

async fn get(
    context: &Context,
    adapters: &Adapters,
    path: &str,
    http2: bool,
) -> Result<Reply, StepError> {
    let step = json!({ "at": context.job.targets.keys().next(), "http": { "path": path, "http2": http2 } });
    let step: Step = serde_json::from_value(step).map_err(|it| StepError::error(it.to_string()))?;
    let action = step.action().ok_or_else(|| StepError::error("the probe has no action"))?;
    let (scope, started) = (&Scope::new(context), Instant::now());
    let call = Call::new(&step, scope, started, started + PATIENCE);
    adapters.exchange(action, &call).await
}

fn echo_in(reply: &Reply, token: &str) -> Echo {
    let members = |name| {
        let values = reply.headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
        values.flat_map(|value| value.split(',')).map(str::trim)
    };
    let relayed = members(tag::RELAYED_ECHO).filter_map(|member| member.split_once('='));
    Echo {
        is_kept: false,
        status: if let Status::Http(status) = reply.status { status.as_u16() } else { 0 },
        is_echoed: members(tag::TEST).any(|echo| echo == token),
        relayed: relayed
            .filter(|(_, echo)| echo.trim() == token)
            .map(|(name, _)| name.trim().into())
            .collect(),
    }
}
