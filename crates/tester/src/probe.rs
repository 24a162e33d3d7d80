//! Sends the tag probe, and reads the echoes in its reply.

use std::{sync::Arc, time::Duration};

use insitu_model::{
    Echo, Secrets,
    step::{ClientSettings, Step},
    tag,
};
use serde_json::{Value, json};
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
    mut job: Job,
    host: Arc<dyn Host>,
    paths: &[String],
    carrier: Option<tag::Carrier>,
) -> Result<Vec<Echo>, StepError> {
    leave_out_missing_secrets(&mut job, &*host);
    let (context, adapters) =
        (Context::new(job, host).tagging_only_in(carrier), Adapters::default());
    let is_grpc = context.job.targets.values().any(|address| address.scheme().starts_with("grpc"));
    let mut echoes = Vec::new();
    for path in paths {
        let get = |http2| json!({ "http": { "path": path, "http2": http2 } });
        let reply = match ask(&context, &adapters, get(false)).await {
            Err(error) if error.kind == ErrorKind::Unanswered => {
                Err(StepError::inconc(error.reason))
            }
            // A gRPC server may speak only HTTP/2, and some take nothing but calls.
            Err(error) => match ask(&context, &adapters, get(true)).await {
                Err(_) if is_grpc => ask(&context, &adapters, json!({ "grpc": "health" })).await,
                reply => reply,
            }
            .map_err(|_| error),
            reply => reply,
        };
        echoes.push(echo_in(&reply?, &context.job.token));
    }
    Ok(echoes)
}

/// The node that probes may be one that runs no test, and any status will do.
fn leave_out_missing_secrets(job: &mut Job, host: &dyn Host) {
    let secrets = Secrets::default();
    let is_missing = |name: &str| secrets.get(name, &|variable| host.variable(variable)).is_err();
    for (name, client) in job.test.clone().clients.iter() {
        let mut lacks = false;
        client.templates(&mut |template| {
            lacks |=
                template.variables().filter_map(|it| it.strip_prefix("secret.")).any(is_missing);
        });
        if lacks {
            let only_tls = ClientSettings { tls: client.tls.clone(), ..ClientSettings::default() };
            Arc::make_mut(&mut job.test).clients.insert(name.clone(), only_tls);
        }
    }
}

async fn ask(context: &Context, adapters: &Adapters, mut step: Value) -> Result<Reply, StepError> {
    step["at"] = json!(context.job.targets.keys().next());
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
        // The HTTP status of every gRPC reply is 200.
        status: if let Status::Http(status) = reply.status { status.as_u16() } else { 200 },
        is_echoed: members(tag::TEST).any(|echo| echo == token),
        relayed: relayed
            .filter(|(_, echo)| echo.trim() == token)
            .map(|(name, _)| name.trim().into())
            .collect(),
    }
}
