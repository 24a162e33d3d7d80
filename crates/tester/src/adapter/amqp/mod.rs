//! The `amqp` step, for AMQP 0-9-1. Each key that is awaited has a connection and a queue of its own.

mod content;
mod session;
mod subscribe;

use std::{collections::HashMap, sync::Mutex};

use insitu_model::{Template, step::Amqp};
use tokio::time::Instant;

use self::{
    content::{ROUTING_KEY, properties},
    session::{MAX_IDLE, Session},
};
use super::{
    Adapter, Call, Peer, Sent,
    listeners::Listeners,
    message::{Message, topic},
};
use crate::{error::StepError, inbox::Inbox, lock, reply::Reply};

#[derive(Default)]
pub struct AmqpAdapter {
    publishers: Mutex<HashMap<Peer, (Session, Instant)>>,
    listeners: Listeners,
}

impl Adapter for AmqpAdapter {
    type Action = Amqp;

    async fn exchange(&self, amqp: &Amqp, call: &Call<'_>) -> Result<Reply, StepError> {
        if amqp.publish.is_some() {
            return call.in_time(self.publish(amqp, call)).await;
        }
        let inbox = self.subscription(amqp, call).await?;
        if amqp.subscribe.is_some() { Ok(Reply::default()) } else { inbox.take(call).await }
    }

    fn describe(&self, amqp: &Amqp, call: &Call<'_>) -> Result<Sent, StepError> {
        let verb = amqp.publish.as_ref().map_or("await", |_| "publish");
        let exchange = amqp.exchange.as_ref().map_or(String::new(), |name| format!(" on {name}"));
        Ok(Sent {
            summary: format!("{verb} {}{exchange} at {}", key(amqp, call)?, call.target()?),
            detail: message(amqp, call)?.show(),
        })
    }

    /// Subscribes early, as a message may arrive before the step that awaits it. That step reports
    /// any error from here.
    async fn prepare(&self, amqp: &Amqp, call: &Call<'_>) {
        if amqp.wait_for.is_some() {
            let _ = Box::pin(self.subscription(amqp, call)).await;
        }
    }

    fn reset(&self) {
        self.listeners.clear();
    }
}

impl AmqpAdapter {
    async fn publish(&self, amqp: &Amqp, call: &Call<'_>) -> Result<Reply, StepError> {
        let message = message(amqp, call)?;
        let properties = properties(amqp, &message, call.scope)?;
        let kept = lock(&self.publishers).remove(&call.peer()?);
        let mut session = match kept.filter(|(_, used)| used.elapsed() < MAX_IDLE) {
            Some((session, _)) => session,
            None => Box::pin(Session::open(call)).await?.confirming().await?,
        };
        call.sending();
        session.publish(amqp.exchange.as_deref().unwrap_or_default(), &message, properties).await?;
        lock(&self.publishers).insert(call.peer()?, (session, Instant::now()));
        Ok(Reply { elapsed: call.started.elapsed(), ..Reply::default() })
    }

    async fn subscription(&self, amqp: &Amqp, call: &Call<'_>) -> Result<Inbox, StepError> {
        let (key, token) = (key(amqp, call)?, call.scope.context.job.token.clone());
        let exchange = amqp.exchange.as_deref().unwrap_or_default();
        let name = format!("{exchange}\0{key}");
        let open = |inbox: Inbox| async move {
            let mut session = Session::open(call).await?;
            let queue = match amqp.take {
                Some(_) => key.clone(),
                None => subscribe::own_queue(&mut session, exchange, &key, call).await?,
            };
            call.sending();
            subscribe::consume(&mut session, &queue).await?;
            let is_taking = amqp.take.is_some();
            Ok(session.listen(move |message| {
                if message.is_for(if is_taking { &message.topic } else { &key }, &token) {
                    inbox.push(message.into_reply(ROUTING_KEY));
                }
            }))
        };
        self.listeners.inbox(&name, call, open).await
    }
}

/// The routing key, the binding key or the queue.
fn key(amqp: &Amqp, call: &Call<'_>) -> Result<String, StepError> {
    let template: Option<&Template> =
        amqp.publish.as_ref().or(amqp.filter()).or(amqp.take.as_ref());
    template.map_or(Ok(String::new()), |text| topic(text, &['.', '*', '#'], call.scope))
}

fn message(amqp: &Amqp, call: &Call<'_>) -> Result<Message, StepError> {
    let message = Message::tagged(key(amqp, call)?, amqp.content(), call.scope)?;
    Ok(message.traced(&call.scope.context.job.token))
}
