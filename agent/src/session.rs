//! The one stream to the coordinator, and dialling again when it breaks.

use std::{sync::Arc, time::Duration};

use insitu_model::{AllowLists, Secrets};
use insitu_proto::{
    Link, WIRE_VERSION,
    v1::{FromAgent, Hello, ToAgent, from_agent, to_agent::Message},
};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};

use crate::{Agent, Connection, Error, gates, measure, orders, tap, watch};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Well below the time after which a coordinator counts a node as lost.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const WELCOME_LIMIT: Duration = Duration::from_secs(10);

/// Exponential backoff, which logs each distinct cause once.
#[derive(Default)]
pub struct Retries {
    last_pause: Duration,
    last_cause: String,
}

impl Retries {
    /// Whether the coordinator has rejected the agent, which waiting would not change.
    pub fn is_final(status: &Status) -> bool {
        matches!(
            status.code(),
            Code::Unauthenticated | Code::PermissionDenied | Code::InvalidArgument
        )
    }

    pub async fn pause(&mut self, what: &str, status: &Status) {
        if self.last_cause != status.message() {
            self.last_cause = status.message().into();
            tracing::warn!("{what}, and trying again: {}", status.message());
        }
        self.last_pause = (self.last_pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        // Uneven pauses keep a fleet from dialling all at once.
        sleep(self.last_pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

/// Returns only if the coordinator rejects the agent from the start.
pub(crate) async fn stay_connected(
    agent: &Arc<Agent>,
    dial: impl Fn() -> Result<Link, Box<dyn std::error::Error + Send + Sync>>,
) -> Error {
    let (mut retries, mut was_ever_welcome) = (Retries::default(), false);
    loop {
        let ended = match dial() {
            Ok(link) => attend(agent, link).await,
            Err(error) => Err(Status::unavailable(error.to_string())),
        };
        let status =
            ended.err().unwrap_or_else(|| Status::unavailable("the coordinator closed the stream"));
        if agent.connection.send_replace(None).is_some() {
            (retries, was_ever_welcome) = (Retries::default(), true);
            agent.shares.lock().values().for_each(|share| share.coordinator_lost(agent));
            agent.isolator.forget_runs();
            agent.call_watches.end_all();
        }
        if !was_ever_welcome && Retries::is_final(&status) {
            return Error::Rejected(status.message().into());
        }
        retries.pause("not connected to the coordinator", &status).await;
    }
}

async fn attend(agent: &Arc<Agent>, link: Link) -> Result<(), Status> {
    let gates = gates::list(agent).await;
    let mut abilities = insitu_tester::abilities();
    abilities.extend(insitu_isolation::docker_available().then(|| "docker".into()));
    if agent.settings.offers_a_seal {
        let seal = insitu_isolation::available_seal().await;
        abilities.extend(seal.abilities().iter().map(|&ability| ability.into()));
    }
    let mut tokens: Vec<_> = agent.shares.lock().keys().cloned().collect();
    tokens.extend(agent.spool.iter().flat_map(|spool| spool.tokens()));
    let allows = AllowLists {
        programs: insitu_process::allowed_names().map(Iterator::collect),
        secrets: Secrets::allow_list().map(|names| names.iter().cloned().collect()),
    };
    let hello = Hello {
        allows_json: insitu_proto::to_json(&allows)?,
        node: agent.settings.name.clone(),
        incarnation: agent.incarnation.clone(),
        host: measure::host_identity(),
        capacity: agent
            .settings
            .capacity
            .iter()
            .map(|(name, amount)| (name.into(), amount))
            .collect(),
        reading: Some(agent.reading.lock().clone()),
        tokens: tokens.iter().map(String::from).collect(),
        wire_version: WIRE_VERSION,
        gates: Some(gates),
        abilities,
    };
    let (outbox, outgoing) = mpsc::unbounded_channel();
    let _ = outbox.send(FromAgent { message: Some(from_agent::Message::Hello(hello)) });
    let mut client = link.agents();
    let answer =
        timeout(WELCOME_LIMIT, client.attend(UnboundedReceiverStream::new(outgoing))).await;
    let mut incoming =
        answer.map_err(|_| Status::unavailable("the coordinator does not answer"))??.into_inner();
    // They end with the stream. The next one brings them again, and they report all they see.
    let mut _watches = None;
    while let Some(ToAgent { message }) = incoming.message().await? {
        match message {
            Some(Message::Welcome(welcome)) if welcome.wire_version != WIRE_VERSION => {
                return Err(insitu_proto::other_version("coordinator", "agent"));
            }
            Some(Message::Welcome(_)) => {
                tracing::info!(node = agent.settings.name, "connected to the coordinator");
                agent
                    .connection
                    .send_replace(Some(Connection { link: link.clone(), outbox: outbox.clone() }));
            }
            Some(Message::Watches(watches)) => _watches = Some(watch::start(agent, watches)),
            Some(Message::Order(order)) => orders::obey(agent, order),
            Some(Message::Tap(order)) => tap::start(agent, link.clone(), order),
            Some(Message::Renew(_)) => agent.renewal.notify_one(),
            Some(Message::Forget(token)) => {
                agent.call_watches.end(&token);
                let token = token.into();
                agent.shares.lock().remove(&token).into_iter().for_each(|share| share.discard());
                agent.spool.iter().for_each(|spool| spool.remove(&token));
            }
            Some(Message::Mail(mail)) => {
                if let Some(share) = agent.share(&mail.token.as_str().into()) {
                    share.deliver(mail);
                }
            }
            Some(Message::AnswerTunnel(start)) => {
                if let Some(share) = agent.share(&start.token.as_str().into()) {
                    share.answer_tunnel(link.clone(), start);
                }
            }
            None => {}
        }
    }
    Ok(())
}
